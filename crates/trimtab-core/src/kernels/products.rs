//! `out += x weightᵀ` without repacking the weights, which a general product spends most of its time on unless there
//! are many hundreds of rows.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use pulp::Simd;

use super::row;
use super::simd::vectorized;

/// Up to this many rows, dot products beat a panel that is partly empty.
const DOT_ROWS: usize = 11;
/// Above this many, repacking pays.
const PANEL_ROWS: usize = 512;
/// Weight rows in a panel's tile. With two vectors of inputs this fills AVX2's sixteen registers.
const COLUMNS: usize = 6;
/// Weight rows whose sums go to the output together. A tile at a time, every row of it would miss the cache.
const STRIP: usize = 16 * COLUMNS;

vectorized! {
    fn lanes<'a, S>(_simd, _nothing: &'a ()) -> usize {
        size_of::<S::f32s>() / size_of::<f32>()
    }
}

/// Whether [`add_product`] beats a general product. Panels have been measured only with AVX2 and AVX-512.
pub(super) fn suits(rows: usize) -> bool {
    rows <= DOT_ROWS || rows <= PANEL_ROWS && lanes(&()) >= 8
}

pub(super) fn add_product(x: ArrayView2<f32>, weight: ArrayView2<f32>, out: ArrayViewMut2<f32>, threads: usize) {
    if threads < 2 || weight.len() * x.nrows().div_ceil(DOT_ROWS) < 1 << 16 {
        let add = if x.nrows() <= DOT_ROWS { add_dots } else { add_panels };
        return add(x.view(), weight.view(), out.reborrow());
    }
    let (first, second) = (threads / 2, threads - threads / 2);
    if x.nrows() > weight.nrows() {
        let middle = x.nrows() * first / threads;
        let (xs, outs) = (x.split_at(Axis(0), middle), out.split_at(Axis(0), middle));
        rayon::join(|| add_product(xs.0, weight, outs.0, first), || add_product(xs.1, weight, outs.1, second));
    } else {
        let middle = weight.nrows() * first / threads;
        let (weights, outs) = (weight.split_at(Axis(0), middle), out.split_at(Axis(1), middle));
        rayon::join(|| add_product(x, weights.0, outs.0, first), || add_product(x, weights.1, outs.1, second));
    }
}

vectorized! {
    /// Transposes the inputs into panels, so that each lane holds one row, and multiplies them by single weights.
    fn add_panels<'a, S>(simd, x: ArrayView2<'a, f32>, weight: ArrayView2<'a, f32>, out: ArrayViewMut2<'a, f32>) -> () {
        // A block's panels stay in the second-level cache while the weights pass.
        const BLOCK_VALUES: usize = 1 << 17;
        let (mut out, width, lanes) = (out, x.ncols(), size_of::<S::f32s>() / size_of::<f32>());
        let height = 2 * lanes;
        let block = (BLOCK_VALUES / width).max(64).min(x.nrows()).next_multiple_of(height);
        let mut buffer = vec![0.0_f32; block * width + lanes];
        let aligned = buffer.as_ptr().align_offset(size_of::<S::f32s>()).min(lanes);
        let panels = &mut buffer[aligned..][..block * width];
        let mut sums = vec![Array2::zeros((STRIP, height)); block / height];
        for (x, mut out) in x.axis_chunks_iter(Axis(0), block).zip(out.axis_chunks_iter_mut(Axis(0), block)) {
            let mut filled = Vec::new();
            for (rows, panel) in x.axis_chunks_iter(Axis(0), height).zip(panels.chunks_mut(height * width)) {
                let shape = (width, rows.nrows().next_multiple_of(lanes));
                let panel = &mut panel[..shape.0 * shape.1];
                let view = ArrayViewMut2::from_shape(shape, &mut *panel).expect("as many values");
                transpose(rows, view, |to, from| *to = from);
                filled.push(S::as_simd_f32s(panel).0);
            }
            let strips = weight.axis_chunks_iter(Axis(0), STRIP);
            for (strip, mut out) in strips.zip(out.axis_chunks_iter_mut(Axis(1), STRIP)) {
                multiply_strip(simd, &filled, strip, &mut sums);
                for (out, sums) in out.axis_chunks_iter_mut(Axis(0), height).zip(&sums) {
                    transpose(sums.slice(s![..out.ncols(), ..out.nrows()]), out, |to, from| *to += from);
                }
            }
        }
    }
}

