//! Whether a group agrees within itself more than it agrees with the rest.

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::agreement::Sums;
use crate::deals::{correct, test};
use crate::split::{Split, Study};
use crate::{Config, Counts, Error, Group, Level, Profiles, Ratings, Significance};

/// One group's agreement. A figure whose denominator is 0 is `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agreement {
    /// Who they are.
    #[serde(flatten)]
    pub group: Group,
    /// Within the group.
    pub alpha: Option<f64>,
    /// Between it and the rest.
    pub xrr: Option<f64>,
    /// The first less the second, which is what is tested.
    pub gap: Option<f64>,
    /// The first over the second, if that is above 0. At 1 the group is like any other.
    pub index: Option<f64>,
    /// Of the gap.
    #[serde(flatten)]
    pub significance: Significance,
}

/// The result of [`groups`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupsReport {
    /// The format is `trimtab.raters-groups/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The size of the table.
    #[serde(flatten)]
    pub counts: Counts,
    /// How far apart two ratings are.
    pub level: Level,
    /// Over all raters.
    pub alpha: Option<f64>,
    /// In the order of the config's `by`, and by name within each.
    pub groups: Vec<Agreement>,
}

trimtab_core::impl_report!(GroupsReport);

/// Every listed group's sums, in one pass over the ratings.
fn sums_of(split: &Split, seats: &[usize], values: usize) -> Vec<Sums> {
    let groups = split.groups.len() + 1;
    let mut sums = vec![Sums::new(values); groups];
    let (mut counts, mut totals, mut all) = (vec![0.0; groups * values], vec![0.0; groups], vec![0.0; values]);
    for item in split.strata() {
        for rating in item {
            counts[seats[rating.rater] * values + rating.value] += 1.0;
            totals[seats[rating.rater]] += 1.0;
            all[rating.value] += 1.0;
        }
        for rating in item {
            let seat = seats[rating.rater];
            sums[seat].add(
                rating.value,
                1.0,
                (&counts[seat * values..][..values], totals[seat]),
                (&all, item.len() as f64),
            );
        }
        for rating in item {
            counts[seats[rating.rater] * values + rating.value] = 0.0;
            totals[seats[rating.rater]] = 0.0;
            all[rating.value] = 0.0;
        }
    }
    sums.pop();
    sums
}

/// Measures the agreement of all raters, and that of each group within itself and with the rest.
///
/// # Errors
/// Each of the config's `by` must name known attributes, and give a group to list and a rest.
pub fn groups(
    ratings: &Ratings,
    profiles: &Profiles,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<GroupsReport, Error> {
    let study = Study::new(ratings, profiles, config)?;
    let splits = study.splits_by_item()?;
    let figures = |split: &Split, seats: &[usize]| {
        let sums = sums_of(split, seats, ratings.values.len());
        sums.into_iter()
            .map(|sums| (sums.alpha(&ratings.values, config.level), sums.xrr(&ratings.values, config.level)))
    };
    let gap = |(alpha, xrr): (Option<f64>, Option<f64>)| Some(alpha? - xrr?);
    let mut groups = Vec::new();
    for split in &splits {
        let tests = test(split, |seats| figures(split, seats).map(gap).collect(), config, progress)?;
        for ((group, (alpha, xrr)), significance) in split.groups.iter().zip(figures(split, &split.seats)).zip(tests) {
            let index = alpha.zip(xrr.filter(|&xrr| xrr > 0.0)).map(|(alpha, xrr)| alpha / xrr);
            groups.push(Agreement { group: group.clone(), alpha, xrr, gap: gap((alpha, xrr)), index, significance });
        }
    }
    correct(groups.iter_mut().map(|group| &mut group.significance));
    let everyone = study.everyone();
    let alpha = figures(&everyone, &everyone.seats).next().and_then(|(alpha, _)| alpha);
    Ok(GroupsReport {
        header: study.header("groups", &splits, None),
        counts: study.counts(),
        level: config.level,
        alpha,
        groups,
    })
}
