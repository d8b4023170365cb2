//! `trimtab diff`.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::{Column, TextSource};
use trimtab_models::{DiffReport, Source};

use crate::flags::ColumnFlags;
use crate::run::{Goal, Run};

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
    #[command(flatten)]
    columns: ColumnFlags,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let [file] = run.read_texts(&self.columns, [(self.texts.as_deref(), Column::Text)])?;
        // Only texts need the models loaded.
        let check = |source: &Source, options| Ok(file.iter().try_for_each(|_| source.require_memory(&options))?);
        let model = run.open_if(&self.model, check)?;
        let baseline = run.open_if(&self.against, check)?;
        let texts = file.as_ref().map(|file| file as &dyn TextSource);
        let mut report = trimtab_models::compare(&model, &baseline, texts, &run.options, &mut run.console)?;
        run.finish(&mut report, summary)
    }
}

fn summary(DiffReport { diff, kl, .. }: &DiffReport) -> String {
    let mut lines = vec![format!("Tensors: {} changed, {} unchanged", diff.changed.len(), diff.unchanged)];
    lines.extend(diff.changed.iter().map(|tensor| format!("  {:>9.3e}  {}", tensor.relative_change, tensor.name)));
    for (what, names) in [("added", &diff.added), ("removed", &diff.removed)] {
        lines.extend(names.iter().map(|name| format!("  {what:>9}  {name}")));
    }
    for (what, names) in [("Config keys", &diff.config_keys), ("Other files", &diff.side_files)] {
        lines.extend((!names.is_empty()).then(|| format!("{what} that differ: {}", names.join(", "))));
    }
    lines.extend(kl.map(|kl| format!("KL from the baseline: {kl:.3e} nats a token")));
    lines.join("\n")
}
