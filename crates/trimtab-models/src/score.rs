//! Likelihood, perplexity and KL divergence of texts.

use serde::{Deserialize, Serialize};
use trimtab_core::head::Head;
use trimtab_core::progress::{Progress, Step};

use crate::{CausalLm, Error, Job, Sequence, States, TextFault};

/// How likely a model finds one text.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// The number of tokens, the tokenizer's special ones included.
    pub tokens: usize,
    /// The natural log of the probability of every token after the first, or in a pair of the reply.
    pub log_likelihood: f64,
}

/// `exp` of the mean loss of all predicted tokens. `None` if there are none, or if it overflows.
pub fn perplexity(scores: &[Score]) -> Option<f64> {
    perplexity_over(scores, scores.iter().map(|score| score.tokens - 1).sum())
}

/// The same if the likelihoods cover so many `predicted` tokens.
pub(crate) fn perplexity_over(scores: &[Score], predicted: usize) -> Option<f64> {
    let loss: f64 = scores.iter().map(|score| -score.log_likelihood).sum();
    Some((loss / predicted as f64).exp()).filter(|perplexity| perplexity.is_finite())
}

impl CausalLm {
    /// Scores each text. One past the context is an error, found before any is run.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn score(&self, texts: &[impl AsRef<str>], progress: &mut dyn Progress) -> Result<Vec<Score>, Error> {
        self.score_tokens(&self.tokenizer().encode_for(self.body(), texts)?, progress)
    }

    /// Scores each sequence of token ids.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn score_tokens(&self, sequences: &[Vec<u32>], progress: &mut dyn Progress) -> Result<Vec<Score>, Error> {
        let [scores] = self.score_tokens_under([&self.head()], sequences, progress)?;
        Ok(scores)
    }

    /// The same under each of several heads, for one pass over the body.
    pub(crate) fn score_tokens_under<const N: usize>(
        &self,
        heads: [&Head; N],
        sequences: &[Vec<u32>],
        progress: &mut dyn Progress,
    ) -> Result<[Vec<Score>; N], Error> {
        sequences.iter().enumerate().try_for_each(|(index, ids)| self.body().check(index, ids))?;
        let unscored = || sequences.iter().map(|ids| Score { tokens: ids.len(), log_likelihood: 0.0 }).collect();
        let mut scores: [Vec<_>; N] = heads.map(|_| unscored());
        // The last token predicts nothing, but under dynamic rope scaling it counts towards the length.
        let sequence = |(index, ids): (usize, &Vec<u32>)| {
            Sequence::new(index, &ids[..]).at(0..ids.len() - 1).with_targets(&ids[1..])
        };
        let job = Job::new("Scoring", sequences.len());
        self.body().run(sequences.iter().enumerate().map(sequence), job, progress, |states| {
            for (head, scores) in heads.iter().zip(&mut scores) {
                for (item, sum) in states.items.iter().zip(self.log_likelihoods(&states, head)?) {
                    scores[item.index].log_likelihood = sum;
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(scores)
    }

    /// The natural log of the probability of each item's targets.
    pub(crate) fn log_likelihoods(&self, states: &States, head: &Head) -> Result<Vec<f64>, Error> {
        let predictions = states.predict(head)?;
        let sums =
            states.items.iter().map(|item| predictions[item.places.clone()].iter().map(|p| p.log_probability).sum());
        sums.map(|sum: f64| if sum.is_finite() { Ok(sum) } else { Err(Error::non_finite(self.checkpoint())) }).collect()
    }

    /// The mean over every token of the texts of `KL(self ‖ other)` for the token that comes next, in nats.
    ///
    /// # Errors
    /// The models' tokens differ, or a text is empty or past the context.
    pub fn kl(&self, other: &Self, texts: &[impl AsRef<str>], progress: &mut dyn Progress) -> Result<f64, Error> {
        if texts.is_empty() {
            return Err(Error::setting("texts", "one or more", "empty"));
        }
        let (ours, theirs) = (self.body().vocabulary(), other.body().vocabulary());
        if ours != theirs {
            return Err(Error::Pass(format!("the two models' `vocab_size` must be equal, but is {ours} and {theirs}")));
        }
        let sequences = self.tokenizer().encode_for(self.body(), texts)?;
        let others = other.tokenizer().encode_for(other.body(), texts)?;
        if let Some(index) = sequences.iter().zip(others).position(|(ours, theirs)| *ours != theirs) {
            return Err(Error::Text { index, fault: TextFault::TokenizedDifferently });
        }
        let sequence = |index: usize| Sequence::new(index, &sequences[index][..]);
        let (mut sum, progress) = (0.0_f64, std::cell::RefCell::new(progress));
        let shown = &mut |step: Step| progress.borrow_mut().update(step);
        self.body().run((0..sequences.len()).map(sequence), Job::new("Comparing", sequences.len()), shown, |ours| {
            let (hidden, mut done) = (ours.in_order(), 0);
            let texts = ours.items.iter().map(|item| sequence(item.index));
            let shown = &mut |step: Step| progress.borrow_mut().update(step);
            other.body().run(texts, Job::new("Comparing", sequences.len()), shown, |theirs| {
                let hidden = hidden.clone().narrow(0, done, theirs.rows.len());
                done += theirs.rows.len();
                sum += self.head().kl(&hidden, (&other.head(), &theirs.in_order()))?.iter().sum::<f64>();
                if !sum.is_finite() {
                    let is_own_fault =
                        !self.head().kl(&hidden, (&self.head(), &hidden))?.iter().all(|kl| kl.is_finite());
                    return Err(Error::non_finite(if is_own_fault { self } else { other }.checkpoint()));
                }
                Ok::<_, Error>(())
            })
        })?;
        Ok(sum / sequences.iter().map(Vec::len).sum::<usize>() as f64)
    }
}
