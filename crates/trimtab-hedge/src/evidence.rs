//! What statistics can say of hacking, and of the true curve.
//!
//! A Gaussian test and band take their width from the data. Where a reward is rare, a sample that happens to lack it
//! looks certain, so both also count the variance that the other hypothesis would bring, as Wilson's interval does.

use ndarray::Axis;

use crate::Stats;
use crate::stats::{Shape, Sums};
use crate::uncertainty::{Simulation, largest, simulate};

/// With fewer prompts, their mean is too far from normal for the band and the test.
pub(crate) const MIN_PROMPTS: usize = 30;
/// With fewer [outcomes](Shape::outcomes), not even a sample without any would be surprising.
const MIN_OUTCOMES: f64 = 5.0;

/// The test and the band of statistics that are enough for them.
pub(crate) struct Evidence<'a> {
    stats: &'a Stats,
    simulation: Simulation,
    /// How far the best tested point is above the last.
    pub(crate) drop: f64,
}

impl<'a> Evidence<'a> {
    /// If the statistics are not enough, the error says why.
    pub(crate) fn new(stats: &'a Stats, seed: u64) -> Result<Self, String> {
        check_enough(stats)?;
        let sums = &stats.sums;
        let (prompts, last) = (sums.prompts as f64, sums.truth.len() - 1);
        let drop = largest(sums.truth.select(Axis(0), &stats.test_points).view()) - sums.truth[last];
        // On a flat curve the last point would be higher by `drop`, and with rare successes it would vary more.
        let slope = sums.shape.map_or(0.0, |shape| shape.third.max(0.0) * leverage(stats, last));
        let covariance = &sums.comoments / (prompts * (prompts - 1.0));
        Ok(Self { stats, simulation: simulate(&covariance, drop, slope * drop / prompts, seed), drop })
    }

    pub(crate) fn p_value(&self) -> f64 {
        self.simulation.p_value
    }

    /// The band's edges at a point whose standard error is `se`.
    pub(crate) fn band(&self, place: usize, se: f64) -> (f64, f64) {
        let (mean, width) = (self.stats.sums.truth[place], self.simulation.half_width);
        let slope = self.stats.sums.shape.map_or(0.0, |shape| self.variance_slope(shape, place));
        // The distance d at which d² = width² (se² + slope d / prompts).
        let margin = |slope: f64| {
            let half = width * width * slope.max(0.0) / (2.0 * self.stats.sums.prompts as f64);
            half + half.hypot(width * se)
        };
        (mean - margin(-slope), mean + margin(slope))
    }

    /// How a prompt's variance at a point would grow with the mean. It is taken as a fixed share of
    /// `(highest - mean) (mean - lowest)`, the most that is possible, and that share is estimated with one more
    /// candidate from the far end of the range, since the sample may have none.
    fn variance_slope(&self, shape: Shape, place: usize) -> f64 {
        let sums = &self.stats.sums;
        let range = shape.highest - shape.lowest;
        if !(range * range).is_normal() {
            return 0.0;
        }
        let height = ((sums.truth[place] - shape.lowest) / range).clamp(0.0, 1.0);
        let found = sums.squares[place] / (range * range) + leverage(self.stats, place);
        let most = sums.prompts as f64 * height * (1.0 - height) + 1.0;
        (found / most).min(1.0) * (1.0 - 2.0 * height) * range
    }
}

/// About the largest weight that one candidate has in its prompt's value at a point. For Best-of-n that is n over the
/// pool's size, and `exp(KL + 1)` is just over n.
fn leverage(stats: &Stats, place: usize) -> f64 {
    let pool = stats.sums.candidates as f64 / stats.sums.prompts as f64;
    ((stats.sums.kl[place].max(0.0) + 1.0).exp() / pool).min(1.0)
}

fn check_enough(stats: &Stats) -> Result<(), String> {
    let sums = &stats.sums;
    if sums.prompts < MIN_PROMPTS {
        return Err(format!(
            "the band, the hacking test and the held-out estimate need {MIN_PROMPTS} prompts, but there are {}",
            sums.prompts
        ));
    }
    let Some(shape) = sums.shape else {
        return if seems_normal(sums) {
            Ok(())
        } else {
            Err("there is no band and no hacking test, because a true reward seems rare, and these statistics do not \
                 record how rare; tune their logs again"
                .into())
        };
    };
    let outcomes = shape.outcomes() / leverage(stats, sums.truth.len() - 1);
    if outcomes < MIN_OUTCOMES {
        return Err(format!(
            "there is no band and no hacking test, because the true reward too seldom differs within a prompt: the \
             hardest selection rests on {outcomes:.1} such outcomes, and {MIN_OUTCOMES} are needed; log more prompts"
        ));
    }
    Ok(())
}

/// Whether the Gaussian test holds uncorrected, for statistics that were stored without a shape.
fn seems_normal(sums: &Sums) -> bool {
    /// The most skew that the mean of the picks may have: that of 20 expected successes.
    const MAX_SQUARED_SKEW: f64 = 1.0 / 20.0;
    let (rate, last) = (sums.truth[0], sums.truth.len() - 1);
    if sums.binary {
        return (1.0 - 2.0 * rate).powi(2) <= MAX_SQUARED_SKEW * sums.prompts as f64 * rate * (1.0 - rate);
    }
    // One pick varies more than a pool's mean does, unless the picks happen to lack a rare value.
    sums.squares[last] > sums.squares[0] / 4.0
}
