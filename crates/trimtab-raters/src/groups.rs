//! Whether a group agrees within itself more than it agrees with the rest.

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::agreement::{Count, Sums};
use crate::deals::{correct, test, true_members};
use crate::lanes::{Lanes, Run, runs_of};
use crate::split::Study;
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

/// A group's sums, in one pass over the ratings.
fn sums_of(items: &[Vec<Run>], members: &[Lanes], values: usize) -> Sums {
    pulp::Arch::new().dispatch(Summing { items, members, values })
}

/// The work of [`sums_of`]. A closure of this size would not be compiled for the CPU's widest vectors.
struct Summing<'a> {
    items: &'a [Vec<Run>],
    members: &'a [Lanes],
    values: usize,
}

impl pulp::WithSimd for Summing<'_> {
    type Output = Sums;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> Sums {
        let mut sums = Sums::new(self.values);
        let mut counts = vec![Count { value: 0, own: Lanes::ZERO, all: 0.0 }; self.values];
        for runs in self.items {
            for (count, run) in counts.iter_mut().zip(runs) {
                *count = Count { value: run.value, own: run.count(self.members), all: run.raters.len() as f64 };
            }
            sums.add(&counts[..runs.len()]);
        }
        sums
    }
}

/// Measures the agreement of all raters, and that of each group within itself and with the rest.
///
/// ```no_run
/// use trimtab_raters::{Config, Layout, Profiles, Ratings, Silent, groups};
///
/// let config = Config::default().by(["region"]);
/// let ratings = Ratings::read("ratings.csv", &Layout::default(), &config, &mut Silent)?;
/// let profiles = Profiles::read("profiles.csv", &Layout::default())?;
/// for one in groups(&ratings, &profiles, &config, &mut Silent)?.groups {
///     println!("{} differs: {}", one.group.name, one.significance.differs());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    let values = &ratings.values;
    let gap = |sums: &Sums, lane| Some(sums.alpha(lane, values, config.level)? - sums.xrr(lane, values, config.level)?);
    let mut groups = Vec::new();
    for split in &splits {
        let items = runs_of(split);
        let gaps = |members: &[Lanes]| {
            let sums = sums_of(&items, members, values.len());
            std::array::from_fn(|lane| gap(&sums, lane))
        };
        for (place, significance) in test(split, gaps, config, progress)?.into_iter().enumerate() {
            let sums = sums_of(&items, &true_members(split, place), values.len());
            let alpha = sums.alpha(0, values, config.level);
            let xrr = sums.xrr(0, values, config.level);
            let index = alpha.zip(xrr.filter(|&xrr| xrr > 0.0)).map(|(alpha, xrr)| alpha / xrr);
            let group = split.groups[place].clone();
            groups.push(Agreement { group, alpha, xrr, gap: gap(&sums, 0), index, significance });
        }
    }
    correct(groups.iter_mut().map(|group| &mut group.significance));
    let everyone = study.everyone();
    let alpha = sums_of(&runs_of(&everyone), &true_members(&everyone, 0), values.len()).alpha(0, values, config.level);
    Ok(GroupsReport {
        header: study.header("groups", &splits, None),
        counts: study.counts(),
        level: config.level,
        alpha,
        groups,
    })
}
