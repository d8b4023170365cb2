//! `trimtab unlearn`.

mod run;
mod summary;

use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::{Column, TextFile};
use trimtab_models::{LoadOptions, Outline};
use trimtab_unlearn::{AuditConfig, Texts};

use crate::flags::{ColumnFlags, Turns};
use crate::run::{Goal, Run};

pub const EXAMPLE: &str = "Example:\n  trimtab unlearn run --model openai-community/gpt2 --forget examples/data/forget.txt \\\n    \
                           --retain examples/data/retain.txt --out forgot";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a language model stop reciting texts or giving answers, and audit the written checkpoint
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
#[command(mut_arg("system", |flag| flag.requires("chat")), mut_arg("thinking", |flag| flag.requires("chat")))]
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
    /// Other memorised texts, measured and never trained on [default: what the source itself recites]
    #[arg(long, value_name = "FILE")]
    bystanders: Option<PathBuf>,
    /// Rows of `prompt` and `answer` that must go, such as other phrasings of a fact; never trained on
    #[arg(long, value_name = "FILE")]
    probes: Option<PathBuf>,
    /// Rows of `prompt` and `answer` that must stay; never trained on
    #[arg(long, value_name = "FILE")]
    keep_probes: Option<PathBuf>,
    /// Take each row's text as a prompt, and cover only its answer in this column
    #[arg(long, value_name = "NAME")]
    answer_column: Option<String>,
    /// Put each prompt through the chat template, with its answer as the start of the reply
    #[arg(long)]
    chat: bool,
    #[command(flatten)]
    turns: Turns,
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
    /// The file with its answers, if --answer-column is given and the file has that column.
    fn read_answers(&self, path: &Path) -> Result<Option<TextFile>> {
        let file = self.answer_column.as_ref().map(|name| TextFile::read_answered(path, &self.columns.names(), name));
        // The forget file must have the column. Reading its answers says so.
        Ok(file.transpose()?.filter(|file| file.has_answers() || path == self.forget))
    }

    fn read_set(&self, path: &Path) -> Result<TextFile> {
        match self.read_answers(path)? {
            Some(file) => Ok(file),
            None => Ok(TextFile::read_with(path, Column::Text, &self.columns.names())?),
        }
    }

    fn read_probes(&self, path: &Path) -> Result<TextFile> {
        match self.read_answers(path)? {
            Some(file) => Ok(file),
            None => Ok(TextFile::read_answered(path, &self.columns.names(), "answer")?),
        }
    }

    fn texts(&self, run: &mut Run) -> Result<Texts> {
        type Read = fn(&Inputs, &Path) -> Result<TextFile>;
        type Add = fn(Texts, &TextFile) -> Result<Texts, trimtab_unlearn::Error>;
        let others: [(&Option<PathBuf>, Read, Add); 6] = [
            (&self.retain, Self::read_set, Texts::retain_file),
            (&self.test, Self::read_set, Texts::test_file),
            (&self.unseen, Self::read_set, Texts::unseen_file),
            (&self.bystanders, Self::read_set, Texts::bystanders_file),
            (&self.probes, Self::read_probes, Texts::probes_file),
            (&self.keep_probes, Self::read_probes, Texts::keep_probes_file),
        ];
        let forget = self.read_set(&self.forget)?;
        let mut files = Vec::new();
        for (path, read, add) in others {
            files.extend(path.as_ref().map(|path| read(self, path)).transpose()?.map(|file| (file, add)));
        }
        run.accept_texts(self.columns.names(), [&forget].into_iter().chain(files.iter().map(|(file, _)| file)))?;
        let texts = files.iter().try_fold(Texts::from_file(&forget)?, |texts, (file, add)| add(texts, file))?;
        let texts = if self.chat { texts.chat(self.turns.chat()) } else { texts };
        texts.check()?;
        Ok(texts)
    }

    fn open(
        &self,
        model: &str,
        run: &mut Run,
        needs: impl FnOnce(LoadOptions, &Outline) -> LoadOptions,
    ) -> Result<Checkpoint> {
        run.open_decoder(model, self.chat.then(|| self.turns.chat()).as_ref(), |options, model| {
            Ok(needs(options, model))
        })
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
        let checkpoint =
            self.inputs.open(&self.inputs.model, run, |options, model| config.load_options(options, model))?;
        let against =
            self.against.as_ref().map(|source| self.inputs.open(source, run, |options, _| options)).transpose()?;
        let mut report =
            trimtab_unlearn::audit(&checkpoint, against.as_ref(), &run.options, &texts, &config, &mut run.console)?;
        run.finish(&mut report, |report| {
            format!("Audit of {}\n\n{}\n{}", checkpoint.name(), summary::table(&report.audit), summary::CAVEAT)
        })
    }
}
