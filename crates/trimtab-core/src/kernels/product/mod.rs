//! The product of matrices on the CPU, which is where a transformer spends its time.

mod lanes;
mod packed;
pub(super) mod strips;
#[cfg(test)]
mod tests;
pub(super) mod tiles;

use ndarray::{ArrayView2, ArrayViewMut2, Axis, CowArray, Ix2, s};
use rayon::prelude::*;

use crate::linalg::transpose;
use strips::{Steps, interleave, stack};
use tiles::Job;

pub(super) use lanes::prefetch;
pub(crate) use packed::{Packed, Unfilled};
pub(crate) use tiles::STRIP;

/// The input rows that meet each strip together. They stay in the second-level cache while the matrix passes.
const BLOCK_ROWS: usize = 120;
/// Below this many multiply-adds, handing work to another thread costs more than it saves. A few rows count as eight,
/// since they wait for memory.
const SHARED_WORK: usize = 1 << 19;
/// More shares than threads even out their speeds.
const SHARES_PER_THREAD: usize = 4;

pub(super) fn rows_of<'a>(matrix: ArrayView2<'a, f32>) -> Vec<&'a [f32]> {
    (0..matrix.nrows()).map(|index| super::row(&matrix, index)).collect()
}

pub(super) fn rows_mut<'a>(matrix: ArrayViewMut2<'a, f32>) -> Vec<&'a mut [f32]> {
    matrix.into_outer_iter_mut().map(|row| row.into_slice().expect("rows are contiguous")).collect()
}

/// Shares out a product among the threads. `work` gets some rows of `x`, the first of some whole strips of outputs, and
/// that part of `out`. Rows are cut `in_blocks` if the strips are ready made, and else only as far as the threads need.
fn each_share(
    x: ArrayView2<f32>,
    mut out: ArrayViewMut2<f32>,
    in_blocks: bool,
    work: impl Fn(ArrayView2<f32>, usize, ArrayViewMut2<f32>) + Sync,
) {
    let (rows, outputs) = out.dim();
    if out.is_empty() {
        return;
    }
    let is_large = rows.max(8) * outputs * x.ncols() >= SHARED_WORK;
    let threads = if is_large { rayon::current_num_threads() } else { 1 };
    let wanted = if threads > 1 { SHARES_PER_THREAD * threads } else { 1 };
    let strips = outputs.div_ceil(STRIP);
    let blocks = rows.div_ceil(BLOCK_ROWS).min(if in_blocks { usize::MAX } else { wanted.div_ceil(strips) });
    let height = rows.div_ceil(blocks);
    let width = STRIP * strips.div_ceil(wanted.div_ceil(blocks));
    let mut shares = Vec::new();
    for (x, mut rest) in x.axis_chunks_iter(Axis(0), height).zip(out.axis_chunks_iter_mut(Axis(0), height)) {
        for first in (0..outputs).step_by(width) {
            let part;
            (part, rest) = rest.split_at(Axis(1), width.min(outputs - first));
            shares.push((x, first, part));
        }
    }
    match threads {
        1 => shares.into_iter().for_each(|(x, first, out)| work(x, first, out)),
        _ => shares.into_par_iter().for_each(|(x, first, out)| work(x, first, out)),
    }
}

fn has_contiguous_rows(matrix: &ArrayView2<f32>) -> bool {
    matrix.ncols() <= 1 || matrix.strides()[1] == 1
}

fn with_contiguous_rows(matrix: ArrayView2<'_, f32>) -> CowArray<'_, f32, Ix2> {
    if has_contiguous_rows(&matrix) { matrix.into() } else { transpose(matrix.t()).into() }
}

/// `out = a b`, or `out += a b`, for f32 matrices with any strides. The rows of `out` must be contiguous.
pub(crate) fn multiply(mut out: ArrayViewMut2<f32>, adds: bool, a: ArrayView2<f32>, b: ArrayView2<f32>) {
    let depth = a.ncols();
    assert!(b.nrows() == depth && out.dim() == (a.nrows(), b.ncols()), "shapes that multiply");
    if depth == 0 {
        return if adds {
        } else {
            out.fill(0.0)
        };
    }
    let is_transposed = !has_contiguous_rows(&b) && has_contiguous_rows(&b.t());
    let a = with_contiguous_rows(a);
    let b = with_contiguous_rows(if is_transposed { b.t() } else { b });
    each_share(a.view(), out, false, |a, first_output, mut out| {
        let (xs, mut strip) = (rows_of(a), Steps::zeros(depth));
        for (first, out) in (first_output..).step_by(STRIP).zip(out.axis_chunks_iter_mut(Axis(1), STRIP)) {
            let outputs = first..first + out.ncols();
            if is_transposed {
                let rows = rows_of(b.slice(s![outputs, ..]));
                interleave(&rows.into_iter().map(bytemuck::cast_slice).collect::<Vec<_>>(), &mut strip);
            } else {
                stack(rows_of(b.slice(s![.., outputs])), &mut strip);
            }
            Job { xs: &xs, strips: &strip, steps: depth, outs: &mut rows_mut(out), adds }.run_in_f32();
        }
    });
}
