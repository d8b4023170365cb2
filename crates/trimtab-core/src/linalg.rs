//! Linear algebra on host arrays: gemm multiplies, and faer decomposes.
//!
//! ```
//! use trimtab_core::{linalg, ndarray::array};
//!
//! let eigen = linalg::symmetric_eigen(array![[1.0, 0.0], [0.0, 3.0]].view())?;
//! assert_eq!(eigen.values, array![3.0, 1.0]);
//! assert_eq!(eigen.vectors.row(0), array![0.0, 1.0]);
//! # Ok::<(), trimtab_core::Error>(())
//! ```

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::solvers::{Llt, Solve};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, MatMut, MatRef, Par, Side};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use crate::Error;
use crate::host::zeros;
use crate::progress::{Progress, Step};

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

/// `out = scale a b`, or `out += scale a b`, for any strides. This is the gemm that burn's CPU backend calls, but
/// it can write into part of a matrix and add to it.
#[allow(unsafe_code)]
pub(crate) fn multiply(
    mut out: ArrayViewMut2<f32>,
    accum: Accum,
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    scale: f32,
    par: Par,
) {
    let ((m, k), n) = (a.dim(), b.ncols());
    assert!(b.nrows() == k && out.dim() == (m, n), "shapes that multiply");
    let (to, of_a, of_b) = ([out.strides()[0], out.strides()[1]], a.strides(), b.strides());
    let threads = if par.degree() > 1 { gemm::Parallelism::Rayon(0) } else { gemm::Parallelism::None };
    // SAFETY: each pointer and its strides describe a live view of the asserted shape, and `out` is exclusive.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k,
            out.as_mut_ptr(), to[1], to[0], matches!(accum, Accum::Add),
            a.as_ptr(), of_a[1], of_a[0],
            b.as_ptr(), of_b[1], of_b[0],
            1.0, scale, false, false, false, threads,
        );
    };
}

/// The product `a b`.
///
/// # Panics
/// If the inner sizes differ.
pub fn matmul(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    multiply(out.view_mut(), Accum::Replace, a, b, 1.0, parallelism(a.len() * b.ncols()));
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

/// `xᵀx`, from half the multiplications of a general product.
fn cross_product<T: faer::traits::RealField + Copy + Default>(x: ArrayView2<T>) -> Array2<T> {
    let width = x.ncols();
    let mut out = Array2::default((width, width));
    triangular::matmul(
        mat_mut(out.view_mut()).transpose_mut(),
        BlockStructure::TriangularLower,
        Accum::Replace,
        mat(x).transpose(),
        BlockStructure::Rectangular,
        mat(x),
        BlockStructure::Rectangular,
        faer::traits::math_utils::one::<T>(),
        parallelism(x.len() * width),
    );
    for row in 0..width {
        for column in 0..row {
            out[[row, column]] = out[[column, row]];
        }
    }
    out
}

/// `xᵀx` of `x` `[n, d]`, wholly in f64.
pub fn outer_sum(x: ArrayView2<f64>) -> Array2<f64> {
    cross_product(x)
}

/// The sum over the rows `w` of `matrix` `[n, d]` of `(w - centre)(w - centre)ᵀ`.
///
/// Blocks of 4,096 rows are multiplied in f32 and summed in f64. Rows are centred first, since subtracting
/// `n centre centreᵀ` afterwards would cancel most digits when the centre is long.
pub fn gram(
    matrix: ArrayView2<f32>,
    centre: Option<ArrayView1<f64>>,
    progress: &mut dyn Progress,
) -> Result<Array2<f64>, Error> {
    const BLOCK: usize = 4096;
    let centre = centre.map(|centre| centre.mapv(|value| value as f32));
    let mut sum = Array2::zeros((matrix.ncols(), matrix.ncols()));
    for (index, block) in matrix.axis_chunks_iter(Axis(0), BLOCK).enumerate() {
        progress.update(Step::new("Decomposing", index * BLOCK, matrix.nrows()))?;
        let part = match &centre {
            Some(centre) => cross_product((&block - centre).view()),
            None => cross_product(block),
        };
        sum.zip_mut_with(&part, |sum, &part| *sum += f64::from(part));
    }
    Ok(sum)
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

/// Solves `(matrix + ridge I) x = target`, where that sum is symmetric and positive definite.
pub fn solve_ridge(matrix: Array2<f64>, ridge: f64, target: ArrayView1<f64>) -> Result<Array1<f64>, Error> {
    Ok(solve_ridge_rows(matrix, ridge, target.insert_axis(Axis(0)))?.remove_axis(Axis(0)))
}

/// The same for each row of `targets`, with one factorisation.
pub fn solve_ridge_rows(matrix: Array2<f64>, ridge: f64, targets: ArrayView2<f64>) -> Result<Array2<f64>, Error> {
    let solution = cholesky(matrix, ridge)?.solve(mat(targets.t()));
    Some(Array2::from_shape_fn(targets.dim(), |(row, column)| solution[(column, row)]))
        .filter(|solution| solution.iter().all(|value| value.is_finite()))
        .ok_or(Error::Decomposition("the ridge regression"))
}

fn cholesky(mut matrix: Array2<f64>, ridge: f64) -> Result<Llt<f64>, Error> {
    matrix.diag_mut().map_inplace(|value| *value += ridge);
    mat(matrix.view()).llt(Side::Lower).map_err(|_| Error::Decomposition("the ridge regression"))
}

/// A matrix `Q` with `QᵀQ = Aᵀ (A Aᵀ + ridge I)⁻¹ A` for `rows` `A`. As the ridge shrinks, `x - QᵀQ x` becomes the
/// part of `x` that is orthogonal to every row.
pub fn soft_basis(mut rows: Array2<f32>, ridge: f64) -> Result<Array2<f32>, Error> {
    let factor = cholesky(cross_product(rows.t()).mapv(f64::from), ridge)?;
    let factor = Array2::from_shape_fn((rows.nrows(), rows.nrows()), |place| factor.L()[place] as f32);
    let threads = parallelism(rows.len() * rows.nrows());
    solve_lower_triangular_in_place(mat(factor.view()), mat_mut(rows.view_mut()), threads);
    Ok(rows)
}
