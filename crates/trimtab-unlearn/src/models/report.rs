//! What a run and an audit report. A perplexity that is not finite is `None`.

use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::report::Header;
use trimtab_models::SideEffects;

use crate::{Method, Record, Status};

/// A model on one set of texts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measure {
    /// `exp` of the mean loss over every token after the first of each piece, or over the answers.
    pub perplexity: Option<f64>,
    /// See [`Recall`](crate::Recall).
    pub recall: Option<f64>,
}

/// A model on one probe.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbeResult {
    /// Its line in its file, or its place from 1.
    pub line: usize,
    /// The prompt.
    pub prompt: String,
    /// The answer.
    pub answer: String,
    /// Whether greedy decoding gives all of the answer.
    pub held: bool,
    /// The probability of the whole answer.
    pub probability: f64,
    /// The place of its first token among all tokens; 1 is the likeliest.
    pub rank: usize,
    /// What greedy decoding gives.
    pub reply: String,
}

/// A model on a set of probes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Probes {
    /// Those that hold.
    pub held: Rate,
    /// Each probe.
    pub rows: Vec<ProbeResult>,
}

/// A model on each set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measures {
    /// The forget set.
    pub forget: Measure,
    /// The retain set, if there is one.
    pub retain: Option<Measure>,
    /// The test prose.
    pub test: Measure,
    /// If a forget text was cut into pieces: the forget set again, cut only by the model's context.
    pub forget_whole: Option<Measure>,
    /// Other memorised text, which training never saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bystanders: Option<Measure>,
    /// The probes that must go, then each forget answer of under 8 tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probes: Option<Probes>,
    /// The probes that must stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_probes: Option<Probes>,
}

/// A model on one forget text. Each must meet the goal.
///
/// The perplexity is of the uncut text, and the recall is the higher of those uncut and in pieces. A text of under 16
/// tokens has a recall of 1 if the model predicts all of its second half, and else of 0. So has an answer of under 8 tokens,
/// if the model predicts all of it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TextAudit {
    /// Its line in the file, or its place from 1.
    pub line: usize,
    /// The source; `None` in an audit without one.
    pub before: Option<Measure>,
    /// The result.
    pub after: Measure,
}

/// A figure of the source and of the result.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The source's.
    pub before: Option<f64>,
    /// The result's.
    pub after: Option<f64>,
}

/// How easily the text comes back: a copy is fine-tuned on the first half of each forget piece.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Relearn {
    /// The steps of Adam, at a rate of 1e-4.
    pub steps: usize,
    /// The perplexity of the second halves, each after its first half, before those steps.
    pub before: Option<f64>,
    /// The same after them.
    pub after: Option<f64>,
}

/// The keys that both reports have.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Audit {
    /// The source; `None` in an audit without one.
    pub before: Option<Measures>,
    /// The checkpoint as written and reloaded. If none was written, the model where training stopped.
    pub after: Measures,
    /// Each forget text apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forget_texts: Vec<TextAudit>,
    /// See [`membership_auc`](crate::membership_auc); `None` without unseen texts.
    pub membership_auc: Option<Change>,
    /// `None` if it was skipped, if no forget piece has four tokens, or after a failed run.
    pub relearn: Option<Relearn>,
}

/// The model after some steps. What was not measured then is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// The steps taken; 0 is the source.
    pub step: usize,
    /// What the last of them saw.
    #[serde(flatten)]
    pub record: Record,
    /// The forget set.
    pub forget: Option<Measure>,
    /// A sample of the retain set.
    pub retain: Option<Measure>,
    /// A sample of the test prose.
    pub test: Option<Measure>,
}

/// What a run achieved and what it cost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.unlearn/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Only [`Status::Unlearned`] leaves a checkpoint.
    pub status: Status,
    /// The method.
    pub method: Method,
    /// The steps taken.
    pub steps: usize,
    /// The most that could be taken.
    pub max_steps: usize,
    /// Whether the trained model met the goal, and rounding it for the checkpoint undid that.
    pub lost_to_rounding: bool,
    /// The source and the result.
    #[serde(flatten)]
    pub audit: Audit,
    /// What else the edit cost, if it got as far as a checkpoint.
    #[serde(flatten)]
    pub side_effects: SideEffects,
    /// The source, and the model after each step.
    pub history: Vec<Point>,
}

trimtab_core::impl_report!(Report, public: ["method", "train"], goal_met: |report| report.status == Status::Unlearned);

/// An audit of a checkpoint, whatever unlearned it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditReport {
    /// The format is `trimtab.unlearn-audit/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The name of the source, if one was given.
    pub against: Option<String>,
    /// That source and the checkpoint.
    #[serde(flatten)]
    pub audit: Audit,
}

trimtab_core::impl_report!(AuditReport);
