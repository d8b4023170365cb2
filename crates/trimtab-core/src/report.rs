//! The keys that every report shares.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The common keys. Reports hold this with `#[serde(flatten)]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// The kind of report and its format version, such as `trimtab.eigenshift/1`.
    pub format: String,
    /// The seed of the run.
    pub seed: u64,
    /// Wall-clock time of the run.
    pub seconds: f64,
    /// What is needed to repeat the run.
    pub provenance: Provenance,
}

impl Header {
    /// The header of a run that began at `started` and ends now.
    pub fn new(format: &str, seed: u64, started: Instant, provenance: Provenance) -> Self {
        Self { format: format.into(), seed, seconds: started.elapsed().as_secs_f64(), provenance }
    }
}

/// The program, model, files and settings behind a report.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provenance {
    /// The version of trimtab.
    pub version: String,
    /// The model's hub id or folder.
    pub model: Option<String>,
    /// The model's commit, if it came from the hub.
    pub commit: Option<String>,
    /// The data files that were read.
    pub inputs: Vec<InputFile>,
    /// The settings, defaults included.
    pub settings: serde_json::Value,
}

impl Provenance {
    /// The provenance of a run without a model.
    ///
    /// # Panics
    /// If `settings` has no JSON form, such as a map whose keys are not strings.
    pub fn new(inputs: &[InputFile], settings: &impl Serialize) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            model: None,
            commit: None,
            inputs: inputs.to_vec(),
            settings: serde_json::to_value(settings).expect("settings have a JSON form"),
        }
    }
}

/// A data file that a run read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputFile {
    /// The path as it was given.
    pub name: String,
    /// SHA-256 of the bytes that were read, in hexadecimal.
    pub sha256: String,
}

impl InputFile {
    /// The record of a file that holds `contents`.
    pub fn new(path: &Path, contents: &[u8]) -> Self {
        Self::hashed(path, Sha256::new_with_prefix(contents))
    }

    pub(crate) fn hashed(path: &Path, hash: Sha256) -> Self {
        Self {
            name: path.display().to_string(),
            sha256: hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect(),
        }
    }
}
