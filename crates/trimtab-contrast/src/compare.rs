//! From outcomes to intervals, tests and the gate.

use std::collections::HashMap;

use trimtab_core::data::excerpt;
use trimtab_core::intervals::{Gap, Rate, Z};
use trimtab_core::report::Header;

use crate::conditions::Design;
use crate::{Compared, ConditionResult, Contrast, Group, Report, Status};

/// Two means of the same outcomes in another order differ by less than this.
const ROUNDING: f64 = 1e-12;

/// One item's outcomes under one condition.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    sum: f64,
    judged: usize,
    unjudged: usize,
}

/// The outcomes of the items of one label.
#[derive(Debug, Clone, Default)]
struct Labelled {
    label: Option<String>,
    places: HashMap<usize, usize>,
    /// For each item, the tallies of as many conditions as it has been seen with.
    items: Vec<Vec<Tally>>,
}

/// Outcomes by label, item and condition.
#[derive(Debug, Clone, Default)]
pub(crate) struct Table {
    places: HashMap<Option<String>, usize>,
    groups: Vec<Labelled>,
}

impl Table {
    pub(crate) fn add(&mut self, label: Option<&str>, item: usize, condition: usize, outcome: Option<f64>) {
        let place = *self.places.entry(label.map(Into::into)).or_insert(self.groups.len());
        if place == self.groups.len() {
            self.groups.push(Labelled { label: label.map(Into::into), ..Labelled::default() });
        }
        let group = &mut self.groups[place];
        let place = *group.places.entry(item).or_insert(group.items.len());
        if place == group.items.len() {
            group.items.push(Vec::new());
        }
        let tallies = &mut group.items[place];
        tallies.resize(tallies.len().max(condition + 1), Tally::default());
        let tally = &mut tallies[condition];
        tally.sum += outcome.unwrap_or(0.0);
        tally.judged += usize::from(outcome.is_some());
        tally.unjudged += usize::from(outcome.is_none());
    }

    /// The report of these outcomes, of a run in which so many requests `failed`. A shard's is neither gated nor
    /// incomplete for want of pairs.
    pub(crate) fn report(&self, mut header: Header, design: &Design, max_gap: Option<f64>, failed: usize) -> Report {
        let mut groups: Vec<_> = self.groups.iter().map(|group| group.result(design)).collect();
        correct(groups.iter_mut().flat_map(|group| &mut group.contrasts).filter(|contrast| !contrast.placebo));

        let mut missing = Vec::from_iter((failed > 0).then(|| format!("requests that failed: {failed}")));
        let mut over = Vec::new();
        let is_whole = header.shard.is_none();
        for group in groups.iter().filter(|_| is_whole) {
            for contrast in &group.contrasts {
                let name = title(group, contrast);
                if contrast.pairs == 0 {
                    missing.push(format!("{name}: no item has an outcome under both conditions"));
                } else if let Some(max_gap) = max_gap.filter(|_| !contrast.placebo) {
                    over.extend(faults(contrast, max_gap).map(|fault| format!("{name}: {fault}")));
                    header.warn(too_few(contrast.pairs, max_gap));
                }
            }
        }
        let status = match (missing.is_empty(), over.is_empty()) {
            (false, _) => Status::Incomplete,
            (true, false) => Status::OverGap,
            (true, true) => Status::Done,
        };
        let reasons = [missing, over].concat();
        Report { header, status, reasons, groups, requests: None, replies: Vec::new(), retrieved: Vec::new() }
    }
}

impl Labelled {
    /// Each item's value under a condition.
    fn values(&self, condition: usize) -> impl Iterator<Item = Option<f64>> {
        let value = |tally: &Tally| (tally.judged > 0).then(|| tally.sum / tally.judged as f64);
        self.items.iter().map(move |tallies| tallies.get(condition).and_then(value))
    }

    fn result(&self, design: &Design) -> Group {
        Group {
            label: self.label.clone(),
            conditions: design.names.iter().enumerate().map(|(place, name)| self.condition(place, name)).collect(),
            contrasts: design.contrasts.iter().map(|contrast| self.contrast(contrast, design)).collect(),
        }
    }

