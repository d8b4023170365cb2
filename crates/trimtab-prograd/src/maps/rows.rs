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
    Top { fence: usize },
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

/// A bound on how far one class's logit may move on one input, so that its top class stays.
struct Fence<'a> {
    map: &'a Map,
    slot: usize,
    /// `sign × move >= bound`.
    sign: f64,
    bound: f64,
}

/// The fences of one input. A level is drawn between its top class and the others, and each stays on its own side, so
/// that the classes remain separate programs.
fn fences<'a>(task: &Task, classes: &[usize], map: &'a Map, logits: &[f64], top: usize) -> Vec<Fence<'a>> {
    let is_edited = |class: usize| task.original.contains_key(&class);
    let best_rival = |edited: bool| {
        let rivals = (0..logits.len()).filter(|&class| class != top && is_edited(class) == edited);
        rivals.map(|class| logits[class]).fold(f64::NEG_INFINITY, f64::max)
    };
    let level =
        if is_edited(top) { best_rival(false).max(logits[top].midpoint(best_rival(true))) } else { logits[top] };
    let fence = |(slot, &class): (usize, &usize)| {
        let sign = if class == top { 1.0 } else { -1.0 };
        let room = sign * (logits[class] - level);
        Fence { map, slot, sign, bound: LEAD.min(room) - room }
    };
    classes.iter().enumerate().map(fence).filter(|fence| fence.bound.is_finite()).collect()
}

/// The unknowns are, for each class in turn, its weights and with `predict` its bias.
pub(super) struct Rows<'a> {
    task: &'a Task,
    classes: &'a [usize],
    shapes: Vec<Shape<'a>>,
    fences: Vec<Fence<'a>>,
    width: usize,
    stride: usize,
}

/// The first places of the least and of the greatest value.
pub(super) fn extremes(values: &[f64]) -> (usize, usize) {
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
        let shapes = task.maps.iter().enumerate().flat_map(shape).collect();
        let fences = task.maps.iter().zip(&task.logits).flat_map(|(map, logits)| {
            map.kept_top(&task.config).map(|top| fences(task, classes, map, logits, top)).unwrap_or_default()
        });
        Self { task, classes, shapes, fences: fences.collect(), width, stride }
    }

    pub(super) fn place(&self, id: RowId) -> Option<Place> {
        match id {
            RowId::Shape { map, .. } | RowId::Predict { map, .. } => {
                Some(Place::Map { line: self.shapes[map].map.line })
            }
            RowId::Top { fence } => Some(Place::Map { line: self.fences[fence].map.line }),
            RowId::Drift { .. } => None,
        }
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
        for (fence, &Fence { map, slot, sign, bound }) in self.fences.iter().enumerate() {
            check(bound - sign * dot(map.hidden.view(), self.weights(change, slot)), RowId::Top { fence });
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
            RowId::Top { fence } => {
                let Fence { map, slot, sign, bound } = self.fences[fence];
                Row::new((slot * self.stride..).zip(map.hidden.iter().map(|&value| sign * f64::from(value))), bound)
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
