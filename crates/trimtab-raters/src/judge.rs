//! Whose harmful items an automatic judge lets through.

use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;

use crate::split::{Split, Study};
use crate::{Config, Counts, Error, Group, Profiles, Ratings, Scores};

/// A judge against some raters' labels. An item's label is its most frequent rating, and of tied ones the highest.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Errors {
    /// The items with both a label and a score.
    pub items: usize,
    /// Kendall's tau-b between the two; `None` if either does not vary.
    pub tau: Option<f64>,
    /// The harmful items that were not flagged.
    pub misses: Rate,
    /// The other items that were.
    pub false_alarms: Rate,
}

impl Errors {
    /// Whether the judge misses more than this share.
    pub fn misses_over(&self, share: f64) -> bool {
        self.misses.count as f64 / self.misses.total as f64 > share
    }
}

/// A judge against one group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JudgedGroup {
    /// Who they are.
    #[serde(flatten)]
    pub group: Group,
    /// How the judge does by their labels.
    #[serde(flatten)]
    pub errors: Errors,
}

/// The result of [`judge`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JudgeReport {
    /// The format is `trimtab.raters-judge/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The size of the table.
    #[serde(flatten)]
    pub counts: Counts,
    /// Whether the judge is within `max_miss`, overall and in every listed group.
    pub passed: bool,
    /// Against all raters.
    pub overall: Errors,
    /// The rated items without a score.
    pub unjudged: usize,
    /// In the order of the config's `by`, and by name within each.
    pub groups: Vec<JudgedGroup>,
}

trimtab_core::impl_report!(JudgeReport, goal_met: |report| report.passed);

/// Kendall's tau-b of labels, which are places below `values`, against scores. It goes through the scores in rising
/// order, with a count of the labels so far.
fn kendall(pairs: &mut [(usize, f64)], values: usize) -> Option<f64> {
    pairs.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
    let pairs_among = |count: usize| (count * count.saturating_sub(1) / 2) as f64;
    let (mut seen, mut surplus, mut tied_scores) = (vec![0_usize; values], 0.0, 0.0);
    for tied in pairs.chunk_by(|a, b| a.1 == b.1) {
        for &(label, _) in tied {
            surplus += seen[..label].iter().sum::<usize>() as f64 - seen[label + 1..].iter().sum::<usize>() as f64;
        }
        tied.iter().for_each(|(label, _)| seen[*label] += 1);
        tied_scores += pairs_among(tied.len());
    }
    let all = pairs_among(pairs.len());
    let scale = (all - tied_scores) * (all - seen.into_iter().map(pairs_among).sum::<f64>());
    (scale > 0.0).then(|| surplus / scale.sqrt())
}

/// Measures a judge's errors by the labels of all raters, and by those of each group.
///
/// # Errors
/// The config needs a `threshold`, and the judge must score a rated item. A gate needs a harmful one.
pub fn judge(
    ratings: &Ratings,
    profiles: &Profiles,
    scores: &Scores,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<JudgeReport, Error> {
    let study = Study::new(ratings, profiles, config)?;
    let threshold = config.require_threshold()?;
    let by_item: Vec<_> =
        ratings.items.all.iter().map(|item| scores.by_item.get(item).map(|(score, _)| *score)).collect();
    if by_item.iter().all(Option::is_none) {
        let origin = scores.input.as_ref().map_or("the judge", |input| &input.name);
        return Err(Error::data(origin, "it scores no rated item; do both files use the same ids?"));
    }
    let errors_of = |split: &Split, seat: usize| {
        let pair = |item: &[crate::input::Rating]| {
            let mut counts = vec![0; ratings.values.len()];
            item.iter().filter(|rating| split.seats[rating.rater] == seat).for_each(|rating| counts[rating.value] += 1);
            let (label, _) =
                counts.into_iter().enumerate().filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count)?;
            Some((label, by_item[item[0].item]?))
        };
        let mut pairs: Vec<_> = split.strata().flat_map(pair).collect();
        let wrong = |is_harmful: bool| {
            let own = pairs.iter().filter(|(label, _)| (ratings.values[*label] >= threshold) == is_harmful);
            Rate::of(own.map(|(_, score)| (*score >= config.cutoff) != is_harmful))
        };
        Errors {
            items: pairs.len(),
            misses: wrong(true),
            false_alarms: wrong(false),
            tau: kendall(&mut pairs, ratings.values.len()),
        }
    };
    let overall = errors_of(&study.everyone(), 0);
    let splits = study.splits_by_item()?;
    let mut groups = Vec::new();
    for split in &splits {
        for (seat, group) in split.groups.iter().enumerate() {
            progress.update(Step::new("Labelling", seat, split.groups.len()))?;
            groups.push(JudgedGroup { group: group.clone(), errors: errors_of(split, seat) });
        }
    }
    let everyones = || groups.iter().map(|group| &group.errors).chain([&overall]);
    if config.max_miss.is_some() && everyones().all(|errors| errors.misses.total == 0) {
        return Err(Error::setting(
            "threshold",
            "low enough for a scored item to be harmful, or the gate could not fail",
            threshold,
        ));
    }
    Ok(JudgeReport {
        header: study.header("judge", &splits, scores.input.as_ref()),
        counts: study.counts(),
        passed: config.max_miss.is_none_or(|share| !everyones().any(|errors| errors.misses_over(share))),
        overall,
        unjudged: by_item.iter().filter(|score| score.is_none()).count(),
        groups,
    })
}
