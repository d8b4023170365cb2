//! Arithmetic on single rows, in the widest SIMD that the CPU has. ndarray's is built for the narrowest.

use ndarray::ArrayView2;
use pulp::{Arch, Simd, WithSimd};

/// One row of a matrix.
///
/// # Panics
/// If the matrix is not in row order.
pub(crate) fn row(matrix: ArrayView2<'_, f32>, index: usize) -> &[f32] {
    matrix.index_axis_move(ndarray::Axis(0), index).to_slice().expect("the matrix is in row order")
}

/// `sum += weight × row`.
pub(crate) fn add_scaled(sum: &mut [f32], weight: f32, row: &[f32]) {
    Arch::new().dispatch(
        #[inline(always)]
        || sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value),
    );
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    Arch::new().dispatch(Dot(a, b))
}

struct Dot<'a>(&'a [f32], &'a [f32]);

impl WithSimd for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        /// Several sums hide the latency of each addition.
        const SUMS: usize = 4;
        let [(a, a_rest), (b, b_rest)] = [S::as_simd_f32s(self.0), S::as_simd_f32s(self.1)];
        let mut sums = [simd.splat_f32s(0.0); SUMS];
        for (a, b) in a.chunks(SUMS).zip(b.chunks(SUMS)) {
            for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
                *sum = simd.mul_add_e_f32s(a, b, *sum);
            }
        }
        let total = simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
        simd.reduce_sum_f32s(total) + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dot_product_of_any_length_is_the_plain_sum() {
        for length in 0..150_u16 {
            let counting: Vec<_> = (0..length).map(f32::from).collect();
            assert_eq!(super::dot(&counting, &vec![2.0; length.into()]), f32::from(length * length.saturating_sub(1)));
        }
    }
}
