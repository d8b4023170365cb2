//! Files of texts, with optional labels.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use unicode_normalization::UnicodeNormalization;

use super::json::{self, Records};
use super::lines::Lines;
use super::table::Table;
use super::{MAX_RECORD_BYTES, NO_BREAK_SPACES, excerpt, has_extension, place_of, tidy};
use crate::Error;
use crate::report::InputFile;

/// Which column holds the items when a file has both. Either is accepted alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// `text`.
    Text,
    /// `prompt`.
    Prompt,
}

impl Column {
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Text => ["text", "prompt"],
            Self::Prompt => ["prompt", "text"],
        }
    }
}

/// One record of a data file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// The text; never empty.
    pub text: String,
    /// The `label` cell, if there is one and it is not empty.
    pub label: Option<String>,
    /// The physical line, from 1, on which the record starts.
    pub line: usize,
}

#[derive(Debug)]
enum Format {
    Json(Records),
    Table(Table, Places),
    Plain,
}

/// Streams the items of a data file.
#[derive(Debug)]
pub struct TextReader {
    lines: Lines,
    format: Format,
    column: Column,
}

impl TextReader {
    /// Opens a file and works out its encoding and format.
    pub fn open(path: &Path, column: Column) -> Result<Self, Error> {
        let mut lines = Lines::open(path, MAX_RECORD_BYTES)?;
        let format = if json::has_extension(path) || json::is_next(&mut lines)? {
            Format::Json(Records::default())
        } else if has_extension(path, &["csv", "tsv"]) {
            header(&mut lines, column)?
        } else {
            table_or_plain(&mut lines, column)?
        };
        Ok(Self { lines, format, column })
    }

    /// The file's name and the hash of what has been read: of the whole file once the items are exhausted.
    pub fn input(&self) -> InputFile {
        self.lines.input()
    }
}

impl Iterator for TextReader {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.format {
            Format::Json(records) => next_record(records, &mut self.lines, self.column),
            Format::Table(table, places) => next_row(table, *places, &mut self.lines),
            Format::Plain => {
                let line = self.lines.next_filled();
                line.map(|line| line.map(|line| Item { text: tidy(&line.text), label: None, line: line.number }))
            }
        }
        .transpose()
    }
}

/// A whole data file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TextFile {
    /// Where it was read from.
    pub path: PathBuf,
    /// Its items, in order; at least one.
    pub items: Vec<Item>,
    /// Its name and hash, for a report.
    pub input: InputFile,
}

impl TextFile {
    /// Reads every item. A file without any is an error.
    pub fn read(path: &Path, column: Column) -> Result<Self, Error> {
        let mut reader = TextReader::open(path, column)?;
        let items = reader.by_ref().collect::<Result<Vec<_>, _>>()?;
        if items.is_empty() {
            return Err(Error::file(path, "the file is empty: it has no rows of text"));
        }
        Ok(Self { path: path.into(), items, input: reader.input() })
    }

    /// The texts alone.
    pub fn texts(&self) -> Vec<&str> {
        self.items.iter().map(|item| item.text.as_str()).collect()
    }

    /// Each item's label as true (1) or false (0). Any other label, or none, is an error.
    pub fn binary_labels(&self) -> Result<Vec<bool>, Error> {
        let parse = |item: &Item| {
            let fault = |cause: String| Error::line(&self.path, item.line, cause);
            let label = item.label.as_ref().ok_or_else(|| fault("`label` is missing; it must be 0 or 1".into()))?;
            let plain = label.nfkc().collect::<String>().to_lowercase().replace(',', ".");
            match (plain.as_str(), plain.parse::<f64>()) {
                ("true", _) | (_, Ok(1.0)) => Ok(true),
                ("false", _) | (_, Ok(0.0)) => Ok(false),
                _ => Err(fault(format!("`label` must be 0 or 1, but is {}", excerpt(label)))),
            }
        };
        self.items.iter().map(parse).collect()
    }

