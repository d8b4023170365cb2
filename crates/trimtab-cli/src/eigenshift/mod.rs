//! `trimtab eigenshift`.

mod edit;
mod experts;
mod inspect;

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::Column;
use trimtab_eigenshift::{Calibration, Lexicon};

use crate::Goal;
use crate::run::Run;

pub const EXAMPLE: &str = "Example:\n  trimtab eigenshift edit --model distilbert/distilgpt2 --out detox";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write a checkpoint in which insults are far less likely; only the output matrix differs
    Edit(edit::Args),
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
}

impl Inputs {
    fn calibration(&self, run: &Run) -> Result<Calibration> {
        let mut data = Calibration::embedded();
        if let Some(path) = &self.data {
            data = data.data_file(&run.read(path, Column::Text)?)?;
        }
        if let Some(path) = &self.clean {
            let file = run.read(path, Column::Text)?;
            if file.binary_labels().is_ok_and(|labels| labels.contains(&true)) {
                run.console.warn(&format!(
                    "{}: --clean takes every row, even those with label 1; --data reads labels",
                    path.display()
                ));
            }
            data = data.clean_file(&file);
        }
        if let Some(path) = &self.lexicon {
            data = data.lexicon(Lexicon::read(path)?);
        }
        data.check()?;
        Ok(data)
    }
}
