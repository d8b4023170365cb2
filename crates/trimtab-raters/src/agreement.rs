//! Krippendorff's alpha within a group, and the cross-replication reliability (XRR) between it and the rest.

use serde::{Deserialize, Serialize};

use crate::lanes::Lanes;

/// How far apart two ratings are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// 1 unless they are equal.
    Nominal,
    /// The squared difference of their mid-ranks.
    #[default]
    Ordinal,
    /// Their squared difference.
    Interval,
}

/// How often a group and everyone gave an item one value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Count {
    pub(crate) value: usize,
    pub(crate) own: Lanes,
    pub(crate) all: f64,
}

/// One group's sums over items, in each deal. A table has a cell for each two different values, with the higher as its
/// row, so any level can be applied afterwards.
#[derive(Debug, Clone)]
pub(crate) struct Sums {
    /// The table of pairs of the group's ratings of one item. Each item weighs as many as it has.
    within: Vec<Lanes>,
    /// The group's counts on the items that have such a pair.
    paired: Vec<Lanes>,
    /// The table of pairs of one rating from the group and one from the rest, weighed likewise.
    across: Vec<Lanes>,
    /// The group's counts and those of the rest, on the items that both rated.
    own: Vec<Lanes>,
    others: Vec<Lanes>,
}

/// Where a row of a table starts.
#[inline(always)]
fn row_start(value: usize) -> usize {
    value * value.saturating_sub(1) / 2
}

fn lane_of(sums: &[Lanes], lane: usize) -> Vec<f64> {
    sums.iter().map(|sum| sum.0[lane]).collect()
}

impl Sums {
    pub(crate) fn new(values: usize) -> Self {
        let table = vec![Lanes::ZERO; row_start(values)];
        let counts = vec![Lanes::ZERO; values];
        Self { within: table.clone(), paired: counts.clone(), across: table, own: counts.clone(), others: counts }
    }

    /// Adds an item, from its counts by rising value.
    #[inline(always)]
    pub(crate) fn add(&mut self, counts: &[Count]) {
        let mut own_total = Lanes::ZERO;
        let mut total = 0.0;
        for count in counts {
            own_total += count.own;
            total += count.all;
        }
        let partners = own_total - Lanes::all(1.0);
        let crossings = own_total * (Lanes::all(total) - own_total);
        // A cell stands for a pair in both orders.
        let within = (Lanes::all(2.0) / partners).where_positive(partners);
        let across = (Lanes::all(total) / crossings).where_positive(crossings);
        for (place, high) in counts.iter().enumerate() {
            let rest = Lanes::all(high.all) - high.own;
            self.paired[high.value] += high.own.where_positive(partners);
            self.own[high.value] += high.own.where_positive(crossings);
            self.others[high.value] += rest.where_positive(crossings);
            for low in &counts[..place] {
                let cell = row_start(high.value) + low.value;
                self.within[cell] += within * high.own * low.own;
                self.across[cell] += across * (high.own * (Lanes::all(low.all) - low.own) + rest * low.own);
            }
        }
    }

    pub(crate) fn alpha(&self, lane: usize, values: &[f64], level: Level) -> Option<f64> {
        let paired = lane_of(&self.paired, lane);
        let positions = positions(&paired, values, level);
        let [observed, expected] = disagreements(&lane_of(&self.within, lane), [&paired; 2], &positions, level);
        (expected > 0.0).then(|| 1.0 - (paired.iter().sum::<f64>() - 1.0) * observed / expected)
    }

    pub(crate) fn xrr(&self, lane: usize, values: &[f64], level: Level) -> Option<f64> {
        let own = lane_of(&self.own, lane);
        let others = lane_of(&self.others, lane);
        let both: Vec<_> = own.iter().zip(&others).map(|(own, others)| own + others).collect();
        let positions = positions(&both, values, level);
        let [observed, expected] = disagreements(&lane_of(&self.across, lane), [&own, &others], &positions, level);
        let [own, others] = [own, others].map(|counts| counts.iter().sum::<f64>());
        (expected > 0.0).then(|| 1.0 - observed / (own + others) / (expected / (own * others)))
    }
}

/// Where each value lies: at its mid-rank among `counts` on an ordinal scale, and else at itself.
fn positions(counts: &[f64], values: &[f64], level: Level) -> Vec<f64> {
    let mut below = 0.0;
    let rank = |count: &f64| {
        below += count;
        below - count / 2.0
    };
    if level == Level::Ordinal { counts.iter().map(rank).collect() } else { values.to_vec() }
}

/// The summed distance of the `pairs`, and that of all pairs between two sides' counts.
fn disagreements(pairs: &[f64], [first, second]: [&[f64]; 2], positions: &[f64], level: Level) -> [f64; 2] {
    let mut sums = [0.0; 2];
    for high in 0..positions.len() {
        for low in 0..high {
            let distance = if level == Level::Nominal { 1.0 } else { (positions[high] - positions[low]).powi(2) };
            sums[0] += pairs[row_start(high) + low] * distance;
            sums[1] += (first[high] * second[low] + first[low] * second[high]) * distance;
        }
    }
    sums
}

/// Krippendorff's alpha: 1 for perfect agreement, and 0 for that of chance. Each item has a count for each of the rising
/// `values`. It is `None` if the ratings of items with several do not vary.
///
/// ```
/// use trimtab_raters::{Level, alpha};
///
/// assert_eq!(alpha(&[[2.0, 0.0], [0.0, 3.0]], &[0.0, 1.0], Level::Nominal), Some(1.0));
/// ```
///
/// # Panics
/// If an item has not one count for each value.
pub fn alpha(counts: &[impl AsRef<[f64]>], values: &[f64], level: Level) -> Option<f64> {
    sums_of(counts.iter().map(|item| (item.as_ref(), item.as_ref().to_vec())), values).alpha(0, values, level)
}

/// The agreement between two sides on the same items, on the scale of [`alpha`].
///
/// # Panics
/// If the sides' items or counts are not as many.
pub fn xrr(first: &[impl AsRef<[f64]>], second: &[impl AsRef<[f64]>], values: &[f64], level: Level) -> Option<f64> {
    assert_eq!(first.len(), second.len(), "both sides have each item");
    let both = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a + b).collect();
    sums_of(first.iter().zip(second).map(|(a, b)| (a.as_ref(), both(a.as_ref(), b.as_ref()))), values)
        .xrr(0, values, level)
}

fn sums_of<'a>(items: impl Iterator<Item = (&'a [f64], Vec<f64>)>, values: &[f64]) -> Sums {
    let mut sums = Sums::new(values.len());
    for (own, all) in items {
        assert!(own.len() == values.len() && all.len() == values.len(), "a count for each value");
        let count = |value: usize| Count { value, own: Lanes::all(own[value]), all: all[value] };
        sums.add(&(0..values.len()).filter(|&value| all[value] > 0.0).map(count).collect::<Vec<_>>());
    }
    sums
}
