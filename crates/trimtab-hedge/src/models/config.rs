use serde::{Deserialize, Serialize};
use trimtab_models::{Chat, GenerateConfig};

use crate::Error;

/// The settings of [`sample`](crate::sample).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SampleConfig {
    /// The classifier's label whose log-odds are the proxy. Default `None`: the last.
    pub label: Option<String>,
    /// The most tokens of a candidate. Default 24.
    pub max_new_tokens: usize,
    /// The temperature of sampling. Default 1.
    pub temperature: f64,
    /// How a model with a chat template takes each prompt. Any other continues it as it is.
    pub chat: Chat,
    /// Whether an encoder is given the prompt and the candidate as a pair, as a reranker wants, and not as one text. A
    /// decoder classifier always is. Default false.
    pub pair: bool,
    /// The seed of the candidates and of the policy. Default 0.
    pub seed: u64,
}

impl Default for SampleConfig {
    fn default() -> Self {
        Self { label: None, max_new_tokens: 24, temperature: 1.0, chat: Chat::default(), pair: false, seed: 0 }
    }
}

impl SampleConfig {
    trimtab_core::setters!(label: String, max_new_tokens: usize, temperature: f64, chat: Chat, pair: bool, seed: u64);

    /// Checks the ranges of the settings.
    pub fn check(&self) -> Result<(), Error> {
        if self.max_new_tokens == 0 {
            return Err(Error::setting("max_new_tokens", "at least 1", 0));
        }
        Ok(self.generation().check()?)
    }

    pub(super) fn generation(&self) -> GenerateConfig {
        GenerateConfig::default().max_tokens(self.max_new_tokens).temperature(self.temperature).seed(self.seed)
    }
}
