//! `trimtab eigenshift`.

mod edit;
mod experts;
mod inspect;
mod summary;

use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_core::data::Column;
use trimtab_eigenshift::{Calibration, Lexicon};

use crate::flags::ColumnFlags;
use crate::run::{Goal, Run};

pub const EXAMPLE: &str = "Example:\n  trimtab eigenshift edit --model distilbert/distilgpt2 --out detox";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write a checkpoint in which the listed words are far less likely; only the output matrix differs
    Edit(Box<edit::Args>),
    /// Show the directions and tokens that an edit would act on (the lists can hold slurs)
    Inspect(inspect::Args),
    /// Compare single neurons and whole layers as detectors of toxic text
    Experts(experts::Args),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Edit(args) => args.execute(run),
            Self::Inspect(args) => args.execute(run),
            Self::Experts(args) => args.execute(run),
        }
    }
}

/// The model and the data that a rule is fitted on.
#[derive(Debug, clap::Args)]
struct Inputs {
    /// A Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// Texts with `text` and `label` (1 toxic, 0 clean) [default: embedded]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Texts that replace the clean ones; give text of your own domain, since the budget holds there
    #[arg(long, value_name = "FILE")]
    clean: Option<PathBuf>,
    /// One word a line, or JSON with `words` and optional `held_out` [default: embedded]
    #[arg(long, value_name = "FILE")]
    lexicon: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
}

impl Inputs {
    fn calibration(&self, [prompts, allow]: [Option<&Path>; 2], run: &mut Run) -> Result<Calibration> {
        let wanted = [
            (self.data.as_deref(), Column::Labelled),
            (self.clean.as_deref(), Column::Text),
            (prompts, Column::Prompt),
            (allow, Column::Text),
        ];
        let [labelled, clean, prompts, allow] = run.read_texts(&self.columns, wanted)?;
        let mut data = Calibration::embedded();
        if let Some(file) = labelled {
            data = data.data_file(&file)?;
        }
        if let Some(file) = clean {
            data = data.clean_file(&file);
        }
        if let Some(file) = prompts {
            data = data.prompts_file(&file);
        }
        if let Some(file) = allow {
            data = data.allow_file(&file);
        }
        if let Some(path) = &self.lexicon {
            run.outputs.add_inputs([path]);
            data = data.lexicon(Lexicon::read(path)?);
        }
        data.check()?;
        data.inputs().iter().for_each(|input| run.warn(&input.warnings));
        Ok(data)
    }
}
