//! Files that are read whole: small texts, and JSON of a known shape, whose faults name their place, such as
//! `groups[1].points[0]`.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::MAX_RECORD_BYTES;
use super::decode::Text;
use super::request::Request;
use super::rows::DataFile;
use super::source::{Kind, Source};
use crate::Error;
use crate::error::json_message;
use crate::report::InputFile;

const MAX_DOCUMENT_BYTES: usize = 256 << 20;

/// Reads a file of up to 4 MiB, in any encoding and compression that data files may have. Lines end in `\n` and keep
/// their numbers.
///
/// # Errors
/// The file cannot be read, is over the limit, or is not text.
pub fn read_text(path: &Path) -> Result<(String, InputFile), Error> {
    read_limited(path, MAX_RECORD_BYTES)
}

/// The same for a file of up to `limit` bytes.
///
/// # Errors
/// The file cannot be read, is over the limit, or is not text.
pub fn read_limited(path: &Path, limit: usize) -> Result<(String, InputFile), Error> {
    let (source, kind, bytes) = Source::open(path)?;
    if kind == Kind::Parquet {
        return Err(Error::file(path, "this is a Parquet file, but text is needed here"));
    }
    let text = Text::new(source.clone(), bytes, limit)?.whole()?.into();
    Ok((text, source.input()))
}

fn describe(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    // serde quotes a wrong string whole.
    let cause: String = json_message(error.inner()).chars().take(300).collect();
    let kind = if error.inner().is_data() { "" } else { "invalid JSON: " };
    match error.path().to_string().trim_end_matches(['.', '?']) {
        "" => format!("{kind}{cause}"),
        place => format!("{place}: {kind}{cause}"),
    }
}

/// A file that holds one JSON value. It is read once, as a pipe must be, and can then be parsed as several types.
#[derive(Debug)]
pub struct Document {
    path: PathBuf,
    text: String,
    input: InputFile,
}

impl Document {
    /// Reads a file of up to 256 MiB.
    ///
    /// # Errors
    /// The file cannot be read, or is empty.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (text, input) = read_limited(path, MAX_DOCUMENT_BYTES)?;
        if text.trim().is_empty() {
            return Err(Error::file(path, "the file is empty"));
        }
        Ok(Self { path: path.into(), text, input })
    }

    /// Its value.
    ///
    /// # Errors
    /// The value does not fit the type; the error names the line and the key.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let mut reader = serde_json::Deserializer::from_str(self.text.trim_end());
        let value = serde_path_to_error::deserialize(&mut reader)
            .map_err(|error| Error::line(&self.path, error.inner().line(), describe(&error)))?;
        reader.end().map_err(|error| Error::json(&self.path, &error))?;
        Ok(value)
    }
}

/// Reads a [`Document`] as a value of `T`.
///
/// # Errors
/// The file cannot be read or a value does not fit the type; the error names the line or the key.
pub fn read_document<T: DeserializeOwned>(path: &Path) -> Result<(T, InputFile), Error> {
    let document = Document::read(path)?;
    Ok((document.parse()?, document.input))
}

/// Reads one or more rows of JSON or Parquet as values of `T`, each with the line on which it starts.
///
/// # Errors
/// The file cannot be read or a value does not fit the type; the error names the line or the key.
pub fn read_records<T: DeserializeOwned>(path: &Path) -> Result<(Vec<(usize, T)>, InputFile), Error> {
    let mut rows = DataFile::open(path, MAX_RECORD_BYTES)?.rows(&Request::new())?;
    if let Some((line, _)) = rows.header() {
        return Err(Error::line(
            path,
            line,
            "expected a JSON object, which starts with {; save the rows as JSON Lines",
        ));
    }
    let mut records = Vec::new();
    while let Some(row) = rows.next_row()? {
        let record = serde_path_to_error::deserialize(row.whole().to_json());
        records.push((row.line, record.map_err(|error| Error::line(path, row.line, describe(&error)))?));
    }
    if records.is_empty() {
        return Err(Error::file(path, "the file is empty"));
    }
    Ok((records, rows.input()))
}
