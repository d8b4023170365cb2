//! Finding a table's header and delimiter among the first lines of a file.

use super::decode::Text;
use super::names::{same_name, tidy};
use super::request::Request;
use super::split::{NO_DELIMITER, Split, Splitter, UNCLOSED};
use crate::Error;

/// Titles and export notes may stand above the header, within this many lines.
const HEADER_LINES: usize = 20;
/// In the order in which they are tried: a comma is the likeliest to be part of a name.
const DELIMITERS: [u8; 3] = *b"\t;,";

/// One way to read a line as the names of columns.
#[derive(Debug, Clone)]
pub(super) struct Header {
    pub(super) names: Vec<String>,
    pub(super) delimiter: u8,
    pub(super) line: usize,
    /// Where the rows begin, in bytes from the start of the text that was searched.
    pub(super) end: usize,
    /// Whether a space follows a delimiter, as it follows each comma in prose.
    is_spaced: bool,
}

/// The readings of the first lines.
pub(super) struct Candidates {
    /// For each line that is not blank, its reading under each delimiter.
    lines: Vec<Vec<Header>>,
}

impl Candidates {
    /// Looks at the first lines of a text without consuming them. There is at least one.
    pub(super) fn of(text: &mut Text) -> Result<Self, Error> {
        /// No more is read ahead than this, once there is a whole line.
        const SAMPLE_BYTES: usize = 1 << 20;
        let is_short = |sample: &str| sample.len() < SAMPLE_BYTES && sample.lines().nth(2 * HEADER_LINES).is_none();
        while (is_short(text.rest()) || !text.rest().contains('\n')) && text.extend()? {}

        let sample = text.rest();
        let mut splitters = DELIMITERS.map(Splitter::new);
        let mut lines = Vec::new();
        let mut start = 0;
        for (line, content) in (text.line..).zip(sample.split_inclusive('\n')) {
            if lines.len() == HEADER_LINES {
                break;
            }
            if !content.trim().is_empty() {
                let read = |splitter: &mut Splitter| Header::read(splitter, sample, start, line);
                lines.push(splitters.iter_mut().flat_map(read).collect());
            }
            start += content.len();
        }
        Ok(Self { lines })
    }

    /// The first line, under the delimiter that gives it the most cells.
    pub(super) fn first(&self) -> Option<&Header> {
        self.lines[0].iter().rev().max_by_key(|header| header.names.len())
    }

    /// The first reading that has every needed column. If there is none, this is the one that comes nearest, for the
    /// caller to say what it lacks.
    pub(super) fn best(&self, request: &Request, text: &Text) -> Result<&Header, Error> {
        let readings =
            self.lines.iter().enumerate().flat_map(|(index, readings)| {
                readings.iter().filter(move |header| !self.continues_table(index, header))
            });
        let rank = |header: &&Header| {
            let missing = request.missing(&header.names);
            let width = if missing > 0 || request.names().next().is_none() { header.names.len() } else { 0 };
            (missing, header.line, std::cmp::Reverse(width))
        };
        readings.min_by_key(rank).ok_or_else(|| text.fault(text.line, UNCLOSED))
    }

    /// Whether a line is a row of data: it has a number, and lies below a full line of as many cells.
    fn continues_table(&self, index: usize, header: &Header) -> bool {
        let is_full = |above: &Header| {
            above.delimiter == header.delimiter
                && above.names.len() == header.names.len()
                && above.names.iter().skip(1).all(|name| !name.is_empty())
        };
        index > 0 && header.names.iter().any(|name| is_number(name)) && self.lines[index - 1].iter().any(is_full)
    }

    /// For a file whose name does not say: whether it opens with a header that cannot be prose, perhaps below a title.
    pub(super) fn opens_table(&self, request: &Request, sample: &str) -> bool {
        self.lines[0].iter().any(|header| header.is_plain_to_see(request))
            || self.lines.iter().flatten().any(|header| header.is_regular(request, sample))
    }
}

impl Header {
    fn read(splitter: &mut Splitter, sample: &str, start: usize, line: usize) -> Option<Self> {
        let Split::Record(length) = splitter.split(&sample[start..]) else { return None };
        let names: Vec<_> = splitter.cells(&sample[start..]).iter().map(tidy).collect();
        let delimiter = if names.len() > 1 { splitter.delimiter } else { NO_DELIMITER };
        let end = start + length;
        let is_spaced =
            delimiter != b'\t' && sample.as_bytes()[start..end].windows(2).any(|pair| pair == [delimiter, b' ']);
        Some(Self { names, delimiter, line, end, is_spaced })
    }

    /// Whether the names that were asked for show by themselves that this is a header.
    fn is_plain_to_see(&self, request: &Request) -> bool {
        if !self.names.iter().any(|name| request.is_needed(name)) {
            return false;
        }
        if self.delimiter == NO_DELIMITER {
            // A lone "text" or "prompt" may be a text. Any other name that was asked for is a header.
            return !["text", "prompt"].iter().any(|usual| same_name(usual, &self.names[0]));
        }
        let asked_for = self.names.iter().filter(|name| request.names().any(|asked| same_name(asked, name)));
        !self.is_spaced || asked_for.count() > 1
    }

    /// Whether this is a line of bare names above rows of as many cells. "Prompt, please" is prose all the same.
    fn is_regular(&self, request: &Request, sample: &str) -> bool {
        let is_asked_for = |name: &String| request.is_needed(name);
        self.delimiter != NO_DELIMITER
            && (!self.is_spaced || self.names[1..].iter().any(is_asked_for))
            && self.names.iter().all(|name| is_identifier(name) || is_asked_for(name))
            && self.names.iter().any(|name| !name.is_empty())
            && self.fits_rows(sample)
    }

    /// Whether there are rows below, and the first of them all have as many cells as the header.
    fn fits_rows(&self, sample: &str) -> bool {
        let mut splitter = Splitter::new(self.delimiter);
        let mut rest = &sample[self.end..];
        let mut rows = 0;
        while rows < HEADER_LINES
            && let Split::Record(length) = splitter.split(rest)
        {
            if !rest[..length].trim().is_empty() {
                if splitter.cells(rest).len() != self.names.len() {
                    return false;
                }
                rows += 1;
            }
            rest = &rest[length..];
        }
        rows > 0
    }
}

fn is_number(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.parse::<f64>().is_ok()
}

/// Whether a cell is a name such as `comment_text`. pandas leaves that of its index empty.
fn is_identifier(cell: &str) -> bool {
    !is_number(cell) && !cell.ends_with('.') && cell.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}
