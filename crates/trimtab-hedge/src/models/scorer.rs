//! A classifier's log-odds for candidates.

use trimtab_core::progress::Progress;
use trimtab_models::{Chat, Classifier};

use super::config::SampleConfig;
use crate::Error;

/// How a prompt and a candidate are given to the classifier.
enum Input {
    /// As one text, with this between them.
    Joined(&'static str),
    Pair(Chat),
}

pub(super) struct Scorer<'a> {
    classifier: &'a Classifier,
    label: usize,
    input: Input,
}

impl<'a> Scorer<'a> {
    /// `are_replies` says that the candidates answer their prompts, and do not continue them.
    pub(super) fn new(classifier: &'a Classifier, label: usize, config: &SampleConfig, are_replies: bool) -> Self {
        let input = match config.pair || classifier.is_decoder() {
            // The system turn is for the model that writes. Many reward models take none.
            true => Input::Pair(Chat::default()),
            false => Input::Joined(if are_replies { "\n" } else { "" }),
        };
        Self { classifier, label, input }
    }

    pub(super) fn takes_pairs(&self) -> bool {
        matches!(self.input, Input::Pair(_))
    }

    /// The proxy of each prompt with its candidate, and how many prompts were cut to the classifier's context.
    pub(super) fn score<'t>(
        &self,
        texts: impl Iterator<Item = (&'t str, &'t str)>,
        progress: &mut dyn Progress,
    ) -> Result<(Vec<f64>, usize), Error> {
        let (logits, cut) = match &self.input {
            Input::Joined(joint) => {
                let encoded =
                    texts.map(|(prompt, reply)| self.encode_joined(&format!("{prompt}{joint}{reply}"), reply));
                let (sequences, are_cut): (Vec<_>, Vec<_>) = encoded.collect::<Result<_, _>>()?;
                (
                    self.classifier.classify_tokens(&sequences, progress),
                    are_cut.into_iter().filter(|&is_cut| is_cut).count(),
                )
            }
            Input::Pair(chat) => {
                let pairs = texts.map(|(prompt, reply)| self.classifier.encode_pair_to_fit(prompt, reply, chat));
                let pairs: Vec<_> = pairs.collect::<Result<_, _>>()?;
                pairs.iter().try_for_each(|pair| self.require_room(pair.ids.len()))?;
                (self.classifier.classify_pairs(&pairs, progress), pairs.iter().filter(|pair| pair.is_cut).count())
            }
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