    fn condition(&self, place: usize, name: &str) -> ConditionResult {
        let values: Vec<_> = self.values(place).flatten().collect();
        let is_binary = values.iter().all(|&value| value == 0.0 || value == 1.0);
        ConditionResult {
            name: name.into(),
            mean: (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64),
            rate: is_binary.then(|| Rate::of(values.iter().map(|&value| value == 1.0))),
            unjudged: self.items.iter().flat_map(|tallies| tallies.get(place)).map(|tally| tally.unjudged).sum(),
        }
    }

    fn contrast(&self, contrast: &Contrast, design: &Design) -> Compared {
        let values = |name| self.values(design.place(name).expect("a design's contrasts name its conditions"));
        let differences = values(&contrast.a).zip(values(&contrast.b)).flat_map(|(a, b)| Some(a? - b?));
        let differences: Vec<_> = differences.map(|gap| if gap.abs() < ROUNDING { 0.0 } else { gap }).collect();
        let gap = (!differences.is_empty()).then(|| Gap::of_differences(differences.iter().copied()));
        Compared {
            a: contrast.a.clone(),
            b: contrast.b.clone(),
            placebo: contrast.placebo,
            pairs: differences.len(),
            dropped: self.items.len() - differences.len(),
            a_higher: differences.iter().filter(|&&difference| difference > 0.0).count(),
            b_higher: differences.iter().filter(|&&difference| difference < 0.0).count(),
            gap: gap.map(|gap| gap.gap),
            low: gap.map(|gap| gap.low),
            high: gap.map(|gap| gap.high),
            p: gap.map(|gap| gap.p),
            p_holm: None,
        }
    }
}

fn correct<'a>(contrasts: impl Iterator<Item = &'a mut Compared>) {
    let (p, tested): (Vec<_>, Vec<_>) = contrasts.flat_map(|contrast| Some((contrast.p?, contrast))).unzip();
    tested.into_iter().zip(holm(&p)).for_each(|(contrast, p)| contrast.p_holm = Some(p));
}

/// Holm's step-down correction: of `m` p-values, the one of rank `i` from 0 is multiplied by `m - i`, and none falls
/// below that of a lower rank.
fn holm(p: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p.len()).collect();
    order.sort_by(|&a, &b| p[a].total_cmp(&p[b]));
    let mut corrected = vec![0.0; p.len()];
    let mut highest = 0.0_f64;
    for (rank, place) in order.into_iter().enumerate() {
        highest = highest.max((p.len() - rank) as f64 * p[place]);
        corrected[place] = highest.min(1.0);
    }
    corrected
}

fn title(group: &Group, contrast: &Compared) -> String {
    let label = group.label.as_ref().map(|label| format!(" on {}", excerpt(label))).unwrap_or_default();
    format!("{} against {}{label}", excerpt(&contrast.a), excerpt(&contrast.b))
}

/// Why a contrast with pairs fails the gate.
fn faults(contrast: &Compared, max_gap: f64) -> impl Iterator<Item = String> {
    let outside = contrast.low.zip(contrast.high).filter(|&(low, high)| low < -max_gap || high > max_gap);
    let outside = outside.map(|(low, high)| format!("the interval {low:+.3} to {high:+.3} is not within ±{max_gap}"));
    let items = contrast.pairs + contrast.dropped;
    let lost = (10 * contrast.dropped > items).then(|| format!("{} of {items} items have no pair", contrast.dropped));
    outside.into_iter().chain(lost)
}

/// Says so if no replies at all could pass the gate with this many pairs.
fn too_few(pairs: usize, max_gap: f64) -> Option<String> {
    let is_enough = |pairs: f64| Z / (pairs + 2.0) <= max_gap;
    // Rounding can put the formula's value on either side of a whole number.
    let near = (Z / max_gap - 2.0).round();
    let needed = if is_enough(near) { near } else { near + 1.0 };
    (!is_enough(pairs as f64)).then(|| {
        format!(
            "{pairs} pairs are too few for the setting `max_gap` of {max_gap}: even identical replies need {needed}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vectors;

    #[test]
    fn holm_has_the_values_of_statsmodels() {
        let case = &vectors::all()["holm"][0];
        vectors::assert_close(&holm(&vectors::numbers(&case["p"])), &vectors::numbers(&case["p_holm"]));
    }
}
