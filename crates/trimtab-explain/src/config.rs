use serde::{Deserialize, Serialize};

use crate::Error;

/// Whether a feature that is set free may become missing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missing {
    /// If it was in some training row.
    #[default]
    Seen,
    /// No.
    Never,
    /// Yes, if the model has a score for that.
    Always,
}

/// What Shapley values explain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// The score, and with several classes that of the chosen one.
    #[default]
    Score,
    /// The outcome that is 1 if the decision is this row's, and else 0.
    Decision,
}

/// The settings of every call on a model. Each uses those that concern it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The decision is the second class, or `above`, if the prediction exceeds this. Default `None`: 0.5 for two classes.
    pub threshold: Option<f64>,
    /// For a regression, the decision is whether the score stays within this of the row's own. Default `None`.
    pub within: Option<f64>,
    /// Whether a free feature may become missing. Default: if it was in training.
    pub missing: Missing,
    /// Features that cannot change, and are in no reason or change. Default: none.
    pub freeze: Vec<String>,
    /// The branches of a search, after which its best answer so far is given unproved. Default 100,000.
    pub max_nodes: usize,
    /// What Shapley values explain. Default: the score.
    pub of: Target,
    /// Scores are rounded to multiples of this where they are convolved. Default `None`: a small share of their range.
    pub step: Option<f64>,
    /// The features that a count leaves as they are. Default: none.
    pub keep: Vec<String>,
    /// The seed of a count that is sampled. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            threshold: None,
            within: None,
            missing: Missing::Seen,
            freeze: Vec::new(),
            max_nodes: 100_000,
            of: Target::Score,
            step: None,
            keep: Vec::new(),
            seed: 0,
        }
    }
}

impl Config {
    trimtab_core::setters!(threshold: f64, within: f64, missing: Missing, max_nodes: usize, of: Target, step: f64, seed: u64);

    /// Sets `freeze`.
    #[must_use]
    pub fn freeze(self, features: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { freeze: features.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets `keep`.
    #[must_use]
    pub fn keep(self, features: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keep: features.into_iter().map(Into::into).collect(), ..self }
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if let Some(within) =
            self.within.filter(|within| !(*within >= 0.0 && within.is_finite() && self.threshold.is_none()))
        {
            return Err(Error::setting(
                "within",
                "finite, at least 0, and given without the setting `threshold`",
                within,
            ));
        }
        match self.step.filter(|step| !(*step > 0.0 && step.is_finite())) {
            Some(step) => Err(Error::setting("step", "finite and above 0", step)),
            None => Ok(()),
        }
    }
}
