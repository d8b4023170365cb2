//! CSV and TSV: finding the header, and the rows below it.

use super::lines::{Line, Lines};
use super::row::{Row, UNCLOSED};
use super::tidy;
use crate::Error;

/// Titles and export notes may stand above the header, within this many lines.
const HEADER_LINES: usize = 20;

#[derive(Debug)]
pub(super) struct Table {
    /// `None` for a single column, in which commas are text.
    pub(super) delimiter: Option<u8>,
    pub(super) names: Vec<String>,
    /// The line on which the header starts, and how many lines it takes.
    pub(super) line: usize,
    height: usize,
    row: Row,
    buffer: Line,
}

impl Table {
    /// Reads up to and including the first line in which `found` counts all `needed` names. If there is none, this
    /// is the line with the most, for the caller to say what it lacks.
    pub(super) fn find_header(
        lines: &mut Lines,
        needed: usize,
        found: impl Fn(&[String]) -> usize,
    ) -> Result<Self, Error> {
        let (mut start, mut quoted) = (Vec::new(), false);
        while start.len() < HEADER_LINES
            && let Some(line) = lines.next_line()?
        {
            // Blank lines are kept only where they may be part of a quoted cell.
            quoted |= line.text.contains('"');
            if quoted || !line.text.trim().is_empty() {
                start.push(line);
            }
        }
        let mut nearest: Option<((usize, usize), Self)> = None;
        for first in 0..start.len() {
            for table in Self::readings(&start[first..]) {
                let rank = (found(&table.names), table.names.len());
                if rank.0 == needed {
                    start.drain(first + table.height..).rev().for_each(|line| lines.put_back(line));
                    return Ok(table);
                }
                if nearest
                    .as_ref()
                    .is_none_or(|(best, held)| rank.0 > best.0 || (held.line == table.line && rank > *best))
                {
                    nearest = Some((rank, table));
                }
            }
        }
        match (nearest, start.first()) {
            (Some((_, table)), _) => Ok(table),
            (None, Some(line)) => Err(lines.fault(line.number, UNCLOSED)),
            (None, None) => Err(Error::file(&lines.path, "the file is empty")),
        }
    }

    /// The tables whose header starts at the first of `lines`, one for each delimiter that can split it.
    pub(super) fn readings(lines: &[Line]) -> Vec<Self> {
        let read = |delimiter: u8| {
            let mut row = Row::default();
            let mut pushed = lines.iter().map(|line| row.push_line(&line.text, Some(delimiter)));
            let height = 1 + pushed.position(|ended| ended != Ok(false))?;
            let names: Vec<_> = row.cells().map(tidy).collect();
            let delimiter = (names.len() > 1).then_some(delimiter);
            let (line, buffer) = (lines[0].number, Line::default());
            row.open.is_none().then_some(Self { delimiter, names, line, height, row, buffer })
        };
        [b'\t', b';', b','].into_iter().flat_map(read).collect()
    }

    /// Moves to the next row with content, and gives the line on which it starts.
    #[inline]
    pub(super) fn advance(&mut self, lines: &mut Lines) -> Result<Option<usize>, Error> {
        loop {
            let line = if self.row.next_of_block() {
                lines.number += 1;
                lines.number
            } else if let Some(line) = self.refill(lines)? {
                line
            } else {
                return Ok(None);
            };
            let (cells, found, width) = (|| self.row.cells().map(str::trim), self.row.spans.len(), self.names.len());
            // Rows of empty cells, and the header again where files were joined.
            if !self.is_plainly_data() && (cells().all(str::is_empty) || (found > 1 && cells().eq(&self.names))) {
                continue;
            }
            if found > width && cells().skip(width).any(|cell| !cell.is_empty()) {
                let cause = format!("{found} cells under a header of {width}; quote any cell that holds the separator");
                return Err(lines.fault(line, cause));
            }
            return Ok(Some(line));
        }
    }

    /// Whether the first byte alone shows that the row is neither empty nor the header.
    #[inline]
    fn is_plainly_data(&self) -> bool {
        let first = self.bytes(0).first();
        first.is_some_and(u8::is_ascii_graphic) && first != self.names[0].as_bytes().first()
    }

    /// [`cell`](Self::cell), without the cost of checking for whole characters.
    #[inline]
    pub(super) fn bytes(&self, place: usize) -> &[u8] {
        self.row.spans.get(place).map_or(&[], |span| &self.row.text.as_bytes()[span.clone()])
    }

    /// Reads the next record from the file, and gives the line on which it starts.
    fn refill(&mut self, lines: &mut Lines) -> Result<Option<usize>, Error> {
        self.row.load_block(lines, self.delimiter)?;
        if self.row.next_of_block() {
            lines.number += 1;
            return Ok(Some(lines.number));
        }
        if !lines.read_into(&mut self.buffer)? {
            return Ok(None);
        }
        let line = self.buffer.number;
        while !self.row.push_line(&self.buffer.text, self.delimiter).map_err(|cause| lines.fault(line, cause))? {
            lines.check_length(line, self.row.text.len())?;
            if !lines.read_into(&mut self.buffer)? {
                return Err(lines.fault(line, UNCLOSED));
            }
        }
        Ok(Some(line))
    }

    /// A cell of the current row: exact if it was quoted, else trimmed. Empty if the row is too short.
    #[inline]
    pub(super) fn cell(&self, place: usize) -> &str {
        self.row.spans.get(place).map_or("", |span| &self.row.text[span.clone()])
    }

    /// Refuses a last row that has a word such as "Total" and then nothing but numbers, as a spreadsheet's has.
    pub(super) fn refuse_totals(&self, lines: &mut Lines, line: usize) -> Result<(), Error> {
        let mut filled = self.row.cells().map(str::trim).filter(|cell| !cell.is_empty()).peekable();
        let word = filled.next().unwrap_or_default().trim_end_matches(':');
        if ["total", "totals", "grand total", "sum"].iter().any(|total| word.eq_ignore_ascii_case(total))
            && filled.peek().is_some()
            && filled.all(|cell| cell.replace(',', ".").parse::<f64>().is_ok())
            && !self.row.block_continues()
            && lines.next_filled()?.map(|next| lines.put_back(next)).is_none()
        {
            return Err(
                lines.fault(line, "the last row looks like a row of totals; delete it, or move it up if it is data")
            );
        }
        Ok(())
    }
}
