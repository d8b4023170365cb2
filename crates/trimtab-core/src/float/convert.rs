//! Stored values, to and from f32.

use std::io::{self, Write};

use burn::tensor::DType;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};
use safetensors::Dtype;

use super::Float;

const _: () = assert!(cfg!(target_endian = "little"), "safetensors data is read in place as little-endian");

/// Values converted at a time.
const CHUNK: usize = 1 << 12;

impl Float {
    pub(crate) fn of(dtype: Dtype) -> Option<Self> {
        [Self::F32, Self::F16, Self::Bf16].into_iter().find(|float| float.dtype() == dtype)
    }

    pub(crate) fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::F16 => Dtype::F16,
            Self::Bf16 => Dtype::BF16,
        }
    }

    pub(crate) fn tensor_type(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::Bf16 => DType::BF16,
        }
    }

    fn max(self) -> f32 {
        match self {
            Self::F32 => f32::MAX,
            Self::F16 => f16::MAX.into(),
            Self::Bf16 => bf16::MAX.into(),
        }
    }

    /// Turns stored values, which need not be aligned, into f32.
    pub(crate) fn widen(self, bytes: &[u8], values: &mut [f32]) {
        if self == Self::F32 {
            return bytemuck::cast_slice_mut(values).copy_from_slice(bytes);
        }
        let mut bits = [0_u16; CHUNK];
        for (bytes, values) in bytes.chunks(2 * CHUNK).zip(values.chunks_mut(CHUNK)) {
            let bits = &mut bits[..values.len()];
            bytemuck::cast_slice_mut(bits).copy_from_slice(bytes);
            match self {
                Self::F16 => bits.reinterpret_cast::<f16>().convert_to_f32_slice(values),
                _ => values.iter_mut().zip(bits).for_each(|(to, from)| *to = f32::from_bits(u32::from(*from) << 16)),
            }
        }
    }

    /// Rounds once, to nearest even.
    pub(crate) fn narrow(self, values: &[f32], bytes: &mut [u8]) {
        if self == Self::F32 {
            return bytes.copy_from_slice(bytemuck::cast_slice(values));
        }
        let mut bits = [0_u16; CHUNK];
        for (values, bytes) in values.chunks(CHUNK).zip(bytes.chunks_mut(2 * CHUNK)) {
            let bits = &mut bits[..values.len()];
            match self {
                Self::F16 => bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(values),
                _ => bits.iter_mut().zip(values).for_each(|(to, &from)| *to = to_bf16(from)),
            }
            bytes.copy_from_slice(bytemuck::cast_slice(bits));
        }
    }

    /// Replaces each value by the nearest one of this type.
    pub(crate) fn round(self, values: &mut [f32]) {
        let mut bytes = [0; 4 * CHUNK];
        for values in values.chunks_mut(CHUNK) {
            let bytes = &mut bytes[..self.bytes() * values.len()];
            self.narrow(values, bytes);
            self.widen(bytes, values);
        }
    }

    pub(crate) fn write(self, writer: &mut impl Write, values: &[f32]) -> io::Result<()> {
        if self == Self::F32 {
            return writer.write_all(bytemuck::cast_slice(values));
        }
        let mut bytes = vec![0; 2 * values.len().min(64 * CHUNK)];
        for values in values.chunks(64 * CHUNK) {
            let bytes = &mut bytes[..2 * values.len()];
            self.narrow(values, bytes);
            writer.write_all(bytes)?;
        }
        Ok(())
    }

    /// The index of the first stored value that is NaN or infinite.
    pub(crate) fn first_non_finite(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::F32 => first(bytes.as_chunks().0, |&value| !f32::from_le_bytes(value).is_finite()),
            Self::F16 => first(bytes.as_chunks().0, |&value| !f16::from_le_bytes(value).is_finite()),
            Self::Bf16 => first(bytes.as_chunks().0, |&value| !bf16::from_le_bytes(value).is_finite()),
        }
    }

    /// The index of the first value that is NaN, or too large for this type.
    pub(crate) fn first_beyond(self, values: &[f32]) -> Option<usize> {
        let limit = self.max();
        first(values, |value| value.is_nan() | (value.abs() > limit))
    }
}

/// `bf16::from_f32` without its branches, so that a loop over it vectorises.
fn to_bf16(value: f32) -> u16 {
    const QUIET: u32 = 0x40_0000;
    let bits = value.to_bits();
    let rounded = if value.is_nan() { bits | QUIET } else { bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) };
    (rounded >> 16) as u16
}

fn first<T>(values: &[T], is_wanted: impl Fn(&T) -> bool) -> Option<usize> {
    // A loop without an early exit vectorises; the search runs only after it has found something.
    let any = values.iter().fold(false, |any, value| any | is_wanted(value));
    if any { values.iter().position(is_wanted) } else { None }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_to_bf16_is_that_of_the_half_crate_at_every_tie_and_beside_it() {
        for high in 0..=u32::from(u16::MAX) {
            for low in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
                let value = f32::from_bits(high << 16 | low);
                assert_eq!(super::to_bf16(value), half::bf16::from_f32(value).to_bits(), "{value}");
            }
        }
    }
}
