//! The settings of decoding.

use serde::{Deserialize, Serialize};
use trimtab_core::replies::Sampling;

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
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if self.max_tokens == Some(0) {
            return Err(Error::setting("max_tokens", "at least 1", 0));
        }
        match Sampling::default().temperature(self.temperature).top_p(self.top_p).fault() {
            Some((name, expected, found)) => Err(Error::setting(name, expected, found)),
            None => Ok(()),
        }
    }
}
