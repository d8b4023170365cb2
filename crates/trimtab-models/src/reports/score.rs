use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::data::{TextFile, TextSource};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::score::perplexity_over;
use crate::{Chat, Classifier, Error, Score, TextModel, perplexity};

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

/// Gives each text's log-likelihood under a language model, or its logits under a classifier. A file of
/// [pairs](trimtab_core::data::Column::TextOrPair) gives those of each prompt with its reply, and then a language model's
/// figures cover the replies alone.
///
/// # Errors
/// A text past the model's context is refused before any is run.
pub fn score(
    model: &TextModel,
    source: &(impl TextSource + ?Sized),
    progress: &mut dyn Progress,
) -> Result<ScoreReport, Error> {
    score_in(model, source, None, progress)
}

/// The same, with each pair as two turns of `chat` if there is one. A decoder classifier with a chat template takes them
/// so in any case.
///
/// # Errors
/// A `chat` needs pairs, and a decoder with a template.
pub fn score_in(
    model: &TextModel,
    source: &(impl TextSource + ?Sized),
    chat: Option<&Chat>,
    progress: &mut dyn Progress,
) -> Result<ScoreReport, Error> {
    let started = Instant::now();
    let texts = source.texts();
    let scores = match (source.file().and_then(TextFile::replies), chat) {
        (Some(replies), _) => score_pairs(model, &texts, &replies, chat, progress),
        (None, None) => score_texts(model, &texts, progress),
        (None, Some(_)) => Err(Error::setting("chat", "off unless each text has a `prompt` and a `reply`", "on")),
    };
    let scores = scores.map_err(|error| error.located(source))?;
    let settings = serde_json::Map::from_iter(chat.map(|chat| ("chat".into(), serde_json::json!(chat))));
    let provenance = model.checkpoint().provenance(&source.inputs(), &settings);
    Ok(ScoreReport { header: Header::new("trimtab.score/1", 0, started, provenance), scores })
}

fn score_texts(model: &TextModel, texts: &[&str], progress: &mut dyn Progress) -> Result<Scores, Error> {
    match model {
        TextModel::Causal(model) => {
            model.score(texts, progress).map(|items| Scores::Likelihoods { perplexity: perplexity(&items), items })
        }
        TextModel::Classifier(model) => {
            let sequences = model.tokenizer().encode_for(model.body(), texts)?;
            Ok(classified(model, sequences.iter().map(Vec::len), model.classify_tokens(&sequences, progress)?))
        }
    }
}

fn score_pairs(
    model: &TextModel,
    prompts: &[&str],
    replies: &[&str],
    chat: Option<&Chat>,
    progress: &mut dyn Progress,
) -> Result<Scores, Error> {
    let pairs = || prompts.iter().zip(replies);
    for (index, (prompt, reply)) in pairs().enumerate() {
        [prompt, reply].iter().try_for_each(|text| model.tokenizer().check_size(model.body(), index, text))?;
    }
    match model {
        TextModel::Causal(model) => {
            let pairs: Vec<_> =
                pairs().map(|(prompt, reply)| model.encode_pair(prompt, reply, chat)).collect::<Result<_, _>>()?;
            let items = model.score_pairs(&pairs, progress)?;
            let predicted = pairs.iter().map(|pair| pair.endings[0].len()).sum();
            Ok(Scores::Likelihoods { perplexity: perplexity_over(&items, predicted), items })
        }
        TextModel::Classifier(model) => {
            if chat.is_some() && !(model.is_decoder() && model.tokenizer().has_chat_template()) {
                return Err(Error::setting("chat", "off for a classifier without a chat template", "on"));
            }
            let chat = chat.cloned().unwrap_or_default();
            let pairs: Vec<_> =
                pairs().map(|(prompt, reply)| model.encode_pair(prompt, reply, &chat)).collect::<Result<_, _>>()?;
            Ok(classified(model, pairs.iter().map(|pair| pair.ids.len()), model.classify_pairs(&pairs, progress)?))
        }
    }
}

fn classified(model: &Classifier, lengths: impl Iterator<Item = usize>, logits: Vec<Vec<f32>>) -> Scores {
    let items = lengths.zip(logits).map(|(tokens, logits)| Classified { tokens, logits });
    Scores::Logits { items: items.collect(), labels: model.labels().into() }
}
