use burn::tensor::Tensor;
use faer::Accum;
use ndarray::{Array2, ArrayView2, Axis};

use super::{Kernel, apply, products};
use crate::host::{Matrix, zeros};
use crate::linalg::{matmul, multiply, parallelism};

/// `x weightᵀ + bias`, for `x` `[n, in]` and `weight` `[out, in]`.
pub fn linear(x: Tensor<2>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<2> {
    match bias {
        Some(bias) => apply(&Linear, [x, weight, bias.unsqueeze()]),
        None => apply(&Linear, [x, weight]),
    }
}

/// The inputs are `x`, the weight and optionally the bias.
#[derive(Debug, Clone)]
pub(super) struct Linear;

pub(super) fn column_sums(matrix: ArrayView2<f32>) -> Array2<f32> {
    matrix.sum_axis(Axis(0)).insert_axis(Axis(0))
}

impl<const N: usize> Kernel<N> for Linear {
    fn plain(&self, inputs: [Tensor<2>; N]) -> Tensor<2> {
        let product = inputs[0].clone().matmul(inputs[1].clone().transpose());
        inputs.into_iter().skip(2).fold(product, |product, bias| product + bias)
    }

    fn forward(&self, inputs: [Matrix; N]) -> Matrix {
        let (x, weight) = (inputs[0].view(), inputs[1].view());
        assert_eq!(x.ncols(), weight.ncols(), "the input is as wide as the weight");
        let shape = (x.nrows(), weight.nrows());
        let mut out = Array2::from_shape_vec(shape, zeros(shape.0 * shape.1)).expect("as many values");
        let accum = inputs.get(2).map_or(Accum::Replace, |bias| {
            assert_eq!(bias.view().ncols(), shape.1, "one bias for each output");
            out.assign(&bias.view());
            Accum::Add
        });
        if products::suits(x.nrows()) {
            products::add_product(x, weight, out.view_mut(), rayon::current_num_threads());
        } else {
            multiply(out.view_mut(), accum, x, weight.t(), 1.0, parallelism(x.nrows() * weight.len()));
        }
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
