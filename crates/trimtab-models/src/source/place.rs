//! One folder of files, which may still be on the hub: a checkpoint, an adapter, or both.

use std::path::{Path, PathBuf};

use trimtab_core::checkpoint::{Checkpoint, files};
use trimtab_core::progress::Progress;

use super::environment;
#[cfg(feature = "hub")]
use super::hub;
use super::repository::Repository;
use crate::Error;

/// A folder with a config and any of these holds a whole model, even if trimtab cannot read it.
const WEIGHTS_FILES: [&str; 4] = [files::WEIGHTS, files::INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json"];

pub(super) struct Place {
    pub(super) folder: PathBuf,
    /// The hub id, or else the folder as it was given.
    pub(super) name: String,
    is_from_hub: bool,
    #[cfg(feature = "hub")]
    download: Option<Box<hub::Download>>,
}

#[cfg_attr(not(feature = "hub"), allow(unused_variables, clippy::unnecessary_wraps))]
impl Place {
    /// Finds a folder or a hub id. Of the hub's files, only the config is fetched.
    pub(super) fn find(model: &str, progress: &mut dyn Progress) -> Result<Self, Error> {
        let path = Path::new(model);
        if path.is_file() {
            let cause = "this is a file; give the folder that holds config.json and the weights";
            return Err(trimtab_core::Error::file(path, cause).into());
        }
        if path.exists() {
            return Ok(Self::at_hand(path.into(), model, false));
        }
        let repository = Repository::parse(model)?;
        let offline = environment::offline();
        #[cfg(feature = "hub")]
        if offline.is_none() {
            return Ok(match hub::find(&repository, progress)? {
                hub::Found::Cached(folder) => Self::at_hand(folder, &repository.id, true),
                hub::Found::Commit(download) => {
                    let place = Self::at_hand(download.folder(), &repository.id, true);
                    Self { download: Some(download), ..place }
                }
            });
        }
        let reason = offline.map_or("this build lacks the `hub` feature".into(), |name| format!("{name} is set"));
        let absent = format!("it is not in the cache at {}, and {reason}", repository.cache.display());
        Ok(Self::at_hand(repository.cached().ok_or_else(|| repository.unavailable(absent))?, &repository.id, true))
    }

    fn at_hand(folder: PathBuf, name: &str, is_from_hub: bool) -> Self {
        Self {
            folder,
            name: name.into(),
            is_from_hub,
            #[cfg(feature = "hub")]
            download: None,
        }
    }

    pub(super) fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    /// Whether files may still have to be fetched.
    pub(super) fn is_on_hub(&self) -> bool {
        #[cfg(feature = "hub")]
        return self.download.is_some();
        #[cfg(not(feature = "hub"))]
        false
    }

    /// Fetches all but the weights.
    pub(super) fn fetch_small_files(&mut self, progress: &mut dyn Progress) -> Result<(), Error> {
        #[cfg(feature = "hub")]
        if let Some(download) = &mut self.download {
            download.small_files(progress)?;
        }
        Ok(())
    }

    /// Whether it holds a whole model.
    pub(super) fn has_model(&self, progress: &mut dyn Progress) -> Result<bool, Error> {
        for file in WEIGHTS_FILES.into_iter().filter(|_| self.has(files::CONFIG)) {
            #[cfg(feature = "hub")]
            if self.download.as_ref().map_or(Ok(false), |download| download.exists(file, progress))? {
                return Ok(true);
            }
            if self.has(file) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fetches the weights of its adapter if it has one, and `with_model` those of its model.
    pub(super) fn fetch_weights(&self, with_model: bool, progress: &mut dyn Progress) -> Result<(), Error> {
        #[cfg(feature = "hub")]
        if let Some(download) = &self.download {
            download.finish(with_model, progress)?;
        }
        Ok(())
    }

    /// Records, for reports, where a checkpoint that was opened here came from.
    pub(super) fn named(&self, checkpoint: Checkpoint) -> Checkpoint {
        let commit = self.folder.file_name().unwrap_or_default().to_string_lossy();
        if self.is_from_hub { checkpoint.from_hub(&self.name, &commit) } else { checkpoint }
    }
}
