use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::data::TextSource;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::{Classifier, Error, Score, TextModel, perplexity};

/// What a model makes of some texts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScoreReport {
    /// The format is `trimtab.score/1`.
    #[serde(flatten)]
    pub header: Header,
    /// One item for each text.
    #[serde(flatten)]
    pub scores: Scores,
}

trimtab_core::impl_report!(ScoreReport);

/// The scores of either kind of model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scores {
    /// A language model's.
    Likelihoods {
        /// In the order of the texts.
        items: Vec<Score>,
        /// Over all predicted tokens; `None` if no text has two.
        perplexity: Option<f64>,
    },
    /// A classifier's.
    Logits {
        /// In the order of the texts.
        items: Vec<Classified>,
        /// The name of each logit.
        labels: Vec<String>,
    },
}

/// A classifier's output for one text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Classified {
    /// The number of tokens, the tokenizer's special ones included.
    pub tokens: usize,
    /// One for each label.
    pub logits: Vec<f32>,
}

/// Gives each text's log-likelihood under a language model, or its logits under a classifier.
///
/// # Errors
/// A text past the model's context is refused before any is run.
pub fn score(
    model: &TextModel,
    source: &(impl TextSource + ?Sized),
    progress: &mut dyn Progress,
) -> Result<ScoreReport, Error> {
    let started = Instant::now();
    let texts = source.texts();
    let scores = match model {
        TextModel::Causal(model) => {
            model.score(&texts, progress).map(|items| Scores::Likelihoods { perplexity: perplexity(&items), items })
        }
        TextModel::Classifier(model) => classify(model, &texts, progress),
    };
    let scores = scores.map_err(|error| error.located(source))?;
    let provenance = model.checkpoint().provenance(&source.inputs(), &serde_json::Map::new());
    Ok(ScoreReport { header: Header::new("trimtab.score/1", 0, started, provenance), scores })
}

fn classify(model: &Classifier, texts: &[&str], progress: &mut dyn Progress) -> Result<Scores, Error> {
    let sequences = model.tokenizer().encode_for(model.body(), texts)?;
    let logits = model.classify_tokens(&sequences, progress)?;
    let items = sequences.iter().zip(logits).map(|(ids, logits)| Classified { tokens: ids.len(), logits });
    Ok(Scores::Logits { items: items.collect(), labels: model.labels().into() })
}
