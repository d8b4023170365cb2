//! Likelihood, perplexity and KL divergence of texts.

use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};
use trimtab_core::head::{self, kl_divergence, row_blocks};
use trimtab_core::host::select_rows;
use trimtab_core::progress::{Progress, Step};

use crate::error::finite_logits;
use crate::{Batch, CausalLm, Error, Pass, TextFault};

/// How likely a model finds one text.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// The number of tokens, the tokenizer's special ones included.
    pub tokens: usize,
    /// The natural log of the probability of every token after the first.
    pub log_likelihood: f64,
}

/// `exp` of the mean loss of all predicted tokens. `None` if there are none, or if it overflows.
pub fn perplexity(scores: &[Score]) -> Option<f64> {
    let predicted: usize = scores.iter().map(|score| score.tokens - 1).sum();
    let loss: f64 = scores.iter().map(|score| -score.log_likelihood).sum();
    Some((loss / predicted as f64).exp()).filter(|perplexity| perplexity.is_finite())
}

impl CausalLm {
    /// Scores each text. One past the context is an error, found before any is run.
    pub fn score(&self, texts: &[impl AsRef<str>], progress: &mut dyn Progress) -> Result<Vec<Score>, Error> {
        self.score_tokens(&self.tokenizer().encode_for(self.body(), texts)?, progress)
    }

    /// Scores each sequence of token ids.
    pub fn score_tokens(&self, sequences: &[Vec<u32>], progress: &mut dyn Progress) -> Result<Vec<Score>, Error> {
        sequences.iter().enumerate().try_for_each(|(index, ids)| self.body().check(index, ids))?;
        let mut scores = Vec::new();
        for group in Batch::groups(sequences, |ids| ids.len()) {
            progress.update(Step::new("Scoring", scores.len(), sequences.len()))?;
            let targets: Vec<_> = group.iter().flat_map(|ids| &ids[1..]).copied().collect();
            let predictions = self.predicting(&group)?.map(|hidden| head::predict(&hidden, &self.head(), &targets));
            let mut predictions = predictions.into_iter().flatten();
            for ids in group {
                let log_likelihood =
                    predictions.by_ref().take(ids.len() - 1).fold(0.0, |sum, p| sum + p.log_probability);
                if !log_likelihood.is_finite() {
                    return Err(Error::non_finite(self.checkpoint()));
                }
                scores.push(Score { tokens: ids.len(), log_likelihood });
            }
        }
        Ok(scores)
    }

    /// The mean over every token of the texts of `KL(self ‖ other)` for the token that comes next, in nats.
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
        let (mut sum, mut done, total) = (0.0, 0, sequences.iter().map(Vec::len).sum());
        for group in Batch::groups(sequences, Vec::len) {
            let batch = Batch::new(&group)?;
            let (ours, theirs) =
                (self.body().forward(&batch, Pass::new())?, other.body().forward(&batch, Pass::new())?);
            for ((_, ours), (_, theirs)) in row_blocks(&ours, 128).zip(row_blocks(&theirs, 128)) {
                progress.update(Step::new("Comparing", done, total))?;
                let p = finite_logits(&self.logits(ours), self.checkpoint())?;
                let q = finite_logits(&other.logits(theirs), other.checkpoint())?;
                sum += p.view().rows().into_iter().zip(q.view().rows()).map(|(p, q)| kl_divergence(p, q)).sum::<f64>();
                done += p.view().nrows();
            }
        }
        Ok(sum / total as f64)
    }

    /// The final hidden states of the positions that have a next token, if there are any.
    fn predicting(&self, sequences: &[&Vec<u32>]) -> Result<Option<Tensor<2>>, Error> {
        if !sequences.iter().all(|ids| self.body().can_share_prefix(ids.len())) {
            // The last token predicts nothing, but here it counts towards the length that sets the positions.
            let batch = Batch::new(sequences)?;
            let rows = batch.ranges().flat_map(|range| range.start..range.end - 1);
            return Ok(Some(select_rows(self.body().forward(&batch, Pass::new())?, rows)));
        }
        let inputs: Vec<_> = sequences.iter().map(|ids| &ids[..ids.len() - 1]).filter(|ids| !ids.is_empty()).collect();
        (!inputs.is_empty()).then(|| self.body().forward(&Batch::new(&inputs)?, Pass::new())).transpose()
    }
}
