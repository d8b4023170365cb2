//! A model's id, and its place in the standard cache.

use std::path::PathBuf;

use trimtab_core::checkpoint::files;

use super::environment::cache_folder;
use crate::Error;

/// A repository has one of these, or it is no model.
pub(super) const CONFIGS: [&str; 2] = [files::CONFIG, files::ADAPTER_CONFIG];

#[derive(Debug, Clone)]
pub(super) struct Repository {
    pub(super) id: String,
    pub(super) revision: String,
    pub(super) cache: PathBuf,
}

impl Repository {
    pub(super) fn parse(model: &str) -> Result<Self, Error> {
        let (id, revision) = model.split_once('@').unwrap_or((model, "main"));
        let is_name = |name: &str| {
            !name.is_empty()
                && !name.starts_with(['.', '-'])
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
        };
        if id.split('/').count() > 2 || !id.split('/').chain(revision.split('/')).all(is_name) {
            let cause = "there is no such folder, and it is not a hub id such as distilbert/distilgpt2".into();
            return Err(Error::Unavailable { model: model.into(), cause });
        }
        Ok(Self { id: id.into(), revision: revision.into(), cache: cache_folder() })
    }

    pub(super) fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Unavailable { model: self.name(), cause: format!("there is no such folder, and {cause}") }
    }

    /// The id, with its revision if one was asked for.
    pub(super) fn name(&self) -> String {
        if self.revision == "main" { self.id.clone() } else { format!("{}@{}", self.id, self.revision) }
    }

    pub(super) fn folder_name(&self) -> String {
        format!("models--{}", self.id.replace('/', "--"))
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.cache.join(self.folder_name())
    }

    /// The file that holds the commit which the revision last stood for.
    pub(super) fn reference(&self) -> PathBuf {
        self.folder().join("refs").join(&self.revision)
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder().join("snapshots").join(commit)
    }

    /// The cached snapshot of the revision, if it has at least a config, its own or an adapter's.
    pub(super) fn cached(&self) -> Option<PathBuf> {
        let commit = std::fs::read_to_string(self.reference()).unwrap_or(self.revision.clone());
        Some(self.snapshot(commit.trim())).filter(|folder| CONFIGS.iter().any(|name| folder.join(name).exists()))
    }
}
