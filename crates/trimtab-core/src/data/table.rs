//! CSV and TSV. Cells are split here because the csv crate accepts a quote that never closes, which swallows the
//! rest of a file silently, and does not see a quote after a space.

use super::lines::Lines;
use super::{Column, Item, Places, excerpt, tidy};
use crate::Error;

/// Titles and export notes may stand above the header, within this many lines with content.
const HEADER_LINES: usize = 20;

#[derive(Debug)]
pub(super) struct Table {
    /// `None` for a single column, in which commas are text.
    delimiter: Option<char>,
    names: Vec<String>,
    places: Places,
}

impl Table {
    /// Reads up to and including the header of a file that is known to be a table.
    pub(super) fn find_header(lines: &mut Lines, column: Column) -> Result<Self, Error> {
        let mut first = None;
        for _ in 0..HEADER_LINES {
            let Some(line) = lines.next_filled()? else { break };
            if let Some(table) =
                Self::from_header(&line.text, column).map_err(|cause| lines.fault(line.number, cause))?
            {
                return Ok(table);
            }
            first.get_or_insert(line);
        }
        Err(match first {
            Some(line) => lines.fault(line.number, format!("no `text` or `prompt` column in {}", excerpt(&line.text))),
            None => Error::file(&lines.path, "the file is empty"),
        })
    }

    /// Reads the header of a file of unknown kind, if its first line cannot be mistaken for prose.
    pub(super) fn evident_header(lines: &mut Lines, column: Column) -> Result<Option<Self>, Error> {
        let Some(line) = lines.next_filled()? else { return Ok(None) };
        let table = Self::from_header(&line.text, column).ok().flatten();
        let table = table.filter(|table| table.delimiter == Some('\t') || table.places.label.is_some());
        if table.is_none() {
            lines.put_back(line);
        }
        Ok(table)
    }

    fn from_header(line: &str, column: Column) -> Result<Option<Self>, String> {
        for delimiter in ['\t', ';', ','] {
            let delimiter = line.contains(delimiter).then_some(delimiter);
            let mut row = Row::default();
            if row.push_line(line, delimiter) == Ok(true)
                && let Some(places) = Places::find(&row.cells, column)?
            {
                return Ok(Some(Self { delimiter, names: row.cells, places }));
            }
        }
        Ok(None)
    }

    pub(super) fn next_item(&self, lines: &mut Lines) -> Result<Option<Item>, Error> {
        while let Some(first) = lines.next_filled()? {
            let line = first.number;
            let mut row = Row::default();
            let (mut text, mut bytes) = (first.text, 0);
            while !row.push_line(&text, self.delimiter).map_err(|cause| lines.fault(line, cause))? {
                bytes += text.len() + 1;
                lines.check_length(line, bytes)?;
                text = lines.next_line()?.ok_or_else(|| lines.fault(line, UNCLOSED))?.text;
            }
            let cells = row.cells;
            // Rows of empty cells, and the header again where files were joined.
            if cells.iter().all(String::is_empty) || (cells.len() > 1 && cells == self.names) {
                continue;
            }
            if cells.iter().skip(self.names.len()).any(|cell| !cell.is_empty()) {
                let (found, width) = (cells.len(), self.names.len());
                return Err(lines.fault(
                    line,
                    format!("{found} cells under a header of {width}; quote text that holds the separator"),
                ));
            }
            if is_total(&cells) && is_at_end(lines)? {
                return Err(lines
                    .fault(line, "the last row looks like a row of totals; delete it, or move it up if it is data"));
            }
            let cell = |place: usize| cells.get(place).filter(|cell| !cell.is_empty()).cloned();
            let empty = || lines.fault(line, format!("the `{}` cell is empty", self.names[self.places.text]));
            let text = cell(self.places.text).ok_or_else(empty)?;
            return Ok(Some(Item { text, label: self.places.label.and_then(cell), line }));
        }
        Ok(None)
    }
}

/// A word such as "Total" and then nothing but numbers, as a spreadsheet's summary row has.
fn is_total(cells: &[String]) -> bool {
    let filled: Vec<_> = cells.iter().filter(|cell| !cell.is_empty()).collect();
    let is_word = |cell: &str| {
        ["total", "totals", "grand total", "sum"].contains(&cell.trim_end_matches(':').to_lowercase().as_str())
    };
    filled.len() > 1
        && is_word(filled[0])
        && filled[1..].iter().all(|cell| cell.replace(',', ".").parse::<f64>().is_ok())
}

fn is_at_end(lines: &mut Lines) -> Result<bool, Error> {
    Ok(lines.next_filled()?.map(|next| lines.put_back(next)).is_none())
}

const UNCLOSED: &str = "a quote that opens a cell is never closed";

/// A record in the making.
#[derive(Default)]
struct Row {
    cells: Vec<String>,
    /// The text so far of a quoted cell that runs over several lines.
    open: Option<String>,
}

impl Row {
    /// Splits one physical line, and says whether it ends the record.
    fn push_line(&mut self, mut rest: &str, delimiter: Option<char>) -> Result<bool, &'static str> {
        let is_delimiter = |c: char| Some(c) == delimiter;
        let is_padding = |c: char| c.is_whitespace() && !is_delimiter(c);
        loop {
            let continued = self.open.take();
            let quoted =
                if continued.is_some() { Some(rest) } else { rest.trim_start_matches(is_padding).strip_prefix('"') };
            let mut cell = None;
            if let Some(quoted) = quoted {
                let was_open = continued.is_some();
                let mut text = continued.unwrap_or_default();
                let Some(after) = unquote(quoted, &mut text) else {
                    text.push('\n');
                    self.open = Some(text);
                    return Ok(false);
                };
                let after = after.trim_start_matches(is_padding);
                if after.is_empty() || after.starts_with(is_delimiter) {
                    cell = Some((tidy(&text), after));
                } else if was_open {
                    return Err(UNCLOSED);
                }
            }
            // An unquoted cell, which may well begin with a quotation: "No," she said.
            let (cell, after) = cell.unwrap_or_else(|| {
                let (text, after) = rest.split_at(rest.find(is_delimiter).unwrap_or(rest.len()));
                (tidy(text), after)
            });
            self.cells.push(cell);
            match after.strip_prefix(is_delimiter) {
                Some(next) => rest = next,
                None => return Ok(true),
            }
        }
    }
}

/// Appends quoted text to `cell`, and gives what follows the closing quote if the line has one.
fn unquote<'a>(mut rest: &'a str, cell: &mut String) -> Option<&'a str> {
    while let Some((text, after)) = rest.split_once('"') {
        cell.push_str(text);
        let Some(next) = after.strip_prefix('"') else { return Some(after) };
        cell.push('"');
        rest = next;
    }
    cell.push_str(rest);
    None
}
