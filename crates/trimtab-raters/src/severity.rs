//! Whether a group rates higher or lower than the rest.

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::deals::{correct, test, true_members};
use crate::lanes::{LANES, Lanes, Run, runs_of};
use crate::split::Study;
use crate::{Config, Counts, Error, Group, Profiles, Ratings, Significance};

/// One group's severity.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Severity {
    /// Who they are.
    #[serde(flatten)]
    pub group: Group,
    /// The chance that one of its ratings is above one from the rest in the same stratum, with ties as half. It is `None`
    /// if no stratum has both sides.
    pub higher: Option<f64>,
    /// Of that.
    #[serde(flatten)]
    pub significance: Significance,
}

/// The result of [`severity`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SeverityReport {
    /// The format is `trimtab.raters-severity/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The size of the table.
    #[serde(flatten)]
    pub counts: Counts,
    /// The strata's columns joined by commas, or `none`.
    pub strata: String,
    /// In the order of the config's `by`, and by name within each.
    pub groups: Vec<Severity>,
}

trimtab_core::impl_report!(SeverityReport);

/// A group with `a` ratings in a stratum is above the rest in as many pairs as its mid-ranks add up to, less `a²/2`. That
/// is Mann and Whitney's count. Strata with both sides weigh as many as they have ratings.
fn chances(strata: &[Vec<Run>], members: &[Lanes]) -> [Option<f64>; LANES] {
    let [higher, weight] = pulp::Arch::new().dispatch(Ranking { strata, members });
    std::array::from_fn(|lane| (weight.0[lane] > 0.0).then(|| higher.0[lane] / weight.0[lane]))
}

/// The work of [`chances`], which gives the weighted sum of the strata's chances, and the sum of their weights.
struct Ranking<'a> {
    strata: &'a [Vec<Run>],
    members: &'a [Lanes],
}

impl pulp::WithSimd for Ranking<'_> {
    type Output = [Lanes; 2];

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> [Lanes; 2] {
        let mut higher = Lanes::ZERO;
        let mut weight = Lanes::ZERO;
        for runs in self.strata {
            let mut own = Lanes::ZERO;
            let mut ranks = Lanes::ZERO;
            let mut total = 0.0;
            for run in runs {
                let count = run.count(self.members);
                own += count;
                ranks += count * Lanes::all(total + run.raters.len() as f64 / 2.0);
                total += run.raters.len() as f64;
            }
            let pairs = own * (Lanes::all(total) - own);
            let above = ranks - own * own * Lanes::all(0.5);
            higher += (Lanes::all(total) * above / pairs).where_positive(pairs);
            weight += Lanes::all(total).where_positive(pairs);
        }
        [higher, weight]
    }
}

/// Measures how often each group's ratings are above those of the rest.
///
/// # Errors
/// The config needs a `by`, as for [`groups`](crate::groups), and its `strata` must be known columns.
pub fn severity(
    ratings: &Ratings,
    profiles: &Profiles,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<SeverityReport, Error> {
    config.require_groups()?;
    let study = Study::new(ratings, profiles, config)?;
    let splits = study.splits(&config.strata)?;
    let mut groups = Vec::new();
    for split in &splits {
        let strata = runs_of(split);
        let tests = test(split, |members| chances(&strata, members), config, progress)?;
        for (place, significance) in tests.into_iter().enumerate() {
            let higher = chances(&strata, &true_members(split, place))[0];
            groups.push(Severity { group: split.groups[place].clone(), higher, significance });
        }
    }
    correct(groups.iter_mut().map(|group| &mut group.significance));
    let strata = if config.strata.is_empty() { "none".into() } else { config.strata.join(",") };
    Ok(SeverityReport { header: study.header("severity", &splits, None), counts: study.counts(), strata, groups })
}
