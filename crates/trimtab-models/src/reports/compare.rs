use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::TextSource;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::{CausalLm, Diff, Error, LoadOptions, diff};

/// How a model differs from a baseline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiffReport {
    /// The format is `trimtab.diff/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The tensors.
    #[serde(flatten)]
    pub diff: Diff,
    /// `KL(baseline ‖ model)` of the next token in nats, averaged over every position of the texts, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl: Option<f64>,
}

trimtab_core::impl_report!(DiffReport);

/// Compares the tensors of two checkpoints, as [`diff`] does. Given texts, it also loads both as language models at
/// once, and measures how far their predictions drift.
///
/// # Errors
/// With texts, the two must share a vocabulary and tokenize each text alike.
pub fn compare(
    model: &Checkpoint,
    baseline: &Checkpoint,
    texts: Option<&dyn TextSource>,
    options: impl Into<LoadOptions>,
    progress: &mut dyn Progress,
) -> Result<DiffReport, Error> {
    let started = Instant::now();
    let diff = diff(model, baseline, progress)?;
    let (mut kl, mut model, options) = (None, model.clone(), options.into());
    if let Some(source) = texts {
        let baseline = CausalLm::from_checkpoint(baseline, options.clone().shares_memory(true), progress)?;
        let loaded = CausalLm::from_checkpoint(&model, options, progress)?;
        kl = Some(baseline.kl(&loaded, &source.texts(), progress).map_err(|error| error.located(source))?);
        model = loaded.checkpoint().clone();
    }
    let settings = serde_json::json!({ "against": baseline.name(), "against_commit": baseline.commit() });
    let provenance = model.provenance(&texts.map(TextSource::inputs).unwrap_or_default(), &settings);
    let header = Header::new("trimtab.diff/1", 0, started, provenance).with_warnings(baseline.warnings());
    Ok(DiffReport { header, diff, kl })
}
