//! Reading a tokenizer's files.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use serde_json::{Map, Value};
use trimtab_core::checkpoint::read_json;

use crate::Error;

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

/// The tokenizers crate panics on some inconsistent files, when it loads them or only when it uses them.
pub(super) fn guarded<T>(path: &Path, call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, Error> {
    let result =
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("its parts contradict one another".into()));
    result.map_err(|error| fault(path, format!("invalid tokenizer: {error}")))
}
