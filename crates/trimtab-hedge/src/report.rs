//! The tuner's findings, and how they follow from [`Stats`].

use ndarray::ArrayView1;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use trimtab_core::report::{Header, Provenance};

use crate::evidence::{Evidence, MIN_PROMPTS};
use crate::uncertainty::{LEVEL, largest};
use crate::{Config, Error, Method, Policy, Stats};

pub(crate) const FORMAT: &str = "trimtab.hedge/1";

/// What the tuner found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.hedge/1`. Its warnings say what limits the findings.
    #[serde(flatten)]
    pub header: Header,
    /// The family that was tuned.
    pub method: Method,
    /// N, the most candidates drawn. The report says nothing of more.
    pub n: usize,
    /// The prompts behind every point of the curve.
    pub prompts: usize,
    /// Their candidates.
    pub candidates: usize,
    /// Prompts left out for having fewer than N candidates.
    pub prompts_dropped: usize,
    /// Candidates left out for lacking a score.
    pub rows_skipped: usize,
    /// Every grid point, from the least selection to the most. For Soft Best-of-n these are at n = N.
    pub curve: Vec<Point>,
    /// The first point whose true reward is the highest, up to rounding. Being a maximum, it flatters. For Soft
    /// Best-of-n it may be at a smaller n, and then is not in `curve`.
    pub best: Point,
    /// What tuning earns on prompts that it did not see, by five-fold cross-validation. `None` below 30 prompts.
    pub held_out: Option<f64>,
    /// How much that is above a single draw. `None` without `held_out`, or if the grid has no point without selection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain: Option<Gain>,
    /// Whether selecting hardest earns less.
    pub hacking: Hacking,
    /// The policy at the best point.
    pub policy: Policy,
}

trimtab_core::impl_report!(Report);

/// One policy's expected results, as means over the prompts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// `n`, `mu` or `lambda`.
    #[serde(serialize_with = "serialize_value", deserialize_with = "deserialize_value")]
    pub value: f64,
    /// For Soft Best-of-n, the number drawn if that is less than N. `kl` is then an upper bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub n: Option<usize>,
    /// The true reward of the pick.
    #[serde(rename = "true")]
    pub truth: f64,
    /// Its standard error. `None` for a single prompt.
    pub se: Option<f64>,
    /// The lower edge of a band that holds the whole curve with 95% confidence. `None` where the p-value is.
    pub low: Option<f64>,
    /// The upper edge.
    pub high: Option<f64>,
    /// The proxy of the pick.
    pub proxy: f64,
    /// The KL divergence from the unselected model, in nats. An upper bound for `bon` and `bop` if proxies tie.
    pub kl: f64,
}

/// The tuned policy's held-out reward, less that of one draw on the same prompts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gain {
    /// The mean difference.
    pub value: f64,
    /// The lower end of its paired 95% interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// The test of whether the last grid point is worse than an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hacking {
    /// The true reward at the best point, less that at the last.
    pub drop: f64,
    /// The chance of such a drop on a flat curve; at least 1e-4. `None` is no verdict: there are fewer
    /// than 30 prompts, or the true reward too seldom differs within one. A warning says which.
    pub p_value: Option<f64>,
    /// Whether `p_value` is at most 0.05.
    pub detected: bool,
}

/// A value of `n`, `mu` or `lambda`. JSON has no infinity, so that is `"inf"`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parameter(pub(crate) f64);

impl Serialize for Parameter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            f64::INFINITY => serializer.serialize_str("inf"),
            whole if whole == f64::from(whole as u32) => serializer.serialize_u32(whole as u32),
            value => serializer.serialize_f64(value),
        }
    }
}

impl<'de> Deserialize<'de> for Parameter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let number = if value == "inf" { Some(f64::INFINITY) } else { value.as_f64() };
        number.map(Self).ok_or_else(|| serde::de::Error::custom("expected a number or \"inf\""))
    }
}

fn serialize_value<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    Parameter(*value).serialize(serializer)
}

fn deserialize_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Parameter::deserialize(deserializer)?.0)
}

