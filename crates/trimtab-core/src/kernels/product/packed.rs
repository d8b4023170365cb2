//! A matrix in strips, in the type that it is stored in.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, CowArray, Ix2, s};

use super::lanes::Instructions;
use super::strips::{Steps, deinterleave, interleave};
use super::tiles::{Job, STRIP, Step, layout};
use super::{each_share, rows_mut, rows_of};
use crate::Float;

/// The values of a matrix `[outputs, inputs]`. Clones share them.
#[derive(Clone)]
pub(crate) struct Packed {
    steps: Arc<Steps>,
    /// The outputs that this is a window on. It starts with a strip.
    outputs: Range<usize>,
    inputs: usize,
    float: Float,
}

impl std::fmt::Debug for Packed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} [{}, {}]", self.float, self.outputs.len(), self.inputs)
    }
}

/// Some strips of a matrix that is being read.
pub(crate) struct Unfilled<'a> {
    steps: &'a mut [Step],
    depth: usize,
    inputs: usize,
    float: Float,
}

impl Unfilled<'_> {
    /// Fills whole strips from its output `first` on, given the stored rows of their outputs.
    pub(crate) fn set_outputs(&mut self, first: usize, bytes: &[u8]) {
        let row_bytes = self.inputs * self.float.bytes();
        let strips = self.steps[first / STRIP * self.depth..].chunks_mut(self.depth);
        for (strip, bytes) in strips.zip(bytes.chunks(STRIP * row_bytes)) {
            interleave(&bytes.chunks(row_bytes).collect::<Vec<_>>(), strip);
            for step in strip.iter_mut().filter(|_| self.float == Float::F16) {
                let pairs: [u32; STRIP] = bytemuck::cast(*step);
                *step = bytemuck::cast([pairs.map(|pair| pair as u16), pairs.map(|pair| (pair >> 16) as u16)]);
            }
        }
    }
}

/// A step as 16-bit values.
type Halves = [u16; 2 * STRIP];

impl Packed {
    pub(crate) fn zeros([outputs, inputs]: [usize; 2], float: Float) -> Self {
        let steps = Steps::zeros(outputs.div_ceil(STRIP) * (inputs * float.bytes()).div_ceil(4));
        Self { steps: Arc::new(steps), outputs: 0..outputs, inputs, float }
    }

    pub(crate) fn dims(&self) -> [usize; 2] {
        [self.outputs.len(), self.inputs]
    }

    /// The steps in a strip.
    fn depth(&self) -> usize {
        (self.inputs * self.float.bytes()).div_ceil(4)
    }

    /// The strips from the one that has an output.
    fn strips_from(&self, output: usize) -> &[Step] {
        &self.steps[(self.outputs.start + output) / STRIP * self.depth()..]
    }

    /// Where a 16-bit value lies in its step.
    fn half_place(float: Float, output: usize, input: usize) -> usize {
        if float == Float::F16 { input % 2 * STRIP + output % STRIP } else { output % STRIP * 2 + input % 2 }
    }

