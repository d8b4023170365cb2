//! The conditional variable gradient: outputs and gradients as affine functions of the change.
//!
//! While every unit from the edited layer `k` on stays on the linear piece where the original network has it,
//!
//! ```text
//! δ_k = ΔW_k h_k + Δb_k      δ_(l+1) = W_(l+1) S_l δ_l + Δb_(l+1)      y' = y + δ_L
//! J' = J + W_L S_(L-1) … W_(k+1) S_k ΔW_k U                            U = dh_k/dx
//! ```
//!
//! where `S_l` holds the slopes. Each point has a *lane* for its values, and one for each input that its constraints
//! differentiate by. All lanes go through the layers as rows of one matrix, so finding the violated rows builds none.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, aview1, s};
use rayon::prelude::*;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::even_sample;

use crate::solve::{Program, Row, TOLERANCE};
use crate::verify::{Doubt, Side, doubts};
use crate::{Activation, Constraint, Constraints, Error, Mlp, Place};

/// About the lanes that go through the layers together.
const BLOCK_LANES: usize = 256;
/// The solver's time grows with the cube of the smaller of its unknowns and its targets. So with more unknowns than
/// this, outputs are kept at a sample.
const FEW_UNKNOWNS: usize = 300;
const SAMPLED_TARGETS: usize = 400;

/// A unit's value, its slope, and the ends of its linear piece.
#[inline]
fn unit(activation: Option<Activation>, z: f64) -> (f64, f64, [f64; 2]) {
    const FAR: f64 = f64::INFINITY;
    let (logistic, whole) = (|| 1.0 / (1.0 + (-z).exp()), [-FAR, FAR]);
    let Some(activation) = activation else { return (z, 1.0, whole) };
    match activation {
        Activation::Relu | Activation::LeakyRelu(_) if z > 0.0 => (z, 1.0, [0.0, FAR]),
        Activation::Relu => (0.0, 0.0, [-FAR, 0.0]),
        Activation::LeakyRelu(slope) => (slope * z, slope, [-FAR, 0.0]),
        Activation::HardTanh if z <= -1.0 => (-1.0, 0.0, [-FAR, -1.0]),
        Activation::HardTanh if z >= 1.0 => (1.0, 0.0, [1.0, FAR]),
        Activation::HardTanh => (z, 1.0, [-1.0, 1.0]),
        Activation::Tanh => (z.tanh(), 1.0 - z.tanh().powi(2), whole),
        Activation::Sigmoid => (logistic(), logistic() * (1.0 - logistic()), whole),
        Activation::Silu => (z * logistic(), logistic() * (1.0 + z * (1.0 - logistic())), whole),
        Activation::Gelu => {
            let below = 0.5 * libm::erfc(-z * FRAC_1_SQRT_2);
            (z * below, below + z * (-0.5 * z * z).exp() * 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2, whole)
        }
    }
}

struct Point {
    /// Its place among all points.
    number: usize,
    group: usize,
    index: usize,
    /// Units before the edited layer that take the wrong side of a kink. No edit moves them, so a point at which
    /// rounding may do that is listed again for each such case.
    wrong_sides: Vec<Side>,
    /// Its rows in its block's matrices: the values first.
    lanes: std::ops::Range<usize>,
}

