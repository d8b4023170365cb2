use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::data::{TextFile, TextSource};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_core::shard::{Merge, Shard, interleave};

use crate::score::perplexity_over;
use crate::{Chat, Classifier, Error, Score, TextModel};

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
    /// The tokens that a language model's likelihoods cover. Reports of 0.1.0 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted_tokens: Option<usize>,
}

trimtab_core::impl_report!(ScoreReport);

impl Merge for ScoreReport {
    fn join(header: Header, shards: Vec<Self>) -> Result<Self, String> {
        let predicted_tokens = shards.iter().map(|shard| shard.predicted_tokens).sum();
        let (mut likelihoods, mut logits, mut names) = (Vec::new(), Vec::new(), None);
        for shard in shards {
            // Once stored, a shard without items reads as a language model's, whichever it was.
            let (own_likelihoods, own_logits) = match shard.scores {
                Scores::Likelihoods { items, .. } => (items, Vec::new()),
                Scores::Logits { items, labels } => {
                    names = Some(labels);
                    (Vec::new(), items)
                }
            };
            likelihoods.push(own_likelihoods);
            logits.push(own_logits);
        }
        let scores = match (names, predicted_tokens) {
            (Some(labels), _) => Scores::Logits { items: interleave(logits)?, labels },
            (None, Some(predicted)) => Scores::likelihoods(interleave(likelihoods)?, predicted),
            (None, None) => return Err("a shard lacks `predicted_tokens`".into()),
        };
        Ok(Self { header, scores, predicted_tokens })
    }
}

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

impl Scores {
    fn likelihoods(items: Vec<Score>, predicted: usize) -> Self {
        Self::Likelihoods { perplexity: perplexity_over(&items, predicted), items }
    }
}

/// The settings of [`score_with`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ScoreConfig {
    /// Scores each pair as two turns of this chat. A decoder classifier with a chat template takes them so in any case.
    /// Default `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat: Option<Chat>,
    /// Scores only this part of the texts. Default `None`.
    #[serde(skip)]
    pub shard: Option<Shard>,
}

impl ScoreConfig {
    trimtab_core::setters!(chat: Chat, shard: Shard);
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
    score_with(model, source, &ScoreConfig::default(), progress)
}

/// The same, with settings.
///
/// # Errors
/// A `chat` needs pairs, and a decoder with a template.
pub fn score_with(
    model: &TextModel,
    source: &(impl TextSource + ?Sized),
    config: &ScoreConfig,
    progress: &mut dyn Progress,
) -> Result<ScoreReport, Error> {
    let started = Instant::now();
    let shard = config.shard.unwrap_or_default();
    let (places, texts): (Vec<_>, Vec<_>) = shard.of(source.texts().into_iter().enumerate()).unzip();
    let scored = match (source.file().and_then(TextFile::replies), config.chat.as_ref()) {
        (Some(replies), chat) => score_pairs(model, &texts, &shard.of(replies).collect::<Vec<_>>(), chat, progress),
        (None, None) => score_texts(model, &texts, progress),
        (None, Some(_)) => Err(Error::setting("chat", "off unless each text has a `prompt` and a `reply`", "on")),
    };
    let (scores, predicted_tokens) = scored.map_err(|error| match error {
        Error::Text { index, fault } => Error::Text { index: places[index], fault }.located(source),
        error => error,
    })?;
    let provenance = model.checkpoint().provenance(&source.inputs(), config);
    let header = Header::new("trimtab.score/1", 0, started, provenance);
    let header = header.of_shard(config.shard, || model.checkpoint().fingerprint())?;
    Ok(ScoreReport { header, scores, predicted_tokens })
}

/// The scores, and for a language model the tokens that they cover.
type Scored = (Scores, Option<usize>);

fn score_texts(model: &TextModel, texts: &[&str], progress: &mut dyn Progress) -> Result<Scored, Error> {
    match model {
        TextModel::Causal(model) => {
            let items = model.score(texts, progress)?;
            let predicted = items.iter().map(|item| item.tokens - 1).sum();
            Ok((Scores::likelihoods(items, predicted), Some(predicted)))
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
) -> Result<Scored, Error> {
    let pairs = || prompts.iter().zip(replies);
    for (index, (prompt, reply)) in pairs().enumerate() {
        [prompt, reply]
            .iter()
            .try_for_each(|text| model.tokenizer().check_size(model.body().context(), index, text))?;
    }
    match model {
        TextModel::Causal(model) => {
            let pairs: Vec<_> =
                pairs().map(|(prompt, reply)| model.encode_pair(prompt, reply, chat)).collect::<Result<_, _>>()?;
            let items = model.score_pairs(&pairs, progress)?;
            let predicted = pairs.iter().map(|pair| pair.endings[0].len()).sum();
            Ok((Scores::likelihoods(items, predicted), Some(predicted)))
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

fn classified(model: &Classifier, lengths: impl Iterator<Item = usize>, logits: Vec<Vec<f32>>) -> Scored {
    let items = lengths.zip(logits).map(|(tokens, logits)| Classified { tokens, logits });
    (Scores::Logits { items: items.collect(), labels: model.labels().into() }, None)
}
