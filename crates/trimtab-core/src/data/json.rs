//! JSON records: one a line, or the same objects indented or wrapped in an array.

use serde_json::{Map, Value};

use super::lines::{Line, Lines};
use super::{Column, Item, Places, excerpt};
use crate::Error;

type Object = Map<String, Value>;

/// Whether the first content opens a JSON object or an array of them, whatever the file is called.
pub(super) fn is_next(lines: &mut Lines) -> Result<bool, Error> {
    let Some(line) = lines.next_filled()? else { return Ok(false) };
    let start: String = line.text.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    lines.put_back(line);
    Ok(start.starts_with("{\"") || matches!(start.as_str(), "{" | "[" | "[{" | "[{\""))
}

#[derive(Debug, Default)]
pub(super) struct Records {
    /// A line that holds more records, and how much of it has been read.
    rest: Option<(Line, usize)>,
}

impl Records {
    pub(super) fn next_item(&mut self, lines: &mut Lines, column: Column) -> Result<Option<Item>, Error> {
        let Some((line, record)) = self.next_object(lines)? else { return Ok(None) };
        let (keys, values): (Vec<_>, Vec<_>) = record.into_iter().unzip();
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

    fn next_object(&mut self, lines: &mut Lines) -> Result<Option<(usize, Object)>, Error> {
        let (mut line, mut start) = loop {
            let (line, read) = match self.rest.take() {
                Some(rest) => rest,
                None => match lines.next_filled()? {
                    Some(line) => (line, 0),
                    None => return Ok(None),
                },
            };
            let rest = line.text[read..].trim_start_matches(|c: char| c.is_whitespace() || "[],".contains(c));
            if rest.starts_with('{') {
                let start = line.text.len() - rest.len();
                break (line, start);
            }
            if !rest.is_empty() && !rest.starts_with("//") {
                let cause =
                    format!("expected a JSON object such as {{\"text\": \"...\"}}, but found {}", excerpt(rest));
                return Err(lines.fault(line.number, cause));
            }
        };
        let first = line.number;
        let (mut record, mut depth) = (String::new(), 0);
        loop {
            let rest = &line.text[start..];
            if let Some(end) = end_of_object(rest, &mut depth) {
                record.push_str(&rest[..end]);
                self.rest = Some((line, start + end));
                break;
            }
            record.push_str(rest);
            record.push('\n');
            lines.check_length(first, record.len())?;
            // A line that opens a record at the margin means that this one was never closed.
            match lines.next_line()? {
                Some(next) if !next.text.starts_with('{') => (line, start) = (next, 0),
                _ => break,
            }
        }
        let object =
            serde_json::from_str(record.trim_end()).map_err(|error| Error::json(&lines.path, first, &error))?;
        Ok(Some((first, object)))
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
