//! Splitting a job's items among processes, and joining their reports again.
//!
//! ```
//! use trimtab_core::shard::Shard;
//!
//! let shard: Shard = "1/3".parse()?;
//! assert_eq!(shard.of("abcde".chars()).collect::<String>(), "be");
//! # Ok::<(), String>(())
//! ```

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use crate::report::{Header, Report};

/// Settings that say where a process found its server, and may differ from shard to shard.
const LOCAL_SETTINGS: [&str; 2] = ["endpoint", "against_endpoint"];

/// Shard `I/N` of a job has the items whose place, from 0, leaves `I` when divided by `N`. It may have none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// `None` unless `index` is below `count`.
    pub fn new(index: usize, count: usize) -> Option<Self> {
        (index < count).then_some(Self { index, count })
    }

    /// Its own of all the `items`.
    pub fn of<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().skip(self.index).step_by(self.count)
    }
}

/// The whole job, `0/1`.
impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shard = text.split_once('/').and_then(|(index, count)| Self::new(index.parse().ok()?, count.parse().ok()?));
        shard.ok_or_else(|| "a shard is I/N, with I counted from 0 and below N, such as 0/4".into())
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A report that can be made from those of its shards.
pub trait Merge: Report {
    /// Joins the reports of every shard of one job, which come in order. The error is a cause.
    ///
    /// # Errors
    /// The shards do not fit together.
    fn join(header: Header, shards: Vec<Self>) -> Result<Self, String>;
}

/// The report of the whole job, from those of its shards in any order. Each comes with a name for messages.
///
/// # Errors
/// A shard that is missing or repeated, or whose model, data, settings or seed are not those of the others.
pub fn merge<R: Merge>(mut reports: Vec<(PathBuf, R)>) -> Result<R, Error> {
    let shard_of = |(path, report): &(PathBuf, R)| {
        report.header().shard.ok_or_else(|| Error::file(path, "this is the report of a whole run, and of no shard"))
    };
    reports.sort_by_key(|(_, report)| report.header().shard.map(|shard| shard.index));
    let shards: Vec<_> = reports.iter().map(shard_of).collect::<Result<_, _>>()?;
    let Some((first_path, first)) = reports.first() else { return Err(Error::Shards("there are none".into())) };
    let expected = job_of(first.header());
    for (path, report) in &reports {
        if let Some(what) = difference(&expected, &job_of(report.header())) {
            return Err(Error::file(path, format!("this shard differs from {} in its {what}", first_path.display())));
        }
    }
    if let Some(place) = shards.windows(2).position(|pair| pair[0] == pair[1]) {
        let cause = format!("shard {} is repeated: {} has it too", shards[place], reports[place].0.display());
        return Err(Error::file(&reports[place + 1].0, cause));
    }
    let count = shards[0].count;
    if let Some(index) = (0..count).find(|&index| shards.get(index).is_none_or(|shard| shard.index != index)) {
        return Err(Error::Shards(format!("shard {index}/{count} is missing; {} of {count} are given", shards.len())));
    }

    let mut header = first.header().clone();
    header.shard = None;
    header.fingerprint = None;
    header.seconds = reports.iter().map(|(_, report)| report.header().seconds).sum();
    header.warn(reports.iter().flat_map(|(_, report)| report.header().warnings.clone()));
    R::join(header, reports.into_iter().map(|(_, report)| report).collect()).map_err(Error::Shards)
}

/// What all shards of a job share, by the words that a message has for it.
fn job_of(header: &Header) -> Vec<(String, Value)> {
    let provenance = &header.provenance;
    let data: Vec<_> = provenance.inputs.iter().map(|input| json!([input.sha256, input.columns])).collect();
    let fixed = [
        ("kind of report", json!(header.format)),
        ("number of shards", json!(header.shard.map(|shard| shard.count))),
        ("version of trimtab", json!(provenance.version)),
        ("model", json!([provenance.model, provenance.commit])),
        ("precision", json!(provenance.precision)),
        ("data files", json!(data)),
        ("seed", json!(header.seed)),
    ];
    let settings = provenance.settings.as_object().into_iter().flatten();
    let settings = settings.filter(|(name, _)| !LOCAL_SETTINGS.contains(&name.as_str()));
    let settings = settings.map(|(name, value)| (format!("setting `{name}`"), value.clone()));
    let weights = ("models' files".into(), json!(header.fingerprint));
    fixed.into_iter().map(|(what, value)| (what.into(), value)).chain(settings).chain([weights]).collect()
}

fn difference<'a>(first: &'a [(String, Value)], second: &'a [(String, Value)]) -> Option<&'a str> {
    let lacking =
        |one: &'a [(String, Value)], other: &[(String, Value)]| one.iter().find(|entry| !other.contains(entry));
    lacking(first, second).or_else(|| lacking(second, first)).map(|(what, _)| what.as_str())
}

/// The items of every shard in their first order. The error is a cause, for [`Merge::join`].
///
/// # Errors
/// The shards do not fit together.
pub fn interleave<T>(shards: impl IntoIterator<Item = Vec<T>>) -> Result<Vec<T>, String> {
    let mut shards: Vec<_> = shards.into_iter().map(Vec::into_iter).collect();
    let total = shards.iter().map(ExactSizeIterator::len).sum();
    let count = shards.len();
    let items: Option<_> = (0..total).map(|place| shards[place % count].next()).collect();
    items.ok_or_else(|| "a shard lacks some of its items".into())
}