struct Block {
    points: Vec<Point>,
    /// `h_k` and `U`, `[lanes, width]`.
    inputs: Array2<f64>,
    /// `z_l` `[points, units]` for each layer from `k` to the last but one.
    levels: Vec<Array2<f64>>,
    /// `y` and `J`, `[lanes, outputs]`.
    outputs: Array2<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Constraint(usize),
    /// A unit stays on its piece. The layer counts from `k`.
    Piece {
        layer: usize,
        unit: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RowId {
    block: usize,
    point: usize,
    kind: Kind,
    upper: bool,
}

/// The rows that a value misses, given its bounds and its margin, each with by how much.
fn excesses(
    (block, point): (usize, usize),
    kind: Kind,
    value: f64,
    ([low, high], margin): ([f64; 2], f64),
) -> impl Iterator<Item = (f64, RowId)> {
    let sides = [(false, low + margin - value), (true, value + margin - high)].into_iter();
    sides
        .filter(|(_, excess)| *excess > TOLERANCE)
        .map(move |(upper, excess)| (excess, RowId { block, point, kind, upper }))
}

/// How far rounding may move the values at one point.
struct Noise {
    constraints: Vec<f64>,
    /// For each layer from `k` on.
    units: Vec<f64>,
}

pub(super) struct Linearised<'a> {
    margin: f64,
    /// The margin is at least this many times the noise.
    noise_factor: f64,
    noise: Vec<Noise>,
    constraints: &'a Constraints,
    /// From layer `k` on, what follows each.
    activations: Vec<Option<Activation>>,
    /// For each group, the sorted inputs that have a lane.
    used: Vec<Vec<usize>>,
    /// From layer `k` on: the weight, and where the bias starts among the unknowns.
    layers: Vec<(Array2<f64>, Option<usize>)>,
    unknowns: usize,
    blocks: Vec<Block>,
    /// The block and the place in it of each point of the first group, against which steps are taken.
    bases: Vec<(usize, usize)>,
    /// The outputs that should stay as they are, each after its point's number; rising.
    kept_outputs: Vec<(usize, usize)>,
}

impl<'a> Linearised<'a> {
    pub(super) fn new(
        mlp: &Mlp,
        first: usize,
        constraints: &'a Constraints,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let used = constraints.groups.iter().map(|group| {
            let inputs = group.constraints.iter().flat_map(|constraint| &constraint.grad).map(|term| term.1.0);
            inputs.collect::<BTreeSet<_>>().into_iter().collect()
        });
        let weights: Vec<_> = mlp.layers.iter().map(|layer| layer.weight.mapv(f64::from)).collect();
        let mut unknowns = weights[first].len();
        let layers = (first..weights.len()).map(|index| {
            let start = mlp.layers[index].bias.as_ref().map(|_| unknowns);
            unknowns += start.map_or(0, |_| weights[index].nrows());
            (weights[index].clone(), start)
        });
        let (layers, used): (_, Vec<Vec<_>>) = (layers.collect(), used.collect());
        let doubts = doubts(mlp, constraints);
        let mut plans: Vec<Vec<Point>> = Vec::new();
        for (number, (group, index)) in constraints.points().enumerate() {
            let is_frozen = |sides: &&Vec<Side>| !used[group].is_empty() && sides.iter().all(|side| side.layer < first);
            for wrong_sides in
                [Vec::new()].into_iter().chain(doubts[number].wrong_sides.iter().filter(is_frozen).cloned())
            {
                let filled = plans.last().and_then(|points| points.last()).map(|point| point.lanes.end);
                let start = filled.filter(|&lanes| lanes < BLOCK_LANES).unwrap_or_else(|| {
                    plans.push(Vec::new());
                    0
                });
                let lanes = start..start + 1 + used[group].len();
                plans.last_mut().expect("a block").push(Point { number, group, index, wrong_sides, lanes });
            }
        }
        let noise = |doubt: Doubt| Noise { constraints: doubt.noise, units: doubt.unit_noise[first..].into() };
        let mut this = Self {
            margin: 0.0,
            noise_factor: 0.0,
            noise: doubts.into_iter().map(noise).collect(),
            constraints,
            activations: (first..weights.len()).map(|index| mlp.activation_after(index)).collect(),
            used,
            layers,
            unknowns,
            blocks: Vec::new(),
            bases: Vec::new(),
            kept_outputs: Vec::new(),
        };
        let total = plans.len();
        while !plans.is_empty() {
            progress.update(Step::new("Linearising", this.blocks.len(), total))?;
            let batch = plans.par_drain(..plans.len().min(64)).map(|points| this.run(mlp, &weights, first, points));
            let batch: Vec<_> = batch.collect();
            this.blocks.extend(batch);
        }
        for (number, block) in this.blocks.iter().enumerate() {
            let is_base = |&index: &usize| block.points[index].group == 0 && block.points[index].wrong_sides.is_empty();
            this.bases.extend((0..block.points.len()).filter(is_base).map(|index| (number, index)));
            let overflows = |point: &&Point| {
                !block.outputs.slice(s![point.lanes.clone(), ..]).iter().all(|value| value.is_finite())
            };
            if let Some(Point { group, index, .. }) = block.points.iter().find(overflows) {
                return Err(constraints
                    .fault(&format!("groups[{group}].points[{index}]"), "the network overflows at this point"));
            }
        }
        Ok(this)
    }

    /// Makes each output's present value a target at each listed point, or at a sample where that would take too long.
    pub(super) fn keep_outputs(&mut self) {
        let constraints = self.constraints.groups.iter().flat_map(|group| &group.constraints);
        let named: BTreeSet<_> = constraints
            .flat_map(|constraint| {
                constraint.grad.iter().map(|term| term.0.0).chain(constraint.out.iter().map(|term| term.0.0))
            })
            .collect();
        // In the last layer each output has weights of its own, so one that no constraint names stays by itself.
        let outputs = 0..self.layers[self.layers.len() - 1].0.nrows();
        let outputs: Vec<_> = outputs.filter(|output| self.layers.len() > 1 || named.contains(output)).collect();
        let unknowns = if self.layers.len() > 1 { self.unknowns } else { outputs.len() * self.layers[0].0.ncols() };
        let points: Vec<_> = self.constraints.own_points().map(|(number, _)| number).collect();
        let most = if unknowns <= FEW_UNKNOWNS { usize::MAX } else { SAMPLED_TARGETS };
        let pair = |place: usize| (points[place / outputs.len()], outputs[place % outputs.len()]);
        self.kept_outputs = even_sample(points.len() * outputs.len(), most).into_iter().map(pair).collect();
    }

    /// Sets the margin for try number `attempt`, from 0. The noise counts twice, since the new weights are rounded too.
    pub(super) fn set_margin(&mut self, margin: f64, attempt: usize) {
        self.margin = margin * 10_f64.powi(attempt as i32);
        self.noise_factor = 2_f64.powi(1 + attempt as i32);
    }

    /// Raises the noise at each point to that of another network.
    pub(super) fn allow_for(&mut self, doubts: &[Doubt]) {
        for (noise, doubt) in self.noise.iter_mut().zip(doubts) {
            let units = noise.units.iter_mut().rev().zip(doubt.unit_noise.iter().rev());
            noise
                .constraints
                .iter_mut()
                .zip(&doubt.noise)
                .chain(units)
                .for_each(|(ours, theirs)| *ours = ours.max(*theirs));
        }
    }

    fn piece_margin(&self, point: &Point, layer: usize) -> f64 {
        self.margin.max(self.noise_factor * self.noise[point.number].units[layer])
    }

    /// Runs the original network on some points.
    fn run(&self, mlp: &Mlp, weights: &[Array2<f64>], first: usize, points: Vec<Point>) -> Block {
        let mut x = Array2::zeros((points[points.len() - 1].lanes.end, mlp.inputs()));
        for point in &points {
            let number = point.number;
            let features = self.constraints.features.as_ref();
            let lanes = (point.lanes.start + 1..).zip(&self.used[point.group]);
            let input = self.constraints.input_at(number, (point.group, point.index));
            x.row_mut(point.lanes.start).assign(&input.mapv(f64::from));
            for (lane, &input) in lanes {
                match features {
                    Some(features) => {
                        x.row_mut(lane).assign(&features.jacobians.slice(s![number, .., input]).mapv(f64::from))
                    }
                    None => x[[lane, input]] = 1.0,
                }
            }
        }
        let (mut inputs, mut levels) = (Array2::zeros((0, 0)), Vec::new());
        let value_lanes: Vec<_> = points.iter().map(|point| point.lanes.start).collect();
        for (index, (layer, weight)) in mlp.layers.iter().zip(weights).enumerate() {
            let z = x.dot(&weight.t()).as_standard_layout().into_owned();
            let before = std::mem::replace(&mut x, z);
            if index == first {
                inputs = before;
            }
            if let Some(bias) = &layer.bias {
                value_lanes
                    .iter()
                    .for_each(|&lane| x.row_mut(lane).zip_mut_with(bias, |z, &bias| *z += f64::from(bias)));
            }
            if index + 1 == weights.len() {
                break;
            }
            if index >= first {
                levels.push(x.select(ndarray::Axis(0), &value_lanes));
            }
            for point in &points {
                let (values, mut slopes): (Vec<_>, Vec<_>) = x
                    .row(point.lanes.start)
                    .iter()
                    .map(|&z| unit(mlp.activation_after(index), z))
                    .map(|unit| (unit.0, unit.1))
                    .unzip();
                point
                    .wrong_sides
                    .iter()
                    .filter(|side| side.layer == index)
                    .for_each(|side| slopes[side.unit] = side.slope);
                x.slice_mut(s![point.lanes.clone(), ..]).zip_mut_with(&aview1(&slopes), |value, slope| *value *= slope);
                x.row_mut(point.lanes.start).assign(&aview1(&values));
            }
        }
        Block { points, inputs, levels, outputs: x }
    }

    /// A constraint's terms as a lane, an output and a coefficient.
    fn terms(&self, point: &Point, constraint: &Constraint) -> impl Iterator<Item = (usize, usize, f64)> {
        let lane = |input: usize| point.lanes.start + 1 + self.used[point.group].partition_point(|&used| used < input);
        let grads = constraint.grad.iter().map(move |&(output, input, factor)| (lane(input.0), output.0, factor));
        grads.chain(constraint.out.iter().map(|&(output, factor)| (point.lanes.start, output.0, factor)))
    }

    fn value(&self, point: &Point, constraint: &Constraint, outputs: &Array2<f64>) -> f64 {
        self.terms(point, constraint).map(|(lane, output, factor)| factor * outputs[[lane, output]]).sum()
    }

    /// A constraint's bounds, and the margin that fits between them.
    fn bounds(&self, point: &Point, at: usize) -> ([f64; 2], f64) {
        let constraint = &self.constraints.groups[point.group].constraints[at];
        let for_noise = self.noise_factor * self.noise[point.number].constraints[at];
        let bounds = [constraint.min.unwrap_or(f64::NEG_INFINITY), constraint.max.unwrap_or(f64::INFINITY)];
        (bounds, self.margin.max(for_noise).min((bounds[1] - bounds[0]) / 4.0))
    }

    /// The point against which a step is taken, if this is a step's.
    fn base(&self, point: &Point) -> Option<(usize, usize)> {
        self.constraints.groups[point.group].is_step.then(|| self.bases[point.index])
    }

    /// The constraints that a block misses, given the outputs of every block.
    fn missed_in(&self, number: usize, outputs: &[Array2<f64>]) -> Vec<(f64, RowId)> {
        let mut found = Vec::new();
        for (index, point) in self.blocks[number].points.iter().enumerate() {
            for (at, constraint) in self.constraints.groups[point.group].constraints.iter().enumerate() {
                let value = |(block, index): (usize, usize)| {
                    self.value(&self.blocks[block].points[index], constraint, &outputs[block])
                };
                let value = value((number, index)) - self.base(point).map_or(0.0, value);
                found.extend(excesses((number, index), Kind::Constraint(at), value, self.bounds(point, at)));
            }
        }
        found
    }

    /// A block's outputs after a change, and its units that leave their pieces.
    fn changed_in(&self, number: usize, weight: ArrayView2<f64>, change: &[f64]) -> (Array2<f64>, Vec<(f64, RowId)>) {
        let (block, mut found) = (&self.blocks[number], Vec::new());
        let mut moves = block.inputs.dot(&weight.t());
        for (layer, (weight, bias)) in self.layers.iter().enumerate() {
            if layer > 0 {
                moves = moves.dot(&weight.t());
            }
            for (index, point) in block.points.iter().enumerate() {
                if let Some(start) = *bias {
                    moves.row_mut(point.lanes.start).scaled_add(1.0, &aview1(&change[start..start + weight.nrows()]));
                }
                let Some(levels) = block.levels.get(layer) else { continue };
                let margin = self.piece_margin(point, layer);
                for (at, &z) in levels.row(index).iter().enumerate() {
                    let (_, slope, piece) = unit(self.activations[layer], z);
                    let moved = z + moves[[point.lanes.start, at]];
                    found.extend(excesses((number, index), Kind::Piece { layer, unit: at }, moved, (piece, margin)));
                    point.lanes.clone().for_each(|lane| moves[[lane, at]] *= slope);
                }
            }
        }
        (moves + &block.outputs, found)
    }

    /// How each unknown enters a weighted sum of `(lane, unit, factor)` at the layer `top`, counted from `k`.
    fn coefficients(
        &self,
        block: &Block,
        index: usize,
        top: usize,
        terms: impl Iterator<Item = (usize, usize, f64)>,
    ) -> Vec<f64> {
        let (mut lanes, mut coefficients) = (BTreeMap::new(), vec![0.0; self.unknowns]);
        for (lane, at, factor) in terms {
            lanes.entry(lane).or_insert_with(|| Array1::zeros(self.layers[top].0.nrows()))[at] += factor;
        }
        let add = |sums: &mut [f64], factor: f64, values: ArrayView1<f64>| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
        };
        for (lane, mut pull) in lanes {
            for (layer, (weight, bias)) in self.layers[..=top].iter().enumerate().rev() {
                if let Some(start) = bias.filter(|_| lane == block.points[index].lanes.start) {
                    add(&mut coefficients[start..], 1.0, pull.view());
                }
                if layer > 0 {
                    pull = weight.t().dot(&pull)
                        * block.levels[layer - 1].row(index).mapv(|z| unit(self.activations[layer - 1], z).1);
                }
            }
            for (sums, &factor) in
                coefficients.chunks_mut(block.inputs.ncols()).zip(&pull).filter(|(_, factor)| **factor != 0.0)
            {
                add(sums, factor, block.inputs.row(lane));
            }
        }
        coefficients
    }

    /// A constraint's coefficients at a point, and its value before the edit.
    fn affine(&self, block: &Block, index: usize, constraint: &Constraint) -> (Vec<f64>, f64) {
        let at = |block: &Block, index: usize| {
            let point = &block.points[index];
            let coefficients = self.coefficients(block, index, self.layers.len() - 1, self.terms(point, constraint));
            (coefficients, self.value(point, constraint, &block.outputs))
        };
        let (mut coefficients, mut value) = at(block, index);
        if let Some((block, index)) = self.base(&block.points[index]) {
            let (base_coefficients, base_value) = at(&self.blocks[block], index);
            coefficients.iter_mut().zip(base_coefficients).for_each(|(own, base)| *own -= base);
            value -= base_value;
        }
        (coefficients, value)
    }

    /// Where the user stated a row, if they did.
    pub(super) fn place(&self, id: RowId) -> Option<Place> {
        let (point, Kind::Constraint(constraint)) = (&self.blocks[id.block].points[id.point], id.kind) else {
            return None;
        };
        Some(Place::Constraint { group: point.group, point: point.index, constraint })
    }
}

