//! Reading a tensor a part at a time, so that it is never in memory whole.

use std::io::SeekFrom;
use std::ops::Range;

use ndarray::Array2;

use super::open::Checkpoint;
use crate::{Error, host};

/// About the values in one of [`Checkpoint::row_blocks`].
const BLOCK_VALUES: usize = 1 << 19;

impl Checkpoint {
    /// Hands `visit` the stored bytes of some `values` of a float tensor, `chunk` values at a time, with the place of
    /// the first.
    pub(crate) fn each_chunk(
        &self,
        name: &str,
        values: Range<usize>,
        chunk: usize,
        visit: impl FnMut(usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let end = values.end;
        self.each_range(name, values.step_by(chunk).map(|first| first..end.min(first + chunk)), visit)
    }

    /// The same for any ranges of values.
    pub(crate) fn each_range(
        &self,
        name: &str,
        mut ranges: impl Iterator<Item = Range<usize>>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (size, mut buffer) = (self.stored_float(name)?.bytes(), Vec::new());
        // The outer result is that of reading, and the inner one that of visiting.
        self.read_tensor(name, &mut |file| {
            let start = file.stream_position()?;
            for range in ranges.by_ref() {
                buffer.resize(size * range.len(), 0);
                file.seek(SeekFrom::Start(start + (size * range.start) as u64))?;
                file.read_exact(&mut buffer)?;
                if let Err(error) = visit(range.start, &buffer) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }

    /// A float tensor in f32, some rows at a time, each block with the index of its first row. All axes after the first
    /// make up a row.
    ///
    /// # Errors
    /// There is no such tensor, or it cannot be read.
    pub fn row_blocks(&self, name: &str) -> Result<impl Iterator<Item = Result<(usize, Array2<f32>), Error>>, Error> {
        let (float, shape) = (self.stored_float(name)?, &self.entry(name)?.info.shape);
        let (rows, width) = (shape.first().copied().unwrap_or(1), shape.iter().skip(1).product::<usize>());
        let height = (BLOCK_VALUES / width.max(1)).max(1);
        self.require_memory(name, 2 * width)?;
        let block = move |first: usize| {
            let height = height.min(rows - first);
            let mut values = host::zeros(height * width);
            self.each_range(name, std::iter::once(first * width..(first + height) * width), |_, bytes| {
                float.widen(bytes, &mut values);
                Ok(())
            })?;
            Ok((first, Array2::from_shape_vec((height, width), values).expect("as many values")))
        };
        Ok((0..if width == 0 { 0 } else { rows }).step_by(height).map(block))
    }

    /// Fails if a float tensor holds NaN or an infinity.
    ///
    /// # Errors
    /// The error names the tensor.
    pub fn require_finite(&self, name: &str) -> Result<(), Error> {
        let (float, count) = (self.stored_float(name)?, self.entry(name)?.info.shape.iter().product());
        self.each_chunk(name, 0..count, BLOCK_VALUES, |first, bytes| match float.first_non_finite(bytes) {
            Some(index) => Err(Error::NonFinite { path: self.file_of(name), name: name.into(), index: first + index }),
            None => Ok(()),
        })
    }

    /// Whether a tensor has the same type, shape and bytes in another checkpoint.
    ///
    /// # Errors
    /// There is no such tensor, or it cannot be read.
    pub fn has_same_bytes(&self, name: &str, other: &Self, other_name: &str) -> Result<bool, Error> {
        const CHUNK: usize = 1 << 18;
        let (ours, theirs) = (self.entry(name)?, other.entry(other_name)?);
        if (ours.info.dtype, &ours.info.shape) != (theirs.info.dtype, &theirs.info.shape) {
            return Ok(false);
        }
        let [mut our_bytes, mut their_bytes] = [(); 2].map(|()| vec![0; CHUNK.min(ours.len())]);
        self.read_tensor(name, &mut |our_file| {
            Ok(other.read_tensor(other_name, &mut |their_file| {
                for start in (0..ours.len()).step_by(CHUNK) {
                    let length = CHUNK.min(ours.len() - start);
                    our_file.read_exact(&mut our_bytes[..length])?;
                    their_file.read_exact(&mut their_bytes[..length])?;
                    if our_bytes[..length] != their_bytes[..length] {
                        return Ok(false);
                    }
                }
                Ok(true)
            }))
        })?
    }
}
