//! JSON records: one a line, or the same objects indented or wrapped in an array.

use std::path::Path;

use serde::de::DeserializeSeed;

use super::excerpt;
use super::lines::{Line, Lines};
use crate::Error;

pub(super) fn has_extension(path: &Path) -> bool {
    super::has_extension(path, &["jsonl", "ndjson", "json"])
}

/// Whether the first content opens a JSON object or an array of them, whatever the file is called.
pub(super) fn is_next(lines: &mut Lines) -> Result<bool, Error> {
    let Some(line) = lines.next_filled()? else { return Ok(false) };
    let start: String = line.text.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    lines.put_back(line);
    Ok(start.starts_with("{\"") || matches!(start.as_str(), "{" | "[" | "[{" | "[{\""))
}

#[derive(Debug, Default)]
pub(super) struct Records {
    /// The text of the current record, and the line on which it starts.
    text: String,
    pub(super) line: usize,
    /// A line that holds more records, and how much of it has been read.
    rest: Option<(Line, usize)>,
}

impl Records {
    /// Deserializes the current record.
    pub(super) fn parse<'a, S: DeserializeSeed<'a>>(&'a self, lines: &Lines, seed: S) -> Result<S::Value, Error> {
        let text = self.text.trim_end();
        seed.deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
            let row = text.lines().nth(error.line().saturating_sub(1)).unwrap_or(text);
            let near = &row[row.floor_char_boundary(error.column().saturating_sub(60))..];
            let near = &near[..near.floor_char_boundary(120)];
            lines.fault(self.line, format!("{}, in: {}", crate::error::json_cause(&error), near.trim()))
        })
    }

    /// Moves to the next record. False at the end of the file.
    pub(super) fn advance(&mut self, lines: &mut Lines) -> Result<bool, Error> {
        let (mut line, mut start) = loop {
            let (line, read) = match self.rest.take() {
                Some(rest) => rest,
                None => match lines.next_filled()? {
                    Some(line) => (line, 0),
                    None => return Ok(false),
                },
            };
            let rest = line.text[read..].trim_start_matches(|c: char| c.is_whitespace() || "[],".contains(c));
            if rest.starts_with('{') {
                let start = line.text.len() - rest.len();
                break (line, start);
            }
            if !rest.is_empty() && !rest.starts_with("//") {
                let cause = format!("expected a JSON object, which starts with {{, but found {}", excerpt(rest));
                return Err(lines.fault(line.number, cause));
            }
        };
        self.line = line.number;
        let (record, mut depth) = (&mut self.text, 0);
        record.clear();
        loop {
            let rest = &line.text[start..];
            if let Some(end) = end_of_object(rest, &mut depth) {
                record.push_str(&rest[..end]);
                self.rest = Some((line, start + end));
                break;
            }
            record.push_str(rest);
            record.push('\n');
            lines.check_length(self.line, record.len())?;
            // A line that opens a record at the margin means that this one was never closed.
            match lines.next_line()? {
                Some(next) if !next.text.starts_with('{') => (line, start) = (next, 0),
                _ => break,
            }
        }
        Ok(true)
    }
}

/// Follows the braces outside strings, and gives the offset after the one that closes the outermost object.
fn end_of_object(line: &str, depth: &mut usize) -> Option<usize> {
    let (mut quoted, mut escaped) = (false, false);
    for (offset, byte) in line.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b'{' if !quoted => *depth += 1,
            b'}' if !quoted => {
                *depth -= 1;
                if *depth == 0 {
                    return Some(offset + 1);
                }
            }
            _ => {}
        }
    }
    None
}