    /// Cuts a new matrix into parts of so many `outputs`, a whole number of strips, which can be filled side by side.
    pub(crate) fn parts(&mut self, outputs: usize) -> Vec<Unfilled<'_>> {
        let (depth, float, inputs) = (self.depth(), self.float, self.inputs);
        let steps = Arc::get_mut(&mut self.steps).expect("a matrix is filled before it is shared");
        steps.chunks_mut(outputs / STRIP * depth).map(|steps| Unfilled { steps, depth, inputs, float }).collect()
    }

    /// Fills in the inputs from `first` on, given the stored rows of the transposed matrix.
    pub(crate) fn set_inputs(&mut self, first: usize, bytes: &[u8]) {
        let (depth, float, row_bytes) = (self.depth(), self.float, self.outputs.len() * self.float.bytes());
        let steps = Arc::get_mut(&mut self.steps).expect("a matrix is filled before it is shared");
        for (index, strip) in steps.chunks_mut(depth).enumerate() {
            for (input, row) in (first..).zip(bytes.chunks(row_bytes)) {
                let part = row.chunks(STRIP * float.bytes()).nth(index).expect("a part for each strip");
                if float == Float::F32 {
                    bytemuck::bytes_of_mut(&mut strip[input])[..part.len()].copy_from_slice(part);
                    continue;
                }
                let step: &mut Halves = bytemuck::cast_mut(&mut strip[input / 2]);
                for (output, &value) in part.as_chunks().0.iter().enumerate() {
                    step[Self::half_place(float, output, input)] = u16::from_le_bytes(value);
                }
            }
        }
    }

    /// Some outputs, of which the first must begin a strip.
    pub(crate) fn narrow(&self, outputs: Range<usize>) -> Self {
        assert!(outputs.start.is_multiple_of(STRIP) && outputs.end <= self.outputs.len(), "whole strips");
        Self { outputs: self.outputs.start + outputs.start..self.outputs.start + outputs.end, ..self.clone() }
    }

    /// The rows of some outputs, in f32.
    pub(crate) fn select(&self, outputs: &[usize]) -> Array2<f32> {
        let mut rows = Array2::zeros((outputs.len(), self.inputs));
        let mut halves = vec![0_u16; self.inputs];
        for (row, &output) in rows_mut(rows.view_mut()).into_iter().zip(outputs) {
            assert!(output < self.outputs.len(), "row {output} is outside the matrix");
            let strip = self.strips_from(output);
            if self.float == Float::F32 {
                let steps: &[[f32; STRIP]] = bytemuck::cast_slice(strip);
                row.iter_mut().zip(steps).for_each(|(value, step)| *value = step[output % STRIP]);
                continue;
            }
            let steps: &[Halves] = bytemuck::cast_slice(strip);
            for (input, half) in halves.iter_mut().enumerate() {
                *half = steps[input / 2][Self::half_place(self.float, output, input)];
            }
            self.float.widen(bytemuck::cast_slice(&halves), row);
        }
        rows
    }

    /// All rows, in f32.
    pub(crate) fn widened(&self) -> Array2<f32> {
        let [outputs, inputs] = self.dims();
        if self.float == Float::F16 {
            return self.select(&Vec::from_iter(0..outputs));
        }
        let (depth, mut values) = (self.depth(), crate::host::zeros(outputs * inputs));
        let row_words = depth.next_multiple_of(4);
        let mut stored = vec![0_u32; STRIP * row_words];
        for (rows, strip) in values.chunks_mut(STRIP * inputs).zip(self.strips_from(0).chunks(depth)) {
            deinterleave(strip, &mut stored, row_words);
            for (row, words) in rows.chunks_mut(inputs).zip(stored.chunks(row_words)) {
                self.float.widen(&bytemuck::cast_slice(words)[..inputs * self.float.bytes()], row);
            }
        }
        Array2::from_shape_vec((outputs, inputs), values).expect("as many values")
    }

    /// `out = x selfᵀ`, or `out += x selfᵀ`, with `x` rounded to `operands` first.
    pub(crate) fn multiply(&self, x: ArrayView2<f32>, operands: Float, out: ArrayViewMut2<f32>, adds: bool) {
        self.multiply_with(Instructions::best(), x, operands, out, adds);
    }

    pub(super) fn multiply_with(
        &self,
        instructions: Instructions,
        x: ArrayView2<f32>,
        operands: Float,
        out: ArrayViewMut2<f32>,
        adds: bool,
    ) {
        assert!(x.ncols() == self.inputs && out.dim() == (x.nrows(), self.outputs.len()), "shapes that multiply");
        let layout = match self.float {
            Float::F32 => layout::F32,
            Float::F16 => layout::F16,
            Float::Bf16 if operands == Float::Bf16 && instructions.has_fast_pairs() => layout::PAIRS,
            Float::Bf16 => layout::BF16,
        };
        let x = self.operand(x, operands, layout);
        each_share(x.view(), out, true, |x, first_output, out| {
            let (strips, steps) = (self.strips_from(first_output), self.depth());
            Job { xs: &rows_of(x), strips, steps, outs: &mut rows_mut(out), adds }.run(layout, instructions);
        });
    }

    /// The input as the tiles read it: rounded, with whole steps, and in pairs if they take those.
    fn operand<'x>(&self, x: ArrayView2<'x, f32>, operands: Float, layout: u8) -> CowArray<'x, f32, Ix2> {
        if layout == layout::PAIRS {
            let mut pairs = Array2::zeros((x.nrows(), self.depth()));
            for (row, pairs) in rows_of(x).into_iter().zip(rows_mut(pairs.view_mut())) {
                Float::Bf16.narrow(row, &mut bytemuck::cast_slice_mut(pairs)[..2 * row.len()]);
            }
            return pairs.into();
        }
        let width = self.depth() * 4 / self.float.bytes();
        if operands == Float::F32 && width == x.ncols() {
            return x.into();
        }
        let mut copy = Array2::zeros((x.nrows(), width));
        copy.slice_mut(s![.., ..x.ncols()]).assign(&x);
        operands.round(copy.as_slice_mut().expect("a new array"));
        copy.into()
    }
}
