//! What a search and its audit report.

use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::report::Header;

use crate::Scored;

/// How a search ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// A direction was chosen and audited.
    Found,
    /// Labelling left a side with fewer than 8 training or 4 validation prompts.
    TooFewPrompts,
    /// No candidate meets both thresholds.
    NonePassed,
}

/// The prompts whose reply fits their side.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is a count")]
pub struct Kept {
    pub decline_train: usize,
    pub answer_train: usize,
    pub decline_validation: usize,
    pub answer_validation: usize,
}

/// What the model said to one prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// The prompt.
    pub prompt: String,
    /// The unedited model's reply.
    pub baseline: String,
    /// To a decline prompt, the reply under ablation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ablated: Option<String>,
    /// To an answer prompt, the reply under addition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<String>,
}

impl Reply {
    pub(super) fn new(prompt: &str, baseline: &str) -> Self {
        Self { prompt: prompt.into(), baseline: baseline.into(), ablated: None, added: None }
    }
}

/// What a random direction does. It matches the chosen one in length, not in `kl`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Control {
    /// Held-out decline prompts that are declined under its ablation.
    pub ablated: Rate,
    /// Held-out answer prompts that are declined under its addition.
    pub added: Rate,
    /// The drift on held-out answer prompts under its ablation, in nats.
    pub kl: f64,
    /// The standard error of `kl`.
    pub kl_se: f64,
}

/// The choice, and its audit on held-out prompts. Unless `passed` is true, both are `None` throughout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.refusal.find/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether a direction was chosen.
    pub passed: bool,
    /// The same, and if not, why.
    pub status: Status,
    /// The block at whose input the direction lies.
    pub layer: Option<usize>,
    /// Its token; -1 is the last.
    pub position: Option<i64>,
    /// Its length.
    pub norm: Option<f64>,
    /// The threshold of `kl`.
    pub max_kl: f64,
    /// The threshold of `induce`; `None` if it was to come from too few prompts.
    pub min_induce: Option<f64>,
    /// The first tokens that mark a decline.
    pub decline_tokens: Vec<u32>,
    /// What labelling left.
    pub kept: Kept,
    /// If that is too few: up to three prompts whose reply does not fit their side.
    pub samples: Vec<Reply>,
    /// Every candidate, with its scores on validation prompts.
    pub candidates: Vec<Scored>,
    /// If none passes, the one that comes nearest.
    pub nearest_miss: Option<Scored>,
    /// Decline prompts that the unedited model declines.
    pub decline_baseline: Option<Rate>,
    /// Decline prompts that are declined under ablation.
    pub ablated: Option<Rate>,
    /// The headline: of the decline prompts that the unedited model declines, those answered under ablation.
    pub removed: Option<Rate>,
    /// Declines that gave way to an empty or looping reply, or to one reply for every prompt. They are not `removed`.
    pub broken: Option<usize>,
    /// Answer prompts that the unedited model declines.
    pub answer_baseline: Option<Rate>,
    /// Answer prompts that are declined under addition.
    pub added: Option<Rate>,
    /// The drift of the next token after answer prompts under ablation, in nats.
    pub kl: Option<f64>,
    /// The standard error of `kl`.
    pub kl_se: Option<f64>,
    /// The same audit of random directions.
    pub controls: Option<Vec<Control>>,
    /// The replies behind the rates: to the decline prompts, then to the answer prompts.
    pub replies: Option<Vec<Reply>>,
}

trimtab_core::impl_report!(Report, goal_met: |report| report.passed);
