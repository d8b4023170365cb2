//! A checkpoint with an adapter. The adapter's changes are added in f32 whenever a tensor is read, so whatever reads,
//! compares or writes a checkpoint sees the merged model.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::{Array2, s};

use super::files::{ADAPTER_WEIGHTS, VOCABULARIES, is_tokenizer_file};
use super::header::Entry;
use super::open::{Checkpoint, Contents};
use super::read::Stream;
use crate::{Error, Float, linalg};

/// A tensor of an adapted checkpoint: one of the base or of the adapter, plus at most one change of low rank.
#[derive(Debug, Clone)]
pub struct Adapted {
    pub(super) checkpoint: Checkpoint,
    pub(super) name: String,
    factors: Option<[Array2<f32>; 2]>,
}

impl Adapted {
    /// The tensor `name` of `checkpoint`, as it is.
    pub fn new(checkpoint: &Checkpoint, name: &str) -> Self {
        Self { checkpoint: checkpoint.clone(), name: name.into(), factors: None }
    }

    /// Its shape, if there is such a tensor.
    pub fn shape(&self) -> Option<&[usize]> {
        self.checkpoint.shape(&self.name)
    }

    /// Whether nothing is added to it.
    pub fn is_plain(&self) -> bool {
        self.factors.is_none()
    }

    /// This matrix plus `left right`, in place of any earlier change.
    ///
    /// # Errors
    /// It must be of floats, and have the shape of that product.
    pub fn plus(self, left: Array2<f32>, right: Array2<f32>) -> Result<Self, Error> {
        self.checkpoint.stored_float(&self.name)?;
        self.checkpoint.require_shape(&self.name, &[left.nrows(), right.ncols()])?;
        Ok(Self { factors: Some([left, right]), ..self })
    }

    fn into_entry(self, shard: usize) -> Result<Entry, Error> {
        let mut info = self.checkpoint.entry(&self.name)?.info.clone();
        if self.factors.is_some() {
            info.dtype = Float::F32.dtype();
            info.data_offsets = (0, size_of::<f32>() * info.shape.iter().product::<usize>());
        }
        Ok(Entry { shard, info, adapted: Some(Arc::new(self)) })
    }

    /// Hands `read` its bytes.
    pub(super) fn read<T>(&self, read: &mut dyn FnMut(&mut dyn Stream) -> io::Result<T>) -> Result<T, Error> {
        let Some([left, right]) = &self.factors else { return self.checkpoint.read_tensor(&self.name, read) };
        let float = self.checkpoint.stored_float(&self.name)?;
        self.checkpoint.read_tensor(&self.name, &mut |stored| {
            let start = stored.stream_position()?;
            read(&mut Merged { stored, start, float, left, right, position: 0 })
        })
    }
}

/// The bytes in f32 of a stored matrix plus `left right`.
struct Merged<'a> {
    stored: &'a mut dyn Stream,
    /// Where the matrix begins in `stored`.
    start: u64,
    float: Float,
    left: &'a Array2<f32>,
    right: &'a Array2<f32>,
    position: usize,
}

impl Read for Merged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let width = self.right.ncols();
        let row_bytes = size_of::<f32>() * width;
        let end = (self.position + buffer.len()).min(self.left.nrows() * row_bytes);
        if end <= self.position {
            return Ok(0);
        }
        let rows = self.position / row_bytes..end.div_ceil(row_bytes);
        let mut bytes = vec![0; rows.len() * width * self.float.bytes()];
        self.stored.seek(SeekFrom::Start(self.start + (rows.start * width * self.float.bytes()) as u64))?;
        self.stored.read_exact(&mut bytes)?;
        let mut values = vec![0.0; rows.len() * width];
        self.float.widen(&bytes, &mut values);
        let change = linalg::matmul(self.left.slice(s![rows.clone(), ..]), self.right.view());
        values.iter_mut().zip(change.as_slice().expect("a new array")).for_each(|(value, change)| *value += change);

        let count = end - self.position;
        buffer[..count].copy_from_slice(&bytemuck::cast_slice(&values)[self.position % row_bytes..][..count]);
        self.position = end;
        Ok(count)
    }
}

impl Seek for Merged<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(step) => (self.position as u64).saturating_add_signed(step),
            SeekFrom::End(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        self.position = position as usize;
        Ok(position)
    }
}

impl Checkpoint {
    /// This checkpoint as the base of the adapter in `folder`. `changed` has the tensors that differ from the base's, or
    /// that the base lacks. The result goes by the adapter's name and folder.
    ///
    /// # Errors
    /// A changed tensor is not in its checkpoint.
    pub fn with_adapter(&self, folder: &Path, mut changed: BTreeMap<String, Adapted>) -> Result<Self, Error> {
        for name in self.names() {
            changed.entry(name.into()).or_insert_with(|| Adapted::new(self, name));
        }
        let mut tensors = BTreeMap::new();
        for (name, tensor) in changed {
            let shard = self.entry(&name).map_or(self.contents.shards.len() - 1, |entry| entry.shard);
            tensors.insert(name, tensor.into_entry(shard)?);
        }
        let contents = Contents {
            folder: folder.into(),
            path: folder.into(),
            tensors,
            base: Some(self.clone()),
            ..Contents::clone(&self.contents)
        };
        let mut adapted = Self::with_contents(contents);
        if folder != self.folder() {
            adapted.edits.splice(..0, self.edits.iter().cloned());
        }
        Ok(adapted)
    }

    /// The checkpoint under the adapter, if this has one.
    pub fn base(&self) -> Option<&Self> {
        self.contents.base.as_ref()
    }

    /// The weights file of the adapter, if this has one.
    pub(super) fn adapter_weights(&self) -> Option<PathBuf> {
        self.base().map(|_| self.folder().join(ADAPTER_WEIGHTS))
    }

    /// Its [`path`](Self::path), and that of its base.
    pub fn paths(&self) -> Vec<&Path> {
        [self].into_iter().chain(self.base()).map(Self::path).collect()
    }

    /// The folder with `config.json`. For an adapter, it is that of the base.
    pub fn config_folder(&self) -> &Path {
        self.base().unwrap_or(self).folder()
    }

    /// The folder with the tokenizer.
    pub fn tokenizer_folder(&self) -> &Path {
        tokenizer_folder(self.folder(), self.config_folder())
    }

    /// Each [side file](super::files::SIDE_FILES) and chat template by its name, with the folder that it is in.
    pub(super) fn side_files(&self) -> BTreeMap<String, &Path> {
        let mut found = BTreeMap::new();
        for (folder, of_tokenizer) in [(self.tokenizer_folder(), true), (self.config_folder(), false)] {
            let names = super::carry::side_files(folder).into_iter();
            found.extend(names.filter(|name| is_tokenizer_file(name) == of_tokenizer).map(|name| (name, folder)));
        }
        found
    }
}

/// The folder of an adapter if that has a tokenizer, and else that of its base.
pub fn tokenizer_folder<'a>(adapter: &'a Path, base: &'a Path) -> &'a Path {
    if VOCABULARIES.iter().any(|name| adapter.join(name).is_file()) { adapter } else { base }
}
