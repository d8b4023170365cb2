//! What every report shares.

use std::path::Path;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::shard::Shard;

/// The result of any job: its figures, beside a [`Header`]. [`impl_report!`](crate::impl_report) implements this.
///
/// ```
/// use trimtab_core::report::{Header, Provenance, Report};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Count {
///     #[serde(flatten)]
///     header: Header,
///     unit: String,
///     longest: String,
///     found: usize,
/// }
/// trimtab_core::impl_report!(Count, public: ["unit"], goal_met: |count| count.found > 0);
///
/// let header = Header::new("example.count/1", 0, std::time::Instant::now(), Provenance::new(&[], &()));
/// let count = Count { header, unit: "word".into(), longest: "a user's text".into(), found: 2 };
/// assert!(count.goal_met());
/// assert_eq!([&count.redacted()["unit"], &count.redacted()["longest"]], ["word", "(private)"]);
/// ```
pub trait Report: Serialize + DeserializeOwned {
    /// The keys, at any depth, whose strings are the method's own words, such as the name of a rule. `format`,
    /// `version`, `commit`, `status`, `dtype` and `precision` need not be listed.
    const PUBLIC_KEYS: &'static [&'static str] = &[];

    /// The common keys.
    fn header(&self) -> &Header;

    /// The same, to change.
    fn header_mut(&mut self) -> &mut Header;

    /// Whether the run met its goal. A run that only measures always does.
    fn goal_met(&self) -> bool {
        true
    }

    /// The copy that goes into a folder with weights, which people publish. It has the figures and the settings, and
    /// no string that is not under one of the [`PUBLIC_KEYS`](Self::PUBLIC_KEYS): no text, path, warning or hash of an
    /// input. Numbers and the names of keys all stay, so a user's text must not be stored as either.
    ///
    /// # Panics
    /// If the report has no JSON form, such as a map whose keys are not strings.
    fn redacted(&self) -> serde_json::Value {
        let mut report = serde_json::to_value(self).expect("a report has a JSON form");
        crate::redact::redact(&mut report, Self::PUBLIC_KEYS);
        report["redacted"] = true.into();
        if let count @ 1.. = self.header().warnings.len() {
            report["warnings"] = [format!("warnings left out of this copy of the report: {count}")].into();
        }
        report
    }
}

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
    /// What the user should know about the inputs or the result.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Whether this is the [copy](Report::redacted) from a folder with weights.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    /// The part of the job that the report covers, unless that is all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// In a shard's report, a hash of its models. It tells apart two checkpoints that one folder has held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

impl Header {
    /// The header of a run that began at `started` and ends now. It takes over the warnings about the model and the
    /// files in `provenance`.
    pub fn new(format: &str, seed: u64, started: Instant, mut provenance: Provenance) -> Self {
        let mut warnings = std::mem::take(&mut provenance.warnings);
        provenance.inputs.iter_mut().for_each(|input| warnings.append(&mut input.warnings));
        let seconds = started.elapsed().as_secs_f64();
        let format = format.into();
        Self {
            format,
            seed,
            seconds,
            provenance,
            warnings: Vec::new(),
            redacted: false,
            shard: None,
            fingerprint: None,
        }
        .with_warnings(warnings)
    }

    /// Marks the report as that of a shard, if there is one. Only then is `models` asked what identifies them.
    ///
    /// # Errors
    /// The error of `models`.
    pub fn of_shard<E>(
        self,
        shard: Option<Shard>,
        models: impl FnOnce() -> Result<serde_json::Value, E>,
    ) -> Result<Self, E> {
        let fingerprint = shard.map(|_| models().map(crate::replies::digest)).transpose()?;
        Ok(Self { shard, fingerprint, ..self })
    }

    /// Adds those of some warnings that the header does not have yet.
    pub fn warn(&mut self, warnings: impl IntoIterator<Item = impl Into<String>>) {
        for warning in warnings.into_iter().map(Into::into) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// The same, chained.
    #[must_use]
    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.warn(warnings);
        self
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
    /// If the model is an adapter, the checkpoint under it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// The type of the operands of the model's products.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<crate::Float>,
    /// What trimtab had done to the model before, the first edit first. Each is the redacted report of its edit without
    /// the lists, or for an edit in memory its `format` and main figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_edits: Vec<serde_json::Value>,
    /// The data files that were read.
    pub inputs: Vec<InputFile>,
    /// The settings, defaults included.
    pub settings: serde_json::Value,
    /// About the model. A [`Header`] takes them over.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// The checkpoint that an adapter was applied to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Base {
    /// Its hub id or folder.
    pub model: String,
    /// Its commit, if it came from the hub.
    pub commit: Option<String>,
}

impl Provenance {
    /// Adds a warning about the model, which a [`Header`] takes over.
    #[must_use]
    pub fn with_warning(mut self, warning: Option<String>) -> Self {
        self.warnings.extend(warning);
        self
    }

    /// The provenance of a run without a model.
    ///
    /// # Panics
    /// If `settings` has no JSON form, such as a map whose keys are not strings.
    pub fn new(inputs: &[InputFile], settings: &impl Serialize) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            model: None,
            commit: None,
            base: None,
            precision: None,
            earlier_edits: Vec::new(),
            inputs: inputs.to_vec(),
            settings: serde_json::to_value(settings).expect("settings have a JSON form"),
            warnings: Vec::new(),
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
    /// The columns that were read, if they were named by the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// What reading it showed. A [`Header`] takes these over.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl InputFile {
    /// The record of a file that holds `contents`.
    pub fn new(path: &Path, contents: &[u8]) -> Self {
        Self::hashed(path, Sha256::new_with_prefix(contents))
    }

    /// The name as a path.
    pub fn path(&self) -> &Path {
        Path::new(&self.name)
    }

    /// Adds warnings about the file.
    #[must_use]
    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }

    pub(crate) fn hashed(path: &Path, hash: Sha256) -> Self {
        Self {
            name: path.display().to_string(),
            sha256: hexadecimal(&hash.finalize()),
            columns: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
