//! An MLP's forward and backward pass at one point, in any arithmetic.

use std::cmp::Ordering;

use ndarray::{Array2, ArrayView2};

use super::exact::Exact;
use crate::{Activation, Mlp};

pub(super) trait Number: Clone + Default {
    fn of(value: f64) -> Self;

    fn add_product(&mut self, value: &Self, factor: f64);

    fn compare(&self, level: f64) -> Option<Ordering>;

    fn rounded(&self) -> f64;

    /// `None` if it is not finite.
    fn exact(&self) -> Option<Exact>;
}

impl Number for Exact {
    fn of(value: f64) -> Self {
        value.into()
    }

    fn add_product(&mut self, value: &Self, factor: f64) {
        self.add_product(value, factor);
    }

    fn compare(&self, level: f64) -> Option<Ordering> {
        Some(if level == 0.0 { self.sign() } else { (self - &level.into()).sign() })
    }

    fn rounded(&self) -> f64 {
        self.rounded()
    }

    fn exact(&self) -> Option<Exact> {
        Some(self.clone())
    }
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline]
            fn add_product(&mut self, value: &Self, factor: f64) {
                *self += value * factor as Self;
            }

            fn compare(&self, level: f64) -> Option<Ordering> {
                self.partial_cmp(&(level as Self))
            }

            fn rounded(&self) -> f64 {
                (*self).into()
            }

            fn exact(&self) -> Option<Exact> {
                self.is_finite().then(|| self.rounded().into())
            }
        }
    )*};
}
floats!(f32, f64);

fn times<N: Number>(value: &N, factor: f64) -> N {
    let mut product = N::default();
    product.add_product(value, factor);
    product
}

/// A unit's value and its slope. The smooth ones are never run in exact arithmetic.
pub(super) fn activate<N: Number>(activation: Activation, z: N) -> (N, f64) {
    let is = |order, level| z.compare(level) == Some(order);
    let smooth = |f: fn(f64) -> (f64, f64)| {
        let (value, slope) = f(z.rounded());
        (N::of(value), slope)
    };
    match activation {
        Activation::Relu | Activation::LeakyRelu(_) if is(Ordering::Greater, 0.0) => (z, 1.0),
        Activation::Relu => (times(&z, 0.0), 0.0),
        Activation::LeakyRelu(slope) => (times(&z, slope), slope),
        Activation::HardTanh if is(Ordering::Greater, -1.0) && is(Ordering::Less, 1.0) => (z, 1.0),
        Activation::HardTanh => (N::of(z.rounded().signum()), 0.0),
        Activation::Tanh => smooth(|z| (z.tanh(), z.cosh().powi(-2))),
        Activation::Sigmoid => smooth(|z| (0.5 + 0.5 * (z / 2.0).tanh(), 0.25 * (z / 2.0).cosh().powi(-2))),
        Activation::Silu => smooth(|z| {
            let gate = 0.5 + 0.5 * (z / 2.0).tanh();
            (z * gate, gate + 0.25 * z * (z / 2.0).cosh().powi(-2))
        }),
        Activation::Gelu => smooth(|z| {
            let gate = 0.5 + 0.5 * libm::erf(z / std::f64::consts::SQRT_2);
            (z * gate, gate + z * (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt())
        }),
    }
}

/// Adds `values[i] × rows[i]` to `sums`, for each `i`.
pub(super) fn accumulate<N: Number>(mut sums: Vec<N>, values: &[N], rows: ArrayView2<f32>) -> Vec<N> {
    for (value, row) in values.iter().zip(rows.rows()).filter(|(value, _)| value.compare(0.0) != Some(Ordering::Equal))
    {
        let row = row.as_standard_layout();
        for (sum, &weight) in sums.iter_mut().zip(row.as_slice().expect("standard layout")) {
            sum.add_product(value, weight.into());
        }
    }
    sums
}

pub(super) struct Network<'a> {
    mlp: &'a Mlp,
    /// Each weight as `[inputs, outputs]`.
    transposed: Vec<Array2<f32>>,
}

pub(super) struct Pass<N> {
    pub(super) outputs: Vec<N>,
    slopes: Vec<Vec<f64>>,
}

impl<'a> Network<'a> {
    pub(super) fn new(mlp: &'a Mlp) -> Self {
        Self {
            mlp,
            transposed: mlp.layers.iter().map(|layer| layer.weight.t().as_standard_layout().into_owned()).collect(),
        }
    }

    pub(super) fn forward<N: Number>(&self, input: impl Iterator<Item = f32>) -> Pass<N> {
        let mut pass = Pass { outputs: input.map(|value| N::of(value.into())).collect(), slopes: Vec::new() };
        for (index, (layer, weight)) in self.mlp.layers.iter().zip(&self.transposed).enumerate() {
            let bias = |unit: usize| N::of(layer.bias.as_ref().map_or(0.0, |bias| bias[unit].into()));
            pass.outputs = accumulate((0..weight.ncols()).map(bias).collect(), &pass.outputs, weight.view());
            if self.mlp.activation_after(index).is_none() {
                pass.slopes.push(vec![1.0; pass.outputs.len()]);
            } else {
                let slopes;
                (pass.outputs, slopes) = pass.outputs.into_iter().map(|z| activate(self.mlp.activation, z)).unzip();
                pass.slopes.push(slopes);
            }
        }
        pass
    }

    /// The gradient of one output with respect to the network's input.
    pub(super) fn backward<N: Number>(&self, pass: &Pass<N>, output: usize) -> Vec<N> {
        let (last, earlier) = self.mlp.layers.split_last().expect("a layer");
        let start = last.weight.row(output).iter().map(|&weight| N::of(weight.into())).collect();
        earlier.iter().zip(&pass.slopes).rfold(start, |gradient: Vec<N>, (layer, slopes)| {
            let gated: Vec<_> = gradient.iter().zip(slopes).map(|(value, &slope)| times(value, slope)).collect();
            accumulate(vec![N::default(); layer.weight.ncols()], &gated, layer.weight.view())
        })
    }
}
