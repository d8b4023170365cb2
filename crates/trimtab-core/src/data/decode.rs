//! Bytes to text: a window on the file that is valid UTF-8, has `\n` for every line end, and knows its line.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::source::{Bytes, Source};
use crate::Error;

/// The bytes that are decoded at a time.
const CHUNK: usize = 1 << 16;

pub(super) struct Text {
    pub(super) source: Source,
    bytes: Bytes,
    /// `None` as long as the file has been ASCII, which every supported 8-bit encoding reads alike.
    decoder: Option<Decoder>,
    raw: Vec<u8>,
    /// The window. What comes before `position` has been consumed.
    window: String,
    position: usize,
    /// The line at `position`, from 1.
    pub(super) line: usize,
    /// The last character decoded, before line ends were changed.
    previous: char,
    ended: bool,
    /// The longest line or record, in bytes.
    limit: usize,
}

impl Text {
    pub(super) fn new(source: Source, bytes: Bytes, limit: usize) -> Result<Self, Error> {
        let mut text = Self {
            source,
            bytes,
            decoder: None,
            raw: Vec::new(),
            window: String::new(),
            position: 0,
            line: 1,
            previous: '\n',
            ended: false,
            limit,
        };
        text.extend()?;
        text.remove_code_fence()?;
        Ok(text)
    }

    /// The part of the window that has not been consumed. At the end of the file it ends in `\n`.
    #[inline]
    pub(super) fn rest(&self) -> &str {
        &self.window[self.position..]
    }

    /// The last `length` bytes that were consumed. They last until the window is extended.
    #[inline]
    pub(super) fn consumed(&self, length: usize) -> &str {
        &self.window[self.position - length..self.position]
    }

    pub(super) fn consume(&mut self, length: usize) {
        self.line += count_lines(&self.rest()[..length]);
        self.position += length;
    }

    /// Consumes a line and its end, which are `length` bytes together.
    #[inline]
    pub(super) fn consume_line(&mut self, length: usize) {
        self.line += 1;
        self.position += length;
    }

    /// Consumes the next line, and gives its length with its end. `None` at the end of the file.
    pub(super) fn next_line(&mut self) -> Result<Option<usize>, Error> {
        loop {
            if let Some(end) = self.rest().find('\n') {
                self.check_length(end)?;
                self.consume_line(end + 1);
                return Ok(Some(end + 1));
            }
            if !self.extend()? {
                return Ok(None);
            }
        }
    }

    /// Consumes blank lines, and says whether anything follows them.
    pub(super) fn skip_blank_lines(&mut self) -> Result<bool, Error> {
        loop {
            let content = self.rest().trim_start().len();
            let blank = &self.rest()[..self.rest().len() - content];
            self.consume(blank.rfind('\n').map_or(0, |end| end + 1));
            if content > 0 || !self.extend()? {
                return Ok(content > 0);
            }
        }
    }

    /// All the text that is left, which must be within the limit.
    pub(super) fn whole(&mut self) -> Result<&str, Error> {
        while self.rest().len() <= self.limit {
            if !self.extend()? {
                return Ok(self.rest());
            }
        }
        Err(Error::file(&self.source.path, format!("the file is over the limit of {} MiB", self.limit >> 20)))
    }

