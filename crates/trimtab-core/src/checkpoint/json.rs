//! A checkpoint's JSON files, as Python's `json` reads and writes them.
//!
//! Python writes `NaN` and `Infinity` as bare words, which serde_json cannot hold. In memory each is a string that
//! starts with a NUL, so a key that needs a number refuses it, and any other key keeps it through an edit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use jiter::JsonValue;
use serde_json::{Map, Value};

use crate::Error;

const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Reads a file that holds one JSON object, such as a `config.json`.
///
/// # Errors
/// The file cannot be read, or holds something else.
pub fn read_json(path: &Path) -> Result<Map<String, Value>, Error> {
    const LIMIT: u64 = 256 << 20;
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes)).map_err(Error::read(path))?;
    if bytes.len() as u64 > LIMIT {
        return Err(Error::file(path, format!("the file is over the limit of {} MiB", LIMIT >> 20)));
    }
    // Windows editors add a byte-order mark, or save as UTF-16.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let parsed = JsonValue::parse(text.as_bytes(), true).map_err(|error| {
        let place = error.get_position(text.as_bytes());
        Error::line(path, place.line, format!("invalid JSON at column {}: {}", place.column, error.error_type))
    })?;
    match owned(&parsed) {
        Value::Object(values) => Ok(values),
        _ => Err(Error::line(path, 1, "expected a JSON object, which starts with {")),
    }
}

fn owned(value: &JsonValue) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => serde_json::from_str(&number.to_string()).unwrap_or_else(|_| float(f64::INFINITY)),
        JsonValue::Float(number) => float(*number),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(items) => items.iter().map(owned).collect(),
        JsonValue::Object(pairs) => pairs.iter().map(|(key, value)| (key.as_ref(), owned(value))).collect(),
    }
}

fn float(number: f64) -> Value {
    match number {
        f64::INFINITY => "\0Infinity".into(),
        f64::NEG_INFINITY => "\0-Infinity".into(),
        _ if number.is_nan() => "\0NaN".into(),
        _ => number.into(),
    }
}

/// The text of values that came from [`read_json`], with `NaN` and `Infinity` as they were.
pub fn json_text(value: &Value, indented: bool) -> String {
    let text = if indented { format!("{value:#}\n") } else { value.to_string() };
    NON_FINITE.iter().fold(text, |text, word| text.replace(&format!(r#""\u0000{word}""#), word))
}
