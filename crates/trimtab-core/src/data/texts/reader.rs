//! Streams the texts of a file.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::columns::{Column, LABEL, Named, REPLY, TextColumns, usual_cells};
use super::parts::{has_sentence, join, no_text};
use crate::Error;
use crate::data::names::{NO_BREAK_SPACES, cuts, same_name};
use crate::data::{Cell, DataFile, Form, MAX_RECORD_BYTES, Row, Rows, list_columns, tidy};
use crate::report::InputFile;

const PAIRS_ADVICE: &str =
    "with a `reply` column every row needs a prompt and a reply, unless the setting `text_column` names the text";

/// One record of a data file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// The text; never empty.
    pub text: String,
    /// The label, if there is one and it is not empty.
    pub label: Option<String>,
    /// The reply to the text, if the file has [pairs](Column::TextOrPair); never empty.
    pub reply: Option<String>,
    /// The physical line, from 1, on which the record starts. In a Parquet file it is the number of the row.
    pub line: usize,
    /// Every column of its row, if the file was read by [`TextFile::read_whole`](super::TextFile::read_whole).
    pub row: Map<String, Value>,
}

impl Item {
    /// The cell of its [`row`](Self::row) that a column's name or a dotted path leads to, unless that is null.
    pub fn cell(&self, path: &str) -> Option<&Value> {
        in_object(&self.row, path).filter(|value| !value.is_null())
    }
}

fn in_object<'a>(object: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    cuts(path).find_map(|(key, rest)| {
        let (_, value) = object.iter().find(|(name, _)| same_name(name, key))?;
        descend(value, rest)
    })
}

fn descend<'a>(value: &'a Value, path: Option<&str>) -> Option<&'a Value> {
    let Some(path) = path else { return Some(value) };
    match value {
        Value::Object(object) => in_object(object, path),
        Value::Array(items) => {
            cuts(path).find_map(|(index, rest)| descend(items.get(index.parse::<usize>().ok()?)?, rest))
        }
        _ => None,
    }
}

/// Streams the items of a data file.
///
/// Text in JSON and Parquet is taken exactly. In the other forms, which people type or export, it is
/// [tidied](crate::data::tidy).
#[derive(Debug)]
pub struct TextReader {
    rows: Rows,
    pub(super) state: State,
}

/// What the rows so far have shown.
#[derive(Debug)]
pub(super) struct State {
    path: PathBuf,
    form: Form,
    column: Column,
    asked: TextColumns,
    /// The names in `asked` that the file has, going by its header or its first row.
    pub(super) used: TextColumns,
    pub(super) names: Vec<String>,
    /// A column of sentences beside a `prompt` that was taken alone.
    pub(super) unread: Option<String>,
    first_line: Option<usize>,
    /// The fault of a row that held whole columns as lists, should it turn out not to be the only row.
    if_more_rows: Option<Error>,
    pending: VecDeque<Item>,
    /// How many rows were skipped, and the line of the first.
    skipped: Option<(usize, usize)>,
    lookalike: Option<String>,
    keeps_rows: bool,
}

impl TextReader {
    /// Opens a file and works out its form.
    ///
    /// # Errors
    /// The file cannot be read, or its header is damaged.
    pub fn open(path: &Path, column: Column, names: &TextColumns) -> Result<Self, Error> {
        Self::open_keeping(path, column, names, false)
    }

    pub(super) fn open_keeping(
        path: &Path,
        column: Column,
        names: &TextColumns,
        keeps_rows: bool,
    ) -> Result<Self, Error> {
        let request = if keeps_rows { names.request(column).takes_all() } else { names.request(column) };
        let rows = DataFile::open(path, MAX_RECORD_BYTES)?.rows(&request)?;
        let mut state = State {
            path: path.into(),
            form: rows.form(),
            column,
            asked: names.clone(),
            used: TextColumns::default(),
            names: Vec::new(),
            unread: None,
            first_line: None,
            if_more_rows: None,
            pending: VecDeque::new(),
            skipped: None,
            lookalike: None,
            keeps_rows,
        };
        if let Some((line, header)) = rows.header() {
            let has = |name: &str| header.iter().any(|column| same_name(column, name));
            state.used = names.filtered(has);
            state.names = header.into();
            let places = column.own_names().iter().chain(&["prompt"]).map(|name| rows.place(name));
            if state.used.text_column.is_empty() && places.collect::<Result<Vec<_>, _>>()?.iter().all(Option::is_none) {
                return Err(Error::line(path, line, state.no_text_column(header)));
            }
        }
        Ok(Self { rows, state })
    }

