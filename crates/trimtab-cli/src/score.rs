//! `trimtab score`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use trimtab_core::data::Column;
use trimtab_core::report::Header;
use trimtab_models::{Score, TextModel, perplexity};

use crate::Goal;
use crate::run::{Run, excerpt, locate};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  echo \"The river runs to the sea.\" > texts.txt\n  trimtab score --model distilbert/distilgpt2 --texts texts.txt"
)]
pub struct Args {
    /// A language model or a classifier: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// JSON Lines, CSV or TSV with a `text` or `prompt` column, or one text a line
    #[arg(long, value_name = "FILE")]
    texts: PathBuf,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    scores: Scores<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Scores<'a> {
    Likelihoods { items: Vec<Score>, perplexity: Option<f64> },
    Logits { items: Vec<Classified>, labels: &'a [String] },
}

#[derive(Serialize)]
struct Classified {
    tokens: usize,
    logits: Vec<f32>,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let file = run.read(&self.texts, Column::Text)?;
        let (texts, located) = (file.texts(), |error| locate(error, Some(&file)));
        let checkpoint = run.open(&self.model)?;
        let model = TextModel::from_checkpoint(&checkpoint, &run.device, &mut run.console)?;
        let scores = match &model {
            TextModel::Causal(model) => {
                let items = model.score(&texts, &mut run.console).map_err(located)?;
                Scores::Likelihoods { perplexity: perplexity(&items), items }
            }
            TextModel::Classifier(model) => {
                let logits = model.classify(&texts, &mut run.console).map_err(located)?;
                let item = |(text, logits)| Ok(Classified { tokens: model.tokenizer().encode(text)?.len(), logits });
                Scores::Logits {
                    items: texts.iter().copied().zip(logits).map(item).collect::<Result<_>>()?,
                    labels: model.labels(),
                }
            }
            _ => anyhow::bail!("`{}` is neither a language model nor a classifier", checkpoint.name()),
        };
        let provenance = checkpoint.provenance(std::slice::from_ref(&file.input), &serde_json::Map::new());
        let report = Report { header: run.header("trimtab.score/1", provenance), scores };
        run.print(&report, || summary(&report.scores, &texts))?;
        Ok(Goal::Met)
    }
}

fn summary(scores: &Scores, texts: &[&str]) -> String {
    let table = |columns: String, rows: Vec<(usize, String)>| {
        let rows = rows
            .into_iter()
            .zip(texts)
            .map(|((tokens, values), text)| format!("\n{tokens:>6}{values}  {}", excerpt(text)));
        format!("tokens{columns}  text{}", rows.collect::<String>())
    };
    match scores {
        Scores::Likelihoods { items, perplexity } => {
            let rows = items.iter().map(|item| (item.tokens, format!("{:>16.3}", item.log_likelihood))).collect();
            let perplexity = perplexity.map_or("undefined".into(), |perplexity| format!("{perplexity:.3}"));
            format!("{}\n\nperplexity {perplexity}", table("  log-likelihood".into(), rows))
        }
        Scores::Logits { items, labels } => {
            let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).max(8) + 2;
            let row = |item: &Classified| {
                (item.tokens, item.logits.iter().map(|logit| format!("{logit:>width$.3}")).collect())
            };
            table(labels.iter().map(|label| format!("{label:>width$}")).collect(), items.iter().map(row).collect())
        }
    }
}
