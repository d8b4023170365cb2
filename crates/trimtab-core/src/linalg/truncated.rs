//! The leading singular vectors of a large matrix, by randomized subspace iteration (Halko, Martinsson and Tropp, 2011).
//! The matrix stays in f32, and every sum is in f64.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef};
use ndarray::{Array2, ArrayView2, Axis};
use rand::{Rng, RngExt};

use super::{mat, mat_mut, parallelism};
use crate::Error;

/// Columns beyond the wanted rank, which make the last wanted vectors as good as the first.
const SPARE_COLUMNS: usize = 8;
const POWER_STEPS: usize = 2;
/// The rows that are widened at a time.
const BLOCK_ROWS: usize = 512;

/// A matrix `[m, n]` as `U diag(values) Vᵀ`, plus a remainder.
#[derive(Debug, Clone)]
pub struct TruncatedSvd {
    u: Mat<f64>,
    values: Vec<f64>,
    v: Mat<f64>,
    /// The squared Frobenius norm of what even all these vectors leave.
    remainder: f64,
}

/// The rows of `matrix` in f64, a block at a time, with the index of its first.
fn blocks(matrix: ArrayView2<'_, f32>) -> impl Iterator<Item = (usize, Array2<f64>)> {
    let firsts = (0..matrix.nrows()).step_by(BLOCK_ROWS);
    firsts.zip(matrix.into_axis_chunks_iter(Axis(0), BLOCK_ROWS).map(|block| block.mapv(f64::from)))
}

/// An orthonormal basis of the columns of `matrix right`.
fn range_of(matrix: ArrayView2<f32>, right: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(matrix.nrows(), right.ncols());
    for (first, block) in blocks(matrix) {
        let threads = parallelism(block.len() * right.ncols());
        matmul(product.subrows_mut(first, block.nrows()), Accum::Replace, mat(block.view()), right, 1.0, threads);
    }
    product.qr().compute_thin_Q()
}

/// `matrixᵀ left`.
fn pull_back(matrix: ArrayView2<f32>, left: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(matrix.ncols(), left.ncols());
    for (first, block) in blocks(matrix) {
        let threads = parallelism(block.len() * left.ncols());
        matmul(&mut product, Accum::Add, mat(block.t()), left.subrows(first, block.nrows()), 1.0, threads);
    }
    product
}

/// `|matrix - left right|²`, from the difference itself: a difference of squares would cancel.
fn squared_distance(matrix: ArrayView2<f32>, left: MatRef<f64>, right: MatRef<f64>) -> f64 {
    let of_block = |(first, mut block): (usize, Array2<f64>)| {
        let (threads, left) = (parallelism(block.len() * left.ncols()), left.subrows(first, block.nrows()));
        matmul(mat_mut(block.view_mut()), Accum::Add, left, right, -1.0, threads);
        block.fold(0.0, |sum, value| sum + value * value)
    };
    blocks(matrix).map(of_block).sum()
}

impl TruncatedSvd {
    /// Finds the first `rank` singular vectors of a matrix that is not empty, or all if it has fewer.
    ///
    /// # Errors
    /// The decomposition fails, as it may on values that are not finite.
    pub fn new(matrix: ArrayView2<f32>, rank: usize, rng: &mut impl Rng) -> Result<Self, Error> {
        let columns = rank.saturating_add(SPARE_COLUMNS).min(matrix.nrows()).min(matrix.ncols());
        let start = Mat::from_fn(matrix.ncols(), columns, |_, _| rng.random_range(-1.0..1.0));
        let mut basis = range_of(matrix, start.as_ref());
        for _ in 0..POWER_STEPS {
            basis = range_of(matrix, pull_back(matrix, basis.as_ref()).qr().compute_thin_Q().as_ref());
        }
        let projected = pull_back(matrix, basis.as_ref());
        let remainder = squared_distance(matrix, basis.as_ref(), projected.transpose());
        let svd = projected.thin_svd().map_err(|_| Error::Decomposition("the singular value decomposition"))?;
        let mut u = Mat::zeros(matrix.nrows(), columns);
        matmul(&mut u, Accum::Replace, &basis, svd.V(), 1.0, parallelism(matrix.nrows() * columns * columns));
        Ok(Self { u, values: svd.S().column_vector().iter().copied().collect(), v: svd.U().to_owned(), remainder })
    }

    /// The Frobenius norm of what the first `rank` vectors leave of the matrix.
    pub fn distance(&self, rank: usize) -> f64 {
        (self.remainder + self.values.iter().skip(rank).map(|value| value * value).sum::<f64>()).sqrt()
    }

    /// `left` `[m, r]` and `right` `[r, n]`, whose product is the approximation by at most `rank` vectors. Each has the
    /// square roots of the singular values.
    pub fn factors(&self, rank: usize) -> [Array2<f32>; 2] {
        let rank = rank.min(self.values.len());
        let entry =
            |vectors: &Mat<f64>, place, index: usize| (vectors[(place, index)] * self.values[index].sqrt()) as f32;
        [
            Array2::from_shape_fn((self.u.nrows(), rank), |(row, index)| entry(&self.u, row, index)),
            Array2::from_shape_fn((rank, self.v.nrows()), |(index, column)| entry(&self.v, column, index)),
        ]
    }
}
