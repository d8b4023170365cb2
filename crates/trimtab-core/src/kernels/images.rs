//! The operations of an image model, on `[images, channels, height, width]`. Burn's own give the gradients.

use std::ops::Range;

use burn::tensor::Tensor;
use burn::tensor::module::{conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use ndarray::{Array2, ArrayView2, Axis, s};

use super::{for_each_row, multiply, row};
use crate::host::{self, Matrix};

/// About how many outputs of a channel are made at once, so that their patches stay in the cache.
const BAND: usize = 448;

/// A square window that slides over an image, which is padded by half the window's side.
#[derive(Debug, Clone, Copy)]
struct Window {
    side: usize,
    stride: usize,
    height: usize,
    width: usize,
}

impl Window {
    /// How many places the window takes along a side of this length.
    fn places(self, length: usize) -> usize {
        (length + self.side / 2 * 2 - self.side) / self.stride + 1
    }

    /// Calls `meet` with each of `outputs`, which are the output `lines`, and the pixel of `plane` that one `cell` of
    /// its window covers. Outputs whose cell covers padding are left out.
    #[inline(always)]
    fn slide(self, cell: usize, plane: &[f32], lines: Range<usize>, outputs: &mut [f32], meet: impl Fn(&mut f32, f32)) {
        let (down, across, padding) = (cell / self.side, cell % self.side, self.side / 2);
        let skipped = padding.saturating_sub(across).div_ceil(self.stride);
        let first_pixel = skipped * self.stride + across - padding;
        for (line, outputs) in lines.zip(outputs.chunks_exact_mut(self.places(self.width))) {
            let Some(y) = (line * self.stride + down).checked_sub(padding).filter(|&y| y < self.height) else {
                continue;
            };
            let pixels = plane[y * self.width..][..self.width].get(first_pixel..).unwrap_or_default();
            let outputs = outputs.iter_mut().skip(skipped);
            // Apart, so that the usual case becomes vector instructions.
            if self.stride == 1 {
                outputs.zip(pixels).for_each(|(output, &pixel)| meet(output, pixel));
            } else {
                outputs.zip(pixels.chunks(self.stride)).for_each(|(output, pixels)| meet(output, pixels[0]));
            }
        }
    }
}

/// One row for each channel of each image, if the fused forms apply.
fn planes(x: &Tensor<4>) -> Option<Matrix> {
    let [images, channels, height, width] = x.dims();
    let planes = (images > 0).then(|| x.clone().reshape([images * channels, height * width]))?;
    host::is_plain_cpu(&planes).then(|| Matrix::new(&planes))
}

/// Convolves `x` with square `filters` `[outputs, channels / groups, side, side]`, after padding it by `side / 2`.
pub fn convolve(x: Tensor<4>, filters: Tensor<4>, bias: Tensor<1>, stride: usize, groups: usize) -> Tensor<4> {
    let ([images, channels, height, width], [outputs, each, side, _]) = (x.dims(), filters.dims());
    assert_eq!(channels, each * groups, "filters for the channels of a group");
    let (flat, biases) = (filters.clone().reshape([outputs, each * side * side]), bias.clone().reshape([1, outputs]));
    let Some(planes) = planes(&x).filter(|_| host::is_plain_cpu(&flat) && host::is_plain_cpu(&biases)) else {
        return conv2d(x, filters, Some(bias), ConvOptions::new([stride; 2], [side / 2; 2], [1; 2], groups));
    };
    let (window, filters, biases) = (Window { side, stride, height, width }, Matrix::new(&flat), Matrix::new(&biases));
    let (lines, columns, per_group) = (window.places(height), window.places(width), outputs / groups);
    let mut result = Array2::zeros((images * outputs, lines * columns));
    result.outer_iter_mut().zip(biases.view().iter().cycle()).for_each(|(mut plane, &bias)| plane.fill(bias));

    let (mut buffer, band) = (Vec::new(), BAND.div_ceil(columns));
    for (index, mut result) in result.axis_chunks_iter_mut(Axis(0), per_group).enumerate() {
        let planes = planes.view().slice_move(s![index * each..(index + 1) * each, ..]);
        let first_filter = index % groups * per_group;
        let filters = filters.view().slice_move(s![first_filter..first_filter + per_group, ..]);
        for (top, result) in (0..).step_by(band).zip(result.axis_chunks_iter_mut(Axis(1), band * columns)) {
            let (cells, places) = (side * side, result.ncols());
            buffer.resize(each * cells * places, 0.0);
            for_each_row(&mut buffer, places, |input, patch| {
                patch.fill(0.0);
                window.slide(input % cells, row(&planes, input / cells), top..lines, patch, |to, pixel| *to = pixel);
            });
            let patches = ArrayView2::from_shape((each * cells, places), &buffer).expect("a row for each input");
            multiply(result, true, filters, patches);
        }
    }
    host::tensor(result, &x.device()).reshape([images, outputs, lines, columns])
}

/// The largest value in each window of `side` by `side`, after padding by `side / 2`. A NaN counts as largest.
pub fn max_pool(x: Tensor<4>, side: usize, stride: usize) -> Tensor<4> {
    let [images, channels, height, width] = x.dims();
    let Some(planes) = planes(&x) else {
        return max_pool2d(x, MaxPoolOptions::new([side; 2]).with_stride([stride; 2]).with_padding([side / 2; 2]));
    };
    let (window, planes) = (Window { side, stride, height, width }, planes.view());
    let (lines, columns) = (window.places(height), window.places(width));
    let mut result = Array2::from_elem((images * channels, lines * columns), f32::NEG_INFINITY);
    for_each_row(result.as_slice_mut().expect("a new array"), lines * columns, |index, outputs| {
        for cell in 0..side * side {
            window.slide(cell, row(&planes, index), 0..lines, outputs, |largest, pixel| {
                *largest = if pixel > *largest || pixel.is_nan() { pixel } else { *largest };
            });
        }
    });
    host::tensor(result, &x.device()).reshape([images, channels, lines, columns])
}
