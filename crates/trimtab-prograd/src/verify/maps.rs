//! Checks the goal of an edit to attribution maps, and not the rows that stood for it.

use ndarray::{ArrayView1, ArrayView2, aview1};
use rayon::prelude::*;

use super::exact::Exact;
use crate::maps::{Head, Task};
use crate::{Assurance, Certificate, Change, Item, Place, Report, Violation};

/// What a model under test computes.
pub(crate) struct Observed<'a> {
    pub(crate) head: Head<'a>,
    /// The head's input for each map, and the states whose logits must not drift.
    pub(crate) hidden: ArrayView2<'a, f32>,
    pub(crate) keep: ArrayView2<'a, f32>,
    /// Each map from a backward pass through the model, if there is one to run.
    pub(crate) replayed: Option<&'a [Vec<f64>]>,
}

/// A map less its minimum, and its range.
fn lifted(map: Vec<Exact>) -> (Vec<Exact>, Exact) {
    let order = |a: &&Exact, b: &&Exact| (*a - *b).sign();
    let (low, high) = (map.iter().min_by(order).expect("a position"), map.iter().max_by(order).expect("a position"));
    (map.iter().map(|value| value - low).collect(), high - low)
}

/// A map scaled to run from 0 to 1, and at each position `epsilon` less its distance to the scaled target. The sign
/// of that is exact. A constant map has no shape, and fails everywhere.
fn compare(map: Vec<Exact>, target: &[f64], epsilon: f64) -> (Vec<f64>, Vec<f64>) {
    let ((map, range), (target, span)) = (lifted(map), lifted(target.iter().map(|&value| value.into()).collect()));
    if range.sign().is_eq() {
        return (vec![0.0; map.len()], vec![epsilon - 1.0; map.len()]);
    }
    let both = &range * &span;
    let position = |(value, wanted): (&Exact, &Exact)| {
        let (gap, mut slack) = (&(value * &span) - &(wanted * &range), &both * &epsilon.into());
        slack.add_product(&gap, -f64::from(gap.sign() as i8));
        (value.ratio(&range), slack.ratio(&both))
    };
    map.iter().zip(&target).map(position).unzip()
}

/// Whether a map has its target's shape under a row of weights.
#[cfg(feature = "models")]
pub(crate) fn has_shape(map: &crate::Map, row: &[f32], epsilon: f64) -> bool {
    let values =
        map.features.rows().into_iter().map(|features| Exact::dot(features.iter().copied(), row.iter().copied()));
    compare(values.collect(), &map.target, epsilon).1.iter().all(|&slack| slack >= 0.0)
}

fn logit(head: &Head, class: usize, hidden: ArrayView1<f32>) -> Exact {
    Exact::dot(
        head.weight.row(class).iter().copied().chain(head.bias.map(|bias| bias[class])),
        hidden.iter().copied().chain([1.0]),
    )
}

/// How far a class's logit is behind the largest of the others, unless it is strictly ahead.
fn lag(head: &Head, class: usize, hidden: ArrayView1<f32>) -> Option<f64> {
    let own = logit(head, class, hidden);
    let floor = own.rounded() - 1e-9 * own.rounded().abs();
    let behind = |other: usize| {
        // Products of f32 are exact in f64, and the sum of up to 2²⁰ is within 1e-9 of their magnitudes.
        let terms = head.weight.row(other).into_iter().zip(hidden).map(|(&a, &b)| f64::from(a) * f64::from(b));
        let ceiling: f64 =
            terms.chain(head.bias.map(|bias| bias[other].into())).map(|term| term + 1e-9 * term.abs()).sum();
        (ceiling >= floor).then(|| (&logit(head, other, hidden) - &own).rounded()).filter(|&gap| gap >= 0.0)
    };
    (0..head.weight.nrows()).into_par_iter().filter(|&other| other != class).filter_map(behind).reduce_with(f64::max)
}

