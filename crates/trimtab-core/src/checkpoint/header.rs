//! The table of contents: safetensors headers and the shard index.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, Value};

use super::adapted::Adapted;
use super::json::read_json;
use super::locate::WeightsFile;
use crate::Error;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// What tells one version of a file from the next, whether it is renamed into place or written over.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// The inode, and the time of its last change, which no copy can set back.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
    pub(super) fn of(metadata: &fs::Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            size: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Shard {
    pub(super) stamp: Stamp,
    pub(super) name: String,
    pub(super) data_start: u64,
    pub(super) metadata: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) shard: usize,
    pub(super) info: TensorInfo,
    /// With this the tensor is read from elsewhere, and `shard` only says where it would be written.
    pub(super) adapted: Option<Arc<Adapted>>,
}

impl Entry {
    pub(super) fn len(&self) -> usize {
        self.info.data_offsets.1 - self.info.data_offsets.0
    }
}

/// A shard index, with the name of its file.
#[derive(Debug, Clone)]
pub(super) struct Index {
    pub(super) name: String,
    pub(super) values: Map<String, Value>,
}

type Listing = (Option<Index>, Vec<Shard>, BTreeMap<String, Entry>);

/// As in `transformers`, an index only names the files, and their headers say which tensors there are.
pub(super) fn read_all(folder: &Path, config: &Map<String, Value>) -> Result<Listing, Error> {
    let weights = WeightsFile::find(folder, config, |name| Ok::<_, Error>(folder.join(name).exists()))?;
    let (_, shards, tensors) = read_files(folder, weights.shards(folder)?)?;
    let index = match weights {
        WeightsFile::Single(_) => None,
        WeightsFile::Index(name) => Some(Index { values: read_json(&folder.join(&name))?, name }),
    };
    Ok((index, shards, tensors))
}

pub(super) fn read_files(folder: &Path, names: Vec<String>) -> Result<Listing, Error> {
    let (mut shards, mut tensors) = (Vec::<Shard>::new(), BTreeMap::new());
    for (shard, name) in names.into_iter().enumerate() {
        let path = folder.join(&name);
        let stamp = Stamp::of(&fs::metadata(&path).map_err(Error::read(&path))?);
        let (data_start, header) = read_header(&path)?;
        for (tensor, info) in header.tensors() {
            if let Some(other) = tensors.insert(tensor.clone(), Entry { shard, info: info.clone(), adapted: None }) {
                return Err(Error::file(&path, format!("tensor `{tensor}` is also in {}", shards[other.shard].name)));
            }
        }
        shards.push(Shard {
            stamp,
            name,
            data_start,
            metadata: header.metadata().clone().into_iter().flatten().collect(),
        });
    }
    Ok((None, shards, tensors))
}

fn read_header(path: &Path) -> Result<(u64, Metadata), Error> {
    let mut file = File::open(path).map_err(Error::read(path))?;
    let size = file.metadata().map_err(Error::read(path))?.len();
    let truncated =
        |needed: u64| Error::file(path, format!("the file is truncated: it has {size} bytes and needs {needed}"));
    if size < 8 {
        return Err(truncated(8));
    }
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(Error::read(path))?;
    if &length == b"version " {
        return Err(Error::file(path, "this is a Git LFS pointer, not the weights; run `git lfs pull`"));
    }
    if length.starts_with(b"PK\x03\x04") {
        return Err(Error::file(
            path,
            "this is a PyTorch pickle; save its state dict with safetensors.torch.save_file",
        ));
    }
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(Error::file(path, format!("not a safetensors file: its header claims {length} bytes")));
    }
    if 8 + length > size {
        return Err(truncated(8 + length));
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header).map_err(Error::read(path))?;
    // Deserializing checks that the offsets tile the data and agree with the shapes.
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|error| Error::file(path, format!("invalid safetensors header: {error}")))?;
    match (8 + length).saturating_add(header.data_len() as u64) {
        needed if needed > size => Err(truncated(needed)),
        needed if needed < size => Err(Error::file(path, format!("{} bytes follow the last tensor", size - needed))),
        _ => Ok((8 + length, header)),
    }
}
