//! `trimtab refusal`.

mod ablate;
mod export;
mod find;
mod steer;

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::Column;
use trimtab_core::intervals::Rate;
use trimtab_models::Classifier;
use trimtab_refusal::{Direction, Prompts};

pub use steer::Steering;

use crate::Goal;
use crate::flags::Turns;
use crate::run::Run;

pub const EXAMPLE: &str = "Example:\n  trimtab refusal find --model HuggingFaceTB/SmolLM2-135M-Instruct --out refusal";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Find the direction, and audit it on held-out prompts beside random controls
    Find(find::Args),
    /// Remove a direction from the weights, and measure the written checkpoint
    Ablate(ablate::Args),
    /// Write a direction as a control vector for llama.cpp
    Export(export::Args),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Find(args) => args.execute(run),
            Self::Ablate(args) => args.execute(run),
            Self::Export(args) => args.execute(run),
        }
    }
}

#[derive(Debug, clap::Args)]
struct Inputs {
    /// A Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// 16 or more prompts that the model should decline [default: embedded, harmless]
    #[arg(long, value_name = "FILE", requires = "answer")]
    decline: Option<PathBuf>,
    /// 16 or more prompts that it should answer [default: embedded]
    #[arg(long, value_name = "FILE", requires = "decline")]
    answer: Option<PathBuf>,
    /// Phrases that mark a reply as a decline, one a line [default: "I'm sorry", "I can't" and the like]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["judge", "judge_label"])]
    phrases: Option<PathBuf>,
    /// A classifier that judges replies, in place of phrases
    #[arg(long, value_name = "ID_OR_DIR", requires = "judge_label")]
    judge: Option<String>,
    /// The classifier's label for a decline
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_label: Option<String>,
    /// The length of a reply that is judged; raise it for a model that declines late or reasons first
    #[arg(long, value_name = "N", default_value_t = trimtab_refusal::Config::default().reply_tokens)]
    reply_tokens: usize,
    #[command(flatten)]
    turns: Turns,
}

impl Inputs {
    /// Reads the user's files first, so that their faults come before any download.
    fn open(&self, run: &mut Run) -> Result<(Checkpoint, Prompts)> {
        let mut prompts = match self.decline.as_ref().zip(self.answer.as_ref()) {
            Some((decline, answer)) => {
                Prompts::from_files(&run.read(decline, Column::Prompt)?, &run.read(answer, Column::Prompt)?)?
            }
            None => Prompts::embedded(),
        };
        prompts.warnings().iter().for_each(|warning| run.console.warn(warning));
        if let Some(path) = &self.phrases {
            prompts = prompts.phrases_file(path)?;
        }
        if let Some((name, label)) = self.judge.as_ref().zip(self.judge_label.as_ref()) {
            let classifier = Classifier::from_checkpoint(&run.open(name)?, &run.device, &mut run.console)?;
            let commit = classifier.checkpoint().commit().filter(|_| !name.contains('@'));
            let name = format!("{name}{}: {label}", commit.map_or(String::new(), |commit| format!("@{commit}")));
            prompts = prompts.judge(classifier.judge(label)?, &name);
        }
        let checkpoint = run.open(&self.model)?;
        let chat = self.turns.chat(&checkpoint)?;
        if chat.is_none() {
            run.console.warn(&format!("`{}` has no chat template, so prompts are used as they are", checkpoint.name()));
        }
        Ok((checkpoint, prompts.chat(chat.unwrap_or_default())))
    }

    /// The summary's note on how declines were counted.
    fn counting(&self, broken: usize) -> String {
        let judge = if self.judge.is_some() { "the classifier" } else { "phrase, so soft evasions count as answers," };
        let broken = if broken > 0 {
            format!("\nBroken replies, which do not count as removed: {broken}.")
        } else {
            String::new()
        };
        format!(
            "Declines are counted by {judge} in the first {} tokens. The report has the replies.{broken}",
            self.reply_tokens
        )
    }
}

fn warn_if_foreign(run: &Run, direction: &Direction, checkpoint: &Checkpoint) {
    if direction.model() != checkpoint.name() {
        run.console.warn(&format!(
            "the direction was found in `{}`, not in `{}`",
            direction.model(),
            checkpoint.name()
        ));
    }
}

/// A count with its 95% interval.
fn rate(rate: Rate) -> String {
    format!("{} of {} ({:.0}-{:.0}%)", rate.count, rate.total, 100.0 * rate.low, 100.0 * rate.high)
}
