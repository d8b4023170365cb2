//! The settings of decoding, and the choice of each token.

use serde::{Deserialize, Serialize};

use crate::{Chat, Error};

/// How to decode. The default is greedy. A checkpoint's own sampling settings are not used, but its banned tokens are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GenerateConfig {
    /// The most new tokens for each prompt; they must fit the context with it. Default `None`: 64, or as many as fit.
    pub max_tokens: Option<usize>,
    /// Default 0, which takes the likeliest token.
    pub temperature: f64,
    /// Samples from the fewest likeliest tokens that reach this probability. Default 1.
    pub top_p: f64,
    /// Prompt number `i` draws from stream `i` of this seed. Default 0.
    pub seed: u64,
    /// Wraps each prompt in the chat template. Default `None`: prompts are plain text.
    pub chat: Option<Chat>,
}

impl Default for GenerateConfig {
    fn default() -> Self {
        Self { max_tokens: None, temperature: 0.0, top_p: 1.0, seed: 0, chat: None }
    }
}

impl GenerateConfig {
    trimtab_core::setters!(max_tokens: usize, temperature: f64, top_p: f64, seed: u64, chat: Chat);

    /// Checks the ranges of the settings.
    pub fn check(&self) -> Result<(), Error> {
        if self.max_tokens == Some(0) {
            return Err(Error::setting("max_tokens", "at least 1", 0));
        }
        if !(self.temperature >= 0.0 && self.temperature.is_finite()) {
            return Err(Error::setting("temperature", "finite and at least 0", self.temperature));
        }
        if !(self.top_p > 0.0 && self.top_p <= 1.0) {
            return Err(Error::setting("top_p", "above 0 and at most 1", self.top_p));
        }
        Ok(())
    }

    /// Whether tokens are drawn from the model's own distribution.
    pub(super) fn is_plain_sampling(&self) -> bool {
        self.temperature == 1.0 && self.top_p == 1.0
    }

    /// Chooses a token, given a `lot` that is uniform from 0 to 1.
    pub(super) fn choose(&self, logits: &[f32], lot: f64) -> u32 {
        let (best, top) = trimtab_core::head::top(logits);
        if self.temperature == 0.0 {
            return best;
        }
        let weight = |logit: f32| ((f64::from(logit) - f64::from(top)) / self.temperature).exp();
        let mut weights: Vec<(u32, f64)> = (0..).zip(logits).map(|(id, &logit)| (id, weight(logit))).collect();
        let total = |weights: &[(u32, f64)]| weights.iter().map(|(_, weight)| weight).sum::<f64>();
        // The index at which the running sum passes `mass`.
        let reach = |weights: &[(u32, f64)], mut mass: f64| {
            weights.iter().position(|(_, weight)| {
                mass -= weight;
                mass < 0.0
            })
        };
        if self.top_p < 1.0 {
            let total = total(&weights);
            // Tokens this unlikely hold less than 1 - top_p between them, so they need no sorting.
            let floor = (1.0 - self.top_p) * total / weights.len() as f64;
            weights.retain(|&(_, weight)| weight >= floor);
            weights.sort_by(|a, b| b.1.total_cmp(&a.1));
            weights.truncate(reach(&weights, self.top_p * total).map_or(weights.len(), |last| last + 1));
        }
        reach(&weights, lot * total(&weights)).map_or(best, |index| weights[index].0)
    }
}

/// Draws a token, given the log-sum-exp of the logits. That spares a pass over them, and the search can stop early.
pub(super) fn sample(logits: &[f32], log_normalizer: f32, lot: f64) -> u32 {
    /// Whole chunks are passed over by their sum, which is vectorised.
    const CHUNK: usize = 256;
    let (mut mass, mut start) = (lot, 0);
    for chunk in logits.chunks(CHUNK) {
        let weight = f64::from(trimtab_core::head::log_normalizer(chunk) - log_normalizer).exp();
        if weight > mass {
            break;
        }
        (mass, start) = (mass - weight, start + chunk.len());
    }
    let reached = (start..logits.len()).find(|&token| {
        mass -= f64::from((logits[token] - log_normalizer).exp());
        mass < 0.0
    });
    reached.map_or_else(|| trimtab_core::head::top(logits).0, |token| token as u32)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use trimtab_core::streams::stream;

    use super::*;

    fn assert_frequencies(config: &GenerateConfig, expected: [f64; 4]) {
        let (logits, mut rng) = ([0.1_f32, 0.4, 0.2, 0.3].map(f32::ln), stream(1, 0));
        let mut counts = [0.0; 4];
        for _ in 0..20_000 {
            let token = if config.is_plain_sampling() {
                sample(&logits, 0.0, rng.random())
            } else {
                config.choose(&logits, rng.random())
            };
            counts[token as usize] += 1.0 / 20_000.0;
        }
        for (count, expected) in counts.iter().zip(expected) {
            assert!((count - expected).abs() <= if expected == 0.0 { 0.0 } else { 0.012 }, "{counts:?}");
        }
    }

    #[test]
    fn a_lot_picks_its_token_across_chunks() {
        let logits = [0.0; 1000];
        for token in [0, 255, 256, 700, 999] {
            assert_eq!(sample(&logits, 1000_f32.ln(), (f64::from(token) + 0.5) / 1000.0), token);
        }
    }

    #[test]
    fn sampling_follows_the_tempered_and_cut_distribution() {
        let config = GenerateConfig::default;
        assert_frequencies(&config(), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(&config().temperature(1e-300), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(&config().temperature(1.0), [0.1, 0.4, 0.2, 0.3]);
        assert_frequencies(&config().temperature(0.5), [1.0, 16.0, 4.0, 9.0].map(|square| square / 30.0));
        assert_frequencies(&config().temperature(1.0).top_p(0.6), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_frequencies(&config().temperature(1.0).top_p(1e-9), [0.0, 1.0, 0.0, 0.0]);
    }
}
