//! What two checkpoints differ in, besides their tensors.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::carry::remove_paths;
use super::open::Checkpoint;
use crate::Error;

/// A config without the keys that only say where and by what it was saved.
fn settings(mut config: Map<String, Value>) -> Map<String, Value> {
    remove_paths(&mut config);
    config.remove("transformers_version");
    config
}

/// A side file, in a form that is equal if only its JSON's layout differs.
#[derive(PartialEq)]
enum Contents {
    Json(Map<String, Value>),
    Bytes(Vec<u8>),
}

fn contents(path: &Path) -> Result<Contents, Error> {
    let bytes = std::fs::read(path).map_err(Error::read(path))?;
    let json = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0);
    Ok(json.map_or(Contents::Bytes(bytes), |config| Contents::Json(settings(config))))
}

impl Checkpoint {
    /// The keys of `config.json` that differ from another checkpoint's, or that only one has.
    pub fn differing_config_keys(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|checkpoint| settings(checkpoint.config().clone()));
        let keys: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
        keys.into_iter().filter(|&key| ours.get(key) != theirs.get(key)).cloned().collect()
    }

    /// The [side files](super::files::SIDE_FILES) and chat templates that differ likewise.
    ///
    /// # Errors
    /// A file cannot be read.
    pub fn differing_side_files(&self, other: &Self) -> Result<Vec<String>, Error> {
        // What lies beside a bare file of weights is no part of it.
        if self.config().is_empty() || other.config().is_empty() {
            return Ok(Vec::new());
        }
        let (ours, theirs) = (self.side_files(), other.side_files());
        let mut differing = Vec::new();
        for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
            let read = |folder: Option<&&Path>| folder.map(|folder| contents(&folder.join(name))).transpose();
            if read(ours.get(name))? != read(theirs.get(name))? {
                differing.push(name.clone());
            }
        }
        Ok(differing)
    }
}