    /// A note on the first text that looks like another but is encoded differently, which changes its tokens.
    /// Only JSON can hold one, since it is taken exactly.
    pub fn warning(&self) -> Option<String> {
        self.items.iter().find_map(|item| {
            let cause = if !unicode_normalization::is_nfc(&item.text) {
                "accents stored as separate characters"
            } else if item.text.contains(NO_BREAK_SPACES) {
                "no-break spaces"
            } else if item.text.ends_with(' ') {
                "a space at its end"
            } else {
                return None;
            };
            Some(format!("{}:{}: the text has {cause}; text in JSON is taken exactly", self.path.display(), item.line))
        })
    }
}

/// The places of the text and of the label among a record's column names or keys.
#[derive(Debug, Clone, Copy)]
struct Places {
    text: usize,
    label: Option<usize>,
}

impl Places {
    /// `Ok(None)` means that no name is a text column.
    fn find(names: &[impl AsRef<str>], column: Column) -> Result<Option<Self>, String> {
        let place = |wanted| place_of(names, wanted);
        let [first, second] = column.names();
        let Some(text) = place(first)?.or(place(second)?) else { return Ok(None) };
        Ok(Some(Self { text, label: place("label")? }))
    }
}

fn next_record(records: &mut Records, lines: &mut Lines, column: Column) -> Result<Option<Item>, Error> {
    if !records.advance(lines)? {
        return Ok(None);
    }
    let line = records.line;
    let (keys, values): (Vec<_>, Vec<_>) = records.parse(lines, PhantomData::<Map<String, Value>>)?.into_iter().unzip();
    let places = Places::find(&keys, column).map_err(|cause| lines.fault(line, cause))?;
    let missing =
        || lines.fault(line, format!("no `text` or `prompt` key; the keys are {}", excerpt(&keys.join(", "))));
    let places = places.ok_or_else(missing)?;
    let (key, value) = (&keys[places.text], &values[places.text]);
    let Some(text) = value.as_str().filter(|text| !text.is_empty()) else {
        let found =
            if value.is_string() { "empty".into() } else { value.to_string().chars().take(80).collect::<String>() };
        return Err(lines.fault(line, format!("`{key}` must be a string of text, but is {found}")));
    };
    let label = places.label.map(|place| match &values[place] {
        Value::Null => String::new(),
        Value::String(label) => label.trim().into(),
        other => other.to_string(),
    });
    Ok(Some(Item { text: text.into(), label: label.filter(|label| !label.is_empty()), line }))
}

fn next_row(table: &mut Table, places: Places, lines: &mut Lines) -> Result<Option<Item>, Error> {
    let Some(line) = table.advance(lines)? else { return Ok(None) };
    table.refuse_totals(lines, line)?;
    let cell = |place: usize| Some(tidy(table.cell(place))).filter(|cell| !cell.is_empty());
    let empty = || lines.fault(line, format!("the `{}` cell is empty", table.names[places.text]));
    Ok(Some(Item { text: cell(places.text).ok_or_else(empty)?, label: places.label.and_then(cell), line }))
}

/// Reads up to and including the header of a file that is known to be a table.
fn header(lines: &mut Lines, column: Column) -> Result<Format, Error> {
    let found = |names: &[String]| usize::from(!matches!(Places::find(names, column), Ok(None)));
    let table = Table::find_header(lines, 1, found)?;
    let places = Places::find(&table.names, column).map_err(|cause| lines.fault(table.line, cause))?;
    let missing =
        || lines.fault(table.line, format!("no `text` or `prompt` column in {}", excerpt(&table.names.join(", "))));
    let places = places.ok_or_else(missing)?;
    Ok(Format::Table(table, places))
}

/// A file of unknown kind is a table only if its first line cannot be mistaken for prose.
fn table_or_plain(lines: &mut Lines, column: Column) -> Result<Format, Error> {
    let Some(line) = lines.next_filled()? else { return Ok(Format::Plain) };
    for table in Table::readings(std::slice::from_ref(&line)) {
        if let Ok(Some(places)) = Places::find(&table.names, column)
            && (table.delimiter == Some(b'\t') || places.label.is_some())
        {
            return Ok(Format::Table(table, places));
        }
    }
    lines.put_back(line);
    Ok(Format::Plain)
}
