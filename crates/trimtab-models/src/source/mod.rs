//! From a folder or a hub id to a checkpoint.

#[cfg(feature = "hub")]
mod download;
mod repository;

use std::path::{Path, PathBuf};

use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::Progress;

use crate::Error;
use crate::arch::{check_architecture, standard};
use repository::{Repository, variable};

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
        return standard(&Checkpoint::open(path)?);
    }
    let repository = Repository::parse(model)?;
    let folder = fetch(&repository, progress)?;
    check_architecture(&folder)?;
    let commit = folder.file_name().unwrap_or_default().to_string_lossy();
    standard(&Checkpoint::open(&folder)?.from_hub(&repository.id, &commit))
}

#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
fn fetch(repository: &Repository, progress: &mut dyn Progress) -> Result<PathBuf, Error> {
    let is_on = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
    let offline = variable("HF_HUB_OFFLINE").is_some_and(is_on);
    #[cfg(feature = "hub")]
    if !offline {
        return download::snapshot(repository, progress);
    }
    let reason = if offline { "HF_HUB_OFFLINE is set" } else { "this build lacks the `hub` feature" };
    let absent = format!("it is not in the cache at {}, and {reason}", repository.cache.display());
    repository.cached().ok_or_else(|| repository.unavailable(absent))
}
