//! Krippendorff's alpha within a group, and the cross-replication reliability (XRR) between it and the rest.

use serde::{Deserialize, Serialize};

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

/// One group's sums over items. Tables have a row and a column for each value, so any level can be applied afterwards.
#[derive(Debug, Clone)]
pub(crate) struct Sums {
    /// Pairs of the group's ratings of one item, each item weighing as many as it has. With the counts of those items.
    within: Vec<f64>,
    paired: Vec<f64>,
    /// Pairs of one rating from the group and one from the rest, likewise. With each side's counts of those items.
    across: Vec<f64>,
    own: Vec<f64>,
    others: Vec<f64>,
}

/// The counts by value that a side gave one item, and their sum.
pub(crate) type Side<'a> = (&'a [f64], f64);

impl Sums {
    pub(crate) fn new(values: usize) -> Self {
        let (table, counts) = (vec![0.0; values * values], vec![0.0; values]);
        Self { within: table.clone(), paired: counts.clone(), across: table, own: counts.clone(), others: counts }
    }

    /// Adds `times` of the group's ratings of one `value`, given what the group and everyone gave their item.
    #[inline]
    pub(crate) fn add(&mut self, value: usize, times: f64, (own, own_total): Side, (all, total): Side) {
        let rest_total = total - own_total;
        let [is_paired, is_shared] = [own_total > 1.0, rest_total > 0.0].map(|holds| times * f64::from(holds));
        let within = is_paired / (own_total - 1.0).max(1.0);
        let share = times / own_total;
        let across = share * total / rest_total.max(1.0);
        self.paired[value] += is_paired;
        self.own[value] += is_shared;
        let size = own.len();
        let (pairs, crossings) = (&mut self.within[value * size..][..size], &mut self.across[value * size..][..size]);
        let (all, others) = (&all[..size], &mut self.others[..size]);
        for other in 0..size {
            let rest = all[other] - own[other];
            pairs[other] += within * own[other];
            crossings[other] += across * rest;
            others[other] += share * rest;
        }
    }

    fn add_item(&mut self, own: &[f64], all: &[f64]) {
        let (own_total, total) = (own.iter().sum(), all.iter().sum());
        for (value, &times) in own.iter().enumerate().filter(|(_, times)| **times > 0.0) {
            self.add(value, times, (own, own_total), (all, total));
        }
    }

    pub(crate) fn alpha(&self, values: &[f64], level: Level) -> Option<f64> {
        let [observed, expected] =
            disagreements(&self.within, [&self.paired; 2], &positions(&self.paired, values, level), level);
        (expected > 0.0).then(|| 1.0 - (self.paired.iter().sum::<f64>() - 1.0) * observed / expected)
    }

    pub(crate) fn xrr(&self, values: &[f64], level: Level) -> Option<f64> {
        let both: Vec<_> = self.own.iter().zip(&self.others).map(|(own, others)| own + others).collect();
        let [observed, expected] =
            disagreements(&self.across, [&self.own, &self.others], &positions(&both, values, level), level);
        let [own, others] = [&self.own, &self.others].map(|counts| counts.iter().sum::<f64>());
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
    for (a, row) in pairs.chunks(positions.len().max(1)).enumerate() {
        for (b, weight) in row.iter().enumerate() {
            let distance =
                if level == Level::Nominal { f64::from(a != b) } else { (positions[a] - positions[b]).powi(2) };
            sums[0] += weight * distance;
            sums[1] += first[a] * second[b] * distance;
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
    sums_of(counts.iter().map(|item| (item.as_ref(), item.as_ref().to_vec())), values).alpha(values, level)
}

/// The agreement between two sides on the same items, on the scale of [`alpha`].
///
/// # Panics
/// If the sides' items or counts are not as many.
pub fn xrr(first: &[impl AsRef<[f64]>], second: &[impl AsRef<[f64]>], values: &[f64], level: Level) -> Option<f64> {
    assert_eq!(first.len(), second.len(), "both sides have each item");
    let both = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a + b).collect();
    sums_of(first.iter().zip(second).map(|(a, b)| (a.as_ref(), both(a.as_ref(), b.as_ref()))), values)
        .xrr(values, level)
}

fn sums_of<'a>(items: impl Iterator<Item = (&'a [f64], Vec<f64>)>, values: &[f64]) -> Sums {
    let mut sums = Sums::new(values.len());
    for (own, all) in items {
        assert!(own.len() == values.len() && all.len() == values.len(), "a count for each value");
        sums.add_item(own, &all);
    }
    sums
}
