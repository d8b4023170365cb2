//! Estimates with their uncertainty.

use serde::{Deserialize, Serialize};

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
        const Z: f64 = 1.96;
        let (count, total) = trials.into_iter().fold((0, 0), |(k, n), case| (k + usize::from(case), n + 1));
        let (k, n) = (count as f64, total as f64);
        let end = |sign: f64| (k + Z * Z / 2.0 + sign * Z * (k * (n - k) / n + Z * Z / 4.0).sqrt()) / (n + Z * Z);
        let (low, high) = (if count == 0 { 0.0 } else { end(-1.0) }, if count == total { 1.0 } else { end(1.0) });
        Self { count, total, low, high }
    }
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
