//! JSON records: one a line, indented, or in an array of any length. jiter parses them, since it reads the `NaN` and
//! `Infinity` that Python writes.

use jiter::{Jiter, JiterErrorType, JsonErrorType, JsonValue};

use super::decode::Text;
use super::names::excerpt;
use crate::Error;

/// Whether a text opens a JSON object, or an array of objects or strings.
pub(super) fn opens_json(text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    let start: String = first_line.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    start.starts_with("{\"") || start.starts_with("[\"") || matches!(start.as_str(), "{" | "[" | "[{" | "[{\"")
}

pub(super) struct Records {
    text: Text,
    /// The bytes of the current record, and the line on which it starts.
    length: usize,
    pub(super) line: usize,
    /// The arrays that have been opened, and the line of one that is not closed yet.
    arrays: usize,
    open_array: Option<usize>,
}

impl Records {
    pub(super) fn new(text: Text) -> Self {
        Self { text, length: 0, line: 0, arrays: 0, open_array: None }
    }

    /// Parses the current record.
    pub(super) fn value(&self) -> Result<JsonValue<'_>, Error> {
        let record = self.text.consumed(self.length);
        JsonValue::parse(record.as_bytes(), true).map_err(|error| self.invalid(record, error.index, error.error_type))
    }

    /// Moves to the next record, which is an object or a string. False at the end of the file.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        if !self.skip_to_record()? {
            return Ok(false);
        }
        self.line = self.text.line;
        self.length = loop {
            let mut parser = Jiter::new(self.text.rest().as_bytes()).with_allow_inf_nan();
            let Err(error) = parser.next_skip() else { break parser.current_index() };
            if !(is_cut_short(&error.error_type) && self.text.extend()?) {
                return Err(self.invalid(self.text.rest(), error.index, error.error_type));
            }
        };
        self.text.check_length(self.length)?;
        self.text.consume(self.length);
        Ok(true)
    }

    /// Consumes white space, comments, and the brackets and commas of an array around the records.
    fn skip_to_record(&mut self) -> Result<bool, Error> {
        loop {
            let rest = self.text.rest();
            let content = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
            self.text.consume(rest.len() - content.len());
            let line = self.text.line;
            match self.text.rest().bytes().next() {
                Some(b'{') => return Ok(true),
                // The strings of several lists are the parts of something, such as a question and its answer.
                Some(b'"') if self.arrays <= 1 => return Ok(true),
                Some(b'[') if self.open_array.is_none() => {
                    self.arrays += 1;
                    self.open_array = Some(line);
                    self.text.consume(1);
                }
                Some(b']') if self.open_array.take().is_some() => self.text.consume(1),
                Some(_) => self.skip_comment()?,
                None if self.text.extend()? => {}
                None => {
                    let unclosed = |line| self.text.fault(line, "invalid JSON: the file ends before this array does");
                    return self.open_array.map(unclosed).map_or(Ok(false), Err);
                }
            }
        }
    }

    fn skip_comment(&mut self) -> Result<(), Error> {
        let line = self.text.line;
        let length = self.text.next_line()?.unwrap_or(0);
        match self.text.consumed(length).trim_end() {
            comment if comment.starts_with("//") => Ok(()),
            other => Err(self
                .text
                .fault(line, format!("expected a JSON object, which starts with {{, but found {}", excerpt(other)))),
        }
    }

    /// A syntax error at byte `index` of the record, shown with the text around it.
    fn invalid(&self, record: &str, index: usize, cause: impl std::fmt::Display) -> Error {
        const CONTEXT_BYTES: usize = 60;
        let start = record.floor_char_boundary(index.saturating_sub(CONTEXT_BYTES));
        let end = record.floor_char_boundary(index + CONTEXT_BYTES);
        let near = record[start..end].split_whitespace().collect::<Vec<_>>().join(" ");
        self.text.fault(self.line, format!("invalid JSON: {cause}, in: {near}"))
    }
}

/// Whether more of the file could mend an error.
fn is_cut_short(error: &JiterErrorType) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    matches!(
        error,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}