    /// The file's name, its hash and the warnings about it. They cover the whole file once the items are exhausted.
    pub fn input(&self) -> InputFile {
        let state = &self.state;
        let skipped = state.skipped.map(|(count, line)| {
            let what = if state.column == Column::Labelled { "text or label" } else { "text" };
            format!("{}: rows skipped for an empty {what}: {count}, the first on line {line}", state.path.display())
        });
        let input = InputFile { columns: state.used.names().cloned().collect(), ..self.rows.input() };
        input.with_warnings(skipped.into_iter().chain(state.lookalike.clone()))
    }

    fn next_item(&mut self) -> Result<Option<Item>, Error> {
        while self.state.pending.is_empty()
            && let Some(row) = self.rows.next_row()?
        {
            self.state.read(&row)?;
        }
        Ok(self.state.pending.pop_front())
    }
}

impl Iterator for TextReader {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_item().transpose()
    }
}

impl State {
    pub(super) fn is_exact(&self) -> bool {
        matches!(self.form, Form::Json | Form::Parquet)
    }

    fn read(&mut self, row: &Row) -> Result<(), Error> {
        if let Some(error) = self.if_more_rows.take() {
            return Err(error);
        }
        let is_first = *self.first_line.get_or_insert(row.line) == row.line && self.names.is_empty();
        if is_first {
            self.used = self.asked.filtered(|name| !matches!(row.get(name), Ok(None)));
            self.names = row.names().into_iter().map(String::from).collect();
        }
        self.check_names(row)?;
        self.check_pairing(row)?;
        self.add_row(row, is_first).map_err(|cause| Error::line(&self.path, row.line, cause))?;
        if self.keeps_rows {
            let (whole, count) = (row.whole(), self.pending.len());
            let has_lists = self.if_more_rows.is_some();
            for (index, item) in self.pending.iter_mut().enumerate() {
                item.row = whole.record(has_lists.then_some((index, count)));
            }
        }
        Ok(())
    }

    /// Refuses a first row that lacked a name which this one has, since it was read by another column.
    fn check_names(&self, row: &Row) -> Result<(), Error> {
        let mut unused = self.asked.names().filter(|name| !self.used.names().any(|used| used == *name));
        match unused.find(|name| matches!(row.get(name), Ok(Some(_)))) {
            Some(name) => Err(Error::line(
                &self.path,
                self.first_line.unwrap_or(row.line),
                format!("the row has no `{name}`, which line {} has", row.line),
            )),
            None => Ok(()),
        }
    }

    /// Whether a file with these columns is read as pairs.
    fn pairs(&self, names: &[impl AsRef<str>]) -> bool {
        let has_replies = names.iter().any(|name| same_name(name.as_ref(), REPLY));
        self.column == Column::TextOrPair && self.used.text_column.is_empty() && has_replies
    }

    /// Refuses a first row without a `reply` if this one has it.
    fn check_pairing(&self, row: &Row) -> Result<(), Error> {
        if self.column != Column::TextOrPair || self.pairs(&self.names) || !self.pairs(&row.names()) {
            return Ok(());
        }
        let cause = format!("the row has no `{REPLY}`, which line {} has", row.line);
        Err(Error::line(&self.path, self.first_line.unwrap_or(row.line), cause))
    }

    fn add_row(&mut self, row: &Row, is_first: bool) -> Result<(), String> {
        if let Some(text) = row.bare_text().filter(|_| !self.pairs(&self.names)) {
            return self.add(&[("text", Cell::Text(text.into()))], None, row.line);
        }
        let text_column = self.used.text_column.clone();
        let cells = self.text_cells(row, &text_column)?;
        let label = row.get(self.used.label_column.as_deref().unwrap_or(LABEL))?;
        let is_list_of_strings = |(_, cell): &Named| cell.as_list().is_some_and(|list| list.iter().any(is_string));
        if is_first && self.form == Form::Json && cells.iter().all(is_list_of_strings) {
            self.if_more_rows = Some(Error::line(&self.path, row.line, no_text(cells[0].0, &cells[0].1)));
            return self.add_columns(&cells, label.as_ref(), row.line);
        }
        self.add(&cells, label.as_ref(), row.line)
    }

