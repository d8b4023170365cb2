//! A prompt with a reply, as each kind of model takes them.

use trimtab_core::progress::Progress;

use crate::{CausalLm, Chat, Classifier, Error, Fork, Score, TextFault};

/// The tokens of a prompt and its reply, for a [`Classifier`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EncodedPair {
    /// With all special tokens.
    pub ids: Vec<u32>,
    /// Whether the prompt lost its start.
    pub is_cut: bool,
    second_from: Option<usize>,
}

impl Classifier {
    /// Encodes a pair. An encoder takes the two texts with its separators between them. A decoder takes them as two
    /// turns of `chat`, or without a chat template as two lines.
    ///
    /// # Errors
    /// The tokenizer or the chat template fails, or a text cannot be used.
    pub fn encode_pair(&self, prompt: &str, reply: &str, chat: &Chat) -> Result<EncodedPair, Error> {
        let (tokenizer, body) = (self.tokenizer(), self.body());
        let (ids, second_from) = match (self.is_decoder(), tokenizer.has_chat_template()) {
            (true, true) => (tokenizer.encode_exchange(prompt, reply, chat)?, None),
            (true, false) => (tokenizer.encode(&format!("{prompt}\n{reply}"))?, None),
            (false, _) => tokenizer.encode_two(prompt, reply)?,
        };
        // RoBERTa, whose positions count from its pad token, gives both texts one type.
        let has_types = body.pad.is_none() && body.segments.as_ref().is_some_and(|table| table.dims()[0] > 1);
        Ok(EncodedPair { ids, is_cut: false, second_from: second_from.filter(|_| has_types) })
    }

    /// The same, with as much of the prompt's start dropped as the context needs. The reply is never cut, so the result
    /// may still be too long.
    ///
    /// # Errors
    /// The tokenizer or the chat template fails, or a text cannot be used.
    pub fn encode_pair_to_fit(&self, prompt: &str, reply: &str, chat: &Chat) -> Result<EncodedPair, Error> {
        let mut kept = prompt;
        loop {
            let pair = self.encode_pair(kept, reply, chat)?;
            match pair.ids.len().saturating_sub(self.body().context()) {
                excess @ 1.. if !kept.is_empty() => kept = self.tokenizer().without_start(kept, excess)?,
                _ => return Ok(EncodedPair { is_cut: kept.len() < prompt.len(), ..pair }),
            }
        }
    }

    /// Each pair's logits. One past the context is an error.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn classify_pairs(&self, pairs: &[EncodedPair], progress: &mut dyn Progress) -> Result<Vec<Vec<f32>>, Error> {
        self.classify_sequences(pairs.iter().map(|pair| (&pair.ids[..], pair.second_from)), progress)
    }
}

impl CausalLm {
    /// Encodes the prompt as [`generate`](Self::generate) does, and the reply with no special tokens.
    ///
    /// # Errors
    /// The tokenizer or the chat template fails, or a text cannot be used.
    pub fn encode_pair(&self, prompt: &str, reply: &str, chat: Option<&Chat>) -> Result<Fork, Error> {
        Ok(Fork::new(self.tokenizer().encode_opening(prompt, chat)?, vec![self.tokenizer().encode_bare(reply)?]))
    }

    /// For each of some [pairs](Self::encode_pair), all its tokens, and the likelihood of the reply alone.
    pub(crate) fn score_pairs(&self, pairs: &[Fork], progress: &mut dyn Progress) -> Result<Vec<Score>, Error> {
        let length = |pair: &Fork| pair.prompt.len() + pair.endings[0].len();
        let context = self.body().context();
        if let Some(index) = pairs.iter().position(|pair| length(pair) > context) {
            return Err(Error::Text { index, fault: TextFault::TooLong { tokens: length(&pairs[index]), context } });
        }
        let scores = pairs.iter().zip(self.score_endings(pairs, progress)?);
        Ok(scores.map(|(pair, endings)| Score { tokens: length(pair), log_likelihood: endings[0] }).collect())
    }
}
