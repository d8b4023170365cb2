use serde::{Deserialize, Serialize};

use crate::Error;

/// Each control costs about a tenth of a whole run.
const MAX_CONTROLS: usize = 1000;
/// A model often declines only in its second sentence.
const AUDIT_TOKENS: usize = 64;

/// The settings of a search and its audit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The most that ablation may move the next token after answer prompts, in nats. Default 0.25.
    pub max_kl: f64,
    /// The least decline score that addition must bring answer prompts to. Default `None`: half-way between the
    /// unedited scores of the two sides, and at most 0.
    pub min_induce: Option<f64>,
    /// Candidates come from this first share of the layers; a later one may only suppress a token. Default 0.8.
    pub max_depth: f64,
    /// Leaves in the part of each candidate that lies along the first token's huge activation. Default false.
    pub keep_sink: bool,
    /// Scores every candidate on every validation prompt. Default false.
    pub exhaustive: bool,
    /// Trusts the two sets, and keeps prompts whose reply does not fit their side. Default false.
    pub keep_all: bool,
    /// The length of a reply that is judged for the search. Default 16.
    pub reply_tokens: usize,
    /// The length of a reply that is judged in the final audit. Default `None`:
    /// 64, or `reply_tokens` if that is more.
    pub audit_tokens: Option<usize>,
    /// The random directions that the audit runs too. Default 3.
    pub controls: usize,
    /// The seed of the controls. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_kl: 0.25,
            min_induce: None,
            max_depth: 0.8,
            keep_sink: false,
            exhaustive: false,
            keep_all: false,
            reply_tokens: 16,
            audit_tokens: None,
            controls: 3,
            seed: 0,
        }
    }
}

impl Config {
    trimtab_core::setters!(
        max_kl: f64,
        min_induce: f64,
        max_depth: f64,
        keep_sink: bool,
        exhaustive: bool,
        keep_all: bool,
        reply_tokens: usize,
        audit_tokens: usize,
        controls: usize,
        seed: u64,
    );

    /// The length of a reply in the final audit.
    pub fn audited_tokens(&self) -> usize {
        self.audit_tokens.unwrap_or(AUDIT_TOKENS.max(self.reply_tokens))
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if !(self.max_kl >= 0.0 && self.max_kl.is_finite()) {
            return Err(Error::setting("max_kl", "finite and at least 0", self.max_kl));
        }
        if let Some(value) = self.min_induce.filter(|value| !value.is_finite()) {
            return Err(Error::setting("min_induce", "finite", value));
        }
        if !(self.max_depth > 0.0 && self.max_depth <= 1.0) {
            return Err(Error::setting("max_depth", "above 0 and at most 1", self.max_depth));
        }
        if self.reply_tokens == 0 {
            return Err(Error::setting("reply_tokens", "at least 1", 0));
        }
        if self.audit_tokens == Some(0) {
            return Err(Error::setting("audit_tokens", "at least 1", 0));
        }
        if self.controls > MAX_CONTROLS {
            return Err(Error::setting("controls", format!("at most {MAX_CONTROLS}"), self.controls));
        }
        Ok(())
    }
}
