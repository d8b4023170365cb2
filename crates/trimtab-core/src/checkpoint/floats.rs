//! The stored float types, to and from f32.

use std::io::{self, Read, Write};

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};
use safetensors::Dtype;

const _: () = assert!(cfg!(target_endian = "little"), "safetensors data is read in place as little-endian");

/// Values converted at a time.
const CHUNK: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub(super) fn of(dtype: Dtype) -> Option<Self> {
        [Self::F32, Self::F16, Self::Bf16].into_iter().find(|float| float.dtype() == dtype)
    }

    pub(super) fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::F16 => Dtype::F16,
            Self::Bf16 => Dtype::BF16,
        }
    }

    pub(super) fn max(self) -> f32 {
        match self {
            Self::F32 => f32::MAX,
            Self::F16 => f16::MAX.into(),
            Self::Bf16 => bf16::MAX.into(),
        }
    }

    pub(super) fn read(self, reader: &mut impl Read, count: usize) -> io::Result<Vec<f32>> {
        let mut values = crate::host::zeros(count);
        if self == Self::F32 {
            reader.read_exact(bytemuck::cast_slice_mut(&mut values))?;
            return Ok(values);
        }
        let mut bits = vec![0_u16; CHUNK.min(count)];
        for values in values.chunks_mut(CHUNK) {
            let bits = &mut bits[..values.len()];
            reader.read_exact(bytemuck::cast_slice_mut(bits))?;
            match self {
                Self::F16 => bits.reinterpret_cast::<f16>().convert_to_f32_slice(values),
                _ => bits.reinterpret_cast::<bf16>().convert_to_f32_slice(values),
            }
        }
        Ok(values)
    }

    /// Rounds once, to nearest even.
    pub(super) fn write(self, writer: &mut impl Write, values: &[f32]) -> io::Result<()> {
        if self == Self::F32 {
            return writer.write_all(bytemuck::cast_slice(values));
        }
        let mut bits = vec![0_u16; CHUNK.min(values.len())];
        for values in values.chunks(CHUNK) {
            let bits = &mut bits[..values.len()];
            match self {
                Self::F16 => bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(values),
                _ => bits.reinterpret_cast_mut::<bf16>().convert_from_f32_slice(values),
            }
            writer.write_all(bytemuck::cast_slice(bits))?;
        }
        Ok(())
    }
}

/// The index of the first value that is NaN or larger in magnitude than `limit`.
pub(super) fn first_beyond(values: &[f32], limit: f32) -> Option<usize> {
    let within = |value: &f32| value.abs() <= limit;
    // A loop without an early exit vectorises; the search runs only after it has found something.
    let all_within = values.iter().fold(true, |all, value| all & within(value));
    if all_within { None } else { values.iter().position(|value| !within(value)) }
}
