use burn::tensor::Tensor;
use faer::Accum;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use pulp::Simd;

use super::simd::vectorized;
use super::{Kernel, apply, row};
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

/// Up to this many rows, streaming the weights once beats repacking them for a general product.
const FEW_ROWS: usize = 32;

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
        if x.nrows() <= FEW_ROWS {
            add_dots_in_parallel(x, weight, out.view_mut(), rayon::current_num_threads());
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

fn add_dots_in_parallel(x: ArrayView2<f32>, weight: ArrayView2<f32>, out: ArrayViewMut2<f32>, threads: usize) {
    if threads < 2 || weight.len() < 1 << 16 {
        return add_dots(x.view(), weight.view(), out.reborrow());
    }
    let middle = weight.nrows() * (threads / 2) / threads;
    let (weights, outs) = (weight.split_at(Axis(0), middle), out.split_at(Axis(1), middle));
    rayon::join(
        || add_dots_in_parallel(x, weights.0, outs.0, threads / 2),
        || add_dots_in_parallel(x, weights.1, outs.1, threads - threads / 2),
    );
}

vectorized! {
    /// `out += x weightᵀ` by dot products, which read each weight from memory once.
    fn add_dots<'a, S>(simd, x: ArrayView2<'a, f32>, weight: ArrayView2<'a, f32>, out: ArrayViewMut2<'a, f32>) -> () {
        let mut out = out;
        let (inputs, outputs) = out.dim();
        // The four rows of a tile lie a quarter of the matrix apart: four long streams prefetch better than one.
        let quarter = outputs.div_ceil(4);
        for first in 0..quarter {
            let columns: [usize; 4] = std::array::from_fn(|i| first + i * quarter);
            let weights = columns.map(|column| row(&weight, column.min(outputs - 1)));
            for input in (0..inputs).step_by(3) {
                let mut add = |offset: usize, sums: [f32; 4]| {
                    for (&column, sum) in columns.iter().zip(sums).filter(|(column, _)| **column < outputs) {
                        out[[input + offset, column]] += sum;
                    }
                };
                let at = |offset| row(&x, input + offset);
                match inputs - input {
                    1 => add(0, tile(simd, [at(0)], weights)[0]),
                    2 => (0..).zip(tile(simd, [at(0), at(1)], weights)).for_each(|(i, sums)| add(i, sums)),
                    _ => (0..).zip(tile(simd, [at(0), at(1), at(2)], weights)).for_each(|(i, sums)| add(i, sums)),
                }
            }
        }
    }
}

/// The dot products of `R` inputs with four weight rows. At three inputs this fills AVX2's sixteen registers.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "fixed ranges unroll into registers")]
fn tile<S: Simd, const R: usize>(simd: S, xs: [&[f32]; R], weights: [&[f32]; 4]) -> [[f32; 4]; R] {
    let (lanes, tail) = S::as_simd_f32s(xs[0]);
    let (count, tail) = (lanes.len(), xs[0].len() - tail.len());
    let mut x_lanes = [lanes; R];
    let mut weight_lanes = [lanes; 4];
    for r in 0..R {
        x_lanes[r] = &S::as_simd_f32s(xs[r]).0[..count];
    }
    for c in 0..4 {
        weight_lanes[c] = &S::as_simd_f32s(weights[c]).0[..count];
    }
    let mut sums = [[simd.splat_f32s(0.0); 4]; R];
    for k in 0..count {
        for c in 0..4 {
            let weight = weight_lanes[c][k];
            for r in 0..R {
                sums[r][c] = simd.mul_add_e_f32s(x_lanes[r][k], weight, sums[r][c]);
            }
        }
    }
    let mut out = [[0.0; 4]; R];
    for r in 0..R {
        for c in 0..4 {
            out[r][c] = simd.reduce_sum_f32s(sums[r][c]);
        }
    }
    for k in tail..xs[0].len() {
        for r in 0..R {
            for c in 0..4 {
                out[r][c] += xs[r][k] * weights[c][k];
            }
        }
    }
    out
}
