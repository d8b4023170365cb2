use burn::tensor::{Tensor, activation};
use pulp::Simd;

use super::simd::{exp, map, polynomial, vectorized};
use super::{Kernel, apply, for_each_row, row};
use crate::host::Matrix;

/// The non-linearity of an MLP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `x Φ(x)`, with the normal distribution function `Φ`.
    Gelu,
    /// GELU's tanh approximation, as in GPT-2.
    GeluTanh,
    /// `x sigmoid(x)`.
    Silu,
    /// `max(x, 0)`.
    Relu,
}

/// Applies `activation` to each value.
pub fn activate(x: Tensor<2>, activation: Activation) -> Tensor<2> {
    apply(&activation, [x])
}

/// `activate(gate) * x`, the neurons of a gated MLP.
pub fn gated(gate: Tensor<2>, x: Tensor<2>, activation: Activation) -> Tensor<2> {
    assert_eq!(gate.dims(), x.dims(), "one gate for each value");
    apply(&Gated(activation), [gate, x])
}

/// GELU's tanh form is `x sigmoid(LINEAR x + CUBIC x³)`.
const LINEAR: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
const CUBIC: f32 = LINEAR * 0.044_715;

#[inline(always)]
fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let one = simd.splat_f32s(1.0);
    let small = exp(simd, simd.neg_f32s(simd.abs_f32s(x)));
    let negative = simd.less_than_f32s(x, simd.splat_f32s(0.0));
    simd.div_f32s(simd.select_f32s(negative, small, one), simd.add_f32s(one, small))
}

/// Every activation is `x gate(x)`. This gives the gate and its derivative; inlining drops the unused one.
#[inline(always)]
fn gate<S: Simd>(simd: S, activation: Activation, x: S::f32s) -> (S::f32s, S::f32s) {
    let (zero, one) = (simd.splat_f32s(0.0), simd.splat_f32s(1.0));
    let square = simd.mul_f32s(x, x);
    match activation {
        Activation::Relu => (simd.select_f32s(simd.greater_than_f32s(x, zero), one, zero), zero),
        Activation::Silu => {
            let gate = sigmoid(simd, x);
            (gate, simd.mul_f32s(gate, simd.sub_f32s(one, gate)))
        }
        Activation::GeluTanh => {
            let gate = sigmoid(simd, simd.mul_f32s(x, polynomial(simd, square, [CUBIC, LINEAR])));
            let inner = polynomial(simd, square, [3.0 * CUBIC, LINEAR]);
            (gate, simd.mul_f32s(inner, simd.mul_f32s(gate, simd.sub_f32s(one, gate))))
        }
        Activation::Gelu => {
            // The normal tail by Abramowitz and Stegun 26.2.17, within 7.5e-8.
            let bell = exp(simd, simd.mul_f32s(square, simd.splat_f32s(-0.5)));
            let density = simd.mul_f32s(bell, simd.splat_f32s(LINEAR / 4.0));
            let t = simd.div_f32s(one, polynomial(simd, simd.abs_f32s(x), [0.231_641_9, 1.0]));
            let series =
                polynomial(simd, t, [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53, 0.0]);
            let tail = simd.mul_f32s(density, series);
            (simd.select_f32s(simd.less_than_f32s(x, zero), tail, simd.sub_f32s(one, tail)), density)
        }
    }
}

vectorized! {
    fn values<'a, S>(simd, activation: Activation, xs: &'a mut [f32]) -> () {
        map(simd, xs, #[inline(always)] |x| simd.mul_f32s(x, gate(simd, activation, x).0));
    }
}

vectorized! {
    fn slopes<'a, S>(simd, activation: Activation, xs: &'a mut [f32]) -> () {
        map(simd, xs, #[inline(always)] |x| {
            let (gate, derivative) = gate(simd, activation, x);
            simd.mul_add_e_f32s(x, derivative, gate)
        });
    }
}

impl Kernel<1> for Activation {
    fn plain(&self, [x]: [Tensor<2>; 1]) -> Tensor<2> {
        match self {
            Self::Gelu => activation::gelu(x),
            Self::GeluTanh => activation::gelu_approximate(x),
            Self::Silu => activation::silu(x),
            Self::Relu => activation::relu(x),
        }
    }

    fn forward(&self, [mut x]: [Matrix; 1]) -> Matrix {
        let width = x.view().ncols();
        for_each_row(x.values_mut(), width, |_, xs| values(*self, xs));
        x
    }

    fn backward(&self, [mut x]: [Matrix; 1], gradient: Matrix, _: [bool; 1]) -> [Option<Matrix>; 1] {
        let gradient = gradient.view();
        for_each_row(x.values_mut(), gradient.ncols(), |index, xs| {
            slopes(*self, xs);
            multiply(xs, row(&gradient, index));
        });
        [Some(x)]
    }
}

#[derive(Debug, Clone)]
pub(super) struct Gated(pub(super) Activation);

fn multiply(xs: &mut [f32], factors: &[f32]) {
    xs.iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
}

impl Kernel<2> for Gated {
    fn plain(&self, [gate, x]: [Tensor<2>; 2]) -> Tensor<2> {
        self.0.plain([gate]) * x
    }

    fn forward(&self, [mut gate, x]: [Matrix; 2]) -> Matrix {
        let x = x.view();
        for_each_row(gate.values_mut(), x.ncols(), |index, gates| {
            values(self.0, gates);
            multiply(gates, row(&x, index));
        });
        gate
    }

    fn backward(&self, [gate, mut x]: [Matrix; 2], gradient: Matrix, _: [bool; 2]) -> [Option<Matrix>; 2] {
        let of_x = self.forward([gate.clone(), gradient.clone()]);
        let gradient = gradient.view();
        for_each_row(x.values_mut(), gradient.ncols(), |index, xs| multiply(xs, row(&gradient, index)));
        let [of_gate] = self.0.backward([gate], x, [true]);
        [of_gate, Some(of_x)]
    }
}
