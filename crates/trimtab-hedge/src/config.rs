//! The tuner's settings, and the grid that they give.

use serde::{Deserialize, Serialize};

use crate::policy::check_parameter;
use crate::report::Parameter;
use crate::table::Prompt;
use crate::{Error, MAX_CANDIDATES, Method, Policy};

/// The largest `n` at which Soft Best-of-n is tuned. Its integral takes time in proportion to `n`.
pub const MAX_SOFT_DRAWS: usize = 1024;
const DEFAULT_SOFT_DRAWS: usize = 16;
/// The most points in a grid of `mu` or `lambda`, and in the hacking test.
const POINTS: usize = 64;

/// The settings of the tuner.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Default [`Method::BestOfN`].
    pub method: Method,
    /// N, the most candidates drawn; at least 2. Prompts with fewer are left out. Default `None`: the most that
    /// nine prompts in ten have, and for Soft Best-of-n at most 16.
    pub n: Option<usize>,
    /// From 2 to 64 increasing values of `mu` or `lambda`. Default `None`: 64 values of `mu` from 0 to N - 1, or 15
    /// of `lambda` from 0 to infinity that follow the proxy's spread.
    #[serde(with = "optional_values")]
    pub grid: Option<Vec<f64>>,
    /// The seed of the draws behind the band and the p-value. Default 0.
    pub seed: u64,
}

impl Config {
    trimtab_core::setters!(method: Method, n: usize, grid: Vec<f64>, seed: u64);

    /// Checks the ranges of the settings.
    pub fn check(&self) -> Result<(), Error> {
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

/// The policies that a curve runs over.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grid {
    pub(crate) method: Method,
    pub(crate) n: usize,
    pub(crate) values: Vec<f64>,
}

impl Grid {
    /// The grid of a config that leaves nothing to the data.
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        config.check()?;
        let missing = |name| Error::setting(name, "given, since there is no table to derive it from", "missing");
        let n = config.n.ok_or_else(|| missing("n"))?;
        let values = match (&config.grid, config.method) {
            (Some(values), _) => values.clone(),
            (None, Method::BestOfN) => (1..=n).map(|n| n as f64).collect(),
            (None, Method::BestOfPoisson) => geometric(n).map(|draws| draws - 1.0).collect(),
            (None, Method::SoftBestOfN) => return Err(missing("grid")),
        };
        Ok(Self { method: config.method, n, values })
    }

    /// Fills in from the prompts what the config leaves open. `origin` names them in an error.
    pub(crate) fn fitted(config: &Config, prompts: &[&Prompt], origin: &str) -> Result<Self, Error> {
        config.check()?;
        let soft = config.method == Method::SoftBestOfN;
        let n = config.n.unwrap_or_else(|| usual_size(prompts).min(if soft { DEFAULT_SOFT_DRAWS } else { usize::MAX }));
        if n < 2 {
            let several = prompts.iter().filter(|prompt| prompt.proxy.len() > 1).count();
            let advice =
                if several == 0 { "check the prompt column" } else { "to use only those, give the setting `n`" };
            let cause = format!("only {several} of {} prompts have 2 or more candidates; {advice}", prompts.len());
            return Err(Error::data(origin, cause));
        }
        let mut config = config.clone().n(n);
        if soft && config.grid.is_none() {
            let spread =
                proxy_spread(prompts.iter().filter(|prompt| prompt.proxy.len() >= n).map(|prompt| &prompt.proxy[..]));
            let steps = (-4..=8).map(|half_power| libm::exp2(f64::from(half_power) / 2.0) / spread);
            config.grid = Some([0.0].into_iter().chain(steps).chain([f64::INFINITY]).collect());
        }
        Self::new(&config)
    }

    /// The config that gives this grid on any data.
    pub(crate) fn config(&self) -> Config {
        let grid = (self.method != Method::BestOfN).then(|| self.values.clone());
        Config { method: self.method, n: Some(self.n), grid, seed: 0 }
    }

    /// The places of the points on which the band and the test are computed. The last point is among them.
    pub(crate) fn test_points(&self) -> Vec<usize> {
        if self.values.len() <= POINTS {
            return (0..self.values.len()).collect();
        }
        let mut places: Vec<_> = geometric(self.n).map(|n| n.round() as usize - 1).collect();
        places.dedup();
        places
    }

    pub(crate) fn policy(&self, place: usize) -> Result<Policy, Error> {
        match self.method {
            Method::BestOfN => Policy::best_of_n(place + 1),
            Method::SoftBestOfN => Policy::soft_best_of_n(self.n, self.values[place]),
            Method::BestOfPoisson => Policy::best_of_poisson(self.values[place], Some(self.n)),
        }
    }
}

/// From 1 to `n` in equal ratios. libm's `pow` gives the same bits everywhere, so shards from any platform merge.
fn geometric(n: usize) -> impl Iterator<Item = f64> {
    (0..POINTS).map(move |step| libm::pow(n as f64, step as f64 / (POINTS - 1) as f64))
}

/// The most candidates that nine prompts in ten have.
fn usual_size(prompts: &[&Prompt]) -> usize {
    let mut sizes: Vec<_> = prompts.iter().map(|prompt| prompt.proxy.len()).collect();
    sizes.sort_unstable();
    sizes.get(sizes.len() - (9 * sizes.len()).div_ceil(10)).copied().unwrap_or(0)
}

/// The root of the mean variance within a prompt, or 1 if that is 0.
fn proxy_spread<'a>(pools: impl Iterator<Item = &'a [f64]>) -> f64 {
    let variance = |pool: &[f64]| {
        // Sorted, the order of rows changes no digit. Measured from one score, equal ones have a variance of exactly 0.
        let mut pool = pool.to_vec();
        pool.sort_unstable_by(f64::total_cmp);
        let offsets: ndarray::Array1<f64> = pool.iter().map(|score| score - pool[0]).collect();
        offsets.var(0.0)
    };
    let variances: ndarray::Array1<f64> = pools.map(variance).collect();
    variances.mean().filter(|&mean| mean > 0.0).map_or(1.0, f64::sqrt)
}
