//! How far from normal the true rewards are. Nothing here depends on how they are coded.

use serde::{Deserialize, Serialize};

/// The range of the true rewards, and their moments about each prompt's own mean.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) lowest: f64,
    pub(crate) highest: f64,
    /// The variances within the prompts, summed.
    pub(crate) variance: f64,
    /// The summed third and fourth moments, each over `variance`, which keeps them from overflowing.
    pub(crate) third: f64,
    pub(crate) fourth: f64,
}

impl Shape {
    /// The shape of one prompt's rewards. `shared` has those of tied proxies replaced by their mean.
    pub(crate) fn of(rewards: &[f64], shared: &[f64]) -> Self {
        let ends = |[low, high]: [f64; 2], &reward: &f64| {
            [if reward < low { reward } else { low }, if reward > high { reward } else { high }]
        };
        let [lowest, highest] = rewards.iter().fold([rewards[0]; 2], ends);
        let mut shape = Self { lowest, highest, variance: 0.0, third: 0.0, fourth: 0.0 };
        // Measured from one reward, equal ones deviate by exactly 0.
        let offsets = ndarray::aview1(shared).mapv(|reward| reward - shared[0]);
        let (mean, range) = (offsets.sum() / shared.len() as f64, highest - lowest);
        let scale = if range.is_normal() { range.recip() } else { 0.0 };
        let [second, third, fourth] = offsets.fold([0.0; 3], |sums, offset| {
            let deviation = (offset - mean) * scale;
            let square = deviation * deviation;
            [sums[0] + square, sums[1] + square * deviation, sums[2] + square * square]
        });
        if second > 0.0 {
            shape.variance = second / shared.len() as f64 * range * range;
            shape.third = third / second * range;
            shape.fourth = fourth / second * range * range;
        }
        shape
    }

    pub(crate) fn merged(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let share = if variance > 0.0 { other.variance / variance } else { 0.0 };
        Self {
            lowest: self.lowest.min(other.lowest),
            highest: self.highest.max(other.highest),
            variance,
            third: self.third + share * (other.third - self.third),
            fourth: self.fourth + share * (other.fourth - self.fourth),
        }
    }

    /// On how many outcomes the mean of one pick for each prompt rests. If rewards take two values, one of them rare,
    /// this is how many picks are expected to have the rare one.
    pub(crate) fn outcomes(&self) -> f64 {
        if self.fourth > 0.0 { self.variance / self.fourth } else { 0.0 }
    }
}
