//! Reading a weight, or some of its rows, from its checkpoint.

use std::ops::Range;

use burn::tensor::{Device, Tensor, TensorData};
use ndarray::Array2;
use rayon::prelude::*;

use super::uploaded::Uploaded;
use super::{Layout, TILE_ROWS, held_type};
use crate::checkpoint::Checkpoint;
use crate::kernels::{Packed, STRIP, Unfilled};
use crate::{Error, Float, device};

/// Where a weight is stored, and how it is to be held.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) checkpoint: Checkpoint,
    pub(super) name: String,
    pub(super) layout: Layout,
    /// `[outputs, inputs]`.
    pub(super) shape: [usize; 2],
    pub(super) stored: Float,
    pub(super) operands: Float,
    pub(super) device: Device,
}

impl Source {
    pub(super) fn held(&self) -> Float {
        held_type(self.stored, self.operands, &self.device)
    }

    /// The places of some of its rows among the values of its tensor, unless that is transposed.
    fn places(&self, rows: Range<usize>) -> Range<usize> {
        let [outputs, inputs] = self.shape;
        let first = if let Layout::Stacked { index, .. } = self.layout { index * outputs } else { 0 };
        (first + rows.start) * inputs..(first + rows.end) * inputs
    }

    /// Checks stored values from the place `first` on, and gives them in the type that is held.
    fn checked<'b>(&self, first: usize, bytes: &'b [u8], buffer: &'b mut Vec<u8>) -> Result<&'b [u8], Error> {
        let (path, name) = (|| self.checkpoint.file_of(&self.name), || self.name.clone());
        if let Some(index) = self.stored.first_non_finite(bytes) {
            return Err(Error::NonFinite { path: path(), name: name(), index: first + index });
        }
        if self.held() == self.stored {
            return Ok(bytes);
        }
        let mut values = vec![0.0; bytes.len() / self.stored.bytes()];
        self.stored.widen(bytes, &mut values);
        if let Some(index) = Float::F16.first_beyond(&values).filter(|_| self.held() == Float::F16) {
            return Err(Error::BeyondF16 { path: path(), name: name(), value: values[index] });
        }
        buffer.resize(values.len() * self.held().bytes(), 0);
        self.held().narrow(&values, buffer);
        Ok(buffer)
    }

    /// Some rows, of which the first must begin a strip.
    pub(super) fn packed(&self, rows: Range<usize>) -> Result<Packed, Error> {
        let ([outputs, inputs], mut buffer) = (self.shape, Vec::new());
        if self.layout == Layout::InOut {
            let mut packed = Packed::zeros(self.shape, self.held());
            self.checkpoint.each_chunk(&self.name, 0..outputs * inputs, STRIP * outputs, |first, bytes| {
                self.checked(first, bytes, &mut buffer).map(|bytes| packed.set_inputs(first / outputs, bytes))
            })?;
            return Ok(packed.narrow(rows));
        }
        let mut packed = Packed::zeros([rows.len(), inputs], self.held());
        let fill = |(index, mut part): (usize, Unfilled)| {
            let (start, mut buffer) = (rows.start + index * TILE_ROWS, Vec::new());
            let values = self.places(start..rows.end.min(start + TILE_ROWS));
            self.checkpoint.each_chunk(&self.name, values.clone(), STRIP * inputs, |first, bytes| {
                self.checked(first, bytes, &mut buffer)
                    .map(|bytes| part.set_outputs((first - values.start) / inputs, bytes))
            })
        };
        let parts = packed.parts(TILE_ROWS);
        // A thread that reads ahead is outside the pool, and would wait for the work that it is meant to overlap.
        let results: Vec<_> = match rayon::current_thread_index() {
            Some(_) => parts.into_par_iter().enumerate().map(fill).collect(),
            None => parts.into_iter().enumerate().map(fill).collect(),
        };
        results.into_iter().collect::<Result<(), _>>()?;
        Ok(packed)
    }

    /// Any rows, in f32.
    pub(super) fn select(&self, rows: &[usize]) -> Result<Array2<f32>, Error> {
        let [outputs, inputs] = self.shape;
        if self.layout == Layout::InOut {
            return Ok(self.packed(0..outputs)?.select(rows));
        }
        assert!(rows.iter().all(|&row| row < outputs), "rows of the matrix");
        let (mut values, mut buffer) = (vec![0.0; rows.len() * inputs], Vec::new());
        let mut places = values.chunks_mut(inputs);
        let ranges = rows.iter().map(|&row| self.places(row..row + 1));
        self.checkpoint.each_range(&self.name, ranges, |first, bytes| {
            let place = places.next().expect("a place for each row");
            self.checked(first, bytes, &mut buffer).map(|bytes| self.held().widen(bytes, place))
        })?;
        Ok(Array2::from_shape_vec((rows.len(), inputs), values).expect("as many values"))
    }

    /// The stored values in f32, with no rounding to the type of the operands.
    pub(super) fn exact(&self) -> Result<Array2<f32>, Error> {
        let (checkpoint, name) = (self.checkpoint.clone(), self.name.clone());
        let unrounded = Self { checkpoint, name, operands: self.stored, device: device::cpu(), ..*self };
        Ok(unrounded.packed(0..self.shape[0])?.widened())
    }

    /// Some rows on a GPU, of which the first must begin a strip. It does not wait for the device.
    pub(super) fn uploaded(&self, rows: Range<usize>) -> Result<Uploaded, Error> {
        /// A part passes through main memory whole, and is widened whole for some sums.
        const LARGEST_PART: u64 = 256 << 20;
        let (inputs, held) = (self.shape[1], self.held());
        let fitting = device::largest_buffer(&self.device).min(LARGEST_PART) as usize / (inputs * size_of::<f32>());
        let height = (fitting / STRIP).max(1) * STRIP;
        let transposed = (self.layout == Layout::InOut).then(|| self.packed(0..self.shape[0])).transpose()?;
        let part = |first: usize| {
            let rows = first..rows.end.min(first + height);
            let (mut bytes, mut buffer) = (Vec::with_capacity(rows.len() * inputs * held.bytes()), Vec::new());
            if let Some(whole) = &transposed {
                bytes.resize(rows.len() * inputs * held.bytes(), 0);
                held.narrow(whole.narrow(rows.clone()).widened().as_slice().expect("a new array"), &mut bytes);
            } else {
                self.checkpoint.each_chunk(&self.name, self.places(rows.clone()), STRIP * inputs, |first, read| {
                    self.checked(first, read, &mut buffer).map(|values| bytes.extend_from_slice(values))
                })?;
            }
            let data = TensorData::from_bytes_vec(bytes, [rows.len(), inputs], held.tensor_type());
            Ok(Tensor::from_data(data, (&self.device, held.tensor_type())))
        };
        rows.clone().step_by(height).map(part).collect::<Result<_, _>>().map(Uploaded)
    }
}
