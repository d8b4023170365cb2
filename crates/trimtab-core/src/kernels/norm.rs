use burn::tensor::Tensor;
use ndarray::Array2;

use super::simd::{map, sum_of, vectorized};
use super::{Kernel, apply, for_each_row, row};
use crate::host::Matrix;

/// Gives each row mean 0 and variance 1, then multiplies by `weight` and adds `bias`.
pub fn layer_norm(x: Tensor<2>, weight: Tensor<1>, bias: Tensor<1>, epsilon: f64) -> Tensor<2> {
    apply(&Norm { centre: true, epsilon: epsilon as f32 }, [x, weight.unsqueeze(), bias.unsqueeze()])
}

/// Gives each row a mean square of 1, then multiplies by `weight`.
pub fn rms_norm(x: Tensor<2>, weight: Tensor<1>, epsilon: f64) -> Tensor<2> {
    apply(&Norm { centre: false, epsilon: epsilon as f32 }, [x, weight.unsqueeze()])
}

/// The inputs are `x`, the weight and optionally the bias.
#[derive(Debug, Clone)]
pub(super) struct Norm {
    pub(super) centre: bool,
    pub(super) epsilon: f32,
}

vectorized! {
    /// Normalises one row, and gives the factor that it was scaled by.
    fn normalize<'a, S>(simd, norm: &'a Norm, xs: &'a mut [f32]) -> f32 {
        let count = xs.len() as f32;
        let mean = simd.splat_f32s(if norm.centre { sum_of(simd, xs, #[inline(always)] |x| x) / count } else { 0.0 });
        let squares = sum_of(simd, xs, #[inline(always)] |x| {
            let centred = simd.sub_f32s(x, mean);
            simd.mul_f32s(centred, centred)
        });
        let scale = (squares / count + norm.epsilon).sqrt().recip();
        map(simd, xs, #[inline(always)] |x| simd.mul_f32s(simd.sub_f32s(x, mean), simd.splat_f32s(scale)));
        scale
    }
}

impl<const N: usize> Kernel<N> for Norm {
    fn plain(&self, inputs: [Tensor<2>; N]) -> Tensor<2> {
        let x = inputs[0].clone();
        let x = if self.centre { x.clone() - x.mean_dim(1) } else { x };
        let y = x.clone() / (x.square().mean_dim(1) + self.epsilon).sqrt() * inputs[1].clone();
        inputs.into_iter().skip(2).fold(y, |y, bias| y + bias)
    }

    fn forward(&self, inputs: [Matrix; N]) -> Matrix {
        let mut x = inputs[0].clone();
        let width = x.view().ncols();
        assert!(inputs[1..].iter().all(|input| input.view().ncols() == width), "one weight for each column");
        let (weight, bias) = (row(&inputs[1].view(), 0), inputs.get(2).map(|bias| row(&bias.view(), 0)));
        for_each_row(x.values_mut(), width, |_, xs| {
            normalize(self, xs);
            xs.iter_mut().zip(weight).for_each(|(x, weight)| *x *= weight);
            if let Some(bias) = bias {
                xs.iter_mut().zip(bias).for_each(|(x, bias)| *x += bias);
            }
        });
        x
    }

    fn backward(&self, inputs: [Matrix; N], gradient: Matrix, _: [bool; N]) -> [Option<Matrix>; N] {
        let (gradient, weight) = (gradient.view(), inputs[1].view());
        let (weight, width) = (weight.row(0), weight.ncols());
        let mut of_x = inputs[0].view().to_owned();
        let mut of_weight = Array2::zeros((1, width));
        for (mut x, gradient) in of_x.rows_mut().into_iter().zip(gradient.rows()) {
            let scale = normalize(self, x.as_slice_mut().expect("rows are contiguous"));
            of_weight += &(&gradient * &x);
            let inner = &gradient * &weight;
            let along = inner.dot(&x) / width as f32;
            let mean = if self.centre { inner.sum() / width as f32 } else { 0.0 };
            x.zip_mut_with(&inner, |x, inner| *x = scale * (inner - mean - *x * along));
        }
        let mut gradients = [of_x, of_weight, super::linear::column_sums(gradient)].into_iter();
        std::array::from_fn(|_| gradients.next().map(Matrix::from))
    }
}
