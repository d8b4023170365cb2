//! Bytes to numbered lines: encodings, line ends, the length limit and the file's hash.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::progress::Step;
use crate::report::InputFile;

#[derive(Debug, Clone, Default)]
pub(super) struct Line {
    pub(super) number: usize,
    pub(super) text: String,
}

/// The hash and the count of the bytes read so far.
#[derive(Default)]
struct Tally(Sha256, usize);

/// Hashes what passes through, so that a pipe is read only once.
struct Hashing(File, Arc<Mutex<Tally>>);

impl Read for Hashing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let mut tally = self.1.lock().expect("hashing does not panic");
        tally.0.update(&buffer[..count]);
        tally.1 += count;
        Ok(count)
    }
}

pub(super) struct Lines {
    pub(super) path: PathBuf,
    reader: BufReader<Box<dyn Read + Send>>,
    tally: Arc<Mutex<Tally>>,
    /// The file's size, or 0 for a pipe.
    size: usize,
    /// The longest line or record, in bytes.
    limit: usize,
    ahead: VecDeque<Line>,
    /// The lines read from the file so far.
    pub(super) number: usize,
    after_cr: bool,
    /// Whether the lines beyond ASCII so far were UTF-8.
    utf8: Option<bool>,
    /// Whether the file opens with a Markdown code fence; unknown until a line has content.
    fenced: Option<bool>,
}

impl std::fmt::Debug for Lines {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Lines({}:{})", self.path.display(), self.number)
    }
}

impl Lines {
    pub(super) fn open(path: &Path, limit: usize) -> Result<Self, Error> {
        let tally = Arc::<Mutex<Tally>>::default();
        let mut file = Hashing(File::open(path).map_err(Error::read(path))?, tally.clone());
        let size = file.0.metadata().map_or(0, |metadata| metadata.len() as usize);
        let mut start = Vec::new();
        file.by_ref().take(4).read_to_end(&mut start).map_err(Error::read(path))?;
        let refuse = |kind| Err(Error::file(path, format!("this is {kind}; save it as UTF-8 CSV, JSON Lines or text")));
        let encoding = match start[..] {
            [b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0] => return refuse("a workbook or an archive"),
            [0x1f, 0x8b, ..] => return refuse("a gzip file"),
            [b'P', b'A', b'R', b'1'] => return refuse("a Parquet file"),
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => return refuse("UTF-32"),
            [1..=255, 0, 1..=255, 0] => Some(UTF_16LE),
            [0, 1..=255, 0, 1..=255] => Some(UTF_16BE),
            _ => None,
        };
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(io::Cursor::new(start).chain(file));
        Ok(Self {
            path: path.into(),
            reader: BufReader::with_capacity(1 << 16, Box::new(decoder)),
            tally,
            size,
            limit,
            ahead: VecDeque::new(),
            number: 0,
            after_cr: false,
            utf8: None,
            fenced: None,
        })
    }

    pub(super) fn input(&self) -> InputFile {
        InputFile::hashed(&self.path, self.tally.lock().expect("hashing does not panic").0.clone())
    }

