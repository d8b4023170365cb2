//! The one reader of users' text data: JSON Lines, CSV, TSV, or plain text with one item a line.
//!
//! Text in JSON is taken exactly. In the other forms, which people type or export, it is trimmed, accents are
//! composed (NFC) and no-break spaces become spaces. Records stream, so memory does not grow with the file.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("reviews.csv");
//! std::fs::write(&path, "Label;Text\r\n1;\"Dull; far too long\"\r\n")?;
//! let file = trimtab_core::data::TextFile::read(&path, trimtab_core::data::Column::Text)?;
//! assert_eq!(file.items[0].text, "Dull; far too long");
//! assert_eq!(file.binary_labels()?, [true]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod json;
mod lines;
mod table;

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::Error;
use crate::report::InputFile;
use lines::Lines;
use table::Table;

/// The longest line or record that is read, in bytes.
pub const MAX_RECORD_BYTES: usize = 4 << 20;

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
    Json(json::Records),
    Table(Table),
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
        let mut lines = Lines::open(path)?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let format = if matches!(extension.as_str(), "jsonl" | "ndjson" | "json") || json::is_next(&mut lines)? {
            Format::Json(json::Records::default())
        } else if matches!(extension.as_str(), "csv" | "tsv") {
            Format::Table(Table::find_header(&mut lines, column)?)
        } else {
            Table::evident_header(&mut lines, column)?.map_or(Format::Plain, Format::Table)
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
            Format::Json(records) => records.next_item(&mut self.lines, self.column),
            Format::Table(table) => table.next_item(&mut self.lines),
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

/// Reads a small file in any of the encodings that data files may have. Lines end in `\n` and keep their numbers.
pub fn read_text(path: &Path) -> Result<(String, InputFile), Error> {
    let mut lines = Lines::open(path)?;
    let mut text = String::new();
    while let Some(line) = lines.next_line()? {
        text.push_str(&line.text);
        text.push('\n');
        if text.len() > MAX_RECORD_BYTES {
            return Err(Error::file(path, format!("the file is over the limit of {} MiB", MAX_RECORD_BYTES >> 20)));
        }
    }
    Ok((text, lines.input()))
}

const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Removes the differences that editors and spreadsheets bring into typed text: outer white space, no-break
/// spaces and decomposed accents.
pub fn tidy(text: &str) -> String {
    text.trim().nfc().map(|c| if NO_BREAK_SPACES.contains(&c) { ' ' } else { c }).collect()
}

/// The start of a user's text, quoted and escaped for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The places of the text and of the label among a record's column names or keys.
#[derive(Debug, Clone, Copy)]
struct Places {
    text: usize,
    label: Option<usize>,
}

impl Places {
    /// Matches names after trimming and in any case. `Ok(None)` means that no name is a text column.
    fn find(names: &[impl AsRef<str>], column: Column) -> Result<Option<Self>, String> {
        let place = |wanted: &str| {
            let mut found = (0..names.len()).filter(|&i| names[i].as_ref().trim().eq_ignore_ascii_case(wanted));
            match (found.next(), found.next()) {
                (_, Some(_)) => Err(format!("`{wanted}` is present twice")),
                (first, None) => Ok(first),
            }
        };
        let [first, second] = column.names();
        let Some(text) = place(first)?.or(place(second)?) else { return Ok(None) };
        Ok(Some(Self { text, label: place("label")? }))
    }
}
