//! Bytes to numbered lines: encodings, line ends, the length limit and the file's hash.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use sha2::{Digest, Sha256};

use super::MAX_RECORD_BYTES;
use crate::Error;
use crate::report::InputFile;

#[derive(Debug, Clone)]
pub(super) struct Line {
    pub(super) number: usize,
    pub(super) text: String,
}

/// Hashes what passes through, so that a pipe is read only once.
struct Hashing(File, Arc<Mutex<Sha256>>);

impl Read for Hashing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.lock().expect("hashing does not panic").update(&buffer[..count]);
        Ok(count)
    }
}

pub(super) struct Lines {
    pub(super) path: PathBuf,
    reader: BufReader<Box<dyn Read + Send>>,
    hash: Arc<Mutex<Sha256>>,
    ahead: VecDeque<Line>,
    number: usize,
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
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let hash = Arc::new(Mutex::new(Sha256::new()));
        let mut file = Hashing(File::open(path).map_err(Error::read(path))?, hash.clone());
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
            reader: BufReader::new(Box::new(decoder)),
            hash,
            ahead: VecDeque::new(),
            number: 0,
            after_cr: false,
            utf8: None,
            fenced: None,
        })
    }

    pub(super) fn input(&self) -> InputFile {
        let sha256 = self
            .hash
            .lock()
            .expect("hashing does not panic")
            .clone()
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        InputFile { name: self.path.display().to_string(), sha256 }
    }

    pub(super) fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::line(&self.path, line, cause)
    }

    /// Refuses a record of `bytes` that starts at `line`, if it is past the limit.
    pub(super) fn check_length(&self, line: usize, bytes: usize) -> Result<(), Error> {
        if bytes > MAX_RECORD_BYTES {
            return Err(self.fault(line, format!("the record is over the limit of {} MiB", MAX_RECORD_BYTES >> 20)));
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
        if let Some(line) = self.ahead.pop_front() {
            return Ok(Some(line));
        }
        let Some(bytes) = self.next_bytes()? else { return Ok(None) };
        self.number += 1;
        let mut text = self.decode(bytes)?;
        // Joining files leaves their byte-order marks at the start of lines.
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        let content = text.trim();
        let language = content.strip_prefix("```").filter(|rest| rest.chars().all(char::is_alphanumeric));
        if !content.is_empty() && *self.fenced.get_or_insert(language.is_some()) && language.is_some() {
            text.clear();
        }
        Ok(Some(Line { number: self.number, text }))
    }

    /// The bytes up to the next LF, CRLF or CR.
    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut bytes = Vec::new();
        loop {
            let buffer = self.reader.fill_buf().map_err(Error::read(&self.path))?;
            if buffer.is_empty() {
                return Ok((!bytes.is_empty()).then_some(bytes));
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            bytes.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            self.after_cr = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(used);
            self.check_length(self.number + 1, bytes.len())?;
            if end.is_some() {
                return Ok(Some(bytes));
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
