//! Any data file as a stream of rows.

use std::path::Path;

use jiter::JsonValue;
use serde_json::Value;

use super::cell::Cell;
use super::decode::Text;
use super::header::Candidates;
use super::json::{Records, opens_json};
use super::names::place_of;
#[cfg(feature = "parquet")]
use super::parquet::Parquet;
use super::request::Request;
use super::row::{Content, Row};
use super::source::{Kind, Source};
use super::table::Table;
use crate::Error;
use crate::progress::{Progress, Step};
use crate::report::InputFile;

/// How many rows are read between two steps of progress.
const ROWS_A_STEP: usize = 4096;

/// An opened file or pipe, of which no row has been read.
///
/// ```
/// use trimtab_core::data::{DataFile, MAX_RECORD_BYTES, Request};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("votes.jsonl");
/// std::fs::write(&path, r#"{"rater": {"name": "a"}, "vote": 3}"#)?;
/// let request = Request::new().needs(["rater.name"]).needs(["vote"]);
/// let mut rows = DataFile::open(&path, MAX_RECORD_BYTES)?.rows(&request)?;
/// while let Some(row) = rows.next_row()? {
///     assert_eq!(row.get("rater.name")?.ok_or("no rater")?.as_str(), Some("a"));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DataFile {
    source: Source,
    opened: Opened,
}

enum Opened {
    /// At the first record.
    Json(Records),
    /// A table or plain text, at its first line that is not blank.
    Lines(Text),
    #[cfg(feature = "parquet")]
    Parquet { file: std::fs::File, limit: usize },
}

impl DataFile {
    /// Opens a file whose records have at most `limit` bytes each. An empty file is an error.
    ///
    /// # Errors
    /// The file cannot be read, or is empty.
    pub fn open(path: &Path, limit: usize) -> Result<Self, Error> {
        let (source, kind, bytes) = Source::open(path)?;
        if kind == Kind::Parquet {
            #[cfg(feature = "parquet")]
            return Ok(Self { opened: Opened::Parquet { file: source.seekable(bytes)?, limit }, source });
            #[cfg(not(feature = "parquet"))]
            return Err(Error::file(path, "this is a Parquet file, which needs the `parquet` feature of trimtab-core"));
        }
        let empty = || Error::file(path, "the file is empty");
        let mut text = Text::new(source.clone(), bytes, limit)?;
        if !text.skip_blank_lines()? {
            return Err(empty());
        }
        if !source.has_extension(&["jsonl", "ndjson", "json"]) && !opens_json(text.rest()) {
            return Ok(Self { source, opened: Opened::Lines(text) });
        }
        let mut records = Records::new(text);
        if records.advance()? { Ok(Self { source, opened: Opened::Json(records) }) } else { Err(empty()) }
    }

    /// The file as one JSON object, if it starts with an object whose `format` key `accept` accepts. This tells a
    /// stored report from data in one pass, so that both can come through a pipe. After `None`, the rows are unread.
    ///
    /// # Errors
    /// The JSON is damaged, or a second object follows one that is accepted.
    pub fn document(&mut self, accept: impl FnOnce(Option<&str>) -> bool) -> Result<Option<(Value, InputFile)>, Error> {
        let Opened::Json(records) = &mut self.opened else { return Ok(None) };
        let document = {
            let record = records.value()?;
            let format = Cell::find(&record, "format").ok().flatten();
            if !accept(format.as_ref().and_then(Cell::as_str)) {
                return Ok(None);
            }
            Cell::new(&record).to_json()
        };
        if records.advance()? {
            let cause = "a second JSON object follows, but this file must hold one";
            return Err(Error::line(&self.source.path, records.line, cause));
        }
        Ok(Some((document, self.source.input())))
    }

    /// Finds the header, if the file has one. A column that is missing is no error yet: the rows then lack it.
    ///
    /// # Errors
    /// The file cannot be read, or its header is damaged.
    pub fn rows(self, request: &Request) -> Result<Rows, Error> {
        let reader = match self.opened {
            Opened::Json(records) => Reader::Json { records, is_read: false },
            Opened::Lines(mut text) => {
                let candidates = Candidates::of(&mut text)?;
                let is_table = !request.plain_text
                    || self.source.has_extension(&["csv", "tsv"])
                    || candidates.opens_table(request, text.rest());
                if is_table {
                    Reader::Table(Table::new(text, &candidates, request)?.into())
                } else {
                    Reader::Plain(text)
                }
            }
            #[cfg(feature = "parquet")]
            Opened::Parquet { file, limit } => {
                Reader::Parquet(Parquet::new(&self.source.path, file, request, limit)?.into())
            }
        };
        Ok(Rows { source: self.source, reader })
    }
}

