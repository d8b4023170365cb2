//! Telling whether two runs had the same checkpoint.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Checkpoint;
use super::files::CARD;
use crate::Error;
use crate::output::REPORT_FILE;
use crate::report::hexadecimal;

const BUFFER_BYTES: usize = 1 << 20;

impl Checkpoint {
    /// What identifies the model wherever it lies: its commit on the hub, or else a hash of its files, which are read
    /// for that. Edits in memory that were [recorded](Self::with_edit) count too.
    ///
    /// # Errors
    /// A file cannot be read.
    pub fn fingerprint(&self) -> Result<Value, Error> {
        if !self.is_local() {
            return Ok(json!([self.commit(), self.base().and_then(Self::commit), self.edits]));
        }
        Ok(json!([self.file_hashes()?, self.edits]))
    }

    /// Sorted. The files are read once for a checkpoint and its clones.
    fn file_hashes(&self) -> Result<&[String], Error> {
        if let Some(hashes) = self.file_hashes.get() {
            return Ok(hashes);
        }
        let is_of_the_model = |path: &_| Path::is_file(path) && !path.ends_with(CARD) && !path.ends_with(REPORT_FILE);
        let mut files = self.files();
        files.retain(|path| is_of_the_model(path));
        files.sort();
        files.dedup();
        let hashes = files.iter().map(|path| hash_of(path).map_err(Error::read(path)));
        let mut hashes: Vec<_> = hashes.collect::<Result<_, _>>()?;
        hashes.sort();
        Ok(self.file_hashes.get_or_init(|| hashes))
    }
}

fn hash_of(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    let mut hash = Sha256::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hash.update(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
    Ok(hexadecimal(&hash.finalize()))
}
