//! One record of a table, split into cells by the parser of the `csv` crate.
//!
//! That parser never fails: a quote that is not closed swallows the rows below it, and one after a space is not seen.
//! So a record with a quote is fed to it a cell at a time, and each cell is checked against the text it came from.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReadRecordResult, Reader, ReaderBuilder, Terminator};

pub(super) const UNCLOSED: &str = "a quote that opens a cell is never closed";
/// The delimiter of a table with one column, in which commas are text. UTF-8 never has this byte.
pub(super) const NO_DELIMITER: u8 = 0xff;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Split {
    /// A record of so many bytes, its line end included.
    Record(usize),
    /// The text ends before the record does.
    Incomplete,
    Unclosed,
}

pub(super) struct Splitter {
    pub(super) delimiter: u8,
    parser: Reader,
    /// For a cell that only begins with a quotation: "No," she said.
    literal_parser: Reader,
    output: Vec<u8>,
    ends: Vec<usize>,
    /// Whether the record has a quote. If so its cells lie in `unquoted`, and if not, in the record's own text.
    pub(super) has_quote: bool,
    unquoted: String,
    spans: Vec<Range<usize>>,
}

/// The cells of one record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cells<'a> {
    text: &'a str,
    spans: &'a [Range<usize>],
    is_trimmed: bool,
}

impl<'a> Cells<'a> {
    #[inline]
    pub(super) fn len(self) -> usize {
        self.spans.len()
    }

    /// A cell: exact if it was quoted, and else trimmed.
    #[inline]
    pub(super) fn get(self, place: usize) -> Option<&'a str> {
        let cell = &self.text[self.spans.get(place)?.clone()];
        let is_bare = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
        let needs_no_trim = self.is_trimmed || (is_bare(cell.as_bytes().first()) && is_bare(cell.as_bytes().last()));
        Some(if needs_no_trim { cell } else { cell.trim() })
    }

    pub(super) fn iter(self) -> impl Iterator<Item = &'a str> + Clone {
        (0..self.len()).flat_map(move |place| self.get(place))
    }
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        let parser = |quoting| {
            ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).quoting(quoting).build()
        };
        Self {
            delimiter,
            parser: parser(true),
            literal_parser: parser(false),
            output: Vec::new(),
            ends: Vec::new(),
            has_quote: false,
            unquoted: String::new(),
            spans: Vec::new(),
        }
    }

    /// The number of cells in the last split.
    #[inline]
    pub(super) fn width(&self) -> usize {
        self.spans.len()
    }

    /// The cells of the last split, which was of `record`.
    #[inline]
    pub(super) fn cells<'a>(&'a self, record: &'a str) -> Cells<'a> {
        let text = if self.has_quote { &self.unquoted } else { record };
        Cells { text, spans: &self.spans, is_trimmed: self.has_quote }
    }

    /// Splits the record at the start of `text`.
    #[inline]
    pub(super) fn split(&mut self, text: &str) -> Split {
        let Some(first) = memchr::memchr2(b'\n', b'"', text.as_bytes()) else { return Split::Incomplete };
        self.has_quote = text.as_bytes()[first] == b'"';
        self.spans.clear();
        if self.output.len() <= text.len() {
            self.output.resize(text.len() + 1, 0);
        }
        if self.has_quote { self.split_quoted(text) } else { self.split_line(&text[..=first]) }
    }

    #[inline]
    fn split_line(&mut self, line: &str) -> Split {
        let count = loop {
            match self.parser.read_record(line.as_bytes(), &mut self.output, &mut self.ends) {
                (ReadRecordResult::OutputEndsFull, ..) => self.ends.resize(2 * self.ends.len() + 8, 0),
                (.., count) => break count,
            }
            self.parser.reset();
        };
        // The parser's output is the line without its delimiters.
        let mut start = 0;
        for (delimiters, end) in self.ends[..count].iter().enumerate() {
            self.spans.push(start..end + delimiters);
            start = end + delimiters + 1;
        }
        Split::Record(line.len())
    }

    fn split_quoted(&mut self, text: &str) -> Split {
        let delimiter = char::from(self.delimiter);
        let is_padding = |c: char| c.is_whitespace() && c != '\n' && c != delimiter;
        self.unquoted.clear();
        let mut rest = text;
        loop {
            rest = rest.trim_start_matches(is_padding);
            let Some(mut cell) = read_cell(&mut self.parser, rest, &mut self.output) else { return Split::Incomplete };
            if cell.raw.starts_with('"') && !is_wholly_quoted(cell.raw) {
                if cell.raw.contains('\n') {
                    self.parser.reset();
                    return Split::Unclosed;
                }
                cell = read_cell(&mut self.literal_parser, rest, &mut self.output).expect("it ends no later");
            }
            let start = self.unquoted.len();
            self.unquoted.push_str(str::from_utf8(&self.output[..cell.written]).expect("only ASCII is taken out"));
            self.spans.push(start..self.unquoted.len());
            rest = &rest[cell.read..];
            if cell.ends_record {
                return Split::Record(text.len() - rest.len());
            }
        }
    }
}

struct ParsedCell<'a> {
    /// The cell as the file has it, without trailing white space.
    raw: &'a str,
    /// The bytes taken from the input, the delimiter included, and the bytes of the cell in the output.
    read: usize,
    written: usize,
    ends_record: bool,
}

/// `None` if the text ends before the cell does.
fn read_cell<'a>(parser: &mut Reader, text: &'a str, output: &mut [u8]) -> Option<ParsedCell<'a>> {
    // To the parser, empty input means the end of the file.
    let result = (!text.is_empty()).then(|| parser.read_field(text.as_bytes(), output));
    let Some((ReadFieldResult::Field { record_end }, read, written)) = result else {
        parser.reset();
        return None;
    };
    let raw = text[..read - 1].trim_end();
    let padding = read - 1 - raw.len();
    Some(ParsedCell { raw, read, written: written - padding, ends_record: record_end })
}

/// Whether the quote that opens a cell is closed by its last character.
fn is_wholly_quoted(raw: &str) -> bool {
    raw[1..].strip_suffix('"').is_some_and(|inner| inner.split("\"\"").all(|part| !part.contains('"')))
}
