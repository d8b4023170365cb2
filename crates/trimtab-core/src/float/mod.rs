//! The float types that weights are stored and multiplied in.

#[cfg(feature = "burn")]
mod convert;

use serde::{Deserialize, Serialize};

/// A type of floating-point number. f32 holds every value of the other two exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Float {
    /// 24 significant bits.
    F32,
    /// 11 significant bits, up to 65,504.
    F16,
    /// 8 significant bits, with the range of f32.
    Bf16,
}

impl std::fmt::Display for Float {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        })
    }
}

impl Float {
    /// The bytes of one value.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}
