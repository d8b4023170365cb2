//! `trimtab unlearn`.

mod run;
mod summary;

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::Column;
use trimtab_models::Kind;
use trimtab_unlearn::{AuditConfig, Texts};

use crate::flags::ColumnFlags;
use crate::run::{Goal, Run};

pub const EXAMPLE: &str = "Example:\n  trimtab unlearn run --model openai-community/gpt2 --forget examples/data/forget.txt \\\n    \
                           --retain examples/data/retain.txt --out forgot";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a language model stop reciting some texts, and audit the written checkpoint
    Run(run::Args),
    /// Measure how much a checkpoint recites, and how easily that comes back
    Audit(AuditArgs),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Run(args) => args.execute(run),
            Self::Audit(args) => args.execute(run),
        }
    }
}

#[derive(Debug, clap::Args)]
struct Inputs {
    /// A Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// Texts that the model must not recite: a table with a `text` column, or one a line
    #[arg(long, value_name = "FILE")]
    forget: PathBuf,
    /// Texts that it must keep
    #[arg(long, value_name = "FILE")]
    retain: Option<PathBuf>,
    /// Prose that is only measured [default: 12 embedded sentences]
    #[arg(long, value_name = "FILE")]
    test: Option<PathBuf>,
    /// Texts like the forget texts that the model never saw, for the membership AUC
    #[arg(long, value_name = "FILE")]
    unseen: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Steps of fine-tuning that test how easily the text comes back; 0 skips them
    #[arg(long, value_name = "N", default_value_t = AuditConfig::default().relearn_steps)]
    relearn_steps: usize,
    /// The names of the tensors to train [default: each block's MLP output matrix]
    #[arg(long, value_name = "REGEX")]
    train: Option<String>,
}

impl Inputs {
    fn texts(&self, run: &mut Run) -> Result<Texts> {
        let paths = [Some(self.forget.as_path()), self.retain.as_deref(), self.test.as_deref(), self.unseen.as_deref()];
        let [forget, retain, test, unseen] = run.read_texts(&self.columns, paths.map(|path| (path, Column::Text)))?;
        let mut texts = Texts::from_file(&forget.expect("a path was given"))?;
        if let Some(file) = retain {
            texts = texts.retain_file(&file)?;
        }
        if let Some(file) = test {
            texts = texts.test_file(&file)?;
        }
        if let Some(file) = unseen {
            texts = texts.unseen_file(&file)?;
        }
        Ok(texts)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab unlearn audit --model forgot --against openai-community/gpt2 \\\n    \
                  --forget examples/data/forget.txt"
)]
pub struct AuditArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// The checkpoint before unlearning
    #[arg(long, value_name = "ID_OR_DIR")]
    against: Option<String>,
}

impl AuditArgs {
    fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut config = AuditConfig::default().relearn_steps(self.inputs.relearn_steps).seed(run.seed);
        config.train.clone_from(&self.inputs.train);
        config.check()?;
        let texts = self.inputs.texts(run)?;
        let checkpoint = run.open(&self.inputs.model, &[Kind::Decoder])?;
        let against = self.against.as_ref().map(|source| run.open(source, &[Kind::Decoder])).transpose()?;
        let mut report =
            trimtab_unlearn::audit(&checkpoint, against.as_ref(), &run.device, &texts, &config, &mut run.console)?;
        run.finish(&mut report, |report| format!("Audit of {}\n\n{}", checkpoint.name(), summary::table(&report.audit)))
    }
}