/// The report of a model under test. Its items describe that model both as before and as after.
pub(crate) fn audit_maps(task: &Task, observed: &Observed) -> Report {
    let (config, head) = (&task.config, &observed.head);
    let (mut failures, mut items, mut min_slack) = (Vec::new(), Vec::new(), f64::MAX);
    let mut fail = |place: Place, shortfall: f64| failures.push(Violation { place, shortfall });
    for (index, map) in task.maps.iter().enumerate() {
        let (place, weights, hidden) =
            (Place::Map { line: map.line }, head.weight.row(map.class), observed.hidden.row(index));
        let position = |at| Exact::dot(map.features.row(at).iter().copied(), weights.iter().copied());
        let (mut shape, mut slacks) =
            compare((0..map.target.len()).into_par_iter().map(position).collect(), &map.target, config.epsilon);
        if let Some(replayed) = observed.replayed {
            let again;
            (shape, again) =
                compare(replayed[index].iter().map(|&value| value.into()).collect(), &map.target, config.epsilon);
            // The two differ by rounding alone, and a third computation may differ as much again.
            let noise = slacks.iter().zip(&again).fold(0.0_f64, |noise, (a, b)| noise.max((a - b).abs()));
            slacks.iter_mut().zip(again).for_each(|(slack, again)| *slack = slack.min(again));
            let too_near = slacks.iter().filter(|slack| (0.0..2.0 * noise).contains(*slack));
            too_near.for_each(|slack| fail(place, 2.0 * noise - slack));
        }
        slacks.iter().filter(|&&slack| slack < 0.0).for_each(|slack| fail(place, -slack));
        let predicted = config.predict.then_some(map.class).or(map.kept_top(config));
        if let Some(lag) = predicted.and_then(|class| lag(head, class, hidden)) {
            fail(place, lag);
        }
        let slack = slacks.into_iter().fold(f64::MAX, f64::min);
        min_slack = min_slack.min(slack);
        let (error, logit) = ((config.epsilon - slack).max(0.0), logit(head, map.class, hidden).rounded());
        let (target, span) = lifted(map.target.iter().map(|&value| value.into()).collect());
        let top = map.top.map(|_| head.top(hidden));
        items.push(Item {
            top_before: top,
            top_after: top,
            line: map.line,
            class: map.class,
            error_before: error,
            error_after: Some(error),
            logit_before: logit,
            logit_after: Some(logit),
            map_before: shape.clone(),
            map_wanted: target.iter().map(|value| value.ratio(&span)).collect(),
            map_after: Some(shape),
            columns: map.columns,
            tokens: map.tokens.clone(),
        });
    }
    for (&class, old) in &task.original {
        let (new, Some(limit)) = (head.weight.row(class), config.max_drift) else { break };
        let excess = |state: usize| {
            let logit = |weights: ArrayView1<f32>| {
                Exact::dot(weights.iter().copied(), observed.keep.row(state).iter().copied())
            };
            let (drift, mut excess) = (&logit(new) - &logit(aview1(&old[..new.len()])), Exact::from(-limit));
            excess.add_product(&drift, f64::from(drift.sign() as i8));
            excess.sign().is_gt().then(|| excess.rounded())
        };
        if new != aview1(&old[..new.len()]) {
            let excesses: Vec<_> = (0..observed.keep.nrows()).into_par_iter().filter_map(excess).collect();
            excesses.into_iter().for_each(|excess| fail(Place::Drift { class }, excess));
        }
    }
    let checked = task.maps.iter().map(|map| map.target.len()).sum();
    let (assurance, violated) = (Assurance::ExactGivenFeatures, failures.len());
    let certificate =
        Certificate { assurance, model_sha256: None, checked, violated, min_slack: Some(min_slack), steps: None };
    let mut report = Report::new(Some(certificate), Violation::worst(failures));
    let rows: Vec<_> = task.original.keys().map(|&class| head.row(class)).collect();
    let change = Change::between(task.original.values().flatten().zip(rows.iter().flatten()));
    (report.objective, report.change, report.items) = (Some(change.size(config.objective)), Some(change), items);
    report
}
