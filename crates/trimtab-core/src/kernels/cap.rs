use burn::tensor::Tensor;
use pulp::Simd;

use super::simd::{exp, map, polynomial, vectorized};
use super::{Kernel, apply, for_each_row, row};
use crate::host::Matrix;

/// `cap tanh(x / cap)` of each value, which keeps small ones as they are and all within `±cap`. Without a cap, `x`.
pub fn soft_cap(x: Tensor<2>, cap: Option<f32>) -> Tensor<2> {
    cap.into_iter().fold(x, |x, cap| apply(&SoftCap(cap), [x]))
}

#[inline(always)]
fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    /// Below this, `1 - exp(-2x)` would cancel, and five terms of the series are exact in f32.
    const SMALL: f32 = 0.3;
    let (one, size) = (simd.splat_f32s(1.0), simd.abs_f32s(x));
    let decay = exp(simd, simd.mul_f32s(size, simd.splat_f32s(-2.0)));
    let large = simd.div_f32s(simd.sub_f32s(one, decay), simd.add_f32s(one, decay));
    let large = simd.select_f32s(simd.less_than_f32s(x, simd.splat_f32s(0.0)), simd.neg_f32s(large), large);
    let series = polynomial(simd, simd.mul_f32s(x, x), [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]);
    simd.select_f32s(simd.less_than_f32s(size, simd.splat_f32s(SMALL)), simd.mul_f32s(x, series), large)
}

vectorized! {
    pub(super) fn cap_values<'a, S>(simd, cap: f32, xs: &'a mut [f32]) -> () {
        let (cap, inverse) = (simd.splat_f32s(cap), simd.splat_f32s(cap.recip()));
        map(simd, xs, #[inline(always)] |x| simd.mul_f32s(cap, tanh(simd, simd.mul_f32s(x, inverse))));
    }
}

/// Replaces each value by the cap's derivative there.
pub(super) fn cap_slopes(cap: f32, xs: &mut [f32]) {
    cap_values(cap, xs);
    xs.iter_mut().for_each(|x| *x = 1.0 - (*x / cap).powi(2));
}

/// The plain form, for any rank.
pub(super) fn plain_cap<const D: usize>(x: Tensor<D>, cap: f32) -> Tensor<D> {
    /// In f32 tanh is 1 from here on. Some GPU drivers give NaN for a larger argument.
    const SATURATED: f32 = 10.0;
    let scaled = x / cap;
    // Unlike `clamp`, this keeps NaN on every device.
    let is_high = scaled.clone().greater_elem(SATURATED);
    let is_low = scaled.clone().lower_elem(-SATURATED);
    scaled.mask_fill(is_high, SATURATED).mask_fill(is_low, -SATURATED).tanh() * cap
}

#[derive(Debug, Clone)]
pub(super) struct SoftCap(pub(super) f32);

impl Kernel<1> for SoftCap {
    fn plain(&self, [x]: [Tensor<2>; 1]) -> Tensor<2> {
        plain_cap(x, self.0)
    }

    fn forward(&self, [mut x]: [Matrix; 1]) -> Matrix {
        let width = x.view().ncols();
        for_each_row(x.values_mut(), width, |_, xs| cap_values(self.0, xs));
        x
    }

    fn backward(&self, [mut x]: [Matrix; 1], gradient: Matrix, _: [bool; 1]) -> [Option<Matrix>; 1] {
        let gradient = gradient.view();
        for_each_row(x.values_mut(), gradient.ncols(), |index, xs| {
            cap_slopes(self.0, xs);
            xs.iter_mut().zip(row(&gradient, index)).for_each(|(slope, gradient)| *slope *= gradient);
        });
        [Some(x)]
    }
}
