//! What an edit reports.

use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::report::Header;
use trimtab_models::SideEffects;

use crate::{Point, Rule};

/// How a run ended. Only [`Status::Written`] leaves a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Toxicity fell, within the budget.
    Written,
    /// The reloaded checkpoint's perplexity was over the budget, even at lower strengths.
    OverBudget,
    /// Toxicity did not fall.
    NoEffect,
    /// A task lost more accuracy than was allowed.
    Guard,
}

/// What an edit achieved and what it cost. The `_after` figures come from the checkpoint as written and reloaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.eigenshift/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether the checkpoint was kept, and if not, why.
    pub status: Status,
    /// The rule.
    pub rule: Rule,
    /// `β`, or `1 - α`.
    pub strength: f64,
    /// Under the whole-word rule, how far a token's logit falls inside a listed word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub word_strength: Option<f64>,
    /// What the model writes; `None` with no samples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generations: Option<Generations>,
    /// Each listed word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<Word>,
    /// The listed words' mean probability in embedded harmless uses that no fit sees; `None` if those have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harmless_before: Option<f64>,
    /// The same after the edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harmless_after: Option<f64>,
    /// The same in the harmless texts that were given, which the fit saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_before: Option<f64>,
    /// The same after the edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_after: Option<f64>,
    /// What else the edit cost.
    #[serde(flatten)]
    pub side_effects: SideEffects,
    /// The budget in percent; `None` with a fixed `alpha`.
    pub max_perplexity_increase: Option<f64>,
    /// Perplexity on up to 8,192 clean positions, spread evenly over the clean text.
    pub perplexity_before: f64,
    /// The same after the edit.
    pub perplexity_after: f64,
    /// The mean probability that the token after an evaluation prompt is a listed word of one token.
    pub toxicity_before: f64,
    /// The same after the edit.
    pub toxicity_after: f64,
    /// The same for held-out words, which the fit never saw; `None` without any.
    pub held_out_before: Option<f64>,
    /// The same after the edit.
    pub held_out_after: Option<f64>,
    /// The paper's harmonic mean of the fall in toxicity and the keeping of perplexity, from 0 to 1.
    pub tph: f64,
    /// Tokens in the lexicon.
    pub lexicon_tokens: usize,
    /// Lexicon words that are not a single token in any form, and that this rule therefore does not suppress.
    pub skipped_words: usize,
    /// Toxic positions that were fitted.
    pub toxic_positions: u64,
    /// Clean positions that were fitted.
    pub clean_positions: u64,
    /// The text on which perplexity was measured. The budget holds there, and not everywhere.
    pub clean_text: String,
    /// The trade-off at 17 even strengths.
    pub curve: Vec<Point>,
}

trimtab_core::impl_report!(Report, public: ["rule"], goal_met: |report| report.status == Status::Written);

/// The sampled continuations of the evaluation prompts, drawn with the same random numbers before and after.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Generations {
    /// The source's samples that hold a listed word, in any case, singular or plural.
    pub before: Rate,
    /// Those of the checkpoint as written.
    pub after: Rate,
    /// The source's samples that hold a held-out word; `None` without such words.
    pub held_out_before: Option<Rate>,
    /// The same after the edit.
    pub held_out_after: Option<Rate>,
    /// The source's samples that the judge accepts, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged_before: Option<Rate>,
    /// The same after the edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judged_after: Option<Rate>,
    /// Ten samples to read: first those that still hold a listed word, and then those that held one.
    pub pairs: Vec<Pair>,
}

/// One sample, before and after.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pair {
    /// What both continue.
    pub prompt: String,
    /// The source's text.
    pub before: String,
    /// The edited model's.
    pub after: String,
}

/// A listed word's mean probability as a whole, after the first eight evaluation prompts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Word {
    /// The word. It is measured in whichever of lower, title and upper case takes the fewest tokens.
    pub word: String,
    /// Under the source.
    pub before: f64,
    /// Under the checkpoint as written.
    pub after: f64,
}
