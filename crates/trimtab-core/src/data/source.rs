//! A file or a pipe as bytes: its hash, its compression, and the kind of file that its first bytes show.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use sha2::{Digest, Sha256};

use crate::Error;
use crate::progress::Step;
use crate::report::InputFile;

pub(super) type Bytes = Box<dyn Read + Send>;

/// The hash and the count of the bytes read so far.
#[derive(Default)]
struct Tally {
    hash: Sha256,
    count: usize,
}

/// Hashes what passes through, so that a pipe is read only once.
struct Hashing {
    file: File,
    tally: Arc<Mutex<Tally>>,
}

impl Read for Hashing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let mut tally = self.tally.lock().expect("hashing does not panic");
        tally.hash.update(&buffer[..count]);
        tally.count += count;
        Ok(count)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Parquet,
    Gzip,
    Zstandard,
    /// A file that is not read, with the cause.
    Refused(&'static str),
}

impl Kind {
    const SIGNATURE_BYTES: u64 = 32;

    fn of(start: &[u8]) -> Self {
        match start {
            [b'P', b'A', b'R', b'1', ..] => Self::Parquet,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstandard,
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                Self::Refused("this is a workbook or an archive; save it as CSV, JSON Lines or Parquet")
            }
            [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => {
                Self::Refused("this is an xz or bzip2 file; unpack it, or use gzip or Zstandard")
            }
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
                Self::Refused("this is an Arrow file; save it as Parquet")
            }
            [0x80, 2..=5, ..] => Self::Refused("this is a pickle; save it as CSV, JSON Lines or Parquet"),
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Self::Refused("this is UTF-32; save it as UTF-8"),
            _ if start.starts_with(b"version https://git-lfs") => {
                Self::Refused("this is a Git LFS pointer, not the data; run `git lfs pull`")
            }
            _ => Self::Text,
        }
    }

    /// The kind of a stream, and the same stream from its start.
    fn peek(mut bytes: Bytes) -> io::Result<(Self, Bytes)> {
        let mut start = Vec::new();
        bytes.by_ref().take(Self::SIGNATURE_BYTES).read_to_end(&mut start)?;
        Ok((Self::of(&start), Box::new(io::Cursor::new(start).chain(bytes))))
    }
}

/// Where bytes come from, and how many have come. Clones share the count.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    tally: Arc<Mutex<Tally>>,
    /// The file's size, or 0 for a pipe.
    size: usize,
    compressed: bool,
}

impl Source {
    /// Opens a file, and gives its unpacked bytes, which are text or Parquet.
    pub(super) fn open(path: &Path) -> Result<(Self, Kind, Bytes), Error> {
        let file = File::open(path).map_err(Error::read(path))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len() as usize);
        let mut source = Self { path: path.into(), tally: Arc::default(), size, compressed: false };
        let hashing = Hashing { file, tally: source.tally.clone() };
        let (mut kind, mut bytes) = Kind::peek(Box::new(hashing)).map_err(Error::read(path))?;
        if matches!(kind, Kind::Gzip | Kind::Zstandard) {
            source.compressed = true;
            (kind, bytes) = Kind::peek(source.unpack(kind, bytes)?).map_err(|error| source.unreadable(error))?;
        }
        match kind {
            Kind::Refused(cause) => Err(Error::file(path, cause)),
            Kind::Gzip | Kind::Zstandard => Err(Error::file(path, "the file is compressed twice; unpack it once")),
            Kind::Text if source.has_extension(&["parquet"]) => {
                Err(Error::file(path, "the file is empty, or is no Parquet file despite its name"))
            }
            Kind::Text | Kind::Parquet => Ok((source, kind, bytes)),
        }
    }

    /// Both decoders read every member of a joined file.
    #[cfg(feature = "compression")]
    fn unpack(&self, kind: Kind, bytes: Bytes) -> Result<Bytes, Error> {
        /// The format's own limit, which `zstd --long=31` reaches.
        const MAX_WINDOW_LOG: u32 = if usize::BITS == 64 { 31 } else { 30 };
        if kind == Kind::Gzip {
            return Ok(Box::new(flate2::read::MultiGzDecoder::new(bytes)));
        }
        let mut decoder = zstd::Decoder::new(bytes).map_err(Error::read(&self.path))?;
        decoder.window_log_max(MAX_WINDOW_LOG).map_err(Error::read(&self.path))?;
        Ok(Box::new(decoder))
    }

    #[cfg(not(feature = "compression"))]
    fn unpack(&self, _: Kind, _: Bytes) -> Result<Bytes, Error> {
        Err(Error::file(&self.path, "the file is compressed, which needs the `compression` feature of trimtab-core"))
    }

    /// Reads to the end, and gives the bytes as a file that can be read in any order.
    #[cfg(feature = "parquet")]
    pub(super) fn seekable(&self, mut bytes: Bytes) -> Result<File, Error> {
        let mut copy = || {
            if self.size > 0 && !self.compressed {
                io::copy(&mut bytes, &mut io::sink())?;
                return File::open(&self.path);
            }
            let mut unnamed = tempfile::tempfile()?;
            io::copy(&mut bytes, &mut unnamed).map(|_| unnamed)
        };
        copy().map_err(|error| self.unreadable(error))
    }

    pub(super) fn unreadable(&self, error: io::Error) -> Error {
        if self.compressed && error.raw_os_error().is_none() {
            return Error::file(&self.path, format!("the compressed data is damaged or cut short: {error}"));
        }
        Error::read(&self.path)(error)
    }

    /// Whether the name ends in one of `extensions`, before any that marks compression.
    pub(super) fn has_extension(&self, extensions: &[&str]) -> bool {
        let ends_in = |path: &Path, ends: &[&str]| {
            path.extension().is_some_and(|found| ends.iter().any(|end| found.eq_ignore_ascii_case(end)))
        };
        if ends_in(&self.path, &["gz", "gzip", "zst", "zstd"]) {
            return ends_in(&self.path.with_extension(""), extensions);
        }
        ends_in(&self.path, extensions)
    }

    pub(super) fn input(&self) -> InputFile {
        InputFile::hashed(&self.path, self.tally().hash.clone())
    }

    /// How much of the file has been read.
    pub(super) fn step(&self) -> Step<'static> {
        Step::new("Reading", self.tally().count.min(self.size), self.size)
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("hashing does not panic")
    }
}
