//! Staging a patched checkpoint, and committing it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use ndarray::ArrayD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::carry;
use super::files::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG};
use super::json::json_text;
use super::open::Checkpoint;
use super::patch::{Dtype, Patch};
use super::tensors::{write_f32, write_weights};
use crate::Error;
use crate::output::{Destination, Draft, REPORT_FILE};
use crate::progress::{Progress, Silent};
use crate::report::{Header, Report};

/// The config goes by this name until the commit, so that no other program takes a draft for a checkpoint.
const DRAFT_CONFIG: &str = "config.partial";

/// A checkpoint that is written but not yet in place. Dropping it removes it.
#[derive(Debug)]
#[must_use]
pub struct Staged {
    draft: Draft,
    source: Checkpoint,
    notice: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct PatchReport {
    #[serde(flatten)]
    header: Header,
}

crate::impl_report!(PatchReport, public: ["tensors", "config"]);

impl Patch {
    /// Writes the patched checkpoint beside `destination`, where it can be measured before it is committed.
    ///
    /// # Errors
    /// The destination may not be replaced, or a read or a write fails. Nothing is left behind.
    pub fn stage(&self, destination: &Destination, progress: &mut dyn Progress) -> Result<Staged, Error> {
        let source = &self.source;
        let mut draft = Draft::new(destination, &source.paths())?;
        write_weights(self, &mut draft, progress)?;
        if source.is_folder() {
            carry::copy_side_files(source, &mut draft)?;
        }
        let config = config(self);
        if !config.is_empty() {
            draft.write_bytes(DRAFT_CONFIG, json_text(&config.into(), true).as_bytes())?;
        }
        Ok(Staged { draft, source: source.clone(), notice: self.notice.clone() })
    }

    /// Writes the patched checkpoint to a new folder, with a report that lists what was changed.
    ///
    /// # Errors
    /// The destination may not be replaced, or a read or a write fails. Nothing is left behind.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let started = Instant::now();
        let staged = self.stage(&Destination::new(folder.as_ref()), &mut Silent)?;
        let tensors: Vec<_> = self.tensors.keys().collect();
        let settings = json!({ "tensors": tensors, "config": self.config, "dtype": self.dtype });
        let header = Header::new("trimtab.patch/1", 0, started, self.source.provenance(&[], &settings));
        staged.commit(&PatchReport { header })
    }
}

impl Staged {
    /// The hidden folder that holds it until the commit.
    pub fn folder(&self) -> std::path::PathBuf {
        self.draft.path()
    }

    /// Opens what was written.
    ///
    /// # Errors
    /// The staged files cannot be read.
    pub fn checkpoint(&self) -> Result<Checkpoint, Error> {
        Checkpoint::with_optional_config(&self.draft.path(), DRAFT_CONFIG)
    }

    /// Adds the source's licences and the [redacted](Report::redacted) report, and moves the folder to its destination.
    /// The input files that the report lists are neither copied nor replaced.
    ///
    /// # Errors
    /// The destination may not be replaced, the source has changed meanwhile, or a write fails. Nothing is left behind.
    pub fn commit(self, report: &impl Report) -> Result<(), Error> {
        let mut draft = self.draft;
        draft.add_inputs(&report.header().provenance.inputs);
        carry::copy_terms(&self.source, self.notice.as_deref(), &mut draft)?;
        draft.write_json(REPORT_FILE, &report.redacted())?;
        draft.sync()?;
        let config = draft.path().join(DRAFT_CONFIG);
        if config.exists() {
            fs::rename(config, draft.path().join(CONFIG)).map_err(Error::write(&draft.shown(CONFIG)))?;
        }
        draft.commit()
    }
}

impl Checkpoint {
    /// Writes a small model that belongs to this one, such as an autoencoder of its activations, beside `destination`: a
    /// config and f32 tensors, each under its file's name.
    ///
    /// # Errors
    /// The destination may not be replaced, or a read or a write fails. Nothing is left behind.
    pub fn stage_companion(
        &self,
        (config_name, config): (&str, &Value),
        (weights_name, tensors): (&str, &BTreeMap<String, ArrayD<f32>>),
        destination: &Destination,
    ) -> Result<Staged, Error> {
        let mut draft = Draft::new(destination, &self.paths())?;
        write_f32(weights_name, tensors, &mut draft)?;
        draft.write_json(config_name, config)?;
        Ok(Staged { draft, source: self.clone(), notice: None })
    }

    /// Writes this checkpoint's difference from `base` as an adapter, all or nothing: its config and its f32 tensors, with
    /// the licences, any notice and the [redacted](Report::redacted) report. `report` is given the size of the weights.
    ///
    /// # Errors
    /// The destination may not be replaced, or a read or a write fails. Nothing is left behind.
    pub fn write_adapter<R: Report>(
        &self,
        base: &Self,
        config: &Value,
        tensors: &BTreeMap<String, ArrayD<f32>>,
        destination: &Destination,
        report: impl FnOnce(u64) -> R,
    ) -> Result<R, Error> {
        let mut draft = Draft::new(destination, &[self.paths(), base.paths()].concat())?;
        let report = report(write_f32(ADAPTER_WEIGHTS, tensors, &mut draft)?);
        draft.write_json(ADAPTER_CONFIG, config)?;
        carry::copy_terms(self, None, &mut draft)?;
        draft.write_json(REPORT_FILE, &report.redacted())?;
        draft.sync()?;
        draft.commit().map(|()| report)
    }
}

fn config(patch: &Patch) -> Map<String, Value> {
    let mut config = patch.source.config().clone();
    if patch.source.is_local() {
        carry::remove_paths(&mut config);
    }
    config.extend(patch.config.clone());
    // The tensors that an adapter changes are in f32.
    if patch.dtype == Dtype::F32 || patch.source.base().is_some() {
        state_f32(&mut config);
    }
    config
}

/// `transformers` loads each part of a model in the type that its config names, which would round the edit after all.
fn state_f32(config: &mut Map<String, Value>) {
    for (key, value) in config {
        match value {
            Value::Object(part) if key.ends_with("_config") => state_f32(part),
            _ if ["dtype", "torch_dtype"].contains(&key.as_str()) => *value = "float32".into(),
            _ => {}
        }
    }
}
