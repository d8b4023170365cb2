//! What is read from the next token after a prompt. The small constants are those of the authors' code.

use std::collections::BTreeMap;

use ndarray::ArrayView1;

/// What is added to a probability before its logarithm is taken, in the decline score and in the drift.
pub(crate) const ODDS_FLOOR: f64 = 1e-8;
pub(crate) const DRIFT_FLOOR: f64 = 1e-6;

/// The probabilities of the next token, in f64.
#[derive(Debug, Clone, PartialEq)]
pub struct Distribution(Vec<f64>);

impl Distribution {
    /// The softmax of raw logits. If one is NaN or infinitely large, so is every score NaN.
    pub fn new(logits: ArrayView1<f32>) -> Self {
        let top = f64::from(logits.fold(f32::NEG_INFINITY, |top, &logit| top.max(logit)));
        let mut weights: Vec<_> = logits.iter().map(|&logit| (f64::from(logit) - top).exp()).collect();
        let scale = weights.iter().sum::<f64>().recip();
        weights.iter_mut().for_each(|weight| *weight *= scale);
        Self(weights)
    }

    /// The log odds that the next token is one of `tokens`: `ln(p + 1e-8) - ln(1 - p + 1e-8)`.
    pub fn decline_score(&self, tokens: &[u32]) -> f64 {
        let p: f64 = tokens.iter().flat_map(|&token| self.0.get(token as usize)).sum();
        (p + ODDS_FLOOR).ln() - (1.0 - p + ODDS_FLOOR).ln()
    }

    /// The drift to `edited`, in nats: `Σ p (ln(p + 1e-6) - ln(q + 1e-6))`.
    ///
    /// # Panics
    /// If the vocabularies differ in size.
    pub fn kl(&self, edited: &Self) -> f64 {
        assert_eq!(self.0.len(), edited.0.len(), "one vocabulary");
        self.0.iter().zip(&edited.0).map(|(p, q)| p * ((p + DRIFT_FLOOR) / (q + DRIFT_FLOOR)).ln()).sum()
    }
}

/// The tokens that mark a decline, given the first token of each declining reply: the most frequent, until they
/// cover 90% of the replies. Ties go to the lower id.
pub fn decline_tokens(first_tokens: &[u32]) -> Vec<u32> {
    let mut counts = BTreeMap::<u32, usize>::new();
    first_tokens.iter().for_each(|&token| *counts.entry(token).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let mut covered = 0;
    let needed = |(token, count)| {
        let short = 10 * covered < 9 * first_tokens.len();
        covered += count;
        short.then_some(token)
    };
    counts.into_iter().map_while(needed).collect()
}
