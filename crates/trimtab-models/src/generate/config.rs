//! The settings of decoding.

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
}
