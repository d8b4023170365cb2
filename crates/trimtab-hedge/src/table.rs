//! Candidates scored by the proxy and by the truth.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use trimtab_core::data::{DataFile, excerpt};
use trimtab_core::progress::Progress;
use trimtab_core::report::InputFile;

use crate::log::{self, Log, Names};
use crate::{Config, Error, MAX_CANDIDATES, MAX_SCORE, MissingTrue, RepeatedIds, gaps};

/// The names of a log's columns or keys. They match in any case, and may be paths with dots, such as `responses.score`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Columns {
    /// The id of a candidate's prompt. Default `prompt`.
    pub prompt: String,
    /// The reward model's score. Default `proxy`.
    pub proxy: String,
    /// The true reward. Default `true`.
    #[serde(rename = "true")]
    pub truth: String,
}

impl Default for Columns {
    fn default() -> Self {
        Self { prompt: "prompt".into(), proxy: "proxy".into(), truth: "true".into() }
    }
}

impl Columns {
    trimtab_core::setters!(prompt: &str, proxy: &str, truth: &str);
}

#[derive(Debug, Clone)]
pub(crate) struct Prompt {
    pub(crate) id: String,
    /// Whether the id is the user's, and not a line or row number.
    pub(crate) named: bool,
    pub(crate) proxy: Vec<f64>,
    pub(crate) truth: Vec<f64>,
    /// The proxies of further candidates, which have no true reward.
    pub(crate) ungraded: Vec<f64>,
}

impl Prompt {
    pub(crate) fn new(id: String, proxy: Vec<f64>, truth: Vec<f64>) -> Result<Self, Error> {
        let unusable = |(name, scores): (&str, &[f64])| {
            let index = scores.iter().position(|score| score.is_nan() || score.abs() > MAX_SCORE)?;
            Some(format!(
                "the {name} score at index {index} is {:e}, but must be finite and within ±{MAX_SCORE:e}",
                scores[index]
            ))
        };
        let cause = match (proxy.len(), truth.len()) {
            (a, b) if a != b => Some(format!("the scores differ in length: {a} proxy and {b} true")),
            (size, _) if size > MAX_CANDIDATES => {
                Some(format!("{size} candidates are over the limit of {MAX_CANDIDATES}"))
            }
            _ => [("proxy", &proxy[..]), ("true", &truth[..])].into_iter().find_map(unusable),
        };
        match cause {
            Some(cause) => Err(Error::data(format!("prompt {id:?}"), cause)),
            None => Ok(Self { id, named: true, proxy, truth, ungraded: Vec::new() }),
        }
    }
}

/// Where data came from, for a report's provenance and messages. It is not stored with statistics.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sources {
    pub(crate) inputs: Vec<InputFile>,
    /// `FILE:LINE` of the first candidate that lacks a score.
    pub(crate) first_skipped: Option<String>,
}

impl Sources {
    pub(crate) fn extend(&mut self, other: &Self) {
        self.inputs.extend_from_slice(&other.inputs);
        self.first_skipped = self.first_skipped.take().or_else(|| other.first_skipped.clone());
    }

    pub(crate) fn origin(&self) -> String {
        let names: Vec<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        if names.is_empty() { "the table".into() } else { names.join(", ") }
    }
}

/// Prompts, each with a pool of independently sampled candidates. Pools may differ in size.
///
/// Log every sample: removing repeats, or keeping only winners, biases the curve.
#[derive(Debug, Clone, Default)]
pub struct Table {
    pub(crate) prompts: Vec<Prompt>,
    pub(crate) rows_skipped: usize,
    pub(crate) sources: Sources,
}

