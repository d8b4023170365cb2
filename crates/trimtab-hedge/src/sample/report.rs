use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use trimtab_core::report::Header;
use trimtab_core::shard::{Merge, interleave};

use crate::Picks;

/// What a policy kept of freshly drawn candidates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SampleReport {
    /// The format is `trimtab.hedge-sample/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The policy and its picks.
    #[serde(flatten)]
    pub picks: Picks,
}

trimtab_core::impl_report!(SampleReport);

impl Merge for SampleReport {
    fn join(header: Header, shards: Vec<Self>) -> Result<Self, String> {
        let policy = shards[0].picks.policy;
        let picks = interleave(shards.into_iter().map(|shard| shard.picks.picks))?;
        Ok(Self { header, picks: Picks { policy, picks } })
    }
}

/// One drawn candidate: a line of the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The prompt that it answers.
    pub prompt: String,
    /// The new text.
    pub text: String,
    /// The reward's score.
    pub proxy: f64,
    /// Whether the run that wrote the line kept it; `None` if that run stopped early.
    pub picked: Option<bool>,
    /// The model's mean log-probability of its tokens. A server does not say.
    pub logprob: Option<f64>,
    /// The true reward. Without one to ask, it is null, for the user to fill in as they like.
    #[serde(rename = "true", default)]
    pub truth: Value,
    /// Why the text ended, such as `stop` or `length`. Logs of 0.1.0 lack this and the next two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// Its number among the candidates of its prompt, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draw: Option<usize>,
    /// A short hash of the model, its sampling and the reward, so that a resumed log never mixes two of any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// The other columns of its prompt's row, as in [`Picked::columns`](crate::Picked::columns).
    #[serde(flatten)]
    pub columns: Map<String, Value>,
}

/// The keys of a [`Candidate`].
pub(super) const CANDIDATE_KEYS: [&str; 9] =
    ["prompt", "text", "proxy", "picked", "logprob", "true", "finish_reason", "draw", "setup"];

/// The result of [`Sampler::run`](crate::Sampler::run).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sampled {
    /// The picks.
    pub report: SampleReport,
    /// Every candidate that they were chosen from, in the order of the prompts.
    pub candidates: Vec<Candidate>,
}
