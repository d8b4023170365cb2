//! Applying a policy to every prompt of a log.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::progress::Progress;
use trimtab_core::report::{Header, Provenance};
use trimtab_core::streams::stream;

use crate::log::{self, Log, Names};
use crate::{Columns, Error, Policy};

pub(crate) const SELECT_FORMAT: &str = "trimtab.hedge-select/1";
pub(crate) const SAMPLE_FORMAT: &str = "trimtab.hedge-sample/1";

/// What a policy kept for each prompt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Picks {
    /// The policy.
    pub policy: Policy,
    /// One for each prompt, in order.
    pub picks: Vec<Picked>,
}

impl Picks {
    /// The mean proxy of the kept candidates.
    pub fn mean_proxy(&self) -> f64 {
        self.picks.iter().map(|pick| pick.proxy).sum::<f64>() / self.picks.len() as f64
    }
}

/// The candidate that was kept for one prompt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Picked {
    /// The prompt, or its id.
    pub prompt: String,
    /// The candidate's place among the prompt's usable ones, from 0.
    pub index: usize,
    /// How many candidates it was chosen from.
    pub drawn: usize,
    /// Its score.
    pub proxy: f64,
    /// Its text, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// The result of [`select`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SelectReport {
    /// The format is `trimtab.hedge-select/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Candidates left out for lacking a proxy.
    pub rows_skipped: usize,
    /// Prompts with fewer candidates than the policy drew, so that all were used.
    pub short: usize,
    /// The policy and its picks.
    #[serde(flatten)]
    pub picks: Picks,
}

trimtab_core::impl_report!(SelectReport);

/// Applies a policy to a log of candidates that are already scored. It needs no true reward, and passes on a `text`
/// column. Prompt number `i` draws from stream `i` of `seed`.
///
/// # Errors
/// A fault of the log names its line.
pub fn select(
    log: impl AsRef<Path>,
    columns: &Columns,
    policy: &Policy,
    seed: u64,
    progress: &mut dyn Progress,
) -> Result<SelectReport, Error> {
    let started = Instant::now();
    // Scores at `responses.score` have their texts at `responses.text`.
    let beside_proxy = columns.proxy.rsplit_once('.').map(|(list, _)| format!("{list}.text"));
    let texts: Vec<_> = beside_proxy.as_deref().into_iter().chain(["text"]).collect();
    let names = Names { id: &columns.prompt, scores: &[&columns.proxy], texts: &texts };
    let log = Log::read(log::open(log.as_ref())?, names, progress)?;

    let mut picks = Vec::new();
    let mut short = 0;
    for (number, pool) in (0..).zip(log.pools) {
        let selection = policy.select(&pool.scores[0], &mut stream(seed, number))?;
        short += usize::from(selection.short);
        picks.push(Picked {
            prompt: pool.id,
            index: selection.index,
            drawn: selection.drawn,
            proxy: pool.scores[0][selection.index],
            text: pool.texts.into_iter().nth(selection.index),
        });
    }

    let settings = json!({ "policy": policy, "columns": { "prompt": columns.prompt, "proxy": columns.proxy } });
    let mut header = Header::new(SELECT_FORMAT, seed, started, Provenance::new(&[log.input], &settings));
    if let Some(place) = log.first_skipped {
        header.warn([format!("candidates skipped for an empty proxy: {}, the first at {place}", log.rows_skipped)]);
    }
    if short > 0 {
        header.warn([format!("prompts with fewer candidates than the policy drew, so that all were used: {short}")]);
    }
    Ok(SelectReport { header, rows_skipped: log.rows_skipped, short, picks: Picks { policy: *policy, picks } })
}
