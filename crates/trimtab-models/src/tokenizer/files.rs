//! Reading a tokenizer's files.

use std::path::Path;

use serde_json::{Map, Value};
use trimtab_core::checkpoint::read_json;

use crate::Error;

/// The keys of `tokenizer_config.json` that name a special token.
pub(super) const NAMED_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub(super) fn fault(path: &Path, cause: impl ToString) -> Error {
    trimtab_core::Error::file(path, cause).into()
}

pub(super) fn read(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| fault(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub(super) fn optional_json(path: &Path) -> Result<Map<String, Value>, Error> {
    Ok(if path.exists() { read_json(path)? } else { Map::new() })
}

/// A token as the config files write it: a string, or an object with `content`.
pub(super) fn content(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}
