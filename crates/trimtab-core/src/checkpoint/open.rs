//! Opening a checkpoint, and what its config and headers say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use super::files::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, CARD, CONFIG, INDEX, SIDE_FILES, WEIGHTS};
use super::header::{self, Entry, Index, Shard};
use super::json::read_json;
use super::{carry, history};
use crate::output::REPORT_FILE;
use crate::report::{Base, InputFile, Provenance};
use crate::{Error, Float};

/// A checkpoint folder. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub(super) contents: Arc<Contents>,
    name: String,
    commit: Option<String>,
    warnings: Vec<String>,
    precision: Option<Float>,
    pub(super) edits: Vec<Value>,
    pub(super) file_hashes: Arc<OnceLock<Vec<String>>>,
}

#[derive(Debug, Clone)]
pub(super) struct Contents {
    pub(super) folder: PathBuf,
    /// The folder, or the weights file if the checkpoint is only that.
    pub(super) path: PathBuf,
    pub(super) config: Map<String, Value>,
    pub(super) index: Option<Index>,
    pub(super) shards: Vec<Shard>,
    pub(super) tensors: BTreeMap<String, Entry>,
    /// The checkpoint under an adapter.
    pub(super) base: Option<Checkpoint>,
}

impl Checkpoint {
    /// Opens a folder, and checks that its weights files are whole.
    ///
    /// # Errors
    /// A folder with a PEFT adapter is refused, since the weights beside that are not the model.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let adapter = folder.as_ref().join(ADAPTER_CONFIG);
        if adapter.is_file() {
            return Err(Error::file(&adapter, "this is a PEFT adapter; open it with `trimtab_models::open`"));
        }
        Self::open_base(folder)
    }

    /// The same without any adapter that the folder has.
    ///
    /// # Errors
    /// The weights are missing, damaged or not in safetensors.
    pub fn open_base(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        if folder.is_file() {
            return Err(Error::file(folder, "this is a file; give the folder that holds config.json and the weights"));
        }
        Self::new(folder, read_json(&folder.join(CONFIG))?)
    }

    /// Opens weights that need no config: a safetensors file, or a folder. A patch of a file is written as a folder
    /// with `model.safetensors`.
    ///
    /// # Errors
    /// The weights are missing, damaged or not in safetensors.
    pub fn open_weights(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::with_optional_config(path.as_ref(), CONFIG)
    }

    pub(super) fn with_optional_config(path: &Path, config: &str) -> Result<Self, Error> {
        Self::new(path, if path.join(config).is_file() { read_json(&path.join(config))? } else { Map::new() })
    }

    fn new(path: &Path, config: Map<String, Value>) -> Result<Self, Error> {
        let (folder, (index, shards, tensors)) = match path.file_name().filter(|_| !path.is_dir()) {
            Some(file) => {
                let folder = path.parent().unwrap_or(Path::new(""));
                (folder, header::read_files(folder, vec![file.to_string_lossy().into()])?)
            }
            None => (path, header::read_all(path, &config)?),
        };
        Ok(Self::with_contents(Contents {
            folder: folder.into(),
            path: path.into(),
            config,
            index,
            shards,
            tensors,
            base: None,
        }))
    }

    pub(super) fn with_contents(contents: Contents) -> Self {
        let (name, edits) = (contents.path.display().to_string(), history::read(&contents.path));
        Self {
            contents: Arc::new(contents),
            name,
            commit: None,
            warnings: Vec::new(),
            precision: None,
            edits,
            file_hashes: Arc::default(),
        }
    }

    /// Records, for reports, the hub id and commit that the folder came from.
    #[must_use]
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
        Provenance {
            model: Some(self.name.clone()),
            commit: self.commit.clone(),
            base: self.base().map(|base| Base { model: base.name.clone(), commit: base.commit.clone() }),
            precision: self.precision,
            earlier_edits: self.edits.clone(),
            warnings: self.warnings.clone(),
            ..Provenance::new(inputs, settings)
        }
    }

    /// Records, for reports, the type that a model loaded from this checkpoint multiplies in.
    #[must_use]
    pub fn with_precision(self, precision: Float) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// That type, for the checkpoint of a loaded model.
    pub fn precision(&self) -> Option<Float> {
        self.precision
    }

    /// Records, for reports, an edit of a model loaded from this checkpoint: an object with a `format`.
    #[must_use]
    pub fn with_edit(mut self, edit: Value) -> Self {
        self.edits.push(edit);
        self
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        &self.contents.folder
    }

    /// The folder, or the weights file if the checkpoint is only that.
    pub fn path(&self) -> &Path {
        &self.contents.path
    }

    /// The files that make up the model, and those that would change it if they appeared in its folder. No output
    /// may be written to any of them.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut names: Vec<_> = self.contents.shards.iter().map(|shard| shard.name.clone()).collect();
        names.extend(self.contents.index.iter().map(|index| index.name.clone()));
        if self.is_folder() {
            let usual = [CONFIG, WEIGHTS, INDEX, ADAPTER_CONFIG, ADAPTER_WEIGHTS, CARD, REPORT_FILE];
            names.extend(usual.iter().chain(SIDE_FILES).map(|&name| name.into()));
            names.extend(carry::side_files(self.folder()));
            names.extend(carry::licences(self.folder()));
        }
        names.iter().map(|name| self.folder().join(name)).chain(self.base().into_iter().flat_map(Self::files)).collect()
    }

    /// Whether any of it comes from elsewhere than the hub, and so may hold private paths.
    pub(super) fn is_local(&self) -> bool {
        self.commit.is_none() || self.base().is_some_and(Self::is_local)
    }

    pub(super) fn is_folder(&self) -> bool {
        self.contents.path == self.contents.folder
    }

    /// The contents of `config.json`.
    pub fn config(&self) -> &Map<String, Value> {
        &self.contents.config
    }

    /// The same checkpoint with another config, which a patch also writes.
    #[must_use]
    pub fn with_config(&self, config: Map<String, Value>) -> Self {
        Self { contents: Arc::new(Contents { config, ..Contents::clone(&self.contents) }), ..self.clone() }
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

    /// The same checkpoint with its tensors under other names, under which a patch also writes them. A name for which
    /// `rename` gives `None` stays.
    ///
    /// # Errors
    /// Two tensors would get the same name.
    pub fn renamed(&self, rename: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        if self.names().all(|name| rename(name).is_none()) {
            return Ok(self.clone());
        }
        let mut tensors = BTreeMap::new();
        for (old, entry) in &self.contents.tensors {
            let name = rename(old).unwrap_or_else(|| old.clone());
            if tensors.insert(name.clone(), entry.clone()).is_some() {
                return Err(Error::file(self.path(), format!("tensor `{name}` is stored twice, under two prefixes")));
            }
        }
        Ok(Self { contents: Arc::new(Contents { tensors, ..Contents::clone(&self.contents) }), ..self.clone() })
    }

    /// Sets what the report of any run on this checkpoint should say about it.
    #[must_use]
    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    /// Those warnings.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
