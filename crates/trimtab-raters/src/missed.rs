//! The items that a group would flag, where a panel drawn from the rest would not.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;

use crate::split::Study;
use crate::{Config, Counts, Error, Group, Profiles, Ratings};

const ROUNDING: f64 = 1e-9;
const LISTED_FROM: f64 = 0.5;
/// Ratings on no common grid give a panel so many sums that listing them would not end.
const MAX_SUMS: usize = 200_000;

/// An item that a group would flag alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MissedItem {
    /// Its id.
    pub item: String,
    /// The chance that a panel from the group flags it, and one from the rest does not.
    pub chance: f64,
}

/// What the rest would miss of one group's view. Noise alone makes both sums positive, so read them together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Misses {
    /// Who they are.
    #[serde(flatten)]
    pub group: Group,
    /// The items with a full panel on both sides.
    pub items: usize,
    /// How many of those the group alone is expected to flag.
    pub expected: f64,
    /// How many the rest alone are.
    pub reverse: f64,
    /// Those with a chance of at least a half, the highest first.
    pub missed: Vec<MissedItem>,
}

/// The result of [`missed`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MissedReport {
    /// The format is `trimtab.raters-missed/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The size of the table.
    #[serde(flatten)]
    pub counts: Counts,
    /// In the order of the config's `by`, and by name within each.
    pub groups: Vec<Misses>,
}

trimtab_core::impl_report!(MissedReport);

/// The exact chance that a panel, drawn without replacement, has a mean of at least the threshold.
struct Panels<'a> {
    values: &'a [f64],
    size: usize,
    threshold: f64,
    known: HashMap<Vec<usize>, f64>,
}

impl Panels<'_> {
    /// From the count of each value.
    fn chance(&mut self, counts: Vec<usize>) -> Result<f64, Error> {
        if let Some(&chance) = self.known.get(&counts) {
            return Ok(chance);
        }
        // By the ratings taken and their sum: that sum, and the ways to get there. Sums that differ by rounding are one.
        let mut ways = BTreeMap::from([((0, 0), (0.0, 1.0))]);
        for (&value, &count) in self.values.iter().zip(&counts).filter(|(_, count)| **count > 0) {
            let mut next = BTreeMap::new();
            for (&(taken, _), &(sum, mut number)) in &ways {
                for more in 0..=count.min(self.size - taken) {
                    let sum: f64 = sum + more as f64 * value;
                    let key = (taken + more, ((sum * 1e3 / ROUNDING).round() + 0.0).to_bits());
                    next.entry(key).or_insert((sum, 0.0)).1 += number;
                    number *= (count - more) as f64 / (more + 1) as f64;
                }
                if next.len() > MAX_SUMS {
                    return Err(Error::data(
                        "the ratings",
                        "a panel of them has too many possible sums; round them first",
                    ));
                }
            }
            ways = next;
        }
        let full = || ways.iter().filter(|((taken, _), _)| *taken == self.size).map(|(_, ways)| ways);
        let flagging = full().filter(|(sum, _)| sum / self.size as f64 >= self.threshold - ROUNDING);
        let chance =
            flagging.fold(0.0, |total, (_, number)| total + number) / full().map(|(_, number)| number).sum::<f64>();
        Ok(*self.known.entry(counts).or_insert(chance))
    }
}

/// Finds for each group the items that a panel of its own would flag, and one from the rest would not.
///
/// # Errors
/// The config needs a `threshold`, and a `by` as for [`groups`](crate::groups).
pub fn missed(
    ratings: &Ratings,
    profiles: &Profiles,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<MissedReport, Error> {
    config.require_groups()?;
    let study = Study::new(ratings, profiles, config)?;
    let mut panels = Panels {
        values: &ratings.values,
        size: config.panel,
        threshold: config.require_threshold()?,
        known: HashMap::new(),
    };
    let splits = study.splits_by_item()?;
    let mut groups = Vec::new();
    for split in &splits {
        for (seat, group) in split.groups.iter().enumerate() {
            progress.update(Step::new("Drawing panels", seat, split.groups.len()))?;
            let mut misses = Misses { group: group.clone(), items: 0, expected: 0.0, reverse: 0.0, missed: Vec::new() };
            for item in split.strata() {
                let mut sides = [vec![0; ratings.values.len()], vec![0; ratings.values.len()]];
                item.iter().for_each(|rating| sides[usize::from(split.seats[rating.rater] != seat)][rating.value] += 1);
                if sides.iter().all(|counts| counts.iter().sum::<usize>() >= config.panel) {
                    let [own, rest] = sides.map(|counts| panels.chance(counts));
                    misses.add(&ratings.items.all[item[0].item], own?, rest?);
                }
            }
            misses.missed.sort_by(|a, b| b.chance.total_cmp(&a.chance));
            groups.push(misses);
        }
    }
    let mut header = study.header("missed", &splits, None);
    if let count @ 1.. = groups.iter().filter(|misses| misses.items == 0).count() {
        header.warn([format!(
            "groups with no item that has a full panel on both sides: {count}; lower the setting `panel`"
        )]);
    }
    Ok(MissedReport { header, counts: study.counts(), groups })
}

impl Misses {
    /// Adds an item, given the chance that each side flags it.
    fn add(&mut self, item: &str, own: f64, rest: f64) {
        let chance = own * (1.0 - rest);
        self.items += 1;
        self.expected += chance;
        self.reverse += rest * (1.0 - own);
        self.missed.extend((chance >= LISTED_FROM - ROUNDING).then(|| MissedItem { item: item.into(), chance }));
    }
}
