use std::fmt;
use std::str::FromStr;

use crate::Error;

/// What stands between the linear layers of an [`Mlp`](crate::Mlp). At a kink the slope is PyTorch's.
///
/// It parses from and prints as `relu`, `leaky-relu[:SLOPE]`, `hardtanh`, `tanh`, `sigmoid`, `silu` or `gelu`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Slope 0 up to and at 0, and then 1.
    Relu,
    /// This slope up to and at 0, and then 1.
    LeakyRelu(f64),
    /// Slope 1 strictly between -1 and 1, and else 0.
    HardTanh,
    /// With this and the other smooth ones, only the last layer can be edited.
    Tanh,
    /// The logistic function.
    Sigmoid,
    /// `x sigmoid(x)`.
    Silu,
    /// `x Φ(x)`, in the erf form.
    Gelu,
}

const NAMES: [(&str, Activation); 7] = [
    ("relu", Activation::Relu),
    ("leaky-relu", Activation::LeakyRelu(0.01)),
    ("hardtanh", Activation::HardTanh),
    ("tanh", Activation::Tanh),
    ("sigmoid", Activation::Sigmoid),
    ("silu", Activation::Silu),
    ("gelu", Activation::Gelu),
];

impl Activation {
    pub(crate) fn is_piecewise_linear(self) -> bool {
        matches!(self, Self::Relu | Self::LeakyRelu(_) | Self::HardTanh)
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        let valid = !matches!(self, Self::LeakyRelu(slope) if !(slope as f32).is_finite());
        Error::unless(valid, "activation", "of finite slope", self)
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.to_lowercase().replace('_', "-");
        let leaky = name.strip_prefix("leaky-relu:").and_then(|slope| slope.parse().ok()).map(Self::LeakyRelu);
        let found = leaky.or_else(|| NAMES.into_iter().find(|known| known.0 == name).map(|known| known.1));
        Error::unless(
            found.is_some(),
            "activation",
            "relu, leaky-relu[:SLOPE], hardtanh, tanh, sigmoid, silu or gelu",
            text,
        )?;
        found.into_iter().try_for_each(Self::check).map(|()| found.expect("checked"))
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LeakyRelu(slope) => write!(f, "leaky-relu:{slope:?}"),
            _ => f.write_str(NAMES.iter().find(|known| known.1 == *self).map_or("", |known| known.0)),
        }
    }
}
