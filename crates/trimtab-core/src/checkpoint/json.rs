use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};

use crate::Error;

/// Reads a file that holds one JSON object, such as a `config.json`.
pub fn read_json(path: &Path) -> Result<Map<String, Value>, Error> {
    const LIMIT: u64 = 256 << 20;
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes)).map_err(Error::read(path))?;
    if bytes.len() as u64 > LIMIT {
        return Err(Error::file(path, format!("the file is over the limit of {} MiB", LIMIT >> 20)));
    }
    // Windows editors add a byte-order mark, or save as UTF-16.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    serde_json::from_str(&text).map_err(|error| Error::json(path, &error))
}
