use serde::{Deserialize, Serialize};
use trimtab_core::replies::Sampling;
use trimtab_core::shard::Shard;

use crate::Error;

/// The settings of a [`Sampler`](crate::Sampler).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SampleConfig {
    /// The most tokens of a candidate. Default 24.
    pub max_new_tokens: usize,
    /// The temperature of sampling. Default 1.
    pub temperature: f64,
    /// The system turn, which needs a chat model. Default `None`.
    pub system: Option<String>,
    /// Whether a reasoning model may think before it replies. Default false.
    pub thinking: bool,
    /// The seed of the candidates and of the policy. Default 0.
    pub seed: u64,
    /// Samples only for this part of the prompts. Default `None`.
    pub shard: Option<Shard>,
}

impl Default for SampleConfig {
    fn default() -> Self {
        Self { max_new_tokens: 24, temperature: 1.0, system: None, thinking: false, seed: 0, shard: None }
    }
}

impl SampleConfig {
    trimtab_core::setters!(max_new_tokens: usize, temperature: f64, system: String, thinking: bool, seed: u64, shard: Shard);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if self.max_new_tokens == 0 {
            return Err(Error::setting("max_new_tokens", "at least 1", 0));
        }
        self.sampling().fault().map_or(Ok(()), |(name, expected, found)| Err(Error::setting(name, expected, found)))
    }

    pub(super) fn sampling(&self) -> Sampling {
        Sampling::default()
            .max_tokens(self.max_new_tokens)
            .temperature(self.temperature)
            .thinking(self.thinking)
            .seed(self.seed)
    }
}
