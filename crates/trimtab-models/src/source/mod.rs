//! From a folder or a hub id to a checkpoint.

#[cfg(feature = "hub")]
mod download;

use std::path::{Path, PathBuf};

use trimtab_core::checkpoint::{CONFIG_FILE, Checkpoint, read_json};
use trimtab_core::progress::Progress;

use crate::Error;
use crate::arch::{Architecture, resnet};
use crate::config::Config;

/// Opens a checkpoint of a supported architecture.
///
/// `model` is a folder, or else a Hugging Face id, optionally pinned as `ID@REVISION`. Ids use the standard cache
/// (`HF_HUB_CACHE`, `HF_HOME`). With the `hub` feature, what the cache lacks is downloaded (`HF_ENDPOINT`,
/// `HF_TOKEN`) unless `HF_HUB_OFFLINE` is set, and a cached copy serves when the hub cannot be reached.
pub fn open(model: &str, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
    let path = Path::new(model);
    if path.exists() {
        // An unsupported model often has no safetensors either, and its kind is the more useful thing to hear.
        if path.is_dir() {
            check_architecture(path)?;
        }
        return Ok(Checkpoint::open(path)?);
    }
    let repository = Repository::parse(model)?;
    let folder = repository.fetch(progress)?;
    check_architecture(&folder)?;
    let commit = folder.file_name().unwrap_or_default().to_string_lossy();
    Ok(Checkpoint::open(&folder)?.from_hub(&repository.id, &commit))
}

fn check_architecture(folder: &Path) -> Result<(), Error> {
    let path = folder.join(CONFIG_FILE);
    let values = read_json(&path)?;
    let config = Config::new(path, &values);
    if resnet::is_timm(&config)? { Ok(()) } else { Architecture::of(&config).map(drop) }
}

fn variable(name: &str) -> Option<String> {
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

struct Repository {
    id: String,
    revision: String,
    cache: PathBuf,
}

impl Repository {
    fn parse(model: &str) -> Result<Self, Error> {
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

    fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        let model = if self.revision == "main" { self.id.clone() } else { format!("{}@{}", self.id, self.revision) };
        Error::Unavailable { model, cause: format!("there is no such folder, and {cause}") }
    }

    fn folder(&self) -> PathBuf {
        self.cache.join(format!("models--{}", self.id.replace('/', "--")))
    }

    /// The cached snapshot of the revision, if it has at least a config.
    fn cached(&self) -> Option<PathBuf> {
        let commit =
            std::fs::read_to_string(self.folder().join("refs").join(&self.revision)).unwrap_or(self.revision.clone());
        Some(self.folder().join("snapshots").join(commit.trim())).filter(|folder| folder.join(CONFIG_FILE).exists())
    }

    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    fn fetch(&self, progress: &mut dyn Progress) -> Result<PathBuf, Error> {
        let offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
        #[cfg(feature = "hub")]
        if !offline {
            return download::snapshot(self, progress);
        }
        let reason = if offline { "HF_HUB_OFFLINE is set" } else { "this build lacks the `hub` feature" };
        self.cached().ok_or_else(|| {
            self.unavailable(format!("it is not in the cache at {}, and {reason}", self.cache.display()))
        })
    }
}
