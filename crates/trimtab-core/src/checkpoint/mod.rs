//! Hugging Face checkpoints in safetensors: read, patch, write.
//!
//! Opening reads only `config.json` and the headers. A tensor is read when asked for, straight into its own
//! buffer: many published files hold unaligned data, which a memory map could not serve as `f32`, and mapped pages
//! would double the peak memory.
//!
//! ```no_run
//! use trimtab_core::checkpoint::{Checkpoint, Patch};
//!
//! let source = Checkpoint::open("gpt2")?;
//! Patch::new(&source).map("ln_f.weight", |mut weight| weight *= 0.5).write("gpt2-cooler")?;
//! # Ok::<(), trimtab_core::Error>(())
//! ```

mod card;
mod floats;
mod header;
mod patch;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::ArrayD;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::Error;
use crate::report::{InputFile, Provenance};
use floats::Float;
use header::{Entry, Shard};

#[doc(hidden)]
pub use header::shard_names;
pub use patch::{Dtype, Patch};
pub use write::Staged;

/// The model's configuration.
#[doc(hidden)]
pub const CONFIG_FILE: &str = "config.json";
/// The weights of a checkpoint in one file.
#[doc(hidden)]
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// The list of a sharded checkpoint's files.
#[doc(hidden)]
pub const INDEX_FILE: &str = "model.safetensors.index.json";
/// The model card. It describes the source, so a written checkpoint has one only through [`Patch::notice`].
#[doc(hidden)]
pub const CARD_FILE: &str = "README.md";
/// The files that travel unchanged with a checkpoint.
#[doc(hidden)]
pub const SIDE_FILES: &[&str] = &[
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "LICENSE",
    "LICENSE.md",
    "LICENSE.txt",
    "NOTICE",
    "USE_POLICY.md",
];

/// A checkpoint folder. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    contents: Arc<Contents>,
    name: String,
    commit: Option<String>,
}

#[derive(Debug)]
struct Contents {
    folder: PathBuf,
    /// The folder, or the weights file if the checkpoint is only that.
    path: PathBuf,
    config: Map<String, Value>,
    /// The shard index, if there is one.
    index: Option<Map<String, Value>>,
    shards: Vec<Shard>,
    tensors: BTreeMap<String, Entry>,
}

/// Reads a file that holds one JSON object, such as a `config.json`.
#[doc(hidden)]
pub fn read_json(path: &Path) -> Result<Map<String, Value>, Error> {
    const LIMIT: u64 = 256 << 20;
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes)).map_err(Error::read(path))?;
    if bytes.len() as u64 > LIMIT {
        return Err(Error::file(path, format!("the file is over the limit of {} MiB", LIMIT >> 20)));
    }
    // Windows editors add a byte-order mark, or save as UTF-16.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    serde_json::from_str(&text).map_err(|error| Error::json(path, 1, &error))
}

