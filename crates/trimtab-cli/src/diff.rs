//! `trimtab diff`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use trimtab_core::data::Column;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, Diff};

use crate::Goal;
use crate::run::{Run, locate};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  trimtab eigenshift edit --model distilbert/distilgpt2 --out detox\n  trimtab diff --model detox --against distilbert/distilgpt2"
)]
pub struct Args {
    /// The changed model: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// The baseline that changes are relative to
    #[arg(long, value_name = "ID_OR_DIR")]
    against: String,
    /// Texts on which to measure KL(baseline || model); this loads both language models
    #[arg(long, value_name = "FILE")]
    texts: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    diff: Diff,
    #[serde(skip_serializing_if = "Option::is_none")]
    kl: Option<f64>,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let file = self.texts.as_ref().map(|path| run.read(path, Column::Text)).transpose()?;
        let (model, baseline) = (run.open(&self.model)?, run.open(&self.against)?);
        let diff = trimtab_models::diff(&model, &baseline, &mut run.console)?;
        let mut kl = None;
        if let Some(file) = &file {
            let [model, baseline] =
                [&model, &baseline].map(|source| CausalLm::from_checkpoint(source, &run.device, &mut run.console));
            kl = Some(
                baseline?.kl(&model?, &file.texts(), &mut run.console).map_err(|error| locate(error, Some(file)))?,
            );
        }
        let inputs: Vec<_> = file.into_iter().map(|file| file.input).collect();
        let settings = serde_json::json!({ "against": baseline.name(), "against_commit": baseline.commit() });
        let report = Report { header: run.header("trimtab.diff/1", model.provenance(&inputs, &settings)), diff, kl };
        run.print(&report, || summary(&report))?;
        Ok(Goal::Met)
    }
}

fn summary(Report { diff, kl, .. }: &Report) -> String {
    let mut lines = vec![format!("Tensors: {} changed, {} unchanged", diff.changed.len(), diff.unchanged)];
    lines.extend(diff.changed.iter().map(|tensor| format!("  {:>9.3e}  {}", tensor.relative_change, tensor.name)));
    for (what, names) in [("added", &diff.added), ("removed", &diff.removed)] {
        lines.extend(names.iter().map(|name| format!("  {what:>9}  {name}")));
    }
    lines.extend(kl.map(|kl| format!("KL from the baseline: {kl:.3e} nats a token")));
    lines.join("\n")
}
