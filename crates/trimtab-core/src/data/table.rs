//! The rows of a CSV or TSV file.

use super::decode::Text;
use super::header::{Candidates, Header};
use super::names::{list_columns, same_name};
use super::request::Request;
use super::split::{Cells, Split, Splitter, UNCLOSED};
use crate::Error;

pub(super) struct Table {
    text: Text,
    pub(super) header: Header,
    splitter: Splitter,
    /// The bytes of the current record.
    length: usize,
    /// The file's first line, if the header was found below it.
    first_line: Option<Header>,
    request: Request,
    /// The line of the current row if it looks like a spreadsheet's totals, and how many such rows are in a run.
    totals: Option<(usize, usize)>,
}

impl Table {
    /// Consumes the text up to and including its header.
    pub(super) fn new(mut text: Text, candidates: &Candidates, request: &Request) -> Result<Self, Error> {
        let header = candidates.best(request, &text)?.clone();
        text.consume(header.end);
        Ok(Self {
            text,
            splitter: Splitter::new(header.delimiter),
            length: 0,
            first_line: candidates.first().filter(|first| first.line < header.line).cloned(),
            header,
            request: request.clone(),
            totals: None,
        })
    }

    /// The cells of the current row.
    #[inline]
    pub(super) fn cells(&self) -> Cells<'_> {
        self.splitter.cells(self.text.consumed(self.length))
    }

    /// Moves to the next row with content, and gives the line on which it starts.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<Option<usize>, Error> {
        while let Some(line) = self.next_record()? {
            if self.is_plainly_data() {
                self.totals = None;
                return Ok(Some(line));
            }
            if self.check_row(line)? {
                return Ok(Some(line));
            }
        }
        match self.totals {
            Some((line, 1)) => Err(self
                .text
                .fault(line, "the last row looks like a row of totals; delete it, or move it up if it is data")),
            _ => Ok(None),
        }
    }

    #[inline]
    fn next_record(&mut self) -> Result<Option<usize>, Error> {
        let line = self.text.line;
        loop {
            match self.splitter.split(self.text.rest()) {
                Split::Record(length) => {
                    self.text.check_length(length - 1)?;
                    self.length = length;
                    if self.splitter.has_quote {
                        self.text.consume(length)
                    } else {
                        self.text.consume_line(length)
                    }
                    return Ok(Some(line));
                }
                Split::Incomplete if self.text.extend()? => {}
                Split::Incomplete if self.text.rest().is_empty() => return Ok(None),
                Split::Incomplete | Split::Unclosed => return Err(self.text.fault(line, UNCLOSED)),
            }
        }
    }

    /// Whether the row's width and first byte already rule out all that [`check_row`](Self::check_row) looks for.
    #[inline]
    fn is_plainly_data(&self) -> bool {
        let first = self.text.consumed(self.length).bytes().find(|&byte| byte != b'"').unwrap_or(b' ');
        first.is_ascii_alphanumeric()
            // The words of a row of totals start with these.
            && !matches!(first.to_ascii_lowercase(), b't' | b'g' | b's')
            && Some(first) != self.header.names[0].bytes().next()
            && self.splitter.width() <= self.header.names.len()
            && self.first_line.is_none()
    }

    /// Says whether the row is data. It is not if it is empty, or is the header again where files were joined.
    fn check_row(&mut self, line: usize) -> Result<bool, Error> {
        let names = &self.header.names;
        let cells = self.cells().iter().map(str::trim);
        let width = self.cells().len();
        if cells.clone().all(str::is_empty) || (width > 1 && cells.clone().eq(names)) {
            return Ok(false);
        }
        if cells.clone().skip(names.len()).any(|cell| !cell.is_empty()) {
            let cause =
                format!("{width} cells under a header of {}; quote any cell that holds the separator", names.len());
            return Err(self.text.fault(line, cause));
        }
        if let Some(first) = &self.first_line {
            let repeated: Vec<_> = cells.clone().zip(names).filter(|(cell, name)| same_name(cell, name)).collect();
            let repeated: Vec<_> = repeated.into_iter().map(|(cell, _)| cell).collect();
            if !repeated.is_empty() && self.request.missing(&repeated) == 0 {
                let cause = format!(
                    "no header has the wanted columns: line {} is none, as line {line} repeats its {repeated:?}; {}{}",
                    self.header.line,
                    list_columns(&first.names),
                    if self.request.plain_text { "; name one with the setting `text_column`" } else { "" }
                );
                return Err(self.text.fault(first.line, cause));
            }
        }
        self.totals = is_totals(cells).then(|| (line, self.totals.map_or(1, |(_, run)| run + 1)));
        Ok(true)
    }
}

/// Whether a row has a word such as "Total" and then nothing but numbers.
fn is_totals<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut filled = cells.filter(|cell| !cell.is_empty()).peekable();
    let word = filled.next().unwrap_or_default().trim_end_matches(':');
    ["total", "totals", "grand total", "sum"].iter().any(|total| word.eq_ignore_ascii_case(total))
        && filled.peek().is_some()
        && filled.all(|cell| cell.replace(',', ".").parse::<f64>().is_ok())
}
