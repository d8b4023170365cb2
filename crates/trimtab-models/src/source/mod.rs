//! From a folder or a hub id to a checkpoint.

mod environment;
#[cfg(feature = "hub")]
mod hub;
mod repository;

use std::path::{Path, PathBuf};

use trimtab_core::checkpoint::{Checkpoint, files, read_json, refuse_adapter};
use trimtab_core::progress::Progress;

use crate::config::Config;
use crate::plan::{Plan, standard};
use crate::{Error, LoadOptions, Outline, Tokenizer};
use repository::Repository;

/// Opens a checkpoint of a supported architecture. It is [`Source::find`] and then [`Source::open`].
pub fn open(model: &str, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
    Source::find(model, progress)?.open(progress)
}

/// A model whose config and tokenizer are at hand, and whose weights may still be on the hub. Whatever those two can
/// rule out is best refused here.
pub struct Source {
    folder: PathBuf,
    outline: Outline,
    is_from_hub: bool,
    #[cfg(feature = "hub")]
    download: Option<Box<hub::Download>>,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Source").field(&self.folder).finish()
    }
}

impl Source {
    /// Finds a model and checks its config.
    ///
    /// `model` is a folder, or else a Hugging Face id, optionally pinned as `ID@REVISION`. Ids use the standard cache
    /// (`HF_HUB_CACHE`, `HF_HOME`). With the `hub` feature, what the cache lacks is downloaded (`HF_ENDPOINT`,
    /// `HF_TOKEN`) unless `HF_HUB_OFFLINE` is set, and a cached copy serves when the hub cannot be reached.
    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    pub fn find(model: &str, progress: &mut dyn Progress) -> Result<Self, Error> {
        let path = Path::new(model);
        if path.is_file() {
            let cause = "this is a file; give the folder that holds config.json and the weights";
            return Err(trimtab_core::Error::file(path, cause).into());
        }
        if path.exists() {
            return Self::in_folder(path.into(), model, false);
        }
        let repository = Repository::parse(model)?;
        let offline = environment::offline();
        #[cfg(feature = "hub")]
        if offline.is_none() {
            return Self::on_hub(&repository, progress);
        }
        let reason = offline.map_or("this build lacks the `hub` feature".into(), |name| format!("{name} is set"));
        let absent = format!("it is not in the cache at {}, and {reason}", repository.cache.display());
        Self::in_folder(repository.cached().ok_or_else(|| repository.unavailable(absent))?, &repository.id, true)
    }

    #[cfg(feature = "hub")]
    fn on_hub(repository: &Repository, progress: &mut dyn Progress) -> Result<Self, Error> {
        let mut download = match hub::find(repository, progress)? {
            hub::Found::Cached(folder) => return Self::in_folder(folder, &repository.id, true),
            hub::Found::Commit(download) => download,
        };
        let source = Self::in_folder(download.folder(), &repository.id, true)?;
        download.small_files(progress)?;
        refuse_adapter(&source.folder)?;
        Ok(Self { download: Some(download), ..source })
    }

    fn in_folder(folder: PathBuf, name: &str, is_from_hub: bool) -> Result<Self, Error> {
        refuse_adapter(&folder)?;
        let path = folder.join(files::CONFIG);
        let outline = Plan::new(name, &Config::new(path.clone(), &read_json(&path)?), None)?.outline;
        Ok(Self {
            folder,
            outline,
            is_from_hub,
            #[cfg(feature = "hub")]
            download: None,
        })
    }

    /// The model's kind and sizes.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Reads the tokenizer and its chat template.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::read(&self.folder, &read_json(&self.folder.join(files::CONFIG))?)
    }

    /// Fails if the weights are still on the hub, and the config shows that the model could not run with these options.
    /// Weights that are at hand are checked as they are loaded, by their own sizes.
    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    pub fn require_memory(&self, options: &LoadOptions) -> Result<(), Error> {
        #[cfg(feature = "hub")]
        if self.download.is_some() {
            // A tokenizer can take a tenth of a gigabyte, which counts against a limit.
            let _held = options.max_memory.and_then(|_| self.tokenizer().ok());
            return self.outline.require_memory(options);
        }
        Ok(())
    }

    /// Downloads the weights if they are needed and the disk has room, and opens the checkpoint.
    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    pub fn open(self, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
        #[cfg(feature = "hub")]
        if let Some(download) = &self.download {
            download.finish(progress)?;
        }
        let mut checkpoint = Checkpoint::open(&self.folder)?;
        if self.is_from_hub {
            let commit = self.folder.file_name().unwrap_or_default().to_string_lossy();
            checkpoint = checkpoint.from_hub(&self.outline.name, &commit);
        }
        Ok(standard(&checkpoint)?.0)
    }
}
