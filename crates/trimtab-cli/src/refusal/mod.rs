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
use trimtab_models::Kind;
use trimtab_refusal::Prompts;

pub use steer::SteeringFlags;

use crate::flags::{ColumnFlags, Turns};
use crate::run::{Goal, Run};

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
    #[command(flatten)]
    columns: ColumnFlags,
    /// Phrases that mark a reply as a decline, one a line [default: "I'm sorry", "I can't" and the like]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["judge", "judge_label"])]
    phrases: Option<PathBuf>,
    /// A classifier that judges replies, in place of phrases
    #[arg(long, value_name = "ID_OR_DIR", requires = "judge_label")]
    judge: Option<String>,
    /// The classifier's label for a decline
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_label: Option<String>,
    /// The length of a reply that is judged for the search; raise it for a model that reasons first [default: 16]
    #[arg(long, value_name = "N")]
    reply_tokens: Option<usize>,
    /// The length of a reply that is judged in the final audit [default: 64; more if --reply-tokens is; for ablate,
    /// --reply-tokens if that is given]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    audit_tokens: Option<u32>,
    #[command(flatten)]
    turns: Turns,
}

impl Inputs {
    /// Reads the user's files first, so that their faults come before any download.
    fn open(&self, run: &mut Run, direction: Option<&trimtab_refusal::Direction>) -> Result<(Checkpoint, Prompts)> {
        let paths = [self.decline.as_deref(), self.answer.as_deref()];
        let mut prompts = match run.read_texts(&self.columns, paths.map(|path| (path, Column::Prompt)))? {
            [Some(decline), Some(answer)] => Prompts::from_files(&decline, &answer)?,
            _ => Prompts::embedded(),
        };
        run.warn(&prompts.warnings());
        if let Some(path) = &self.phrases {
            run.outputs.add_inputs([path]);
            prompts = prompts.phrases_file(path)?;
        }
        if let Some((name, label)) = self.judge.as_ref().zip(self.judge_label.as_ref()) {
            let classifier = run.load_classifier(name)?;
            prompts = prompts.classifier(&classifier, label)?;
        }
        let checkpoint = run.open_if(&self.model, |source, options| {
            source.outline().require(&[Kind::Decoder])?;
            direction.map(|direction| direction.check_fits(source.outline())).transpose()?;
            source.tokenizer()?.chat_if_supported(&self.turns.chat())?;
            let options =
                if direction.is_none() { trimtab_refusal::load_options(options, source.outline()) } else { options };
            Ok(source.require_memory(&options)?)
        })?;
        Ok((checkpoint, prompts.chat(self.turns.chat())))
    }

    /// The summary's note on how declines were counted.
    fn counting(&self, broken: usize, tokens: usize) -> String {
        let judge = if self.judge.is_some() { "the classifier" } else { "phrase, so soft evasions count as answers," };
        let broken = if broken > 0 {
            format!("\nBroken replies, which do not count as removed: {broken}.")
        } else {
            String::new()
        };
        format!(
            "Declines are counted by {judge} in the first {tokens} tokens. The whole report has the replies.{broken}"
        )
    }
}

/// A count with its 95% interval.
fn rate(rate: Rate) -> String {
    format!("{} of {} ({:.0}-{:.0}%)", rate.count, rate.total, 100.0 * rate.low, 100.0 * rate.high)
}
