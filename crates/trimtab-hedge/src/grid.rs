//! The policies that the tuner tries, and the defaults that follow from the data.

use crate::config::POINTS;
use crate::table::Prompt;
use crate::{Config, Error, Method, Policy};

const DEFAULT_SOFT_DRAWS: usize = 16;
/// Soft Best-of-n tries every `lambda` at each smaller n up to this one. Above it, only an infinite one.
pub(crate) const MAX_SMALLER_SOFT_DRAWS: usize = 32;

/// The policies that a curve runs over.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grid {
    pub(crate) method: Method,
    pub(crate) n: usize,
    pub(crate) values: Vec<f64>,
    /// For Soft Best-of-n, the policies that draw fewer than `n`, as their n and lambda in rising order. A curve has
    /// their points first, and then those of `values`.
    pub(crate) smaller: Vec<(usize, f64)>,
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
        let smaller = if config.method == Method::SoftBestOfN { smaller_policies(n, &values) } else { Vec::new() };
        Ok(Self { method: config.method, n, values, smaller })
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
        Config { method: self.method, n: Some(self.n), grid, ..Config::default() }
    }

    /// Whether the method, N and values are the same, but for a last digit that a reader of JSON may have rounded.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-14 * a.min(*b);
        (self.method, self.n, self.values.len()) == (other.method, other.n, other.values.len())
            && self.values.iter().zip(&other.values).all(is_close)
    }

    pub(crate) fn points(&self) -> usize {
        self.smaller.len() + self.values.len()
    }

    /// The value of the parameter at a point, and its n if that is smaller than N.
    pub(crate) fn at(&self, place: usize) -> (f64, Option<usize>) {
        match self.smaller.get(place) {
            Some(&(n, lambda)) => (lambda, Some(n)),
            None => (self.values[place - self.smaller.len()], None),
        }
    }

    /// The places of the points on which the band and the test are computed. The last point is among them.
    pub(crate) fn test_points(&self) -> Vec<usize> {
        let mut sizes: Vec<_> = geometric(self.n).map(|n| n.round() as usize).collect();
        sizes.dedup();
        if self.values.len() > POINTS {
            return sizes.iter().map(|n| n - 1).collect();
        }
        let is_tested = |&place: &usize| match self.at(place) {
            (lambda, Some(n)) => Some(&lambda) == self.values.last() && sizes.contains(&n),
            (_, None) => true,
        };
        (0..self.points()).filter(is_tested).collect()
    }

    pub(crate) fn policy(&self, place: usize) -> Result<Policy, Error> {
        let (value, smaller_n) = self.at(place);
        match self.method {
            Method::BestOfN => Policy::best_of_n(place + 1),
            Method::SoftBestOfN => Policy::soft_best_of_n(smaller_n.unwrap_or(self.n), value),
            Method::BestOfPoisson => Policy::best_of_poisson(value, Some(self.n)),
        }
    }
}

/// A single draw stands for every policy that does not select.
fn smaller_policies(most: usize, lambdas: &[f64]) -> Vec<(usize, f64)> {
    let policies = (2..most).flat_map(|n| lambdas.iter().map(move |&lambda| (n, lambda)));
    let tried = policies.filter(|&(n, lambda)| lambda > 0.0 && (n <= MAX_SMALLER_SOFT_DRAWS || lambda.is_infinite()));
    [(1, lambdas[0])].into_iter().chain(tried).collect()
}

/// From 1 to `n` in equal ratios. libm's `pow` gives the same bits everywhere, so shards from any platform merge.
fn geometric(n: usize) -> impl Iterator<Item = f64> {
    (0..POINTS).map(move |step| libm::pow(n as f64, step as f64 / (POINTS - 1) as f64))
}

/// The most candidates that nine prompts in ten have, unless a few short pools would cut the curve to under half.
fn usual_size(prompts: &[&Prompt]) -> usize {
    let mut sizes: Vec<_> = prompts.iter().map(|prompt| prompt.proxy.len()).collect();
    sizes.sort_unstable();
    let had_by = |tenths: usize| sizes.get(sizes.len() - (tenths * sizes.len()).div_ceil(10)).copied().unwrap_or(0);
    let (by_most, median) = (had_by(9), had_by(5));
    if median > 2 * by_most { median } else { by_most }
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
