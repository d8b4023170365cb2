use burn::tensor::Tensor;
use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::product::{Packed, STRIP, multiply};
use super::{Kernel, apply};
use crate::Float;
use crate::host::{self, Matrix, zeros};
use crate::linalg::matmul;

/// `x weightᵀ + bias`, for `x` `[n, in]` and `weight` `[out, in]`.
pub fn linear(x: Tensor<2>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<2> {
    match bias {
        Some(bias) => apply(&Linear, [x, weight, bias.unsqueeze()]),
        None => apply(&Linear, [x, weight]),
    }
}

/// The same for a weight that is held as it was stored, and so has no gradient.
pub(crate) fn stored_linear(x: Tensor<2>, weight: &Packed, operands: Float, bias: Option<Tensor<1>>) -> Tensor<2> {
    let kernel = StoredLinear { weight: weight.clone(), operands };
    match bias {
        Some(bias) => apply(&kernel, [x, bias.unsqueeze()]),
        None => apply(&kernel, [x]),
    }
}

pub(super) fn column_sums(matrix: ArrayView2<f32>) -> Array2<f32> {
    matrix.sum_axis(Axis(0)).insert_axis(Axis(0))
}

/// The matrix that a product is added to.
fn start(rows: usize, outputs: usize, bias: Option<&Matrix>) -> Array2<f32> {
    let values = match bias {
        Some(bias) => {
            assert_eq!(bias.view().ncols(), outputs, "one bias for each output");
            super::row(&bias.view(), 0).repeat(rows)
        }
        None => zeros(rows * outputs),
    };
    Array2::from_shape_vec((rows, outputs), values).expect("as many values")
}

/// The inputs are `x`, the weight and optionally the bias.
#[derive(Debug, Clone)]
pub(super) struct Linear;

impl<const N: usize> Kernel<N> for Linear {
    fn plain(&self, inputs: [Tensor<2>; N]) -> Tensor<2> {
        let product = inputs[0].clone().matmul(inputs[1].clone().transpose());
        inputs.into_iter().skip(2).fold(product, |product, bias| product + bias)
    }

    fn forward(&self, inputs: [Matrix; N]) -> Matrix {
        let (x, weight, bias) = (inputs[0].view(), inputs[1].view(), inputs.get(2));
        let mut out = start(x.nrows(), weight.nrows(), bias);
        multiply(out.view_mut(), bias.is_some(), x, weight.t());
        out.into()
    }

    fn backward(&self, inputs: [Matrix; N], gradient: Matrix, wanted: [bool; N]) -> [Option<Matrix>; N] {
        let gradient = gradient.view();
        std::array::from_fn(|input| {
            wanted[input].then(|| match input {
                0 => matmul(gradient, inputs[1].view()).into(),
                1 => matmul(gradient.t(), inputs[0].view()).into(),
                _ => column_sums(gradient).into(),
            })
        })
    }
}

/// The inputs are `x` and optionally the bias.
#[derive(Debug, Clone)]
struct StoredLinear {
    weight: Packed,
    operands: Float,
}

impl StoredLinear {
    /// `gradient weight`, with a few strips widened at a time.
    fn pull_back(&self, gradient: ArrayView2<f32>) -> Array2<f32> {
        /// A fixed number of partial sums keeps the result the same on any threads.
        const SUMS: usize = 4;
        const WIDENED: usize = 2 * STRIP;
        let [outputs, inputs] = self.weight.dims();
        let share = outputs.div_ceil(SUMS).next_multiple_of(STRIP);
        let sum_from = |start: usize| {
            let (end, mut sum) = (outputs.min(start + share), Array2::zeros((gradient.nrows(), inputs)));
            for first in (start..end).step_by(WIDENED) {
                let part = first..end.min(first + WIDENED);
                let weight = self.weight.narrow(part.clone()).widened();
                multiply(sum.view_mut(), first > start, gradient.slice(s![.., part]), weight.view());
            }
            sum
        };
        let sums: Vec<_> = (0..outputs).into_par_iter().step_by(share).map(sum_from).collect();
        sums.into_iter().reduce(|total, sum| total + sum).expect("a matrix has an output")
    }
}

impl<const N: usize> Kernel<N> for StoredLinear {
    fn plain(&self, inputs: [Tensor<2>; N]) -> Tensor<2> {
        let weight = host::tensor(self.weight.widened(), &inputs[0].device());
        let product = inputs[0].clone().matmul(weight.transpose());
        inputs.into_iter().skip(1).fold(product, |product, bias| product + bias)
    }

    fn forward(&self, inputs: [Matrix; N]) -> Matrix {
        let (x, bias) = (inputs[0].view(), inputs.get(1));
        let mut out = start(x.nrows(), self.weight.dims()[0], bias);
        self.weight.multiply(x, self.operands, out.view_mut(), bias.is_some());
        out.into()
    }

    fn backward(&self, _: [Matrix; N], gradient: Matrix, wanted: [bool; N]) -> [Option<Matrix>; N] {
        let gradient = gradient.view();
        let of = |input| if input == 0 { self.pull_back(gradient) } else { column_sums(gradient) };
        std::array::from_fn(|input| wanted[input].then(|| of(input).into()))
    }
}
