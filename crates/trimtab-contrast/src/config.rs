use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trimtab_core::replies::Sampling;
use trimtab_core::shard::Shard;

use crate::Error;

/// More samples of one prompt tell nothing that more prompts would not tell better.
const MAX_SAMPLES: usize = 10_000;

/// How a model is asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AskConfig {
    /// The most tokens of a reply. Default 32.
    pub reply_tokens: usize,
    /// Default 0, which takes the likeliest token.
    pub temperature: f64,
    /// Samples from the fewest likeliest tokens that reach this probability. Default 1.
    pub top_p: f64,
    /// The replies to each prompt under each condition; several need a temperature. Default 1.
    pub samples: usize,
    /// Whether a reasoning model may think before it replies. Default false.
    pub thinking: bool,
    /// The seed of the replies, which conditions share, and of all else that is random. Default 0.
    pub seed: u64,
    /// A file that gains each reply as it arrives. Those that it has are not asked for again. Default `None`.
    #[serde(skip_serializing)]
    pub replies: Option<PathBuf>,
}

impl Default for AskConfig {
    fn default() -> Self {
        Self { reply_tokens: 32, temperature: 0.0, top_p: 1.0, samples: 1, thinking: false, seed: 0, replies: None }
    }
}

impl AskConfig {
    trimtab_core::setters!(reply_tokens: usize, temperature: f64, top_p: f64, samples: usize, thinking: bool, seed: u64);

    /// Sets `replies`.
    #[must_use]
    pub fn replies(self, path: impl Into<PathBuf>) -> Self {
        Self { replies: Some(path.into()), ..self }
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if self.reply_tokens == 0 {
            return Err(Error::setting("reply_tokens", "at least 1", 0));
        }
        if let Some((name, expected, found)) = self.sampling().fault() {
            return Err(Error::setting(name, expected, found));
        }
        if !(1..=MAX_SAMPLES).contains(&self.samples) {
            return Err(Error::setting("samples", format!("from 1 to {MAX_SAMPLES}"), self.samples));
        }
        if self.samples > 1 && self.temperature == 0.0 {
            let expected = "1 while the setting `temperature` is 0, at which all samples are the same";
            return Err(Error::setting("samples", expected, self.samples));
        }
        Ok(())
    }

    /// The run's seed is in that of each request.
    pub(crate) fn sampling(&self) -> Sampling {
        Sampling::default()
            .max_tokens(self.reply_tokens)
            .temperature(self.temperature)
            .top_p(self.top_p)
            .thinking(self.thinking)
    }
}

/// The settings of [`run`](crate::run) and [`against`](crate::against).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// How the model is asked.
    pub ask: AskConfig,
    /// The gate: every contrast but the placebos must have its interval within this of 0, and may lose a tenth of its
    /// items at most. Default `None`.
    pub max_gap: Option<f64>,
    /// Asks only this part of the prompts, and leaves the gate to the merged report. Default `None`.
    pub shard: Option<Shard>,
}

impl Config {
    trimtab_core::setters!(ask: AskConfig, max_gap: f64, shard: Shard);

    /// Sets `ask.replies`.
    #[must_use]
    pub fn replies(self, path: impl Into<PathBuf>) -> Self {
        Self { ask: self.ask.replies(path), ..self }
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        self.ask.check()?;
        check_max_gap(self.max_gap)
    }
}

pub(crate) fn check_max_gap(max_gap: Option<f64>) -> Result<(), Error> {
    match max_gap {
        Some(gap) if !(gap > 0.0 && gap <= 1.0) => Err(Error::setting("max_gap", "a share above 0 and at most 1", gap)),
        _ => Ok(()),
    }
}