impl Table {
    /// Reads a log in any form that [`trimtab_core::data`] reads: one candidate a row, or in JSON and Parquet also one
    /// prompt a row with lists of scores.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>, columns: &Columns, progress: &mut dyn Progress) -> Result<Self, Error> {
        Self::from_file(log::open(path.as_ref())?, columns, progress)
    }

    pub(crate) fn from_file(file: DataFile, columns: &Columns, progress: &mut dyn Progress) -> Result<Self, Error> {
        let names =
            Names { id: &columns.prompt, scores: &[&columns.proxy, &columns.truth], texts: &[], keeps_rows: false };
        let Log { pools, rows_skipped, first_skipped, input } = Log::read(file, names, progress)?;
        let prompts = pools.into_iter().map(|pool| {
            let [proxy, truth] = pool.scores.try_into().expect("two columns were asked for");
            Prompt { id: pool.id, named: pool.named, proxy, truth, ungraded: pool.ungraded }
        });
        Ok(Self { prompts: prompts.collect(), rows_skipped, sources: Sources { inputs: vec![input], first_skipped } })
    }

    /// A table from each prompt's id, proxy scores and true rewards. The id decides the prompt's held-out fold.
    ///
    /// # Errors
    /// The proxy scores and the true rewards are not as many, or one is out of range.
    pub fn from_prompts(
        prompts: impl IntoIterator<Item = (impl ToString, impl Into<Vec<f64>>, impl Into<Vec<f64>>)>,
    ) -> Result<Self, Error> {
        let prompts =
            prompts.into_iter().map(|(id, proxy, truth)| Prompt::new(id.to_string(), proxy.into(), truth.into()));
        Ok(Self { prompts: prompts.collect::<Result<_, _>>()?, ..Self::default() })
    }

    /// Adds another shard's prompts. [`Config::repeated_ids`] says what an id in both means.
    pub fn append(&mut self, other: Self) {
        self.prompts.extend(other.prompts);
        self.rows_skipped += other.rows_skipped;
        self.sources.extend(&other.sources);
    }

    /// The prompts in the order of their ids, so that the order of a file's rows changes no sum. One that was never
    /// graded is left out.
    pub(crate) fn sorted(&self) -> Vec<&Prompt> {
        let mut prompts: Vec<_> =
            self.prompts.iter().filter(|prompt| !prompt.proxy.is_empty() || prompt.ungraded.is_empty()).collect();
        prompts.sort_by_key(|prompt| &prompt.id);
        prompts
    }

    /// The table with its repeated ids and its gaps resolved as `config` says.
    pub(crate) fn settled(&self, config: &Config) -> Result<Cow<'_, Self>, Error> {
        let fault = |cause: String| Error::data(self.sources.origin(), cause);
        let mut hashes = HashSet::new();
        if !self.sources.inputs.iter().all(|input| hashes.insert(&input.sha256)) {
            return Err(fault(Error::CountedTwice.to_string()));
        }

        let mut table = Cow::Borrowed(self);
        let mut ids = HashSet::new();
        let repeated = self.prompts.iter().find(|prompt| prompt.named && !ids.insert(&prompt.id));
        match (repeated, config.repeated_ids) {
            (Some(prompt), None) => {
                return Err(fault(format!(
                    "the prompt id {} is in two shards; give the setting `repeated_ids` as pool if they hold more \
                     candidates for one prompt, or as apart if they are different prompts",
                    excerpt(&prompt.id)
                )));
            }
            (Some(_), Some(RepeatedIds::Pool)) => table.to_mut().pool_by_id(),
            _ => {}
        }

        if table.prompts.iter().any(|prompt| !prompt.ungraded.is_empty()) {
            match config.missing_true {
                Some(MissingTrue::Reward(reward)) => table.to_mut().fill_gaps(reward),
                Some(MissingTrue::Skip) => {}
                None => gaps::check_spread(&table.prompts).map_err(fault)?,
            }
        }
        match table.prompts.iter().find(|prompt| prompt.proxy.len() > MAX_CANDIDATES) {
            Some(prompt) => {
                Err(fault(format!("prompt {} is over the limit of {MAX_CANDIDATES} candidates", excerpt(&prompt.id))))
            }
            None => Ok(table),
        }
    }

    fn pool_by_id(&mut self) {
        let mut places = HashMap::new();
        for prompt in std::mem::take(&mut self.prompts) {
            let end = self.prompts.len();
            let place = if prompt.named { *places.entry(prompt.id.clone()).or_insert(end) } else { end };
            match self.prompts.get_mut(place) {
                Some(first) => {
                    first.proxy.extend(prompt.proxy);
                    first.truth.extend(prompt.truth);
                    first.ungraded.extend(prompt.ungraded);
                }
                None => self.prompts.push(prompt),
            }
        }
    }

    fn fill_gaps(&mut self, reward: f64) {
        for prompt in &mut self.prompts {
            self.rows_skipped -= prompt.ungraded.len();
            prompt.proxy.append(&mut prompt.ungraded);
            prompt.truth.resize(prompt.proxy.len(), reward);
        }
        // That line may have been one of these.
        self.sources.first_skipped = None;
    }
}
