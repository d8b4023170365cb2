//! Linear rows that imply the goal for a map `M` and its scaled target `T`.
//!
//! With `lo` and `hi` the target's extremes and `s = M[hi] - M[lo]`, every position `p` gets
//!
//! ```text
//! max(0, T[p] - ε) s  <=  M[p] - M[lo]  <=  min(1, T[p] + ε) s        and        s >= s0 / 2
//! ```
//!
//! These make `lo` and `hi` the map's own extremes. The last keeps it from shrinking to nothing: `s0` is the
//! original map's range, and the unit of all these rows.

use ndarray::{ArrayView1, aview1};

use super::{Map, Task, dot};
use crate::Place;
use crate::solve::{Program, Row, TOLERANCE};

/// How far a predicted class leads, and the share of the allowed drift that an edit uses.
const LEAD: f64 = 0.01;
const DRIFT_AIM: f64 = 0.99;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum RowId {
    Shape { map: usize, row: usize },
    Predict { map: usize, other: usize },
    Drift { slot: usize, state: usize, upper: bool },
}

struct Shape<'a> {
    map: &'a Map,
    /// The place of its class among those of the program.
    slot: usize,
    /// The original map, and its logits if they matter.
    before: Vec<f64>,
    logits: &'a [f64],
    /// Each row as `Σ factor × M[position] >= bound`.
    rows: Vec<([(usize, f64); 3], f64)>,
}

/// The unknowns are, for each class in turn, its weights and with `predict` its bias.
pub(super) struct Rows<'a> {
    task: &'a Task,
    classes: &'a [usize],
    shapes: Vec<Shape<'a>>,
    width: usize,
    stride: usize,
}

/// The first places of the least and of the greatest value.
fn extremes(values: &[f64]) -> (usize, usize) {
    let pick = |better: fn(f64, f64) -> bool| {
        (0..values.len()).fold(0, |best, at| if better(values[at], values[best]) { at } else { best })
    };
    (pick(|a, b| a < b), pick(|a, b| a > b))
}

impl<'a> Rows<'a> {
    pub(super) fn new(task: &'a Task, classes: &'a [usize], epsilon: f64) -> Self {
        let width = task.maps[0].hidden.len();
        let shape = |(index, map): (usize, &'a Map)| {
            let slot = classes.binary_search(&map.class).ok()?;
            let before = map.under(aview1(&task.original[&map.class][..width]));
            let ((least, most), (lo, hi)) = (extremes(&before), extremes(&map.target));
            let unit = (before[most] - before[least]).recip();
            // Halved first, the widest range of floats does not overflow.
            let halve = if (map.target[hi] - map.target[lo]).is_finite() { 1.0 } else { 0.5 };
            let above = |at: usize| halve * map.target[at] - halve * map.target[lo];
            let mut rows = vec![([(hi, unit), (lo, -unit), (lo, 0.0)], 0.5)];
            // At the extremes themselves, the rows follow from that one.
            for at in (0..before.len()).filter(|at| ![lo, hi].contains(at)) {
                let wanted = above(at) / above(hi);
                for (share, sign) in [((wanted - epsilon).max(0.0), unit), ((wanted + epsilon).min(1.0), -unit)] {
                    rows.push(([(at, sign), (lo, sign * (share - 1.0)), (hi, -sign * share)], 0.0));
                }
            }
            Some(Shape { map, slot, before, logits: task.logits.get(index).map_or(&[], Vec::as_slice), rows })
        };
        let stride = if task.config.predict { task.original[&classes[0]].len() } else { width };
        Self { task, classes, shapes: task.maps.iter().enumerate().flat_map(shape).collect(), width, stride }
    }

    pub(super) fn place(&self, id: RowId) -> Option<Place> {
        let (RowId::Shape { map, .. } | RowId::Predict { map, .. }) = id else { return None };
        Some(Place::Map { line: self.shapes[map].map.line })
    }

    fn weights<'c>(&self, change: &'c [f64], slot: usize) -> ArrayView1<'c, f64> {
        aview1(&change[slot * self.stride..][..self.width])
    }

    /// How the unknowns of one class enter `sign` times its logit on a map's input.
    fn logit_terms(&self, shape: &Shape, slot: usize, sign: f64) -> impl Iterator<Item = (usize, f64)> {
        let inputs = shape.map.hidden.iter().copied().chain([1.0]).take(self.stride);
        (slot * self.stride..).zip(inputs.map(move |input| sign * f64::from(input)))
    }

    fn drift(&self) -> f64 {
        DRIFT_AIM * self.task.config.max_drift.unwrap_or(f64::INFINITY)
    }
}

impl Program for Rows<'_> {
    type Id = RowId;

    fn unknowns(&self) -> usize {
        self.classes.len() * self.stride
    }

    fn violated(&self, change: &[f64]) -> Vec<(f64, RowId)> {
        let mut found = Vec::new();
        let mut check = |excess: f64, id| found.extend((excess > TOLERANCE).then_some((excess, id)));
        for (map, shape) in self.shapes.iter().enumerate() {
            let moves = shape.map.under(self.weights(change, shape.slot));
            for (row, (terms, bound)) in shape.rows.iter().enumerate() {
                let value: f64 = terms.iter().map(|&(at, factor)| factor * (shape.before[at] + moves[at])).sum();
                check(bound - value, RowId::Shape { map, row });
            }
            if self.task.config.predict {
                let mut logits = shape.logits.to_vec();
                for (slot, &class) in self.classes.iter().enumerate() {
                    logits[class] += self
                        .logit_terms(shape, slot, 1.0)
                        .map(|(unknown, factor)| factor * change[unknown])
                        .sum::<f64>();
                }
                for other in (0..logits.len()).filter(|&other| other != shape.map.class) {
                    check(logits[other] + LEAD - logits[shape.map.class], RowId::Predict { map, other });
                }
            }
        }
        for slot in 0..self.classes.len() {
            for (state, values) in self.task.keep.rows().into_iter().enumerate() {
                let drift = dot(values, self.weights(change, slot));
                check(drift.abs() - self.drift(), RowId::Drift { slot, state, upper: drift > 0.0 });
            }
        }
        found
    }

    fn row(&self, id: RowId) -> Row {
        match id {
            RowId::Shape { map, row } => {
                let (shape, (terms, bound)) = (&self.shapes[map], self.shapes[map].rows[row]);
                let sum =
                    |value: &dyn Fn(usize) -> f64| terms.iter().map(|&(at, factor)| factor * value(at)).sum::<f64>();
                let coefficient =
                    |unit: usize| (shape.slot * self.stride + unit, sum(&|at| shape.map.features[[at, unit]].into()));
                Row::new((0..self.width).map(coefficient), bound - sum(&|at| shape.before[at]))
            }
            RowId::Predict { map, other } => {
                let shape = &self.shapes[map];
                let rival =
                    self.classes.binary_search(&other).into_iter().flat_map(|slot| self.logit_terms(shape, slot, -1.0));
                Row::new(
                    self.logit_terms(shape, shape.slot, 1.0).chain(rival),
                    shape.logits[other] + LEAD - shape.logits[shape.map.class],
                )
            }
            RowId::Drift { slot, state, upper } => {
                let factors =
                    self.task.keep.row(state).into_iter().map(|&value| f64::from(if upper { -value } else { value }));
                Row::new((slot * self.stride..).zip(factors), -self.drift())
            }
        }
    }

    fn is_stated(&self, id: RowId) -> bool {
        self.place(id).is_some()
    }
}
