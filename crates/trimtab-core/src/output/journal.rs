//! A file of JSON Lines that grows as work is done, so that a run that stopped can go on.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::OutputFile;
use crate::Error;
use crate::error::json_message;

/// Room for a prompt and a reply of 4 MiB each, however JSON escapes them.
const MAX_LINE_BYTES: u64 = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The one output that is seen before its run has ended. Each record reaches the file when it is added, and the file
/// appears with the first. One run at a time may write it.
#[derive(Debug)]
pub struct Journal {
    target: OutputFile,
    file: Option<File>,
    /// The bytes that were there before this run.
    earlier: u64,
}

impl Journal {
    /// An empty journal, which at its first record replaces what `target` may replace.
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
    pub fn create(target: OutputFile) -> Result<Self, Error> {
        target.check()?;
        Ok(Self { target, file: None, earlier: 0 })
    }

    /// Goes on with the journal at `target`, if there is one, and hands `take` each of its records. A last line that was
    /// cut short is removed.
    ///
    /// # Errors
    /// Any other line that is no `T`, or for which `take` gives a cause. The file is then untouched.
    pub fn resume<T: DeserializeOwned>(
        target: OutputFile,
        take: impl FnMut(T) -> Result<(), String>,
    ) -> Result<Self, Error> {
        let target = target.force(true);
        target.check()?;
        let path = target.path();
        let mut file = match open_locked(path) {
            Err(Error::Write { source, .. }) if source.kind() == ErrorKind::NotFound => {
                return Self::create(target.force(false));
            }
            file => file?,
        };
        let (sound_bytes, is_line_open) = read_records(&file, path, take)?;
        let mut mend = || {
            file.set_len(sound_bytes)?;
            file.write_all(if is_line_open { b"\n" } else { b"" })
        };
        mend().map_err(Error::write(path))?;
        Ok(Self { target, file: Some(file), earlier: sound_bytes + u64::from(is_line_open) })
    }

    /// Adds records, with one write.
    ///
    /// # Errors
    /// The write fails.
    pub fn append(&mut self, records: impl IntoIterator<Item = impl Serialize>) -> Result<(), Error> {
        let lines = lines_of(records);
        if lines.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                self.target.write(b"")?;
                self.file.insert(open_locked(self.target.path())?)
            }
        };
        file.write_all(&lines).map_err(Error::write(self.target.path()))
    }

    /// Puts `records` in the place of those that this run added, in one step. Earlier lines stay as they are.
    ///
    /// # Errors
    /// The write fails.
    pub fn finish(self, records: impl IntoIterator<Item = impl Serialize>) -> Result<(), Error> {
        let Some(mut file) = self.file else { return self.target.write(&lines_of(records)) };
        let mut contents = Vec::new();
        let read = file.rewind().and_then(|()| (&file).take(self.earlier).read_to_end(&mut contents));
        read.map_err(Error::read(self.target.path()))?;
        contents.extend(lines_of(records));
        self.target.force(true).write(&contents)
    }
}

fn lines_of(records: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, &record).expect("a record has a JSON form");
        lines.push(b'\n');
    }
    lines
}

fn open_locked(path: &Path) -> Result<File, Error> {
    let file = File::options().read(true).append(true).open(path).map_err(Error::write(path))?;
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Err(Error::file(path, "another run is writing this file")),
        // Some network file systems have no locks.
        _ => Ok(file),
    }
}

/// The bytes of the file without a torn last line, and whether they end within a line.
fn read_records<T: DeserializeOwned>(
    file: &File,
    path: &Path,
    mut take: impl FnMut(T) -> Result<(), String>,
) -> Result<(u64, bool), Error> {
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    let mut sound_bytes = 0;
    let mut is_line_open = false;
    for number in 1.. {
        line.clear();
        let length = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(Error::read(path))? as u64;
        if length == MAX_LINE_BYTES {
            return Err(Error::line(path, number, "the line is over 64 MiB"));
        }
        let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
        let is_ended = line.ends_with(b"\n");
        if length == 0 || (!is_ended && is_torn(text)) {
            break;
        }
        if !text.is_empty() {
            parse(text).and_then(&mut take).map_err(|cause| Error::line(path, number, cause))?;
        }
        sound_bytes += length;
        is_line_open = !is_ended;
    }
    Ok((sound_bytes, is_line_open))
}

/// Whether a text is the start of an object. A file of another kind is not, and so is never cut.
fn is_torn(text: &[u8]) -> bool {
    // A number that is cut after its sign, point or exponent is invalid, where any other start only ends early.
    let ends_early = |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_eof());
    text.starts_with(b"{") && (ends_early(text) || ends_early(&[text, b"0"].concat()))
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(line).map_err(|_| "the line is not UTF-8; save the file so, without compression")?;
    serde_json::from_str(text).map_err(|error| {
        let cause: String = json_message(&error).chars().take(300).collect();
        format!("this is no line that such a run writes, so nothing is added to the file: {cause}")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resume(path: &Path) -> Result<(Journal, Vec<Value>), Error> {
        let mut records = Vec::new();
        let journal = Journal::resume(OutputFile::new(path), |record| {
            records.push(record);
            Ok(())
        })?;
        Ok((journal, records))
    }

    #[test]
    fn a_file_cut_at_any_byte_keeps_its_whole_records_and_takes_more() -> Result<(), Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("journal");
        let records = [json!({ "a": "é\n\u{1}" }), json!({ "b": [-1.5e-9, null, true], "c": "雪\u{1}" })];
        let whole = lines_of(&records);
        let first = lines_of(&records[..1]).len();
        for cut in 0..=whole.len() {
            std::fs::write(&path, &whole[..cut])?;
            let (mut journal, found) = resume(&path)?;
            let kept = usize::from(cut + 1 >= first) + usize::from(cut + 1 >= whole.len());
            assert_eq!(found, records[..kept], "{cut}");
            journal.append(&records[kept..])?;
            assert_eq!(std::fs::read(&path)?, whole, "{cut}");
        }
        Ok(())
    }

    #[test]
    fn a_file_of_another_kind_or_in_use_is_refused_untouched() -> Result<(), Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("journal");
        for (contents, place) in [("my notes", "journal:1:"), ("{}\n{\"a\n{\"torn", "journal:2:")] {
            std::fs::write(&path, contents)?;
            assert!(resume(&path).is_err_and(|error| error.to_string().contains(place)));
            assert_eq!(std::fs::read_to_string(&path)?, contents);
        }
        std::fs::write(&path, "\u{feff}{ }\r\n")?;
        let (mut journal, _) = resume(&path)?;
        assert!(resume(&path).is_err_and(|error| error.to_string().contains("another run")));
        journal.append([1])?;
        journal.finish([2])?;
        assert_eq!(std::fs::read_to_string(&path)?, "\u{feff}{ }\r\n2\n");
        Ok(())
    }
}
