//! Which files hold a checkpoint's weights.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::files::{CONFIG, INDEX, WEIGHTS};
use super::json::read_json;
use crate::Error;

/// The files that hold a checkpoint's weights.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightsFile {
    /// One safetensors file.
    Single(String),
    /// An index, which names the shards.
    Index(String),
}

impl WeightsFile {
    /// The file that `transformers` would read: the one that the config's `transformers_weights` names, or else
    /// `model.safetensors`, or else its index. `exists` says whether `folder` has, or could fetch, a file.
    ///
    /// # Errors
    /// The folder has no weights in safetensors, or the config names a file that cannot be used.
    pub fn find<E: From<Error>>(
        folder: &Path,
        config: &Map<String, Value>,
        mut exists: impl FnMut(&str) -> Result<bool, E>,
    ) -> Result<Self, E> {
        const KEY: &str = "transformers_weights";
        if let Some(named) = config.get(KEY).filter(|named| !named.is_null()) {
            let fault = |cause| Error::file(&folder.join(CONFIG), format!("`{KEY}` is {named}, which {cause}")).into();
            return match named.as_str() {
                Some(name) if !is_safetensors(name.strip_suffix(".index.json").unwrap_or(name)) => {
                    Err(fault("is not a .safetensors file or an index in this folder"))
                }
                Some(name) if exists(name)? => Ok(Self::named(name)),
                _ => Err(fault("is absent")),
            };
        }
        for name in [WEIGHTS, INDEX] {
            if exists(name)? {
                return Ok(Self::named(name));
            }
        }
        let is_pickle = exists("pytorch_model.bin")? || exists("pytorch_model.bin.index.json")?;
        let hint = if is_pickle { "; convert pytorch_model.bin to safetensors" } else { "" };
        Err(Error::file(&folder.join(WEIGHTS), format!("the weights file is absent, and so is {INDEX}{hint}")).into())
    }

    fn named(name: &str) -> Self {
        if is_safetensors(name) { Self::Single(name.into()) } else { Self::Index(name.into()) }
    }

    /// The safetensors files, sorted. An index is read from `folder`.
    ///
    /// # Errors
    /// The index cannot be read, or names a file that cannot be used.
    pub fn shards(&self, folder: &Path) -> Result<Vec<String>, Error> {
        let path = match self {
            Self::Single(name) => return Ok(vec![name.clone()]),
            Self::Index(name) => folder.join(name),
        };
        let index = read_json(&path)?;
        let map = index.get("weight_map").and_then(Value::as_object).filter(|map| !map.is_empty());
        let map = map.ok_or_else(|| Error::file(&path, "`weight_map` is missing or empty"))?;
        let mut shards = BTreeSet::new();
        for (tensor, file) in map {
            let Some(name) = file.as_str().filter(|name| is_safetensors(name)) else {
                let cause = format!("`{tensor}` is mapped to {file}, which is not a .safetensors file in this folder");
                return Err(Error::file(&path, cause));
            };
            shards.insert(name.to_owned());
        }
        Ok(shards.into_iter().collect())
    }
}

/// Weights are written under the names that they had, so a path would reach outside the output.
fn is_safetensors(name: &str) -> bool {
    name.ends_with(".safetensors") && !name.contains(['/', '\\', ':'])
}