    fn text_cells<'a>(&mut self, row: &'a Row, text_column: &'a [String]) -> Result<Vec<Named<'a>>, String> {
        let missing = |name| format!("the row has no `{name}`; {}", list_columns(&row.names()));
        let cell = |name: &'a str| Ok((name, row.get(name)?.ok_or_else(|| missing(name))?));
        if !text_column.is_empty() {
            return text_column.iter().map(String::as_str).map(cell).collect();
        }
        if self.pairs(&self.names) {
            let cells = ["prompt", REPLY].into_iter().map(cell).collect::<Result<_, String>>();
            return cells.map_err(|cause| format!("{cause}; {PAIRS_ADVICE}"));
        }
        let cells = usual_cells(row, self.column)?;
        match cells[..] {
            [] if matches!(self.form, Form::Table { .. }) => Err("the row ends before its text".into()),
            [] => Err(self.no_text_column(&row.names())),
            [("prompt", _)] if self.column == Column::Text && self.unread.is_none() => {
                let Cell::Object(all) = row.whole() else { return Ok(cells) };
                let other = all.iter().find(|(name, cell)| !same_name(name, "prompt") && has_sentence(cell));
                self.unread = other.map(|(name, _)| (*name).into());
                Ok(cells)
            }
            _ => Ok(cells),
        }
    }

    fn no_text_column(&self, names: &[impl AsRef<str>]) -> String {
        let asked: String = self.asked.text_column.iter().map(|name| format!("`{name}`, ")).collect();
        format!(
            "no {asked}`text` or `prompt` column; {}; name the one with the text with the setting `text_column`",
            list_columns(names)
        )
    }

    /// Adds the items of a JSON object that has one list for each column.
    fn add_columns(&mut self, lists: &[Named], labels: Option<&Cell>, line: usize) -> Result<(), String> {
        let length = |cell: &Cell| cell.as_list().map(<[_]>::len);
        let count = length(&lists[0].1);
        if !lists.iter().map(|(_, list)| list).chain(labels).all(|list| length(list) == count) {
            return Err(format!(
                "the lists of texts and labels must be of equal length, as `{}` is a list",
                lists[0].0
            ));
        }
        for index in 0..count.unwrap_or(0) {
            let cells: Vec<_> =
                lists.iter().flat_map(|(name, list)| Some((*name, list.as_list()?[index].clone()))).collect();
            self.add(&cells, labels.and_then(|labels| labels.as_list()?.get(index)), line)?;
        }
        Ok(())
    }

    fn add(&mut self, cells: &[Named], label: Option<&Cell>, line: usize) -> Result<(), String> {
        let typed = if self.is_exact() { str::to_owned } else { tidy };
        let (text, reply) = match cells {
            [prompt, reply] if self.pairs(&self.names) => (side(prompt, typed)?, Some(side(reply, typed)?)),
            _ => (join(cells, self.column, typed)?, None),
        };
        let label = label.map(|label| tidy(&label.to_text()));
        if text.is_empty() || (self.column == Column::Labelled && label.as_deref() == Some("")) {
            self.skipped.get_or_insert((0, line)).0 += 1;
            return Ok(());
        }
        if self.is_exact() && self.lookalike.is_none() {
            let path = self.path.display();
            self.lookalike =
                lookalike(&text).map(|what| format!("{path}:{line}: the text has {what}, and is taken exactly"));
        }
        self.pending.push_back(Item {
            text,
            reply,
            label: label.filter(|label| !label.is_empty()),
            line,
            row: Map::new(),
        });
        Ok(())
    }
}

/// The prompt or the reply of a pair.
fn side((name, cell): &Named, typed: fn(&str) -> String) -> Result<String, String> {
    let text = match cell {
        Cell::Text(text) => typed(text),
        Cell::Null => String::new(),
        // An answer can be a number.
        Cell::Integer(_) | Cell::Bool(_) => cell.to_text().into(),
        Cell::Float(number) if number.is_finite() => cell.to_text().into(),
        _ => return Err(no_text(name, cell)),
    };
    if text.is_empty() { Err(format!("`{name}` is empty; {PAIRS_ADVICE}")) } else { Ok(text) }
}

fn is_string(cell: &Cell) -> bool {
    cell.as_str().is_some()
}

/// What makes a text look like another that has other tokens.
fn lookalike(text: &str) -> Option<&'static str> {
    if !unicode_normalization::is_nfc(text) {
        Some("accents stored as separate characters")
    } else if text.contains(NO_BREAK_SPACES) {
        Some("no-break spaces")
    } else {
        text.ends_with(' ').then_some("a space at its end")
    }
}
