//! A classifier's log-odds for candidates.

use serde_json::{Value, json};
use trimtab_core::progress::Progress;
use trimtab_core::replies::Failure;
use trimtab_models::{Chat, Classifier};

use super::reward::{Reward, Scored};
use crate::Error;

/// A classifier's log-odds of one label, as a reward.
#[derive(Debug, Clone)]
#[must_use]
pub struct ClassifierReward<'a> {
    classifier: &'a Classifier,
    label: usize,
    takes_pairs: bool,
    /// The candidates whose prompt was cut to the classifier's context.
    cut: usize,
}

impl Reward for ClassifierReward<'_> {
    fn score(
        &mut self,
        pairs: &[(&str, &str)],
        are_replies: bool,
        progress: &mut dyn Progress,
        take: Scored,
    ) -> Result<(), Failure> {
        let (scores, cut) = self.log_odds(pairs.iter().copied(), are_replies, progress)?;
        self.cut += cut;
        scores.into_iter().try_for_each(take)
    }

    fn description(&self) -> Value {
        let checkpoint = self.classifier.checkpoint();
        json!({ "model": checkpoint.name(), "commit": checkpoint.commit(), "label": self.label(), "pair": self.takes_pairs })
    }

    fn identity(&self) -> Result<Value, Failure> {
        Ok(json!([self.classifier.checkpoint().fingerprint()?, self.label, self.takes_pairs]))
    }

    fn finish(&mut self) -> Result<Vec<String>, Failure> {
        let (cut, context) = (std::mem::take(&mut self.cut), self.classifier.body().context());
        let warning =
            format!("candidates whose prompt lost its start, to fit the classifier's {context} tokens: {cut}");
        Ok(self.classifier.checkpoint().warnings().iter().cloned().chain((cut > 0).then_some(warning)).collect())
    }
}

impl<'a> ClassifierReward<'a> {
    /// The log-odds of `label`, or else of the last one.
    ///
    /// # Errors
    /// The classifier has no such label.
    pub fn new(classifier: &'a Classifier, label: Option<&str>) -> Result<Self, Error> {
        let label = label.map_or(Ok(classifier.labels().len().saturating_sub(1)), |name| classifier.label(name))?;
        Ok(Self { classifier, label, takes_pairs: classifier.is_decoder(), cut: 0 })
    }

    /// Gives an encoder the prompt and the candidate as a pair, as a reranker wants, and not as one text. A decoder
    /// classifier always gets them so.
    pub fn pair(self, pair: bool) -> Self {
        Self { takes_pairs: pair || self.classifier.is_decoder(), ..self }
    }

    /// The name of the label.
    pub fn label(&self) -> &str {
        &self.classifier.labels()[self.label]
    }

    /// The score of each prompt with its candidate, and how many prompts were cut to the classifier's context.
    fn log_odds<'t>(
        &self,
        texts: impl Iterator<Item = (&'t str, &'t str)>,
        are_replies: bool,
        progress: &mut dyn Progress,
    ) -> Result<(Vec<f64>, usize), Error> {
        let (logits, cut) = if self.takes_pairs {
            // The system turn is for the model that writes. Many reward models take none.
            let chat = Chat::default();
            let pairs = texts.map(|(prompt, reply)| self.classifier.encode_pair_to_fit(prompt, reply, &chat));
            let pairs: Vec<_> = pairs.collect::<Result<_, _>>()?;
            pairs.iter().try_for_each(|pair| self.require_room(pair.ids.len()))?;
            (self.classifier.classify_pairs(&pairs, progress), pairs.iter().filter(|pair| pair.is_cut).count())
        } else {
            let joint = if are_replies { "\n" } else { "" };
            let encoded = texts.map(|(prompt, reply)| self.encode_joined(&format!("{prompt}{joint}{reply}"), reply));
            let (sequences, are_cut): (Vec<_>, Vec<_>) = encoded.collect::<Result<_, _>>()?;
            let cut = are_cut.into_iter().filter(|&is_cut| is_cut).count();
            (self.classifier.classify_tokens(&sequences, progress), cut)
        };
        let logits = logits.map_err(|error| match error {
            trimtab_models::Error::Text { fault, .. } => self.fault(format!("a candidate {fault}")),
            error => error.into(),
        })?;
        Ok((logits.iter().map(|logits| self.classifier.log_odds(logits, self.label)).collect(), cut))
    }

    /// The tokens of a `text` that ends in `reply`, and whether its start was cut.
    fn encode_joined(&self, text: &str, reply: &str) -> Result<(Vec<u32>, bool), Error> {
        let (tokenizer, context) = (self.classifier.tokenizer(), self.classifier.body().context());
        let ids = tokenizer.encode(text)?;
        if ids.len() <= context {
            return Ok((ids, false));
        }
        self.require_room(tokenizer.encode(reply)?.len())?;
        Ok((tokenizer.encode_end(text, context)?, true))
    }

    /// Fails if a reply that `needs` so many tokens without its prompt is past the context.
    fn require_room(&self, needs: usize) -> Result<(), Error> {
        let context = self.classifier.body().context();
        if needs <= context {
            return Ok(());
        }
        let advice = "lower the setting `max_new_tokens`";
        Err(self.fault(format!("a reply of {needs} tokens does not fit the classifier's {context}; {advice}")))
    }

    fn fault(&self, cause: String) -> Error {
        Error::data(self.classifier.checkpoint().name(), cause)
    }
}
