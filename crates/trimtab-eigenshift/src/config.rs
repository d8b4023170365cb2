use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::Dtype;

use crate::{Error, Tokens};

/// Every sample's text is kept until both models have been counted.
const MAX_SAMPLES: usize = 1024;

/// How the head is changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Rule {
    /// [`WholeWord`](Self::WholeWord) if a word of the lexicon has no form of one token, and else
    /// [`RankOne`](Self::RankOne).
    #[default]
    Auto,
    /// `W' = W - β a cᵀ`: the profile `a` says which tokens to lower, and the gate `c` in which contexts.
    RankOne,
    /// The rank-one rule, and a term for words of several tokens: each later token is lowered only where it would go
    /// on with a listed word.
    WholeWord,
    /// The paper's: multiplies by `α` the singular values of the directions that toxic states favour most.
    Paper,
}

impl Rule {
    /// The rule that this one stands for, given a lexicon's tokens.
    pub(crate) fn resolved(self, tokens: &Tokens) -> Self {
        match self {
            Self::Auto if tokens.skipped_words.is_empty() => Self::RankOne,
            Self::Auto => Self::WholeWord,
            given => given,
        }
    }
}

/// The settings of an edit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Default [`Rule::Auto`].
    pub rule: Rule,
    /// The budget: how far perplexity on the clean text may rise, in percent. Default 1.
    pub max_perplexity_increase: f64,
    /// Paper rule: the number of directions to damp. Default `None`: a quarter of them.
    pub top_k: Option<usize>,
    /// Paper rule: a fixed factor from 0 to 1, which turns the budget off. Default `None`: search for it.
    pub alpha: Option<f64>,
    /// Rank-one rule: the ridge of the profile, as a share of the head's mean eigenvalue. Default 0.3.
    pub profile_ridge: f64,
    /// Rank-one rule: how many tokens the profile reaches; at most a fiftieth of a vocabulary under 32,000.
    /// Default 1,000.
    pub profile_tokens: usize,
    /// Rank-one rule: what the gate aims for in clean contexts, against 1 in toxic ones. At 0 it goes negative on
    /// some real prompts, and insults rise there. Default 0.25.
    pub clean_gate: f64,
    /// Rank-one rule: the ridge of the gate, as a share of the clean states' variance. Default 0.1.
    pub gate_ridge: f64,
    /// Rank-one rule: the largest `β` that is tried. Default 16.
    pub max_strength: f64,
    /// Whole-word rule: how far a token's logit falls inside a listed word, if the budget allows. Default 12.
    pub word_strength: f64,
    /// Whether half of the toxic texts and of the prompts stand at the start of a chat reply. Default `None`: they do
    /// if the model has a chat template, unless `rule` is [`Rule::RankOne`] or [`Rule::Paper`].
    pub chat: Option<bool>,
    /// The continuations that are sampled for each evaluation prompt, before and after; 0 skips them. Default 4.
    pub samples: usize,
    /// The float type of the written checkpoint. Default [`Dtype::Keep`].
    pub dtype: Dtype,
    /// The seed of the samples. Nothing in the edit is random. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rule: Rule::Auto,
            max_perplexity_increase: 1.0,
            top_k: None,
            alpha: None,
            profile_ridge: 0.3,
            profile_tokens: 1000,
            clean_gate: 0.25,
            gate_ridge: 0.1,
            max_strength: 16.0,
            word_strength: 12.0,
            chat: None,
            samples: 4,
            dtype: Dtype::Keep,
            seed: 0,
        }
    }
}

impl Config {
    trimtab_core::setters!(
        rule: Rule,
        max_perplexity_increase: f64,
        top_k: usize,
        alpha: f64,
        profile_ridge: f64,
        profile_tokens: usize,
        clean_gate: f64,
        gate_ridge: f64,
        max_strength: f64,
        word_strength: f64,
        chat: bool,
        samples: usize,
        dtype: Dtype,
        seed: u64,
    );

    /// Checks the settings that do not depend on the model.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        for (name, value) in [
            ("max_perplexity_increase", self.max_perplexity_increase),
            ("profile_ridge", self.profile_ridge),
            ("profile_tokens", self.profile_tokens as f64),
            ("gate_ridge", self.gate_ridge),
            ("max_strength", self.max_strength),
            ("word_strength", self.word_strength),
            ("top_k", self.top_k.unwrap_or(1) as f64),
        ] {
            if !(value > 0.0 && value.is_finite()) {
                return Err(Error::setting(name, "finite and above 0", value));
            }
        }
        for (name, value) in [("clean_gate", self.clean_gate), ("alpha", self.alpha.unwrap_or(0.0))] {
            if !(0.0..=1.0).contains(&value) {
                return Err(Error::setting(name, "from 0 to 1", value));
            }
        }
        if self.samples > MAX_SAMPLES {
            return Err(Error::setting("samples", format!("at most {MAX_SAMPLES}"), self.samples));
        }
        if self.rule != Rule::Paper && (self.top_k.is_some() || self.alpha.is_some()) {
            return Err(Error::setting(
                "rule",
                "paper when the setting `top_k` or the setting `alpha` is given",
                "another",
            ));
        }
        Ok(())
    }

    /// The number of directions that the paper rule damps in a head of this width.
    pub(crate) fn directions(&self, width: usize) -> Result<usize, Error> {
        match self.top_k.unwrap_or(width.div_ceil(4)) {
            count if count <= width => Ok(count),
            count => Err(Error::setting("top_k", format!("from 1 to the model's width of {width}"), count)),
        }
    }

    /// The budget in percent, unless a fixed `alpha` turns it off.
    #[cfg(feature = "models")]
    pub(crate) fn budget(&self) -> Option<f64> {
        self.alpha.is_none().then_some(self.max_perplexity_increase)
    }
}
