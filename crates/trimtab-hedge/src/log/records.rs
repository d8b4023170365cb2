//! Candidates from JSON and Parquet. A record is one candidate, or one prompt with a list for each score, or a whole
//! table with a list for each column.

use trimtab_core::Error;
use trimtab_core::data::{Cell, Row, Rows};
use trimtab_core::progress::Progress;

use super::pools::{Names, Pools, missing_columns};

const RECORDS_BETWEEN_REPORTS: usize = 256;

/// Reads every record into `pools`.
pub(super) fn read<'n>(
    rows: &mut Rows,
    names: Names<'n>,
    pools: &mut Pools<'n>,
    progress: &mut dyn Progress,
) -> Result<(), Error> {
    let path = rows.path().to_owned();
    let mut reader = Reader::new(names, pools);
    loop {
        if reader.records.is_multiple_of(RECORDS_BETWEEN_REPORTS) {
            progress.update(rows.step())?;
        }
        let Some(row) = rows.next_row()? else { break };
        reader.read(&row).map_err(|cause| Error::line(&path, row.line, cause))?;
        if let Some(line) = reader.nameless.filter(|_| reader.missing.is_empty()) {
            return Err(Error::line(&path, line, format!("`{}` is empty or absent", names.id)));
        }
    }
    reader.fault_at_end().map_or(Ok(()), |(line, cause)| Err(Error::line(&path, line, cause)))
}

/// The wanted cells of a record, or of one place in its lists. An absent score is null.
struct Cells<'a> {
    id: Option<&'a Cell<'a>>,
    scores: Vec<&'a Cell<'a>>,
    text: Option<&'a Cell<'a>>,
    /// The whole record, if rows are kept.
    whole: Option<&'a Cell<'a>>,
    /// The place in the record's lists, and their length.
    item: Option<(usize, usize)>,
}

impl Cells<'_> {
    fn has_lists(&self) -> bool {
        self.scores.iter().any(|score| score.as_list().is_some())
    }

    /// The ids, if there is a list of them. A list of chat turns is a single id.
    fn id_list(&self) -> Option<&[Cell<'_>]> {
        self.id?.as_list().filter(|ids| !ids.iter().any(|id| matches!(id, Cell::Object(_))))
    }

    /// The common length of the lists. Beside lists of one, a single value counts as such a list.
    fn length(&self, names: Names) -> Result<usize, String> {
        let text = self.text.filter(|text| text.as_list().is_some()).map(|text| ("text", text));
        let named = names.scores.iter().copied().zip(self.scores.iter().copied()).chain(text);
        let given = named.filter(|(_, cell)| **cell != Cell::Null);
        let lengths: Vec<_> = given.map(|(name, cell)| (name, cell.as_list().map(<[_]>::len))).collect();
        let length = lengths[0].1.unwrap_or(1);
        if lengths.iter().all(|(_, other)| other.unwrap_or(1) == length) {
            return Ok(length);
        }
        let describe = |(name, length): &(&str, Option<usize>)| match length {
            Some(length) => format!("`{name}` has {length} values"),
            None => format!("`{name}` is no list"),
        };
        let described: Vec<_> = lengths.iter().map(describe).collect();
        Err(format!("the lists must be of equal length, but {}", described.join(" and ")))
    }

    /// The cells at one place in lists of `length`.
    fn item<'a>(&'a self, index: usize, length: usize, id: Option<&'a Cell<'a>>) -> Cells<'a> {
        let pick = |cell: &'a Cell<'a>| cell.as_list().map_or(cell, |list| &list[index]);
        // Beside several scores, a single text is the prompt's and not a candidate's.
        let text = self.text.filter(|text| length == 1 || text.as_list().is_some());
        let scores = self.scores.iter().map(|score| pick(score)).collect();
        Cells { id, scores, text: text.map(pick), whole: self.whole, item: self.item.or(Some((index, length))) }
    }
}

struct Reader<'a, 'n> {
    names: Names<'n>,
    pools: &'a mut Pools<'n>,
    records: usize,
    /// The line of the current record, and how many prompts without an id have been on it.
    line: usize,
    unnamed_on_line: usize,
    /// The needed keys that no record has had yet.
    missing: Vec<&'n str>,
    /// Of the record that has the most needed keys: their count, its line and its keys.
    nearest: Option<(usize, usize, Vec<String>)>,
    /// The first record without an id. It is refused once it is clear that no key is missing from the whole file.
    nameless: Option<usize>,
    /// Whether a list of ids has one for each score, as the first record shows. If not, the whole list is the id.
    ids_are_listed: Option<bool>,
}

