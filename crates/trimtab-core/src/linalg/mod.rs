//! Linear algebra on host arrays: our kernel multiplies, and faer decomposes.
//!
//! ```
//! use trimtab_core::{linalg, ndarray::array};
//!
//! let eigen = linalg::symmetric_eigen(array![[1.0, 0.0], [0.0, 3.0]].view())?;
//! assert_eq!(eigen.values, array![3.0, 1.0]);
//! assert_eq!(eigen.vectors.row(0), array![0.0, 1.0]);
//! # Ok::<(), trimtab_core::Error>(())
//! ```

mod truncated;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, MatMut, MatRef, Par, Side};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use crate::Error;
use crate::host::zeros;
use crate::kernels::multiply;

pub use truncated::TruncatedSvd;

#[allow(unsafe_code)]
fn mat<T>(view: ArrayView2<'_, T>) -> MatRef<'_, T> {
    // SAFETY: the view guarantees that these elements are initialised and borrowed for the same lifetime.
    unsafe { MatRef::from_raw_parts(view.as_ptr(), view.nrows(), view.ncols(), view.strides()[0], view.strides()[1]) }
}

#[allow(unsafe_code)]
fn mat_mut<T>(mut view: ArrayViewMut2<'_, T>) -> MatMut<'_, T> {
    let ((rows, columns), row_stride, column_stride) = (view.dim(), view.strides()[0], view.strides()[1]);
    // SAFETY: as in `mat`; a mutable view is also exclusive, and no two of its indices share an element.
    unsafe { MatMut::from_raw_parts_mut(view.as_mut_ptr(), rows, columns, row_stride, column_stride) }
}

/// Threads for a job of `work` multiply-adds. Waking them costs more than a small job takes.
pub(crate) fn parallelism(work: usize) -> Par {
    if work >= 1 << 22 && rayon::current_num_threads() > 1 { Par::rayon(0) } else { Par::Seq }
}

/// The product `a b`.
///
/// # Panics
/// If the inner sizes differ.
pub fn matmul(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    let shape = (a.nrows(), b.ncols());
    let mut out = Array2::from_shape_vec(shape, zeros(shape.0 * shape.1)).expect("as many values");
    multiply(out.view_mut(), false, a, b);
    out
}

/// The transpose, in row order.
pub fn transpose(matrix: ArrayView2<f32>) -> Array2<f32> {
    // Tiles keep both sides in the cache. Rows whose length is a multiple of 4 KiB share a cache set, and eight fit.
    const ROWS: usize = 8;
    const COLUMNS: usize = 128;
    let (rows, columns) = matrix.dim();
    let matrix = matrix.as_standard_layout();
    let (values, mut out) = (matrix.as_slice().expect("standard layout"), zeros(matrix.len()));
    for first_column in (0..columns).step_by(COLUMNS) {
        for first_row in (0..rows).step_by(ROWS) {
            for column in first_column..columns.min(first_column + COLUMNS) {
                let part = &mut out[column * rows..][first_row..rows.min(first_row + ROWS)];
                for (row, value) in (first_row..).zip(part) {
                    *value = values[row * columns + column];
                }
            }
        }
    }
    Array2::from_shape_vec((columns, rows), out).expect("as many values")
}

/// `sum += xᵀx` for a symmetric `sum`, from half the multiplications of a general product.
fn add_cross_product<T: faer::traits::RealField + Copy>(sum: &mut Array2<T>, x: ArrayView2<T>) {
    /// Mirroring goes by squares of this side, which stay in the cache.
    const SIDE: usize = 32;
    let width = x.ncols();
    triangular::matmul(
        mat_mut(sum.view_mut()).transpose_mut(),
        BlockStructure::TriangularLower,
        Accum::Add,
        mat(x).transpose(),
        BlockStructure::Rectangular,
        mat(x),
        BlockStructure::Rectangular,
        faer::traits::math_utils::one::<T>(),
        parallelism(x.len() * width),
    );
    for first in (0..width).step_by(SIDE) {
        for row in first..width {
            for column in first..row.min(first + SIDE) {
                sum[[row, column]] = sum[[column, row]];
            }
        }
    }
}

/// Adds `xᵀx` of `x` `[n, d]` to a symmetric `sum`, wholly in f64.
pub fn add_outer_sum(sum: &mut Array2<f64>, x: ArrayView2<f64>) {
    add_cross_product(sum, x);
}

/// `xᵀx` of `x` `[n, d]`, wholly in f64.
pub fn outer_sum(x: ArrayView2<f64>) -> Array2<f64> {
    let mut sum = Array2::zeros((x.ncols(), x.ncols()));
    add_cross_product(&mut sum, x);
    sum
}

/// The same in f32.
pub(crate) fn cross_product(x: ArrayView2<f32>) -> Array2<f32> {
    let mut sum = Array2::zeros((x.ncols(), x.ncols()));
    add_cross_product(&mut sum, x);
    sum
}

/// The eigendecomposition of a symmetric matrix.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Eigen {
    /// The eigenvalues, falling.
    pub values: Array1<f64>,
    /// One unit eigenvector a row, signed so that its entry of largest magnitude is positive.
    pub vectors: Array2<f64>,
}

/// Decomposes a symmetric matrix.
///
/// # Errors
/// The decomposition fails, as it may on values that are not finite.
pub fn symmetric_eigen(matrix: ArrayView2<f64>) -> Result<Eigen, Error> {
    let eigen = matrix.iter().all(|value| value.is_finite()).then(|| mat(matrix).self_adjoint_eigen(Side::Lower).ok());
    let eigen = eigen.flatten().ok_or(Error::Decomposition("the eigendecomposition"))?;
    let size = matrix.nrows();
    let values = Array1::from_shape_fn(size, |i| eigen.S()[size - 1 - i]);
    let mut vectors = Array2::from_shape_fn((size, size), |(i, j)| eigen.U()[(j, size - 1 - i)]);
    for mut vector in vectors.rows_mut() {
        let largest = vector.fold(0.0_f64, |largest, &value| if value.abs() > largest.abs() { value } else { largest });
        vector *= largest.signum();
    }
    Ok(Eigen { values, vectors })
}

/// The factors of a symmetric matrix plus a ridge, which solve `(matrix + ridge I) x = target`.
#[derive(Debug, Clone)]
pub struct Cholesky(Array2<f64>);

impl Cholesky {
    /// Factors `matrix + ridge I` in the matrix's own memory. That sum must be positive definite.
    ///
    /// # Errors
    /// The sum cannot be factored.
    pub fn new(mut matrix: Array2<f64>, ridge: f64) -> Result<Self, Error> {
        matrix.diag_mut().map_inplace(|value| *value += ridge);
        let threads = parallelism(matrix.len() * matrix.nrows());
        let mut buffer = MemBuffer::new(cholesky_in_place_scratch::<f64>(matrix.nrows(), threads, Default::default()));
        let (lower, stack) = (mat_mut(matrix.view_mut()).transpose_mut(), MemStack::new(&mut buffer));
        cholesky_in_place(lower, Default::default(), threads, stack, Default::default()).map_err(|_| RIDGE_FAILED)?;
        Ok(Self(matrix))
    }

    /// The solution for each row of `targets`.
    ///
    /// # Errors
    /// The solution is not finite.
    pub fn solve_rows(&self, mut targets: Array2<f64>) -> Result<Array2<f64>, Error> {
        let (upper, threads) = (mat(self.0.view()), parallelism(self.0.len() * targets.nrows()));
        solve_lower_triangular_in_place(upper.transpose(), mat_mut(targets.view_mut()).transpose_mut(), threads);
        solve_upper_triangular_in_place(upper, mat_mut(targets.view_mut()).transpose_mut(), threads);
        if targets.iter().all(|value| value.is_finite()) { Ok(targets) } else { Err(RIDGE_FAILED) }
    }
}

const RIDGE_FAILED: Error = Error::Decomposition("the ridge regression");

/// Solves `(matrix + ridge I) x = target`, where that sum is symmetric and positive definite.
///
/// # Errors
/// The sum cannot be factored.
pub fn solve_ridge(matrix: Array2<f64>, ridge: f64, target: ArrayView1<f64>) -> Result<Array1<f64>, Error> {
    Ok(Cholesky::new(matrix, ridge)?.solve_rows(target.insert_axis(Axis(0)).to_owned())?.remove_axis(Axis(0)))
}

/// A matrix `Q` with `QᵀQ = Aᵀ (A Aᵀ + ridge I)⁻¹ A` for `rows` `A`. As the ridge shrinks, `x - QᵀQ x` becomes the
/// part of `x` that is orthogonal to every row.
///
/// # Errors
/// The sum cannot be factored.
pub fn soft_basis(mut rows: Array2<f32>, ridge: f64) -> Result<Array2<f32>, Error> {
    let upper = Cholesky::new(cross_product(rows.t()).mapv(f64::from), ridge)?.0.mapv(|value| value as f32);
    let threads = parallelism(rows.len() * rows.nrows());
    solve_lower_triangular_in_place(mat(upper.view()).transpose(), mat_mut(rows.view_mut()), threads);
    Ok(rows)
}
