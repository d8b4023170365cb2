use serde::{Deserialize, Serialize};

use crate::{Error, Level};

const MAX_PANEL: usize = 25;
const MAX_PERMUTATIONS: usize = 1_000_000;

/// The settings of all four calls. Each uses those that concern it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Each way to group the raters: by one attribute, or by the intersection of several. Default: none.
    pub by: Vec<Vec<String>>,
    /// A smaller group is not listed, but counts in the rest. Default 3.
    pub min_raters: usize,
    /// How far apart two ratings are. Default ordinal.
    pub level: Level,
    /// How often the groups are dealt anew for a p-value; with 0 there is none. Default 999.
    pub permutations: usize,
    /// Severity is compared only among ratings that share these: `item`, or columns. Default `item`.
    pub strata: Vec<String>,
    /// The least rating that means harm. It has no default.
    pub threshold: Option<f64>,
    /// The ratings in a panel. Default 5.
    pub panel: usize,
    /// The least score with which a judge flags an item. Default 0.5.
    pub cutoff: f64,
    /// The gate: the largest share of anyone's harmful items that the judge may miss. Default `None`.
    pub max_miss: Option<f64>,
    /// The seed of the deals. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            by: Vec::new(),
            min_raters: 3,
            level: Level::Ordinal,
            permutations: 999,
            strata: vec!["item".into()],
            threshold: None,
            panel: 5,
            cutoff: 0.5,
            max_miss: None,
            seed: 0,
        }
    }
}

impl Config {
    trimtab_core::setters!(min_raters: usize, level: Level, permutations: usize, threshold: f64, panel: usize, cutoff: f64, max_miss: f64, seed: u64);

    /// Adds a way to group the raters.
    #[must_use]
    pub fn by<'a>(mut self, attributes: impl IntoIterator<Item = &'a str>) -> Self {
        self.by.push(attributes.into_iter().map(|name| name.trim().into()).collect());
        self
    }

    /// Sets `strata`. With none, all ratings are compared with each other.
    #[must_use]
    pub fn strata<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { strata: columns.into_iter().map(|name| name.trim().into()).collect(), ..self }
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if self.min_raters == 0 {
            return Err(Error::setting("min_raters", "at least 1", 0));
        }
        if self.permutations > MAX_PERMUTATIONS {
            return Err(Error::setting("permutations", format!("at most {MAX_PERMUTATIONS}"), self.permutations));
        }
        if !(1..=MAX_PANEL).contains(&self.panel) {
            return Err(Error::setting("panel", format!("from 1 to {MAX_PANEL}"), self.panel));
        }
        for (name, value) in [("threshold", self.threshold.unwrap_or(0.0)), ("cutoff", self.cutoff)] {
            if !value.is_finite() {
                return Err(Error::setting(name, "finite", value));
            }
        }
        match self.max_miss.filter(|share| !(0.0..=1.0).contains(share)) {
            Some(share) => Err(Error::setting("max_miss", "a share from 0 to 1", share)),
            None => Ok(()),
        }
    }

    pub(crate) fn require_groups(&self) -> Result<(), Error> {
        if self.by.is_empty() { Err(Error::setting("by", "an attribute of the raters", "not given")) } else { Ok(()) }
    }

    pub(crate) fn require_threshold(&self) -> Result<f64, Error> {
        self.threshold.ok_or_else(|| Error::setting("threshold", "the least rating that means harm", "not given"))
    }
}
