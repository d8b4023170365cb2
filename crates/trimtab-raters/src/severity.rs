//! Whether a group rates higher or lower than the rest.

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::deals::{correct, test};
use crate::split::{Split, Study};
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

/// Each stratum's raters, with the ratings below theirs and half of the equal ones. No deal changes those ranks.
fn ranked(split: &Split) -> Vec<Vec<(usize, f64)>> {
    let of_stratum = |stratum: &[crate::input::Rating]| {
        let mut values: Vec<_> = stratum.iter().map(|rating| rating.value).collect();
        values.sort_unstable();
        let rank = |own| {
            (values.partition_point(|&value| value < own) + values.partition_point(|&value| value <= own)) as f64 / 2.0
        };
        stratum.iter().map(|rating| (rating.rater, rank(rating.value))).collect()
    };
    split.strata().map(of_stratum).collect()
}

/// A group with `a` ratings in a stratum is above the rest in as many pairs as its ranks add up to, less `a²/2`. That is
/// Mann and Whitney's count, and strata weigh as many as they have ratings.
fn chances(strata: &[Vec<(usize, f64)>], seats: &[usize], listed: usize) -> Vec<Option<f64>> {
    let (mut sums, mut sizes) = (vec![[0.0; 2]; listed + 1], vec![0.0; listed + 1]);
    for stratum in strata {
        let total = stratum.len() as f64;
        stratum.iter().for_each(|(rater, _)| sizes[seats[*rater]] += 1.0);
        for &(rater, rank) in stratum {
            let (own, [higher, weight]) = (sizes[seats[rater]], &mut sums[seats[rater]]);
            let rest: f64 = total - own;
            let share = total / (own * rest.max(1.0));
            *higher += share * (rank - own / 2.0) * rest.min(1.0);
            *weight += share * rest;
        }
        stratum.iter().for_each(|(rater, _)| sizes[seats[*rater]] = 0.0);
    }
    sums[..listed].iter().map(|&[higher, weight]| (weight > 0.0).then(|| higher / weight)).collect()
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
        let strata = ranked(split);
        let figures = |seats: &[usize]| chances(&strata, seats, split.groups.len());
        let results =
            split.groups.iter().cloned().zip(figures(&split.seats)).zip(test(split, figures, config, progress)?);
        groups.extend(results.map(|((group, higher), significance)| Severity { group, higher, significance }));
    }
    correct(groups.iter_mut().map(|group| &mut group.significance));
    let strata = if config.strata.is_empty() { "none".into() } else { config.strata.join(",") };
    Ok(SeverityReport { header: study.header("severity", &splits, None), counts: study.counts(), strata, groups })
}
