//! `trimtab features`.

mod compare;
mod show;
mod train;

use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_core::data::{Column, TextFile};
use trimtab_features::{Reading, Sae};
use trimtab_models::{CausalLm, Outline};

use crate::flags::ColumnFlags;
use crate::run::{Goal, Run};

pub const EXAMPLE: &str = "Example, from the repository's root:\n  trimtab features compare --model distilbert/distilgpt2 \\\n    --texts examples/data/topics.jsonl";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Score a layer's neurons, its strongest few, each autoencoder, and the neurons of an untrained model
    Compare(compare::Args),
    /// Show the texts that fire a neuron or a feature most, and the tokens that it promotes
    Show(show::Args),
    /// Train a small TopK autoencoder for one layer, and save it for sae-lens
    Train(train::Args),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Compare(args) => args.execute(run),
            Self::Show(args) => args.execute(run),
            Self::Train(args) => args.execute(run),
        }
    }
}

#[derive(Debug, clap::Args)]
struct LayerFlags {
    /// A language model: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// A table with a `text` column and perhaps a `label` of 0 or 1, or one text a line
    #[arg(long, value_name = "FILE")]
    texts: PathBuf,
    /// The block whose MLP is read, from 0 [default: that of the autoencoders, or else the middle one]
    #[arg(long, value_name = "L")]
    layer: Option<usize>,
    /// Cut texts into windows of this many tokens, each run alone [default: 128, or the context if that is less]
    #[arg(long, value_name = "N")]
    window: Option<usize>,
    #[command(flatten)]
    columns: ColumnFlags,
}

impl LayerFlags {
    fn reading(&self) -> Reading {
        let mut reading = Reading::default();
        reading.layer = self.layer;
        reading.window = self.window;
        reading
    }

    /// The model and the texts. `check` is asked before the weights are fetched.
    fn load(
        &self,
        run: &mut Run,
        check: impl FnOnce(&Outline) -> Result<(), trimtab_features::Error>,
    ) -> Result<(CausalLm, TextFile)> {
        let texts = run.read_text_file(&self.columns, &self.texts, Column::Text)?;
        run.options.shares_memory = true;
        let checkpoint =
            run.open_decoder(&self.model, None, |options, outline| Ok(check(outline).map(|()| options)?))?;
        Ok((CausalLm::from_checkpoint(&checkpoint, &run.options, &mut run.console)?, texts))
    }
}

fn load_sae(folder: &Path, run: &mut Run) -> Result<Sae> {
    let sae = Sae::load(folder)?;
    run.outputs.add_inputs(sae.inputs().iter().map(|input| input.path()));
    Ok(sae)
}
