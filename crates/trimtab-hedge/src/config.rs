//! The tuner's settings.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::policy::check_parameter;
use crate::report::Parameter;
use crate::{Error, MAX_CANDIDATES, Method, MissingTrue};

/// The largest `n` at which Soft Best-of-n is tuned. Its integral takes time in proportion to `n`.
pub const MAX_SOFT_DRAWS: usize = 1024;
/// The most points in a grid of `mu` or `lambda`, and in the hacking test.
pub(crate) const POINTS: usize = 64;

/// What it means that two shards have the same prompt id. It parses from `pool` or `apart`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RepeatedIds {
    /// They hold more candidates for one prompt. Stored statistics cannot be pooled.
    Pool,
    /// They are different prompts, as when each shard numbers its own from 0.
    Apart,
}

impl FromStr for RepeatedIds {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "pool" => Ok(Self::Pool),
            "apart" => Ok(Self::Apart),
            _ => Err(Error::setting("repeated_ids", "pool or apart", name)),
        }
    }
}

/// The settings of the tuner.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Default [`Method::BestOfN`].
    pub method: Method,
    /// N, the most candidates drawn; at least 2. Prompts with fewer are left out. Default `None`: the most that
    /// nine prompts in ten have, or the median if that is over twice as many; for Soft Best-of-n at most 16.
    pub n: Option<usize>,
    /// From 2 to 64 increasing values of `mu` or `lambda`. Default `None`: 64 values of `mu` from 0 to N - 1, or 15
    /// of `lambda` from 0 to infinity that follow the proxy's spread.
    #[serde(with = "optional_values")]
    pub grid: Option<Vec<f64>>,
    /// The seed of the draws behind the band and the p-value. Default 0.
    pub seed: u64,
    /// What an empty true reward in a log means. Default `None`: gaps at random are skipped, and gaps that follow the
    /// proxy are an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_true: Option<MissingTrue>,
    /// What an id in two shards means. Default `None`: it is an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_ids: Option<RepeatedIds>,
}

impl Config {
    trimtab_core::setters!(method: Method, n: usize, grid: Vec<f64>, seed: u64);
    trimtab_core::setters!(missing_true: MissingTrue, repeated_ids: RepeatedIds);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        self.missing_true.map(MissingTrue::check).transpose()?;
        let most = if self.method == Method::SoftBestOfN { MAX_SOFT_DRAWS } else { MAX_CANDIDATES };
        if let Some(n) = self.n.filter(|n| !(2..=most).contains(n)) {
            return Err(Error::setting("n", format!("from 2 to {most} candidates for {}", self.method), n));
        }
        let Some(grid) = &self.grid else { return Ok(()) };
        if self.method == Method::BestOfN {
            return Err(Error::setting("grid", "left out for bon, which tries every n", "given"));
        }
        if !(2..=POINTS).contains(&grid.len()) {
            return Err(Error::setting("grid", format!("2 to {POINTS} values"), format!("a list of {}", grid.len())));
        }
        grid.iter().try_for_each(|&value| check_parameter("grid", self.method, value))?;
        if !grid.is_sorted_by(|a, b| a < b) {
            return Err(Error::setting("grid", "increasing", format!("{grid:?}")));
        }
        Ok(())
    }
}

pub(crate) mod optional_values {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Parameter;

    pub fn serialize<S: Serializer>(values: &Option<Vec<f64>>, serializer: S) -> Result<S::Ok, S::Error> {
        values.as_ref().map(|values| values.iter().copied().map(Parameter).collect::<Vec<_>>()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<f64>>, D::Error> {
        let values = Option::<Vec<Parameter>>::deserialize(deserializer)?;
        Ok(values.map(|values| values.iter().map(|value| value.0).collect()))
    }
}
