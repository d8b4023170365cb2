use burn::tensor::Tensor;
use ndarray::Array2;
use rayon::prelude::*;

use super::cap::cap_values;
use super::{Kernel, apply, for_each_row, row, simd, soft_cap};
use crate::device;
use crate::host::{self, Matrix};
use crate::linalg::parallelism;

/// `ln Σ exp(x)` of each row: `[n, d]` to `[n, 1]`. Subtracting it from `x` gives the log-softmax.
pub fn log_sum_exp(x: Tensor<2>) -> Tensor<2> {
    apply(&LogSumExp, [x])
}

/// `ln Σ exp(x - strength fall)` of each row at one or more `strengths`: `[n, d]` to `[n, strengths]`, with no gradient.
/// With a `cap`, each lowered value goes through that [`soft_cap`].
pub fn swept_log_sum_exp(x: &Tensor<2>, fall: &Tensor<2>, strengths: &[f64], cap: Option<f32>) -> Tensor<2> {
    assert_eq!(x.dims(), fall.dims(), "a fall for each value");
    let device = x.device().without_autodiff();
    if !device::is_cpu(&device) {
        let [x, fall] = [x, fall].map(|tensor| tensor.clone().without_autodiff());
        return Tensor::cat(
            strengths.iter().map(|&strength| log_sum_exp(soft_cap(x.clone() - fall.clone() * strength, cap))).collect(),
            1,
        );
    }
    let (x, fall) = (Matrix::new(x), Matrix::new(fall));
    let (x, fall) = (x.view(), fall.view());
    let mut totals = vec![0.0; x.nrows() * strengths.len()];
    let rows = totals.par_chunks_mut(strengths.len().max(1)).enumerate();
    rows.for_each_init(
        || vec![0.0; x.ncols()],
        |scratch, (index, totals)| {
            for (total, &strength) in totals.iter_mut().zip(strengths) {
                simd::lower(row(&x, index), row(&fall, index), strength as f32, scratch);
                cap.into_iter().for_each(|cap| cap_values(cap, scratch));
                *total = simd::log_sum_exp(scratch);
            }
        },
    );
    host::tensor(
        Array2::from_shape_vec((x.nrows(), strengths.len()), totals).expect("a total for each strength"),
        &device,
    )
}

#[derive(Debug, Clone)]
pub(super) struct LogSumExp;

impl Kernel<1> for LogSumExp {
    fn plain(&self, [x]: [Tensor<2>; 1]) -> Tensor<2> {
        let top = x.clone().detach().max_dim(1).clamp_min(f32::MIN);
        (x - top.clone()).exp().sum_dim(1).log() + top
    }

    fn forward(&self, [x]: [Matrix; 1]) -> Matrix {
        let x = x.view();
        let total = |index| simd::log_sum_exp(row(&x, index));
        let totals = match parallelism(128 * x.len()) {
            faer::Par::Seq => (0..x.nrows()).map(total).collect(),
            _ => (0..x.nrows()).into_par_iter().map(total).collect(),
        };
        Array2::from_shape_vec((x.nrows(), 1), totals).expect("one total a row").into()
    }

    fn backward(&self, [mut x]: [Matrix; 1], gradient: Matrix, _: [bool; 1]) -> [Option<Matrix>; 1] {
        let (width, gradient) = (x.view().ncols(), gradient.view());
        for_each_row(x.values_mut(), width, |index, xs| {
            simd::softmax(xs);
            let scale = gradient[[index, 0]];
            xs.iter_mut().for_each(|x| *x *= scale);
        });
        [Some(x)]
    }
}
