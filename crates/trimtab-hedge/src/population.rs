//! Policies on an unlimited supply of candidates, whose proxy is taken as its quantile `u` in (0, 1).
//!
//! The pick then has a density `q(u)`: `n u^(n-1)` for Best-of-n, and a Poisson mixture of those for Best-of-Poisson.

/// Nodes `(u, ln u, weight)` for integrals over (0, 1): the trapezoid rule in `z = ln(-ln u)`. There every `u^n` is
/// the same smooth bump, shifted by `ln n`, so one rule resolves `q` however sharply it peaks at 1.
fn nodes(per_unit: i32) -> impl Iterator<Item = (f64, f64, f64)> {
    // Below -36, u would round to 1.
    (-36 * per_unit..=6 * per_unit).map(move |node| {
        let log = -(f64::from(node) / f64::from(per_unit)).exp();
        (log.exp(), log, -log * log.exp() / f64::from(per_unit))
    })
}

/// The KL divergence of Best-of-n from the unselected model, in nats.
pub(crate) fn best_of_n_kl(n: usize) -> f64 {
    (n as f64).ln() - 1.0 + 1.0 / n as f64
}

/// `∫ q ln q` for a policy that draws `first + k` candidates with chance `chances[k]`.
pub(crate) fn mixture_kl(first: usize, chances: &[f64]) -> f64 {
    if chances.len() == 1 {
        return best_of_n_kl(first);
    }
    let term = |(u, log, weight): (f64, f64, f64)| {
        let polynomial =
            chances.iter().enumerate().rfold(0.0, |sum, (k, chance)| sum * u + chance * (first + k) as f64);
        let q = polynomial * (log * (first - 1) as f64).exp();
        if q > 0.0 { weight * q * q.ln() } else { 0.0 }
    };
    nodes(6).map(term).sum::<f64>().max(0.0)
}

/// The families whose best parameter [`root`] finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// Best-of-n, with `n` taken as a real number.
    BestOfN,
    /// Best-of-Poisson without a cap.
    BestOfPoisson,
}

impl Family {
    /// The derivative of `q(u)` in the parameter: the paper's `q ψ`.
    fn slope(self, parameter: f64, u: f64, log: f64) -> f64 {
        match self {
            Self::BestOfN => (1.0 + parameter * log) * ((parameter - 1.0) * log).exp(),
            Self::BestOfPoisson => ((parameter * u + 1.0) * (u - 1.0) + u) * (parameter * (u - 1.0)).exp(),
        }
    }
}

/// HedgeTune for a known true reward `g(u)` at the proxy's quantile `u`: the parameter in `range` at which the
/// expected true reward stops rising, by bisection.
///
/// `None` unless that reward rises at the start of the range and falls at its end, or if `g` is not finite inside
/// (0, 1). A jump in `g` limits the result to about three digits. On data, use [`tune`](crate::tune).
///
/// ```
/// use trimtab_hedge::{Family, root};
///
/// let n = root(Family::BestOfN, |u| u.powi(12) * (1.0 - u), 1.0..1000.0).expect("a peak");
/// assert!((n - 156_f64.sqrt()).abs() < 1e-9);
/// assert_eq!(root(Family::BestOfN, |u| u, 1.0..1000.0), None);
/// ```
pub fn root(family: Family, g: impl Fn(f64) -> f64, range: std::ops::Range<f64>) -> Option<f64> {
    let (mut low, mut high) = (range.start, range.end);
    if !(0.0 <= low && low < high && high.is_finite()) {
        return None;
    }
    let weighted: Vec<_> = nodes(1024).map(|(u, log, weight)| (u, log, weight * g(u))).collect();
    // The slope of the expected reward, and the most that rounding may have added to it.
    let slope = |parameter: f64| {
        let terms = weighted.iter().map(|&(u, log, reward)| reward * family.slope(parameter, u, log));
        terms.fold((0.0, 0.0), |(sum, noise), term| (sum + term, noise + (1e-12 + 1e-15 * parameter) * term.abs()))
    };
    let ((first, first_noise), (last, last_noise)) = (slope(low), slope(high));
    if !(first > first_noise && last < -last_noise) {
        return None;
    }
    while high - low > 1e-13 * high.max(1.0) {
        let middle = low.midpoint(high);
        *(if slope(middle).0 > 0.0 { &mut low } else { &mut high }) = middle;
    }
    Some(low.midpoint(high))
}