/// How a file lays out its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// CSV or TSV.
    Table {
        /// The byte between cells. Where it is `;`, a comma in a number is the decimal mark.
        delimiter: u8,
    },
    /// JSON or JSON Lines.
    Json,
    /// Parquet.
    Parquet,
    /// One text a line.
    Plain,
}

enum Reader {
    Table(Box<Table>),
    Json {
        records: Records,
        /// Whether the current record has been handed out.
        is_read: bool,
    },
    #[cfg(feature = "parquet")]
    Parquet(Box<Parquet>),
    Plain(Text),
}

/// The rows of a [`DataFile`]. Only one is in memory at a time.
pub struct Rows {
    source: Source,
    reader: Reader,
}

impl Rows {
    /// The next row, or `None` at the end of the file. Blank lines and empty rows are skipped.
    ///
    /// # Errors
    /// A record is damaged, too long or not text; the error names its line.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Error> {
        Ok(match &mut self.reader {
            Reader::Table(table) => table.advance()?.map(|line| Row {
                line,
                names: Some(&table.header.names),
                content: Content::Table(table.cells()),
            }),
            Reader::Json { records, is_read } => {
                if std::mem::replace(is_read, true) && !records.advance()? {
                    return Ok(None);
                }
                Some(Row { line: records.line, names: None, content: Content::Tree(records.value()?) })
            }
            #[cfg(feature = "parquet")]
            Reader::Parquet(parquet) => parquet.next()?.map(|value| Row {
                line: parquet.number,
                names: Some(&parquet.names),
                content: Content::Tree(value),
            }),
            Reader::Plain(text) => {
                text.skip_blank_lines()?;
                let line = text.line;
                text.next_line()?.map(|length| Row {
                    line,
                    names: None,
                    content: Content::Tree(JsonValue::Str(text.consumed(length).trim().into())),
                })
            }
        })
    }

    /// Hands `take` each row that is left, and then gives the file's name and hash.
    ///
    /// # Errors
    /// A cause that `take` returns gets the file and the row's line.
    pub fn for_each(
        mut self,
        progress: &mut dyn Progress,
        mut take: impl FnMut(&Row) -> Result<(), String>,
    ) -> Result<InputFile, Error> {
        let path = self.path().to_owned();
        for count in 0.. {
            if count % ROWS_A_STEP == 0 {
                progress.update(self.step())?;
            }
            let Some(row) = self.next_row()? else { break };
            take(&row).map_err(|cause| Error::line(&path, row.line, cause))?;
        }
        Ok(self.input())
    }

    /// How the file lays out its rows.
    pub fn form(&self) -> Form {
        match &self.reader {
            Reader::Table(table) => Form::Table { delimiter: table.header.delimiter },
            Reader::Json { .. } => Form::Json,
            #[cfg(feature = "parquet")]
            Reader::Parquet(_) => Form::Parquet,
            Reader::Plain(_) => Form::Plain,
        }
    }

    /// The line and the names of a table's header. Other forms have none.
    pub fn header(&self) -> Option<(usize, &[String])> {
        let Reader::Table(table) = &self.reader else { return None };
        Some((table.header.line, &table.header.names))
    }

    /// The place of a column in a table's header, for [`Row::at`]. A name that stands twice is an error.
    ///
    /// # Errors
    /// The error names the header's line.
    pub fn place(&self, name: &str) -> Result<Option<usize>, Error> {
        let Some((line, names)) = self.header() else { return Ok(None) };
        place_of(names.iter().map(String::as_str), name).map_err(|cause| Error::line(self.path(), line, cause))
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.source.path
    }

    /// The file's name, and the hash of what has been read: of the whole file once the rows are exhausted.
    pub fn input(&self) -> InputFile {
        self.source.input()
    }

    /// How much of the file has been read.
    pub fn step(&self) -> Step<'static> {
        self.source.step()
    }
}

impl std::fmt::Debug for DataFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DataFile").field(&self.source.path).finish()
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Rows").field(&self.source.path).field(&self.form()).finish()
    }
}
