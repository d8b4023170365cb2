//! A column of numbers as people write them: with a decimal point or a decimal comma, or as TRUE and FALSE.

use std::path::Path;

use super::{Cell, excerpt};
use crate::Error;

/// The largest magnitude of a number in a data file. Sums of squares of such numbers cannot overflow.
pub const MAX_NUMBER: f64 = 1e100;

/// Parses the cells of one column, and checks that they agree on the decimal mark. Errors are causes, without a line.
#[derive(Debug)]
pub struct Numbers<'a> {
    name: &'a str,
    /// The first line with a decimal point, and the first with a decimal comma.
    point: Option<usize>,
    comma: Option<usize>,
    /// The first cell with a comma, as long as every comma so far could be a thousands mark.
    doubtful: Option<String>,
    buffer: String,
}

impl<'a> Numbers<'a> {
    /// The parser of the column `name`.
    pub fn new(name: &'a str) -> Self {
        Self { name, point: None, comma: None, doubtful: None, buffer: String::new() }
    }

    /// The number in a cell that can hold no fault and tells nothing new about the column. That is nearly every cell.
    #[inline(always)]
    pub fn usual(&self, cell: &[u8]) -> Option<f64> {
        match cell {
            [digit @ b'0'..=b'9'] => Some(f64::from(digit - b'0')),
            _ if self.comma.is_some() || (self.point.is_none() && cell.contains(&b'.')) => None,
            _ => fast_float2::parse(cell).ok().filter(|value: &f64| value.abs() <= MAX_NUMBER),
        }
    }

    /// The number in a cell, or `None` if it is empty.
    ///
    /// # Errors
    /// The cell holds anything but a finite number within range; the error is a cause.
    pub fn text(&mut self, cell: &str, line: usize) -> Result<Option<f64>, String> {
        let value = match cell.parse() {
            Ok(value) => value,
            Err(_) if cell.trim().is_empty() => return Ok(None),
            Err(_) => self.respelled(cell.trim(), line)?,
        };
        if self.point.is_none() && cell.contains(['.', '．']) {
            self.point = Some(line);
        }
        self.check(value, || excerpt(cell), line).map(Some)
    }

    /// The same for a cell of JSON or Parquet.
    ///
    /// # Errors
    /// The cell holds anything but a finite number within range; the error is a cause.
    pub fn cell(&mut self, cell: &Cell, line: usize) -> Result<Option<f64>, String> {
        let number = match cell {
            Cell::Null => return Ok(None),
            Cell::Text(text) => return self.text(text, line),
            // A reward model's output, left in its list of one.
            Cell::List(items) if items.len() == 1 => return self.cell(&items[0], line),
            Cell::Bool(flag) => f64::from(*flag),
            Cell::Integer(number) => *number as f64,
            Cell::Float(number) => *number,
            _ => return Err(self.not_a_number(&cell.excerpt())),
        };
        if number.fract() != 0.0 {
            self.point.get_or_insert(line);
        }
        self.check(number, || cell.to_text().into(), line).map(Some)
    }

    fn not_a_number(&self, shown: &str) -> String {
        format!("`{}` must be a finite number or empty, but is {shown}", self.name)
    }

    fn check(&self, value: f64, shown: impl Fn() -> String, line: usize) -> Result<f64, String> {
        let name = self.name;
        if !value.is_finite() {
            return Err(self.not_a_number(&shown()));
        }
        if value.abs() > MAX_NUMBER {
            return Err(format!("`{name}` is {}, past the limit of {MAX_NUMBER:e} in magnitude", shown()));
        }
        if let (Some(point), Some(comma)) = (self.point, self.comma) {
            let (other, first) = if point == line { ("comma", comma) } else { ("point", point) };
            return Err(format!("`{name}` mixes decimal marks: {} here, and a {other} on line {first}", shown()));
        }
        Ok(value)
    }

    /// Parses a cell that is not written as Rust and Python write numbers.
    fn respelled(&mut self, cell: &str, line: usize) -> Result<f64, String> {
        if let Some(flag) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
            return Ok(flag as f64);
        }
        // Full-width forms lie at a fixed distance from ASCII. NFKC would map them too, but turn 10² into 102.
        const FULL_WIDTH_OFFSET: u32 = 0xfee0;
        let narrow = |c: char| match c {
            '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - FULL_WIDTH_OFFSET).unwrap_or(c),
            '−' => '-',
            _ => c,
        };
        self.buffer.clear();
        // pandas writes a list of one with its brackets.
        let unboxed = cell.strip_prefix('[').and_then(|cell| cell.strip_suffix(']')).filter(|cell| !cell.contains(','));
        self.buffer.extend(unboxed.unwrap_or(cell).chars().map(narrow));
        if let Some(comma) = self.buffer.find(',') {
            let (whole, fraction) = (self.buffer[..comma].trim_start_matches(['+', '-']), &self.buffer[comma + 1..]);
            let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
            let grouped = (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3;
            if !(grouped && digits(whole) && digits(fraction)) {
                self.doubtful = None;
            } else if self.comma.is_none() {
                self.doubtful = Some(cell.into());
            }
            self.comma.get_or_insert(line);
            self.buffer.replace_range(comma..=comma, ".");
        }
        self.buffer.parse().map_err(|_| self.not_a_number(&excerpt(cell)))
    }

    /// Call this once the columns of the file at `path` have been read to their end.
    ///
    /// # Errors
    /// All the commas of a column could be thousands marks. The error names the first line with one.
    pub fn check_marks(columns: impl IntoIterator<Item = &'a Self>, path: &Path) -> Result<(), Error> {
        let doubts =
            columns.into_iter().filter_map(|column| Some((column.comma?, column.name, column.doubtful.as_ref()?)));
        let Some((line, name, cell)) = doubts.min() else { return Ok(()) };
        let advice = "save the numbers with a decimal point and no thousands marks";
        let cause = format!("`{name}` has {cell:?}, whose comma may be a decimal or a thousands mark; {advice}");
        Err(Error::line(path, line, cause))
    }
}
