//! `trimtab score`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use trimtab_core::data::Column;
use trimtab_models::{Classified, ScoreConfig, Scores, TextModel};

use crate::flags::{ChatFlags, ColumnFlags, ShardFlag};
use crate::run::{Goal, Run};
use crate::wording::excerpt;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  echo \"The river runs to the sea.\" > texts.txt\n  trimtab score --model distilbert/distilgpt2 --texts texts.txt"
)]
pub struct Args {
    /// A language model or a classifier: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// The texts: a table with a `text` or `prompt` column, or one a line; with `prompt` and `reply`, pairs
    #[arg(long, value_name = "FILE")]
    texts: PathBuf,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    turns: ChatFlags,
    #[command(flatten)]
    part: ShardFlag,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let file = run.read_text_file(&self.columns, &self.texts, Column::TextOrPair)?;
        let (chat, replies) = (self.turns.chat(), file.replies());
        ensure!(
            chat.is_none() || replies.is_some(),
            "--chat needs pairs, but {} has no `reply` column",
            self.texts.display()
        );
        let checkpoint = run.open_if(&self.model, |source, options| {
            source.outline().require(TextModel::KINDS)?;
            if let Some(chat) = &chat {
                source.tokenizer()?.render_chat(&chat.messages("Hello"), chat.thinking)?;
            }
            Ok(source.require_memory(&options)?)
        })?;
        let model = TextModel::from_checkpoint(&checkpoint, &run.options, &mut run.console)?;
        let mut config = ScoreConfig::default();
        config.chat = chat;
        config.shard = self.part.shard;
        let mut report = trimtab_models::score_with(&model, &file, &config, &mut run.console)?;
        let (heading, texts) = replies.map_or_else(|| ("text", file.texts()), |replies| ("reply", replies));
        let texts: Vec<_> = config.shard.unwrap_or_default().of(texts).collect();
        run.finish(&mut report, |report| summary(&report.scores, heading, &texts))
    }
}

/// A table with a row for each score. The `texts` may be left out.
pub fn summary(scores: &Scores, heading: &str, texts: &[&str]) -> String {
    let table = |columns: String, rows: Vec<(usize, String)>| {
        let rows = rows
            .into_iter()
            .zip(texts.iter().chain(std::iter::repeat(&"")))
            .map(|((tokens, values), text)| format!("\n{tokens:>6}{values}  {}", excerpt(text)));
        format!("tokens{columns}  {heading}{}", rows.collect::<String>())
    };
    match scores {
        Scores::Likelihoods { items, perplexity } => {
            let rows = items.iter().map(|item| (item.tokens, format!("{:>16.3}", item.log_likelihood))).collect();
            let perplexity = perplexity.map_or("undefined".into(), |perplexity| format!("{perplexity:.3}"));
            format!("{}\n\nperplexity {perplexity}", table("  log-likelihood".into(), rows))
        }
        Scores::Logits { items, labels } => {
            let labels: Vec<_> = labels.iter().map(|label| excerpt(label)).collect();
            let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).max(8) + 2;
            let row = |item: &Classified| {
                (item.tokens, item.logits.iter().map(|logit| format!("{logit:>width$.3}")).collect())
            };
            table(labels.iter().map(|label| format!("{label:>width$}")).collect(), items.iter().map(row).collect())
        }
    }
}