/// Multiplies each panel, one or two vectors high, by some weight rows. Its sums get a row for each of those.
#[inline(always)]
fn multiply_strip<S: Simd>(simd: S, panels: &[&[S::f32s]], strip: ArrayView2<f32>, sums: &mut [Array2<f32>]) {
    for first in (0..strip.nrows()).step_by(COLUMNS) {
        let weights = std::array::from_fn(|i| row(&strip, (first + i).min(strip.nrows() - 1)));
        for (panel, sums) in panels.iter().zip(&mut *sums) {
            let sums = S::as_mut_simd_f32s(sums.as_slice_mut().expect("it is contiguous")).0;
            let tile = &mut sums.as_chunks_mut().0[first..first + COLUMNS];
            if panel.len() > strip.ncols() {
                tile.copy_from_slice(&panel_tile::<S, 2>(simd, panel, weights));
            } else {
                tile.iter_mut().zip(panel_tile::<S, 1>(simd, panel, weights)).for_each(|(to, [from])| to[0] = from);
            }
        }
    }
}

/// Calls `put` on `to[j, i]` and `from[i, j]` for each value of `from`. Blocks of four by four compile to shuffles;
/// inlined into AVX-512 code, they become slower gathers.
#[inline(never)]
fn transpose(from: ArrayView2<f32>, mut to: ArrayViewMut2<f32>, put: impl Fn(&mut f32, f32)) {
    let (height, width) = from.dim();
    let rows: Vec<_> = (0..height).map(|index| row(&from, index)).collect();
    let mut columns: Vec<_> = to.outer_iter_mut().map(|to| to.into_slice().expect("rows are contiguous")).collect();
    let (rows_by_four, last_rows) = rows.as_chunks::<4>();
    let (columns_by_four, last_columns) = columns[..width].as_chunks_mut::<4>();
    for (j, columns) in columns_by_four.iter_mut().enumerate() {
        for (i, rows) in rows_by_four.iter().enumerate() {
            let block = rows.map(|row| row.as_chunks::<4>().0[j]);
            let old = columns.each_mut().map(|column| &mut column.as_chunks_mut::<4>().0[i]);
            for (c, old) in old.into_iter().enumerate() {
                let mut new = *old;
                (0..4).for_each(|r| put(&mut new[r], block[r][c]));
                *old = new;
            }
        }
        for (i, row) in (height - last_rows.len()..).zip(last_rows) {
            columns.iter_mut().zip(&row[4 * j..]).for_each(|(column, &value)| put(&mut column[i], value));
        }
    }
    for (j, column) in (width - last_columns.len()..).zip(last_columns) {
        column.iter_mut().zip(&rows).for_each(|(to, row)| put(to, row[j]));
    }
}

/// The products of a panel that is `V` vectors high with each of some weight rows.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "fixed ranges unroll into registers")]
fn panel_tile<S: Simd, const V: usize>(
    simd: S,
    panel: &[S::f32s],
    weights: [&[f32]; COLUMNS],
) -> [[S::f32s; V]; COLUMNS] {
    let width = weights[0].len();
    let (panel, mut weights) = (&panel.as_chunks::<V>().0[..width], weights);
    for c in 0..COLUMNS {
        weights[c] = &weights[c][..width];
    }
    let mut sums = [[simd.splat_f32s(0.0); V]; COLUMNS];
    for k in 0..width {
        let inputs = panel[k];
        for c in 0..COLUMNS {
            let weight = simd.splat_f32s(weights[c][k]);
            for v in 0..V {
                sums[c][v] = simd.mul_add_e_f32s(inputs[v], weight, sums[c][v]);
            }
        }
    }
    // Returning `sums` itself gives it an address, and then every step stores it.
    let mut out = [[simd.splat_f32s(0.0); V]; COLUMNS];
    for c in 0..COLUMNS {
        for v in 0..V {
            out[c][v] = simd.add_f32s(out[c][v], sums[c][v]);
        }
    }
    out
}

vectorized! {
    /// Dot products, which read each weight from memory once.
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
