//! One file's way from the hub to a blob of the cache. It is a `.incomplete` file until its size and hash are right.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use trimtab_core::progress::{Progress, Step};

use super::cache::unwritable;
use super::client::{Client, Metadata, Transfer};
use super::fault::{Fault, Tries};

const CHUNK_BYTES: usize = 1 << 18;

/// A file of a commit, and where its bytes belong.
pub(super) struct Blob {
    pub(super) name: String,
    pub(super) commit: String,
    pub(super) metadata: Metadata,
    pub(super) path: PathBuf,
}

fn size_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

pub(super) fn hexadecimal(hash: Sha256) -> String {
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Blob {
    fn partial(&self) -> PathBuf {
        self.path.with_added_extension("incomplete")
    }

    pub(super) fn is_cached(&self) -> bool {
        size_of(&self.path).is_some_and(|size| self.metadata.size.is_none_or(|expected| size == expected))
    }

    /// The room on the disk that the rest of the download takes.
    pub(super) fn bytes_left(&self) -> u64 {
        let left = self.metadata.size.unwrap_or(0).saturating_sub(size_of(&self.partial()).unwrap_or(0));
        if self.is_cached() { 0 } else { left }
    }

    /// Fetches what an earlier try left, checks the whole, and moves it into place. The caller holds the blob's lock.
    pub(super) fn download(&self, client: &Client, progress: &mut dyn Progress) -> Result<(), Fault> {
        let partial = self.partial();
        let options = File::options().read(true).write(true).create(true).truncate(false).open(&partial);
        let mut file = options.map_err(unwritable(&partial))?;
        let result = self.complete(&mut file, client, progress);
        if result.is_err() && size_of(&partial) == Some(0) {
            let _ = fs::remove_file(&partial);
        }
        result?;
        file.sync_all().and_then(|()| fs::rename(&partial, &self.path)).map_err(unwritable(&self.path))
    }

    fn complete(&self, file: &mut File, client: &Client, progress: &mut dyn Progress) -> Result<(), Fault> {
        let (mut tries, mut furthest) = (Tries::default(), 0);
        loop {
            let Err(fault) = self.attempt(file, client, progress) else { return Ok(()) };
            // A connection that keeps breaking is tried for as long as it gets further.
            let held = size_of(&self.partial()).unwrap_or(0);
            if held > furthest {
                (tries, furthest) = (Tries::default(), held);
            }
            tries.pause_after(fault, progress)?;
        }
    }

    fn attempt(&self, file: &mut File, client: &Client, progress: &mut dyn Progress) -> Result<(), Fault> {
        let size = self.metadata.size;
        let held = size_of(&self.partial()).filter(|&held| size.is_some_and(|size| held <= size)).unwrap_or(0);
        let mut is_resumed = held > 0;
        if !(is_resumed && size == Some(held)) {
            let transfer = client.transfer(&self.commit, &self.name, held)?;
            is_resumed = transfer.start > 0;
            self.receive(file, transfer, progress)?;
        }
        if !self.has_its_hash(file, progress)? {
            self.truncate(file, 0)?;
            let cause = "its SHA-256 is not the one that the hub states".into();
            // The fault may lie in the part that was kept, so only a whole transfer settles it.
            return Err(if is_resumed { Fault::Cut(cause) } else { Fault::Invalid(cause) });
        }
        Ok(())
    }

    fn receive(&self, file: &mut File, mut transfer: Transfer, progress: &mut dyn Progress) -> Result<(), Fault> {
        let wrong_size = |found: u64, size: u64| format!("its size is {size} bytes, but the hub sent {found}");
        if let Some((found, size)) = transfer.size.zip(self.metadata.size).filter(|(found, size)| found != size) {
            return Err(Fault::Invalid(wrong_size(found, size)));
        }
        let size = self.metadata.size.or(transfer.size);
        self.truncate(file, transfer.start)?;
        let stage = format!("Downloading {}", self.name);
        let (mut done, mut chunk) = (transfer.start, vec![0; CHUNK_BYTES]);
        let fault = loop {
            progress.update(Step::new(&stage, done as usize, size.unwrap_or(done) as usize))?;
            match (transfer.bytes.read(&mut chunk), size) {
                (Err(error), _) => break Fault::Cut(format!("the connection broke after {done} bytes: {error}")),
                (Ok(0), Some(size)) if done < size => break Fault::Cut(wrong_size(done, size)),
                (Ok(0), _) => return Ok(()),
                (Ok(count), Some(size)) if done + count as u64 > size => {
                    self.truncate(file, 0)?;
                    return Err(Fault::Invalid(format!("its size is {size} bytes, but the hub sent more")));
                }
                (Ok(count), _) => {
                    file.write_all(&chunk[..count]).map_err(unwritable(&self.partial()))?;
                    done += count as u64;
                }
            }
        };
        // With neither a stated size nor a hash, what came might be a proxy's error page, and must not be built on.
        if transfer.size.is_none() && self.metadata.sha256.is_none() {
            self.truncate(file, transfer.start)?;
        }
        Err(fault)
    }

    fn truncate(&self, file: &mut File, length: u64) -> Result<(), Fault> {
        let result = file.set_len(length).and_then(|()| file.seek(SeekFrom::Start(length)));
        result.map(drop).map_err(unwritable(&self.partial()))
    }

    fn has_its_hash(&self, file: &mut File, progress: &mut dyn Progress) -> Result<bool, Fault> {
        let Some(expected) = &self.metadata.sha256 else { return Ok(true) };
        let (partial, stage) = (self.partial(), format!("Checking {}", self.name));
        file.rewind().map_err(unwritable(&partial))?;
        let (mut hash, mut done, mut chunk) = (Sha256::new(), 0, vec![0; CHUNK_BYTES]);
        while let count @ 1.. = file.read(&mut chunk).map_err(unwritable(&partial))? {
            hash.update(&chunk[..count]);
            done += count;
            progress.update(Step::new(&stage, done, self.metadata.size.map_or(done, |size| size as usize)))?;
        }
        Ok(hexadecimal(hash) == *expected)
    }
}
