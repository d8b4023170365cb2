//! Estimates with their uncertainty.

use serde::{Deserialize, Serialize};

/// The normal quantile of a 95% interval.
pub const Z: f64 = 1.96;

/// A count of cases among some trials, with the 95% Wilson interval of its share.
///
/// ```
/// let rate = trimtab_core::intervals::Rate::of([false; 32]);
/// assert_eq!((rate.count, rate.total, rate.low), (0, 32, 0.0));
/// assert!((rate.high - 0.107).abs() < 1e-3);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// The cases.
    pub count: usize,
    /// The trials.
    pub total: usize,
    /// The interval's lower end; 0 without trials.
    pub low: f64,
    /// Its upper end; 1 without trials.
    pub high: f64,
}

impl Rate {
    /// The rate of true among `trials`.
    pub fn of(trials: impl IntoIterator<Item = bool>) -> Self {
        let (count, total) = trials.into_iter().fold((0, 0), |(k, n), case| (k + usize::from(case), n + 1));
        Self::counted(count, total)
    }

    /// The rate of `count` cases, which are at most `total`.
    pub fn counted(count: usize, total: usize) -> Self {
        let (k, n) = (count as f64, total as f64);
        let end = |sign: f64| (k + Z * Z / 2.0 + sign * Z * (k * (n - k) / n + Z * Z / 4.0).sqrt()) / (n + Z * Z);
        let (low, high) = (if count == 0 { 0.0 } else { end(-1.0) }, if count == total { 1.0 } else { end(1.0) });
        Self { count, total, low, high }
    }
}

/// How much more often something holds under one condition than under another, on the same items.
///
/// ```
/// let gap = trimtab_core::intervals::Gap::between([(true, false); 6].into_iter().chain([(true, true); 4]));
/// assert_eq!(gap.gap, 0.6);
/// assert!((gap.p - 2.0 / 64.0).abs() < 1e-12);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// The first condition's share, less the second's; 0 without items.
    pub gap: f64,
    /// The lower end of Agresti and Min's 95% interval.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
    /// The two-sided p-value of the exact McNemar test.
    pub p: f64,
}

impl Gap {
    /// From each item's outcome under the two conditions.
    pub fn between(pairs: impl IntoIterator<Item = (bool, bool)>) -> Self {
        Self::of_differences(pairs.into_iter().map(|(first, second)| f64::from(first) - f64::from(second)))
    }

    /// From each item's value under the first condition less that under the second, where values lie from 0 to 1. Unless
    /// every difference is -1, 0 or 1, `p` is the normal approximation to a test that flips their signs.
    pub fn of_differences(differences: impl IntoIterator<Item = f64>) -> Self {
        let differences: Vec<_> = differences.into_iter().collect();
        let count = |wanted: f64| differences.iter().filter(|&&difference| difference == wanted).count();
        let (gained, lost) = (count(1.0), count(-1.0));
        let sum = differences.iter().fold(0.0, |sum, difference| sum + difference);
        let squares: f64 = differences.iter().map(|difference| difference * difference).sum();
        let p = if gained + lost + count(0.0) == differences.len() {
            2.0 * fair_coin_tail(gained + lost, gained.min(lost))
        } else {
            libm::erfc(sum.abs() / (2.0 * squares).sqrt())
        };
        let padded = differences.len() as f64 + 2.0;
        let reach = Z * (squares + 1.0 - sum * sum / padded).sqrt();
        Self {
            gap: sum / differences.len().max(1) as f64,
            low: ((sum - reach) / padded).max(-1.0),
            high: ((sum + reach) / padded).min(1.0),
            p: p.min(1.0),
        }
    }
}

/// The chance of at most `heads` in so many `tosses`. Each term is found as a logarithm, since 2^-tosses underflows.
fn fair_coin_tail(tosses: usize, heads: usize) -> f64 {
    let mut log_term = -(tosses as f64) * std::f64::consts::LN_2;
    let mut tail = log_term.exp();
    for count in 1..=heads {
        log_term += ((tosses - count + 1) as f64 / count as f64).ln();
        tail += log_term.exp();
    }
    tail
}

/// The mean of independent values and its standard error, which is NaN for fewer than two.
pub fn mean_with_error(values: &[f64]) -> (f64, f64) {
    let n = values.len() as f64;
    let mean = values.iter().sum::<f64>() / n;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n * (n - 1.0))).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_has_scipys_p_value_and_the_interval_of_a_table_with_half_an_item_added_to_each_cell() {
        // From `scipy.stats.binomtest(gained, gained + lost)`.
        for (gained, lost, same, p) in [(2, 9, 30, 0.0654296875), (0, 0, 5, 1.0), (1000, 1100, 0, 0.030720707864242)] {
            let kinds = [((true, false), gained), ((false, true), lost), ((true, true), same)];
            let found = Gap::between(kinds.into_iter().flat_map(|(pair, count)| vec![pair; count]));
            let (b, c, n) = (gained as f64 + 0.5, lost as f64 + 0.5, (gained + lost + same + 2) as f64);
            let error = ((b + c) - (b - c).powi(2) / n).sqrt() / n;
            assert!((found.p / p - 1.0).abs() < 1e-9, "{found:?}");
            assert!((found.low - ((b - c) / n - 1.96 * error)).abs() < 1e-12, "{found:?}");
            assert!((found.high - ((b - c) / n + 1.96 * error)).abs() < 1e-12, "{found:?}");
        }
    }

    #[test]
    fn each_end_of_an_interval_is_the_share_that_the_score_test_just_rejects() {
        for (count, total) in [(1, 2), (20, 32), (3, 1000)] {
            let rate = Rate::of((0..total).map(|trial| trial < count));
            let (k, n) = (f64::from(count), f64::from(total));
            let z = |share: f64| (k - n * share) / (n * share * (1.0 - share)).sqrt();
            assert!((z(rate.low) - 1.96).abs() < 1e-9 && (z(rate.high) + 1.96).abs() < 1e-9, "{rate:?}");
        }
        assert_eq!(Rate::of([]), Rate { count: 0, total: 0, low: 0.0, high: 1.0 });
        assert_eq!(mean_with_error(&[1.0, 3.0]), (2.0, 1.0));
    }
}
