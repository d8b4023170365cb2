//! Candidates scored by the proxy and by the truth.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use trimtab_core::data::DataFile;
use trimtab_core::progress::Progress;
use trimtab_core::report::InputFile;

use crate::log::{self, Log, Names};
use crate::{Error, MAX_CANDIDATES, MAX_SCORE};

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
    /// Whether the id is the user's, and not a line number.
    named: bool,
    pub(crate) proxy: Vec<f64>,
    pub(crate) truth: Vec<f64>,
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
            None => Ok(Self { id, named: true, proxy, truth }),
        }
    }
}

/// Where data came from, for a report's provenance and messages. It is not stored with statistics.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sources {
    pub(crate) inputs: Vec<InputFile>,
    /// `FILE:LINE` of the first candidate that lacks a score.
    pub(crate) first_skipped: Option<String>,
    /// The first prompt that was seen twice.
    pub(crate) repeated: Option<String>,
}

impl Sources {
    pub(crate) fn extend(&mut self, other: &Self) {
        self.inputs.extend_from_slice(&other.inputs);
        self.first_skipped = self.first_skipped.take().or_else(|| other.first_skipped.clone());
        self.repeated = self.repeated.take().or_else(|| other.repeated.clone());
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
    prompts: Vec<Prompt>,
    pub(crate) rows_skipped: usize,
    sources: Sources,
}

impl Table {
    /// Reads a log in any form that [`trimtab_core::data`] reads: one candidate a row, or in JSON and Parquet also one
    /// prompt a row with lists of scores.
    pub fn read(path: impl AsRef<Path>, columns: &Columns, progress: &mut dyn Progress) -> Result<Self, Error> {
        Self::from_file(log::open(path.as_ref())?, columns, progress)
    }

    pub(crate) fn from_file(file: DataFile, columns: &Columns, progress: &mut dyn Progress) -> Result<Self, Error> {
        let names = Names { id: &columns.prompt, scores: &[&columns.proxy, &columns.truth], texts: &[] };
        let Log { pools, rows_skipped, first_skipped, input } = Log::read(file, names, progress)?;
        let prompts = pools.into_iter().map(|pool| {
            let [proxy, truth] = pool.scores.try_into().expect("two columns were asked for");
            Prompt { id: pool.id, named: pool.named, proxy, truth }
        });
        Ok(Self {
            prompts: prompts.collect(),
            rows_skipped,
            sources: Sources { inputs: vec![input], first_skipped, repeated: None },
        })
    }

    /// A table from each prompt's id, proxy scores and true rewards. The id decides the prompt's held-out fold.
    pub fn from_prompts(
        prompts: impl IntoIterator<Item = (impl ToString, impl Into<Vec<f64>>, impl Into<Vec<f64>>)>,
    ) -> Result<Self, Error> {
        let prompts =
            prompts.into_iter().map(|(id, proxy, truth)| Prompt::new(id.to_string(), proxy.into(), truth.into()));
        Ok(Self { prompts: prompts.collect::<Result<_, _>>()?, ..Self::default() })
    }

    /// Adds another shard's prompts. A prompt that is in both counts twice, and the report warns of it.
    pub fn append(&mut self, other: Self) {
        self.prompts.extend(other.prompts);
        self.rows_skipped += other.rows_skipped;
        self.sources.extend(&other.sources);
    }

    /// The prompts in the order of their ids, so that the order of a file's rows changes no sum.
    pub(crate) fn sorted(&self) -> Vec<&Prompt> {
        let mut prompts: Vec<_> = self.prompts.iter().collect();
        prompts.sort_by_key(|prompt| &prompt.id);
        prompts
    }

    pub(crate) fn sources(&self) -> Sources {
        let mut seen = HashSet::new();
        let repeated = self.prompts.iter().find(|prompt| prompt.named && !seen.insert(&prompt.id));
        Sources { repeated: repeated.map(|prompt| prompt.id.chars().take(80).collect()), ..self.sources.clone() }
    }
}