impl<'a, 'n> Reader<'a, 'n> {
    fn new(names: Names<'n>, pools: &'a mut Pools<'n>) -> Self {
        Self {
            names,
            pools,
            records: 0,
            line: 0,
            unnamed_on_line: 0,
            missing: names.needed().collect(),
            nearest: None,
            nameless: None,
            ids_are_listed: None,
        }
    }

    fn read(&mut self, row: &Row) -> Result<(), String> {
        self.records += 1;
        if std::mem::replace(&mut self.line, row.line) != row.line {
            self.unnamed_on_line = 0;
        }
        let id = row.get(self.names.id)?;
        let scores = self.names.scores.iter().map(|name| row.get(name)).collect::<Result<Vec<_>, _>>()?;
        let text = self.names.texts.iter().find_map(|name| row.get(name).transpose()).transpose()?;
        let whole = self.names.keeps_rows.then(|| row.whole());
        let cells = Cells {
            id: id.as_ref(),
            scores: scores.iter().map(|score| score.as_ref().unwrap_or(&Cell::Null)).collect(),
            text: text.as_ref(),
            whole: whole.as_ref(),
            item: None,
        };
        if !self.missing.is_empty() {
            // A prompt with lists of scores needs no id.
            let present = [id.is_some() || cells.has_lists()].into_iter().chain(scores.iter().map(Option::is_some));
            let found: Vec<_> = self.names.needed().zip(present).filter_map(|(name, is)| is.then_some(name)).collect();
            self.missing.retain(|name| !found.contains(name));
            if self.nearest.as_ref().is_none_or(|(most, ..)| found.len() > *most) {
                self.nearest = Some((found.len(), row.line, row.names().into_iter().map(String::from).collect()));
            }
        }
        self.add_record(&cells)
    }

    fn add_record(&mut self, cells: &Cells) -> Result<(), String> {
        let Some(ids) = cells.id_list().filter(|_| cells.has_lists()) else { return self.add_prompt(cells) };
        let length = cells.length(self.names)?;
        if !*self.ids_are_listed.get_or_insert(ids.len() == length) {
            return self.add_prompt(cells);
        }
        if ids.len() != length {
            return Err(self.unequal_ids());
        }
        ids.iter().enumerate().try_for_each(|(index, id)| self.add_prompt(&cells.item(index, length, Some(id))))
    }

    /// Adds one candidate, or a list of candidates for one prompt.
    fn add_prompt(&mut self, cells: &Cells) -> Result<(), String> {
        let length = cells.has_lists().then(|| cells.length(self.names)).transpose()?;
        let has_only_lists = || cells.scores.iter().all(|score| matches!(score, Cell::List(_) | Cell::Null));
        let pool = match cells.id.map(Cell::to_text).as_deref().map(str::trim) {
            Some(id) if !id.is_empty() => self.pools.named(id).0,
            None if length.is_some() && has_only_lists() => self.open_unnamed(),
            _ => {
                self.nameless.get_or_insert(self.line);
                return Ok(());
            }
        };
        match length {
            Some(length) => {
                (0..length).try_for_each(|index| self.add_candidate(pool, &cells.item(index, length, None)))
            }
            None => self.add_candidate(pool, cells),
        }
    }

    /// A pool that goes by its line.
    fn open_unnamed(&mut self) -> usize {
        self.unnamed_on_line += 1;
        let id = match self.unnamed_on_line {
            1 => self.line.to_string(),
            count => format!("{}.{count}", self.line),
        };
        self.pools.open(id, false)
    }

    fn add_candidate(&mut self, pool: usize, cells: &Cells) -> Result<(), String> {
        let Pools { scores, numbers, .. } = &mut *self.pools;
        for ((score, numbers), cell) in scores.iter_mut().zip(numbers).zip(&cells.scores) {
            *score = numbers.cell(cell, self.line)?;
        }
        self.pools.row = cells.whole.map(|whole| serde_json::Value::from(whole.record(cells.item)).to_string());
        self.pools.push(pool, self.line, cells.text.map(Cell::to_text).as_deref())
    }

    fn unequal_ids(&self) -> String {
        format!("the lists must be of equal length, but `{}` has not one id for each score", self.names.id)
    }

    /// The line and the cause of a fault that only the whole file shows.
    fn fault_at_end(&self) -> Option<(usize, String)> {
        match &self.nearest {
            Some((_, line, keys)) if !self.missing.is_empty() => Some((*line, missing_columns(&self.missing, keys))),
            // A lone record with a list of ids is a table, and not a single prompt whose id is a list.
            _ if self.records == 1 && self.ids_are_listed == Some(false) => Some((self.line, self.unequal_ids())),
            _ => None,
        }
    }
}
