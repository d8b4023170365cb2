//! Splitting lines into cells that share one buffer.
//!
//! The csv crate accepts a quote that never closes, which swallows the rest of a file silently, and does not see a
//! quote after a space.

use std::ops::Range;

use super::lines::Lines;

use crate::Error;

pub(super) const UNCLOSED: &str = "a quote that opens a cell is never closed";

/// A record in the making.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub(super) text: String,
    /// Each finished cell's place in `text`.
    pub(super) spans: Vec<Range<usize>>,
    /// Where a quoted cell starts that runs over several lines.
    pub(super) open: Option<usize>,
    /// If `text` is a block of plain lines: the offsets of its delimiters and line ends, and how many are used up.
    marks: Vec<usize>,
    used: usize,
    /// Whether the block has white space that may need trimming.
    padded: bool,
}

impl Row {
    /// Takes the next block of plain lines, which may be empty.
    pub(super) fn load_block(&mut self, lines: &mut Lines, delimiter: Option<u8>) -> Result<(), Error> {
        lines.plain_block(&mut self.text)?;
        let (bytes, delimiter) = (self.text.as_bytes(), delimiter.unwrap_or(b'\n'));
        let is_mark = |byte: u8| (byte == b'\n') | (byte == b'\r') | (byte == delimiter);
        self.padded = bytes.iter().fold(false, |any, &byte| any | ((byte <= b' ') & !is_mark(byte)));
        self.marks.clear();
        self.used = 0;
        // The marks of 64 bytes become the bits of one number, in steps that vectorise.
        let (chunks, rest) = bytes.as_chunks::<64>();
        for (index, chunk) in chunks.iter().enumerate() {
            let (flags, mut bits): ([u8; 64], _) = (std::array::from_fn(|i| u8::from(is_mark(chunk[i]))), 0);
            for (place, eight) in flags.as_chunks().0.iter().enumerate() {
                bits |= u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * place);
            }
            while bits != 0 {
                self.marks.push(64 * index + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        self.marks.extend((bytes.len() - rest.len()..bytes.len()).filter(|&offset| is_mark(bytes[offset])));
        Ok(())
    }

    /// Makes the block's next line the record. False if there is none.
    #[inline]
    pub(super) fn next_of_block(&mut self) -> bool {
        let (bytes, marks) = (self.text.as_bytes(), &self.marks[self.used..]);
        let mut start = self.marks[..self.used].last().map_or(0, |mark| mark + 1);
        self.spans.clear();
        for &end in marks {
            self.spans.push(start..end);
            start = end + 1;
            if matches!(bytes[end], b'\n' | b'\r') {
                self.used += self.spans.len() + usize::from(bytes[end] == b'\r' && bytes.get(start) == Some(&b'\n'));
                break;
            }
        }
        if self.padded {
            for span in &mut self.spans {
                let cell = self.text[span.clone()].trim_start();
                *span = span.end - cell.len()..span.end - cell.len() + cell.trim_end().len();
            }
        }
        !marks.is_empty()
    }

    /// Whether lines with content follow in the block.
    pub(super) fn block_continues(&self) -> bool {
        self.marks[..self.used].last().is_some_and(|&mark| !self.text[mark..].trim().is_empty())
    }

    #[inline]
    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().map(|span| &self.text[span.clone()])
    }

    /// Splits one physical line, and says whether it ends the record.
    pub(super) fn push_line(&mut self, mut rest: &str, delimiter: Option<u8>) -> Result<bool, &'static str> {
        let is_delimiter = |c: char| delimiter.is_some_and(|delimiter| c == char::from(delimiter));
        let is_padding = |c: char| c.is_whitespace() && !is_delimiter(c);
        loop {
            let start = self.open.unwrap_or(self.text.len());
            let quoted =
                if self.open.is_some() { Some(rest) } else { rest.trim_start_matches(is_padding).strip_prefix('"') };
            let mut closed = None;
            if let Some(quoted) = quoted {
                let Some(after) = unquote(quoted, &mut self.text) else {
                    self.text.push('\n');
                    self.open = Some(start);
                    return Ok(false);
                };
                let after = after.trim_start_matches(is_padding);
                if after.is_empty() || after.starts_with(is_delimiter) {
                    (closed, self.open) = (Some(after), None);
                } else if self.open.is_some() {
                    return Err(UNCLOSED);
                }
            }
            // An unquoted cell, which may well begin with a quotation: "No," she said.
            let after = closed.unwrap_or_else(|| {
                let end = delimiter.and_then(|delimiter| memchr::memchr(delimiter, rest.as_bytes()));
                let (cell, after) = rest.split_at(end.unwrap_or(rest.len()));
                self.text.truncate(start);
                self.text.push_str(cell.trim());
                after
            });
            self.spans.push(start..self.text.len());
            match after.get(1..) {
                Some(next) => rest = next,
                None => return Ok(true),
            }
        }
    }
}

/// Appends quoted text to `cell`, and gives what follows the closing quote if the line has one.
fn unquote<'a>(mut rest: &'a str, cell: &mut String) -> Option<&'a str> {
    while let Some((text, after)) = rest.split_once('"') {
        cell.push_str(text);
        let Some(next) = after.strip_prefix('"') else { return Some(after) };
        cell.push('"');
        rest = next;
    }
    cell.push_str(rest);
    None
}
