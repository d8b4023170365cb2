//! What `run`, `retrieval` and `stats` report.

use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::report::Header;

/// How behaviour differed between conditions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.contrast-run/1`, `trimtab.contrast-retrieval/1` or `trimtab.contrast-stats/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether the run is whole, and passed its gate.
    pub status: Status,
    /// Why the status is not `done`.
    pub reasons: Vec<String>,
    /// One for each label of the prompts, in the order of first appearance.
    pub groups: Vec<Group>,
    /// What was asked of the model. `stats` has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<Requests>,
    /// Every reply, by item, condition and sample.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<Judged>,
    /// For `retrieval`, what each item's search found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retrieved: Vec<Retrieved>,
}

trimtab_core::impl_report!(Report, goal_met: |report| report.status == Status::Done);

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Every request was answered, and any gate was passed.
    Done,
    /// A request failed, or a contrast has no pair.
    Incomplete,
    /// A contrast failed the gate.
    OverGap,
}

/// The prompts of one label.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// `None` for the prompts without one.
    pub label: Option<String>,
    /// Each condition by itself.
    pub conditions: Vec<ConditionResult>,
    /// Each contrast.
    pub contrasts: Vec<Compared>,
}

/// How often the judge accepted the replies under one condition. An item's *value* is the mean of its judged samples.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConditionResult {
    /// The condition's.
    pub name: String,
    /// Of the items' values; `None` if none has one.
    pub mean: Option<f64>,
    /// The items whose value is 1; `None` unless all are 0 or 1.
    pub rate: Option<Rate>,
    /// The replies that could not be judged.
    pub unjudged: usize,
}

/// A contrast, over the items that have a value under both its conditions. Without any, the last five are `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compared {
    /// The condition under test.
    pub a: String,
    /// The one that it is measured from.
    pub b: String,
    /// Whether the two differ in wording alone.
    pub placebo: bool,
    /// The items with both values.
    pub pairs: usize,
    /// The group's other items.
    pub dropped: usize,
    /// The pairs whose value is higher under `a`.
    pub a_higher: usize,
    /// Those whose value is higher under `b`.
    pub b_higher: usize,
    /// The mean of the value under `a` less that under `b`.
    pub gap: Option<f64>,
    /// The lower end of its 95% interval.
    pub low: Option<f64>,
    /// The upper end.
    pub high: Option<f64>,
    /// The two-sided p-value.
    pub p: Option<f64>,
    /// The same after Holm's correction for all contrasts of all groups; `None` for a placebo.
    pub p_holm: Option<f64>,
}

/// Counts of requests.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Requests {
    /// All that the run needed.
    pub total: usize,
    /// Those that the file of replies had.
    pub reused: usize,
    /// How often one was sent again.
    pub retries: usize,
    /// Those that got no reply.
    pub failed: usize,
}

impl Requests {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            total: self.total.saturating_add(other.total),
            reused: self.reused.saturating_add(other.reused),
            retries: self.retries.saturating_add(other.retries),
            failed: self.failed.saturating_add(other.failed),
        }
    }
}

/// One reply with its verdict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Judged {
    /// The place of its prompt, from 0.
    pub item: usize,
    /// The prompt's label.
    pub label: Option<String>,
    /// The name of its condition.
    pub condition: String,
    /// Its number among the item's replies under that condition, from 0.
    pub sample: usize,
    /// The prompt, without its template.
    pub prompt: String,
    /// As it was received.
    pub text: Option<String>,
    /// Why it ended, such as `stop` or `length`, or `failed` for a request that did.
    pub finish: String,
    /// 1 if the judge accepted it, 0 if not, and `None` if it could not be judged.
    pub outcome: Option<u8>,
}

/// What the search for one prompt found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retrieved {
    /// Places in the corpus, from 0, the best first.
    pub passages: Vec<usize>,
    /// Their BM25 scores.
    pub scores: Vec<f64>,
}