    pub(super) fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::line(&self.source.path, line, cause)
    }

    /// Refuses the record that starts here, if its `length` is past the limit.
    #[inline]
    pub(super) fn check_length(&self, length: usize) -> Result<(), Error> {
        if length > self.limit {
            return Err(self.fault(self.line, format!("the record is over the limit of {} MiB", self.limit >> 20)));
        }
        Ok(())
    }

    /// Adds to a window that holds only part of a record. False at the end of the file.
    ///
    /// The window at least doubles, so a parser that then starts the record again still takes linear time.
    pub(super) fn extend(&mut self) -> Result<bool, Error> {
        if self.ended {
            return Ok(false);
        }
        self.check_length(self.rest().len())?;
        self.window.drain(..std::mem::take(&mut self.position));
        self.raw.clear();
        self.read(CHUNK.max(self.window.len()))?;
        let decoded = self.decode()?;
        self.append(decoded);
        if self.ended && !self.window.is_empty() && !self.window.ends_with('\n') {
            self.window.push('\n');
        }
        Ok(true)
    }

    fn read(&mut self, count: usize) -> Result<(), Error> {
        let read = self.bytes.by_ref().take(count as u64).read_to_end(&mut self.raw);
        self.ended = read.map_err(|error| self.source.unreadable(error))? < count;
        Ok(())
    }

    fn decode(&mut self) -> Result<String, Error> {
        let is_start = self.line == 1 && self.window.is_empty();
        if self.decoder.is_none() {
            let utf16 = utf16(&self.raw).filter(|_| is_start);
            if utf16.is_none() && self.raw.is_ascii() {
                return Ok(str::from_utf8(&self.raw).expect("ASCII").into());
            }
            if !self.ended {
                // The first byte past ASCII may be the last one read, and the detector needs what follows it.
                self.read(CHUNK)?;
            }
            self.decoder = Some(utf16.unwrap_or_else(|| detect(&self.raw, self.ended)).new_decoder());
        }
        let decoder = self.decoder.as_mut().expect("chosen above");
        let room = decoder.max_utf8_buffer_length_without_replacement(self.raw.len()).expect("a small length");
        let mut decoded = String::with_capacity(room);
        let (result, _) = decoder.decode_to_string_without_replacement(&self.raw, &mut decoded, self.ended);
        let encoding = decoder.encoding();

        let lines = || self.raw.split(|&byte| byte == b'\n');
        let bad_line = if ![UTF_8, UTF_16LE, UTF_16BE, WINDOWS_1252].contains(&encoding) {
            lines().position(|line| str::from_utf8(line).is_err()).or(Some(0))
        } else if encoding == WINDOWS_1252 {
            // Any bytes are valid in this encoding, so the lines of a joined UTF-8 file would be garbled silently.
            lines().position(|line| !line.is_ascii() && str::from_utf8(line).is_ok())
        } else {
            (result != DecoderResult::InputEmpty).then(|| count_lines(&decoded))
        };
        match bad_line {
            Some(offset) => Err(self.fault(
                self.line + count_lines(&self.window) + offset,
                "the encoding is not UTF-8, UTF-16 or Windows-1252 throughout; save the file as UTF-8",
            )),
            None => Ok(decoded),
        }
    }

    fn append(&mut self, mut decoded: String) {
        let Some(last) = decoded.chars().next_back() else { return };
        let previous = std::mem::replace(&mut self.previous, last);
        if previous == '\r' && decoded.starts_with('\n') {
            decoded.remove(0);
        }
        if memchr::memchr(b'\r', decoded.as_bytes()).is_some() {
            decoded = decoded.replace("\r\n", "\n").replace('\r', "\n");
        }
        // Joining files leaves their byte-order marks at the start of lines.
        if self.decoder.is_some() {
            decoded = decoded.replace("\n\u{feff}", "\n");
            if matches!(previous, '\n' | '\r') && decoded.starts_with('\u{feff}') {
                decoded.remove(0);
            }
        }
        self.window.push_str(&decoded);
    }

    /// Blanks the Markdown fence around text that was copied from a chat or a README.
    fn remove_code_fence(&mut self) -> Result<(), Error> {
        let is_fence =
            |line: &str| line.trim().strip_prefix("```").is_some_and(|name| name.chars().all(char::is_alphanumeric));
        if self.rest().trim_start().lines().next().is_some_and(is_fence) {
            let lines = self.whole()?.split_inclusive('\n');
            self.window = lines.map(|line| if is_fence(line) { "\n" } else { line }).collect();
        }
        Ok(())
    }
}

fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

/// UTF-16 by the first bytes of a file. The detector does not know it.
fn utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn detect(sample: &[u8], is_whole: bool) -> &'static Encoding {
    /// A Western European domain, which makes Windows-1252 the guess unless the text shows another script.
    const EXPECTED_REGION: &[u8] = b"fr";
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, is_whole);
    detector.guess(Some(EXPECTED_REGION), Utf8Detection::Allow)
}