/// Differences on a curve up to this size count as rounding.
fn tolerance(curve: ArrayView1<f64>) -> f64 {
    let (top, bottom) = (largest(curve), curve.fold(f64::INFINITY, |bottom, &value| bottom.min(value)));
    1e-6 * (top - bottom) + 1e-12 * top.abs().max(bottom.abs())
}

/// The first point at the maximum. The paper seeks a root of the slope instead, but on data there may be none, or
/// several, or one at a minimum.
pub(crate) fn scan(curve: ArrayView1<f64>) -> usize {
    let enough = largest(curve) - tolerance(curve);
    curve.iter().position(|&value| value >= enough).expect("a curve is finite")
}

impl Stats {
    /// The findings for all prompts so far. `seed` drives the band and the p-value.
    ///
    /// # Errors
    /// No prompt has been kept.
    pub fn report(&self, seed: u64) -> Result<Report, Error> {
        let (grid, sums) = (&self.curves.grid, &self.sums);
        if sums.prompts == 0 {
            return Err(Error::data(
                self.sources.origin(),
                format!("no prompt has {} candidates; lower the setting `n`", grid.n),
            ));
        }
        let pairs = sums.prompts as f64 * (sums.prompts - 1) as f64;
        let last = sums.truth[grid.points() - 1];
        let evidence = Evidence::new(self, seed);
        let p_value = evidence.as_ref().ok().map(|evidence| {
            let falls = evidence.drop > tolerance(sums.truth.view());
            if falls { evidence.p_value() } else { 1.0 }
        });
        let point = |place: usize| {
            let (value, n) = grid.at(place);
            let se = (sums.prompts > 1).then(|| (sums.squares[place] / pairs).sqrt());
            let (low, high) = se.zip(evidence.as_ref().ok()).map(|(se, evidence)| evidence.band(place, se)).unzip();
            Point { value, n, truth: sums.truth[place], se, low, high, proxy: sums.proxy[place], kl: sums.kl[place] }
        };
        let best_place = scan(sums.truth.view());
        let best = point(best_place);
        let tuned = self.tuned_by_fold().filter(|_| sums.prompts >= MIN_PROMPTS);
        let held_out = tuned.as_ref().map(|tuned| self.held_out(tuned));
        let Config { missing_true, repeated_ids, .. } = self.settings;
        let settings = Config { seed, missing_true, repeated_ids, ..self.config() };
        let provenance = Provenance::new(&self.sources.inputs, &settings);
        let warnings = self.warnings(held_out.is_some()).into_iter().chain(evidence.as_ref().err().cloned());
        Ok(Report {
            header: Header::new(FORMAT, seed, self.started, provenance).with_warnings(warnings),
            method: grid.method,
            n: grid.n,
            prompts: sums.prompts,
            candidates: sums.candidates,
            prompts_dropped: sums.prompts_dropped,
            rows_skipped: sums.rows_skipped,
            best,
            held_out,
            gain: tuned.and_then(|tuned| self.gain(&tuned)),
            hacking: Hacking { drop: best.truth - last, p_value, detected: p_value.is_some_and(|p| p <= LEVEL) },
            policy: grid.policy(best_place)?,
            curve: (grid.smaller.len()..grid.points()).map(point).collect(),
        })
    }

    fn warnings(&self, has_held_out: bool) -> Vec<String> {
        let (sums, sources, n) = (&self.sums, &self.sources, self.curves.grid.n);
        let mut warnings = Vec::new();
        if sums.rows_skipped > 0 {
            let first = sources.first_skipped.as_ref().map_or(String::new(), |place| format!(", the first at {place}"));
            warnings
                .push(format!("candidates skipped for an empty proxy or true reward: {}{first}", sums.rows_skipped));
        }
        if sums.prompts_dropped > 0 {
            warnings.push(format!("prompts dropped for having fewer than {n} candidates: {}", sums.prompts_dropped));
        }
        if sums.prompts >= MIN_PROMPTS && !has_held_out {
            warnings.push("there is no held-out estimate, because every prompt's id falls into the same fold".into());
        }
        if self.curves.grid.method == Method::SoftBestOfN && self.curves.grid.smaller.is_empty() {
            warnings.push(format!("these statistics hold only n = {n}; tune their logs again to try a smaller n too"));
        }
        warnings
    }
}