impl Checkpoint {
    /// Opens a folder, and checks that its weights files are whole.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        if folder.is_file() {
            return Err(Error::file(folder, "this is a file; give the folder that holds config.json and the weights"));
        }
        Self::new(folder, read_json(&folder.join(CONFIG_FILE))?)
    }

    /// Opens weights that need no config: a safetensors file, or a folder. A patch of a file is written as a folder
    /// with `model.safetensors`.
    pub fn open_weights(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::with_optional_config(path.as_ref(), CONFIG_FILE)
    }

    fn with_optional_config(path: &Path, config: &str) -> Result<Self, Error> {
        Self::new(path, if path.join(config).is_file() { read_json(&path.join(config))? } else { Map::new() })
    }

    fn new(path: &Path, config: Map<String, Value>) -> Result<Self, Error> {
        let (folder, (index, shards, tensors)) = match path.file_name().filter(|_| !path.is_dir()) {
            Some(file) => {
                let folder = path.parent().unwrap_or(Path::new(""));
                (folder, header::read_files(folder, vec![file.to_string_lossy().into()])?)
            }
            None => (path, header::read_all(path)?),
        };
        let contents = Arc::new(Contents { folder: folder.into(), path: path.into(), config, index, shards, tensors });
        Ok(Self { contents, name: path.display().to_string(), commit: None })
    }

    /// Records, for reports, the hub id and commit that the folder came from.
    #[must_use]
    #[doc(hidden)]
    pub fn from_hub(mut self, id: &str, commit: &str) -> Self {
        (self.name, self.commit) = (id.into(), Some(commit.into()));
        self
    }

    /// The hub id, or else the folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The commit, if the checkpoint came from the hub.
    pub fn commit(&self) -> Option<&str> {
        self.commit.as_deref()
    }

    /// The provenance of a run on this checkpoint.
    pub fn provenance(&self, inputs: &[InputFile], settings: &impl serde::Serialize) -> Provenance {
        Provenance { model: Some(self.name.clone()), commit: self.commit.clone(), ..Provenance::new(inputs, settings) }
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        &self.contents.folder
    }

    /// The folder, or the weights file if the checkpoint is only that.
    pub fn path(&self) -> &Path {
        &self.contents.path
    }

    /// The SHA-256 of the weights file in hexadecimal; for shards, of all of them joined in the order of their names.
    pub fn sha256(&self) -> Result<String, Error> {
        Ok(self.input()?.sha256)
    }

    /// The path and that hash, for a report.
    pub fn input(&self) -> Result<InputFile, Error> {
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
        for path in self.contents.shards.iter().map(|shard| self.folder().join(&shard.name)) {
            let mut file = File::open(&path).map_err(Error::read(&path))?;
            while let count @ 1.. = file.read(&mut buffer).map_err(Error::read(&path))? {
                hash.update(&buffer[..count]);
            }
        }
        Ok(InputFile::hashed(self.path(), hash))
    }

    /// The contents of `config.json`.
    pub fn config(&self) -> &Map<String, Value> {
        &self.contents.config
    }

    /// A value in the metadata of the weights file, or of the first shard.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.contents.shards[0].metadata.get(key).map(String::as_str)
    }

    /// The names of all tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.contents.tensors.keys().map(String::as_str)
    }

    /// The shape of a tensor, if there is one of that name.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.contents.tensors.get(name).map(|entry| entry.info.shape.as_slice())
    }

    /// Whether there is a tensor of that name in f32, f16 or bf16.
    pub fn is_float(&self, name: &str) -> bool {
        self.float(name).is_ok()
    }

    /// A tensor's bytes as they are stored.
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; self.entry(name)?.len()];
        self.reader(name)?.read_exact(&mut bytes).map_err(Error::read(&self.file_of(name)))?;
        Ok(bytes)
    }

    /// A tensor's values in f32, whatever they are.
    pub fn values(&self, name: &str) -> Result<ArrayD<f32>, Error> {
        let shape = self.entry(name)?.info.shape.as_slice();
        let values = self.float(name)?.read(&mut self.reader(name)?, shape.iter().product());
        let values = values.map_err(Error::read(&self.file_of(name)))?;
        ArrayD::from_shape_vec(shape, values)
            .map_err(|error| Error::file(&self.file_of(name), format!("tensor `{name}`: {error}")))
    }

    /// A weight in f32. Its shape is checked before anything is allocated, and every value must be finite.
    pub fn weight(&self, name: &str, expected: &[usize]) -> Result<ArrayD<f32>, Error> {
        let (path, found) = (self.file_of(name), &self.entry(name)?.info.shape);
        if found != expected {
            return Err(Error::TensorShape {
                path,
                name: name.into(),
                found: found.clone(),
                expected: expected.into(),
            });
        }
        let values = self.values(name)?;
        match floats::first_beyond(values.as_slice().expect("freshly read"), f32::MAX) {
            Some(index) => Err(Error::NonFinite { path, name: name.into(), index }),
            None => Ok(values),
        }
    }

    fn entry(&self, name: &str) -> Result<&Entry, Error> {
        self.contents
            .tensors
            .get(name)
            .ok_or_else(|| Error::MissingTensor { path: self.file_of(name), name: name.into() })
    }

    fn float(&self, name: &str) -> Result<Float, Error> {
        let dtype = self.entry(name)?.info.dtype;
        Float::of(dtype).ok_or_else(|| Error::TensorType {
            path: self.file_of(name),
            name: name.into(),
            dtype: dtype.to_string(),
        })
    }

    /// The file that holds a tensor, or that should list it.
    fn file_of(&self, name: &str) -> PathBuf {
        let Contents { folder, index, shards, tensors, .. } = &*self.contents;
        folder.join(match tensors.get(name) {
            Some(entry) => &shards[entry.shard].name,
            None if index.is_some() => INDEX_FILE,
            None => &shards[0].name,
        })
    }

    fn reader(&self, name: &str) -> Result<impl Read, Error> {
        let (entry, path) = (self.entry(name)?, self.file_of(name));
        let start = self.contents.shards[entry.shard].data_start + entry.info.data_offsets.0 as u64;
        let mut file = File::open(&path).map_err(Error::read(&path))?;
        file.seek(SeekFrom::Start(start)).map_err(Error::read(&path))?;
        Ok(file)
    }
}
