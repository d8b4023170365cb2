//! Applying a policy to every prompt of a log.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_core::output::OutputFile;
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
    /// The other columns of its row, or of its prompt's. A name that is taken gets `input_` in front.
    #[serde(flatten)]
    pub columns: Map<String, Value>,
}

/// The keys of a [`Picked`].
pub(crate) const PICKED_KEYS: [&str; 5] = ["prompt", "index", "drawn", "proxy", "text"];

/// The columns of a user's row that a record with the `own` keys passes on. It has those that were `read` already.
pub(crate) fn passed_on(
    row: &Map<String, Value>,
    own: &[&str],
    read: impl Fn(&str, &Value) -> bool,
) -> Map<String, Value> {
    let mut columns = Map::new();
    for (name, value) in row.iter().filter(|(name, value)| !read(name, value)) {
        let mut free = name.clone();
        // The readers of logs match names in any case.
        while own.contains(&free.trim().to_lowercase().as_str()) || free != *name && row.contains_key(&free) {
            free.insert_str(0, "input_");
        }
        columns.insert(free, value.clone());
    }
    columns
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
    /// Each pick's row as JSON. A stored report has none.
    #[serde(skip)]
    rows: Rows,
}

/// Not part of a report's value, since they are not stored with it.
#[derive(Debug, Clone, Default)]
struct Rows(Vec<String>);

impl PartialEq for Rows {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

trimtab_core::impl_report!(SelectReport);

impl SelectReport {
    /// Writes the picked rows of the log whole, as JSON Lines. Unless `file` is forced, it replaces only an empty one.
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
    pub fn write_picked(&self, file: &OutputFile) -> Result<(), Error> {
        if self.rows.0.is_empty() {
            return Err(Error::data("the report", "it was read from a file, and so lacks the rows; select again"));
        }
        let inputs = self.header.provenance.inputs.iter().map(|input| input.path());
        Ok(file.clone().reading(inputs).write((self.rows.0.join("\n") + "\n").as_bytes())?)
    }
}

/// Applies a policy to a log of candidates that are already scored. It needs no true reward, and passes on the other
/// columns of each pick's row. Prompt number `i` draws from stream `i` of `seed`.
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
    let names = Names { id: &columns.prompt, scores: &[&columns.proxy], texts: &texts, keeps_rows: true };
    let log = Log::read(log::open(log.as_ref())?, names, progress)?;

    let mut picks = Vec::new();
    let mut rows = Vec::new();
    let mut short = 0;
    let is_read = |name: &str, _: &Value| {
        [&columns.prompt, &columns.proxy, "text"].iter().any(|read| read.eq_ignore_ascii_case(name))
    };
    for (number, mut pool) in (0..).zip(log.pools) {
        let selection = policy.select(&pool.scores[0], &mut stream(seed, number))?;
        short += usize::from(selection.short);
        let row = pool.rows.swap_remove(selection.index);
        let values = serde_json::from_str(&row).map_err(|error| Error::data(&log.input.name, error))?;
        rows.push(row);
        picks.push(Picked {
            columns: passed_on(&values, &PICKED_KEYS, is_read),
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
    Ok(SelectReport {
        header,
        rows_skipped: log.rows_skipped,
        short,
        picks: Picks { policy: *policy, picks },
        rows: Rows(rows),
    })
}
