//! How far another f32 implementation may land from a point's true outputs and gradients.
//!
//! The order of a sum is the implementation's own, so each rounding is taken as independent noise, and carried through
//! the layers as a variance. The worst case would be `n` times the usual error, not `√n` times, and no edit could keep
//! so wide a margin.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

use super::network::activate;
use crate::{Activation, Constraints, Mlp};

/// A sum of `n` terms `t` is taken to be within `NOISE √(n (Σ t² + (Σ t)²))`: about five standard deviations.
const NOISE: f64 = 0.8 * f32::EPSILON as f64;
/// Every choice of sides is tried for up to this many units at a kink.
const MAX_DOUBTFUL: usize = 8;

/// Values, each with the square of its noise.
#[derive(Clone)]
struct Noisy {
    values: Array1<f64>,
    squared_noise: Array1<f64>,
}

impl Noisy {
    fn exact(values: ArrayView1<f32>) -> Self {
        Self { values: values.mapv(f64::from), squared_noise: Array1::zeros(values.len()) }
    }

    fn noise(&self, at: usize) -> f64 {
        self.squared_noise[at].sqrt()
    }
}

fn fits_f32(value: f64) -> bool {
    value == f64::from(value as f32)
}

/// Whether terms are such round numbers that f32 adds them exactly in any order. An exact total does not show that,
/// since terms that cancel leave a total of few digits.
fn sums_exactly(mut terms: impl Iterator<Item = f64> + Clone) -> bool {
    let largest_sum: f64 = terms.clone().map(f64::abs).sum();
    fits_f32(largest_sum) && terms.all(|term| fits_f32(largest_sum - term.abs()))
}

/// A matrix `[outputs, inputs]`, with the squares of its entries.
struct Weights(Array2<f64>, Array2<f64>);

impl Weights {
    fn new(matrix: ArrayView2<f32>) -> Self {
        let matrix = matrix.as_standard_layout().mapv(f64::from);
        let squares = matrix.pow2();
        Self(matrix, squares)
    }

    fn apply(&self, input: &Noisy, bias: Option<&Array1<f32>>) -> Noisy {
        let Self(matrix, squares) = self;
        let terms = (input.values.iter().filter(|&&value| value != 0.0).count() + usize::from(bias.is_some())) as f64;
        let mut output = Noisy { values: matrix.dot(&input.values), squared_noise: squares.dot(&input.squared_noise) };
        for (unit, squared_terms) in squares.dot(&input.values.pow2()).into_iter().enumerate() {
            let bias = bias.map_or(0.0, |bias| f64::from(bias[unit]));
            let value = output.values[unit] + bias;
            output.values[unit] = value;
            let products = matrix.row(unit).into_iter().zip(&input.values).map(|(a, b)| a * b);
            if !(fits_f32(value) && sums_exactly(products.chain([bias]))) {
                output.squared_noise[unit] += NOISE * NOISE * terms * (squared_terms + bias * bias + value * value);
            }
        }
        output
    }
}

/// The slope that a unit takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Side {
    pub(crate) layer: usize,
    pub(crate) unit: usize,
    pub(crate) slope: f64,
}

/// What rounding may do at one point.
pub(crate) struct Doubt {
    /// For each constraint: the lowest and the highest value that it may take.
    pub(crate) ranges: Vec<[f64; 2]>,
    /// For each constraint: its noise, with every unit on its true side.
    pub(crate) noise: Vec<f64>,
    /// For each layer: the largest noise of a unit.
    pub(crate) unit_noise: Vec<f64>,
    /// Each way in which units within their noise of a kink may take the wrong side.
    pub(crate) wrong_sides: Vec<Vec<Side>>,
}

/// The forward pass at one point.
struct Pass {
    outputs: Noisy,
    slopes: Vec<Noisy>,
    unit_noise: Vec<f64>,
    doubtful: Vec<Side>,
}

struct Network<'a> {
    mlp: &'a Mlp,
    forward: Vec<Weights>,
    backward: Vec<Weights>,
}