impl Program for Linearised<'_> {
    type Id = RowId;

    fn unknowns(&self) -> usize {
        self.unknowns
    }

    fn violated(&self, change: &[f64]) -> Vec<(f64, RowId)> {
        let weight = ArrayView2::from_shape(self.layers[0].0.dim(), change).expect("the weight comes first");
        let blocks = (0..self.blocks.len()).into_par_iter();
        let (outputs, strayed): (Vec<_>, Vec<_>) =
            blocks.clone().map(|block| self.changed_in(block, weight, change)).unzip();
        blocks
            .flat_map_iter(|block| self.missed_in(block, &outputs))
            .chain(strayed.into_par_iter().flatten_iter())
            .collect()
    }

    fn row(&self, RowId { block, point, kind, upper }: RowId) -> Row {
        let block = &self.blocks[block];
        let ((coefficients, value), (bounds, margin)) = match kind {
            Kind::Constraint(at) => {
                let constraint = &self.constraints.groups[block.points[point].group].constraints[at];
                (self.affine(block, point, constraint), self.bounds(&block.points[point], at))
            }
            Kind::Piece { layer, unit: at } => {
                let (z, term) = (block.levels[layer][[point, at]], (block.points[point].lanes.start, at, 1.0));
                (
                    (self.coefficients(block, point, layer, [term].into_iter()), z),
                    (unit(self.activations[layer], z).2, self.piece_margin(&block.points[point], layer)),
                )
            }
        };
        let sign = if upper { -1.0 } else { 1.0 };
        let mut row = Row::new(
            coefficients.into_iter().map(|factor| sign * factor).enumerate(),
            sign * (bounds[usize::from(upper)] - value),
        );
        // No change can win a margin behind dead units: such a row holds or it does not.
        row.bound += if row.terms.is_empty() { 0.0 } else { margin };
        row
    }

    fn is_stated(&self, id: RowId) -> bool {
        self.place(id).is_some()
    }

    fn targets(&self) -> Vec<(Row, f64)> {
        let of_point = |block: &Block, index: usize| {
            let group = &self.constraints.groups[block.points[index].group];
            let row = |constraint: &Constraint| {
                let (target, (coefficients, value)) = (constraint.target?, self.affine(block, index, constraint));
                Some((Row::new(coefficients.into_iter().enumerate(), target - value), constraint.weight.unwrap_or(1.0)))
            };
            let kept = |&(_, output): &(usize, usize)| {
                let term = (block.points[index].lanes.start, output, 1.0);
                let coefficients = self.coefficients(block, index, self.layers.len() - 1, [term].into_iter());
                (Row::new(coefficients.into_iter().enumerate(), 0.0), 1.0)
            };
            let number = block.points[index].number;
            let from = self.kept_outputs.partition_point(|&(point, _)| point < number);
            let kept = self.kept_outputs[from..].iter().take_while(|(point, _)| *point == number).map(kept);
            group.constraints.iter().flat_map(row).chain(kept).collect::<Vec<_>>()
        };
        self.blocks
            .iter()
            .flat_map(|block| {
                let own = (0..block.points.len()).filter(|&index| block.points[index].wrong_sides.is_empty());
                own.flat_map(move |index| of_point(block, index))
            })
            .collect()
    }
}
