//! From any row that changes the decision to the nearest, in round numbers.

use super::{MARGIN, Search};
use crate::model::{Feature, Kind, MISSING, Spot};
use crate::{Row, Value};

const BISECTIONS: usize = 200;
/// Past this many, a decimal holds no more than the float does.
const MAX_DECIMALS: i32 = 22;

/// Moves each changed number to the nearest cell that still changes the decision, until none moves.
pub(super) fn nearest(search: &Search, row: &Row, mut changed: Vec<Spot>) -> Vec<Spot> {
    let features = &search.gam.features;
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for (place, feature) in features.iter().enumerate() {
            if changed[place] == row.spots[place] {
                continue;
            }
            let distance = |spot: Spot| distance(feature, spot, row.spots[place], &row.values[place]);
            let current = changed[place];
            let mut nearer: Vec<_> = search.allowed[place]
                .iter()
                .copied()
                .chain([row.spots[place]])
                .filter(|&spot| distance(spot) < distance(current))
                .collect();
            nearer.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            let still_changes = |&spot: &Spot| {
                changed[place] = spot;
                search.changes_decision(&changed)
            };
            let found = nearer.into_iter().find(still_changes);
            changed[place] = found.unwrap_or(current);
            has_moved |= found.is_some();
        }
    }
    (0..features.len()).for_each(|place| bisect(search, place, &mut changed));
    changed
}

/// How far a spot is from a feature's own. That is nearer than any other, and missing is the farthest.
fn distance(feature: &Feature, spot: Spot, own: Spot, value: &Value) -> f64 {
    match (spot, value) {
        _ if spot == own => -1.0,
        (Spot::Cell(MISSING), _) => f64::INFINITY,
        (Spot::At(x), Value::Number(own)) => (x - own).abs(),
        (_, Value::Number(own)) => {
            let [low, high] = feature.bounds(spot);
            (low - own).max(own - high).max(0.0)
        }
        _ => 0.0,
    }
}

/// Moves a smooth feature on towards its own value, while the new decision keeps a lead.
fn bisect(search: &Search, place: usize, changed: &mut [Spot]) {
    let (Spot::At(mut enough), Spot::At(mut too_near)) = (changed[place], search.own[place]) else { return };
    for _ in 0..if enough == too_near { 0 } else { BISECTIONS } {
        let middle = enough.midpoint(too_near);
        changed[place] = Spot::At(middle);
        let scores = search.gam.scores(changed);
        let leads = search.rule.decide(&scores) != search.decision
            && search.rule.rivals(&scores).iter().all(|rival| rival.room >= MARGIN);
        *(if leads { &mut enough } else { &mut too_near }) = middle;
    }
    changed[place] = Spot::At(enough);
}

/// A value at a spot. For a cell of numbers it has the fewest decimals, and of those it is the nearest to `near`.
pub(crate) fn value_in(feature: &Feature, spot: Spot, near: &Value) -> Value {
    match (&feature.kind, spot) {
        (_, Spot::At(x)) => Value::Number(x),
        (Kind::Categorical(categories), Spot::Cell(cell @ 1..)) if cell <= categories.len() => {
            Value::Category(categories[cell - 1].clone())
        }
        (Kind::Numeric { range, .. }, Spot::Cell(1..)) => {
            let [low, high] = feature.bounds(spot);
            let within_training = [low.max(range[0]), high.next_down().min(range[1])];
            let ends = if within_training[0] <= within_training[1] { within_training } else { [low, high.next_down()] };
            Value::Number(roundest(ends, if let Value::Number(x) = near { *x } else { 0.0 }))
        }
        _ => Value::Missing,
    }
}

/// Both ends are included.
fn roundest([low, high]: [f64; 2], near: f64) -> f64 {
    let nearest = near.clamp(low, high);
    let with_decimals = |decimals: i32| {
        let scale = 10.0_f64.powi(decimals);
        let candidates = [0.0, -1.0, 1.0].map(|steps| ((nearest * scale).round() + steps) / scale + 0.0);
        candidates.into_iter().find(|candidate| (low..=high).contains(candidate))
    };
    (0..=MAX_DECIMALS).find_map(with_decimals).unwrap_or(nearest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_has_the_fewest_decimals_and_then_is_the_nearest() {
        let below = f64::next_down;
        for (ends, near, expected) in [
            ([35.5, below(44.5)], 72.0, 44.0),
            ([35.5, below(44.0)], 72.0, 43.0),
            ([5.05, below(5.3)], 1.0, 5.1),
            ([10.850000000000001, 10.86], 0.0, 10.86),
            ([-0.5, 0.5], -3.0, 0.0),
        ] {
            assert_eq!(super::roundest(ends, near).to_bits(), f64::to_bits(expected));
        }
    }
}