impl Network<'_> {
    fn run(&self, input: ArrayView1<f32>) -> Pass {
        let mut pass =
            Pass { outputs: Noisy::exact(input), slopes: Vec::new(), unit_noise: Vec::new(), doubtful: Vec::new() };
        for (layer, weights) in self.forward.iter().enumerate() {
            pass.outputs = weights.apply(&pass.outputs, self.mlp.layers[layer].bias.as_ref());
            pass.unit_noise.push(pass.outputs.squared_noise.fold(0.0_f64, |most, &noise| most.max(noise)).sqrt());
            let mut slopes = Noisy::exact(Array1::ones(pass.outputs.values.len()).view());
            if let Some(activation) = self.mlp.activation_after(layer) {
                (0..slopes.values.len()).for_each(|unit| pass.activate(activation, layer, unit, &mut slopes));
            }
            pass.slopes.push(slopes);
        }
        pass
    }

    fn gradient(&self, slopes: &[Noisy], output: usize) -> Noisy {
        let (last, earlier) = self.backward.split_last().expect("a layer");
        let start = Noisy { values: last.0.column(output).into_owned(), squared_noise: Array1::zeros(last.0.nrows()) };
        earlier.iter().zip(slopes).rfold(start, |gradient, (weights, slopes)| {
            let squared_noise =
                gradient.squared_noise * slopes.values.pow2() + gradient.values.pow2() * &slopes.squared_noise;
            weights.apply(&Noisy { values: gradient.values * &slopes.values, squared_noise }, None)
        })
    }

    fn doubt(&self, constraints: &Constraints, number: usize, (group, point): (usize, usize)) -> Doubt {
        let pass = self.run(constraints.input_at(number, (group, point)));
        let base = constraints.groups[group].is_step.then(|| self.run(constraints.input_at(point, (0, point))));
        let (group, features) = (&constraints.groups[group], constraints.features.as_ref());
        let jacobian = features.map(|features| Weights::new(features.jacobians.index_axis(Axis(0), number).t()));
        let values = |slopes: &[Noisy]| -> Vec<(f64, f64)> {
            let mut gradients = BTreeMap::new();
            let value = |constraint: &crate::Constraint| {
                let (mut value, mut noise) = (0.0, 0.0);
                let mut add = |term: &Noisy, at: usize, factor: f64| {
                    value += factor * term.values[at];
                    noise += factor.abs() * term.noise(at);
                };
                for &(output, input, factor) in &constraint.grad {
                    let gradient = gradients.entry(output.0).or_insert_with(|| {
                        let gradient = self.gradient(slopes, output.0);
                        jacobian.iter().fold(gradient, |gradient, jacobian| jacobian.apply(&gradient, None))
                    });
                    add(gradient, input.0, factor);
                }
                for &(output, factor) in &constraint.out {
                    add(&pass.outputs, output.0, factor);
                    base.iter().for_each(|base| add(&base.outputs, output.0, -factor));
                }
                (value, noise)
            };
            group.constraints.iter().map(value).collect()
        };

        let usual = values(&pass.slopes);
        let mut ranges: Vec<_> = usual.iter().map(|(value, noise)| [value - noise, value + noise]).collect();
        let wrong_sides = pass.wrong_sides();
        for sides in &wrong_sides {
            let mut slopes = pass.slopes.clone();
            sides.iter().for_each(|side| slopes[side.layer].values[side.unit] = side.slope);
            for ([low, high], (value, noise)) in ranges.iter_mut().zip(values(&slopes)) {
                (*low, *high) = (low.min(value - noise), high.max(value + noise));
            }
        }
        if pass.doubtful.len() > MAX_DOUBTFUL {
            let of_gradients = ranges.iter_mut().zip(&group.constraints).filter(|(_, rule)| !rule.grad.is_empty());
            of_gradients.for_each(|(range, _)| *range = [f64::MIN, f64::MAX]);
        }
        Doubt {
            ranges,
            noise: usual.iter().map(|(_, noise)| *noise).collect(),
            unit_noise: pass.unit_noise,
            wrong_sides,
        }
    }
}

impl Pass {
    fn activate(&mut self, activation: Activation, layer: usize, unit: usize, slopes: &mut Noisy) {
        let (z, noise) = (self.outputs.values[unit], self.outputs.noise(unit));
        let (value, slope) = activate(activation, z);
        (self.outputs.values[unit], slopes.values[unit]) = (value, slope);
        self.outputs.squared_noise[unit] *= slope * slope;
        if activation.is_piecewise_linear() {
            let mut at_ends = [z - noise, z + noise].into_iter().map(|z| activate(activation, z).1);
            if let Some(slope) = at_ends.find(|&other| other != slope) {
                self.doubtful.push(Side { layer, unit, slope });
                self.outputs.squared_noise[unit] = noise * noise;
            }
        } else {
            self.outputs.squared_noise[unit] += (4.0 * NOISE * value).powi(2);
            // A slope such as 1 - tanh² cancels, so its error does not shrink with it until it is rounded to 0.
            let own = (4.0 * NOISE).min(slope.abs());
            slopes.squared_noise[unit] = (activate(activation, z + noise).1 - slope).powi(2) + own * own;
        }
    }

    /// Every subset of the doubtful units but the empty one.
    fn wrong_sides(&self) -> Vec<Vec<Side>> {
        let doubtful = &self.doubtful[..self.doubtful.len().min(MAX_DOUBTFUL)];
        let subset =
            |mask: usize| (0..doubtful.len()).filter(|at| mask >> at & 1 == 1).map(|at| doubtful[at]).collect();
        (1..1 << doubtful.len()).map(subset).collect()
    }
}

/// The doubt at every point, in order.
pub(crate) fn doubts(mlp: &Mlp, constraints: &Constraints) -> Vec<Doubt> {
    let network = Network {
        mlp,
        forward: mlp.layers.iter().map(|layer| Weights::new(layer.weight.view())).collect(),
        backward: mlp.layers.iter().map(|layer| Weights::new(layer.weight.t())).collect(),
    };
    let points: Vec<_> = constraints.points().collect();
    points.into_par_iter().enumerate().map(|(number, at)| network.doubt(constraints, number, at)).collect()
}