    /// How much of the file has been read.
    pub(super) fn step(&self) -> Step<'static> {
        Step::new("Reading", self.tally.lock().expect("hashing does not panic").1.min(self.size), self.size)
    }

    pub(super) fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::line(&self.path, line, cause)
    }

    /// Refuses a record of `bytes` that starts at `line`, if it is past the limit.
    pub(super) fn check_length(&self, line: usize, bytes: usize) -> Result<(), Error> {
        if bytes > self.limit {
            return Err(self.fault(line, format!("the record is over the limit of {} MiB", self.limit >> 20)));
        }
        Ok(())
    }

    pub(super) fn put_back(&mut self, line: Line) {
        self.ahead.push_front(line);
    }

    /// The next line that is not blank.
    pub(super) fn next_filled(&mut self) -> Result<Option<Line>, Error> {
        loop {
            match self.next_line()? {
                Some(line) if line.text.trim().is_empty() => {}
                line => return Ok(line),
            }
        }
    }

    pub(super) fn next_line(&mut self) -> Result<Option<Line>, Error> {
        let mut line = Line::default();
        Ok(self.read_into(&mut line)?.then_some(line))
    }

    /// Replaces `line` with the next, in the memory that it already has. False at the end of the file.
    pub(super) fn read_into(&mut self, line: &mut Line) -> Result<bool, Error> {
        if let Some(ahead) = self.ahead.pop_front() {
            *line = ahead;
            return Ok(true);
        }
        let mut bytes = std::mem::take(&mut line.text).into_bytes();
        bytes.clear();
        if !self.next_bytes(&mut bytes)? {
            return Ok(false);
        }
        self.number += 1;
        let mut text = self.decode(bytes)?;
        // Joining files leaves their byte-order marks at the start of lines.
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        if self.fenced != Some(false) {
            let content = text.trim();
            let language = content.strip_prefix("```").filter(|rest| rest.chars().all(char::is_alphanumeric));
            if !content.is_empty() && *self.fenced.get_or_insert(language.is_some()) && language.is_some() {
                text.clear();
            }
        }
        *line = Line { number: self.number, text };
        Ok(true)
    }

    /// Replaces `block` with as many whole lines as are at hand that are ASCII and have no quote. Most logs have only
    /// such lines, and need no work for each. The caller adds their count to `number`.
    pub(super) fn plain_block(&mut self, block: &mut String) -> Result<(), Error> {
        block.clear();
        if !self.ahead.is_empty() || self.fenced != Some(false) {
            return Ok(());
        }
        let buffer = self.reader.fill_buf().map_err(Error::read(&self.path))?;
        let skipped = usize::from(self.after_cr && buffer.first() == Some(&b'\n'));
        let (buffer, special) = (&buffer[skipped..], |byte: &u8| (*byte == b'"') | !byte.is_ascii());
        // A fold has no early exit, so it vectorises.
        let clean = 32
            * buffer
                .as_chunks::<32>()
                .0
                .iter()
                .take_while(|chunk| !chunk.iter().fold(false, |any, byte| any | special(byte)))
                .count();
        if let Some(last) = memchr::memrchr2(b'\n', b'\r', &buffer[..clean]) {
            block.push_str(str::from_utf8(&buffer[..=last]).expect("ASCII"));
            self.after_cr = buffer[last] == b'\r';
            self.reader.consume(skipped + last + 1);
        }
        Ok(())
    }

    /// Appends the bytes up to the next LF, CRLF or CR. False at the end of the file.
    fn next_bytes(&mut self, bytes: &mut Vec<u8>) -> Result<bool, Error> {
        loop {
            let buffer = self.reader.fill_buf().map_err(Error::read(&self.path))?;
            if buffer.is_empty() {
                return Ok(!bytes.is_empty());
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            bytes.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            self.after_cr = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(used);
            self.check_length(self.number + 1, bytes.len())?;
            if end.is_some() {
                return Ok(true);
            }
        }
    }

    fn decode(&mut self, bytes: Vec<u8>) -> Result<String, Error> {
        let decoded = String::from_utf8(bytes);
        if decoded.as_ref().is_ok_and(|text| text.is_ascii())
            || *self.utf8.get_or_insert(decoded.is_ok()) == decoded.is_ok()
        {
            match decoded {
                Ok(text) => return Ok(text),
                Err(error) if looks_western(error.as_bytes()) => {
                    return Ok(WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned());
                }
                Err(_) => {}
            }
        }
        Err(self
            .fault(self.number, "the encoding is not UTF-8, UTF-16 or Windows-1252 throughout; save the file as UTF-8"))
    }
}

/// Every byte string is valid Windows-1252, but Western text has its accents between plain letters, where other
/// legacy encodings have runs of high bytes. Reading those as Windows-1252 would garble them without a word.
fn looks_western(bytes: &[u8]) -> bool {
    let unassigned = |byte: &u8| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
    !bytes.iter().any(unassigned) && !bytes.windows(4).any(|run| run.iter().all(|byte| !byte.is_ascii()))
}
