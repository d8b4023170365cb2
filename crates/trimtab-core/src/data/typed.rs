//! JSON files of a known shape. A fault names its line and its place, such as `groups[1].points[0]`.

use std::marker::PhantomData;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::json::Records;
use super::lines::Lines;
use super::{MAX_RECORD_BYTES, read_limited};
use crate::Error;
use crate::error::json_message;
use crate::report::InputFile;

const MAX_DOCUMENT_BYTES: usize = 256 << 20;

fn describe(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    // serde quotes a wrong string whole.
    let cause: String = json_message(error.inner()).chars().take(300).collect();
    let kind = if error.inner().is_data() { "" } else { "invalid JSON: " };
    match error.path().to_string().trim_end_matches(['.', '?']) {
        "" => format!("{kind}{cause}"),
        place => format!("{place}: {kind}{cause}"),
    }
}

/// Reads a file of up to 256 MiB that holds one JSON value.
pub fn read_document<T: DeserializeOwned>(path: &Path) -> Result<(T, InputFile), Error> {
    let (text, input) = read_limited(path, MAX_DOCUMENT_BYTES)?;
    if text.trim().is_empty() {
        return Err(Error::file(path, "the file is empty"));
    }
    let mut reader = serde_json::Deserializer::from_str(text.trim_end());
    let value = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| Error::line(path, error.inner().line(), describe(&error)))?;
    reader.end().map_err(|error| Error::json(path, 1, &error))?;
    Ok((value, input))
}

/// Reads one or more JSON Lines records, each with the line on which it starts.
pub fn read_records<T: DeserializeOwned>(path: &Path) -> Result<(Vec<(usize, T)>, InputFile), Error> {
    let (mut lines, mut records, mut items) = (Lines::open(path, MAX_RECORD_BYTES)?, Records::default(), Vec::new());
    while records.advance(&mut lines)? {
        let value = records.parse(&lines, PhantomData::<serde_json::Value>)?;
        let item =
            serde_path_to_error::deserialize(value).map_err(|error| lines.fault(records.line, describe(&error)))?;
        items.push((records.line, item));
    }
    if items.is_empty() {
        return Err(Error::file(path, "the file is empty"));
    }
    Ok((items, lines.input()))
}
