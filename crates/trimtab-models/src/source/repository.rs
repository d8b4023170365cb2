//! A model's id, and its place in the standard cache.

use std::path::PathBuf;

use trimtab_core::checkpoint::files;

use crate::Error;

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn cache_folder() -> PathBuf {
    let home = || std::env::home_dir().unwrap_or_default();
    let path = |name| {
        variable(name).map(|path| path.strip_prefix("~/").map_or(PathBuf::from(&path), |rest| home().join(rest)))
    };
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| {
        let usual = || path("XDG_CACHE_HOME").unwrap_or_else(|| home().join(".cache")).join("huggingface");
        path("HF_HOME").unwrap_or_else(usual).join("hub")
    })
}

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
        let model = if self.revision == "main" { self.id.clone() } else { format!("{}@{}", self.id, self.revision) };
        Error::Unavailable { model, cause: format!("there is no such folder, and {cause}") }
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.cache.join(format!("models--{}", self.id.replace('/', "--")))
    }

    /// The cached snapshot of the revision, if it has at least a config.
    pub(super) fn cached(&self) -> Option<PathBuf> {
        let commit =
            std::fs::read_to_string(self.folder().join("refs").join(&self.revision)).unwrap_or(self.revision.clone());
        Some(self.folder().join("snapshots").join(commit.trim())).filter(|folder| folder.join(files::CONFIG).exists())
    }
}
