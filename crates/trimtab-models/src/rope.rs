//! Rotary positions.

use burn::tensor::Device;
use trimtab_core::kernels::Rotation;
use trimtab_core::ndarray::Array2;

#[derive(Debug, Clone)]
pub(crate) struct Rope {
    /// Radians a position, for each pair of a head's coordinates.
    pub(crate) frequencies: Vec<f32>,
    pub(crate) scale: f32,
    /// The longest sequence that these frequencies are meant for.
    pub(crate) context: usize,
    pub(crate) dynamic: Option<Dynamic>,
}

/// Dynamic NTK scaling: a sequence of over `trained` tokens gets a larger base, which grows with its length.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dynamic {
    pub(crate) base: f64,
    pub(crate) factor: f64,
    pub(crate) trained: usize,
}

/// The frequencies of a base. They are in f32 as in `transformers`, since a last-bit difference grows with the position.
pub(crate) fn frequencies(base: f64, pairs: usize) -> Vec<f32> {
    (0..pairs).map(|pair| (base as f32).powf(pair as f32 / pairs as f32).recip()).collect()
}

impl Rope {
    /// The frequencies for a sequence of `length` tokens, if they are not the usual ones.
    pub(crate) fn stretched(&self, length: usize) -> Option<Vec<f32>> {
        let Dynamic { base, factor, trained } = self.dynamic.filter(|dynamic| length > dynamic.trained)?;
        let pairs = self.frequencies.len();
        let stretch = factor * length as f64 / trained as f64 - (factor - 1.0);
        Some(frequencies(base * stretch.powf(pairs as f64 / (pairs as f64 - 1.0)), pairs))
    }

    /// The rotation of some tokens. Each of `sequences` is the positions of its tokens, and its length so far.
    pub(crate) fn rotation<P: IntoIterator<Item = usize>>(
        &self,
        sequences: impl IntoIterator<Item = (P, usize)>,
        device: &Device,
    ) -> Rotation {
        let mut angles = Vec::new();
        for (positions, length) in sequences {
            let stretched = self.stretched(length);
            let frequencies = stretched.as_ref().unwrap_or(&self.frequencies);
            for position in positions {
                angles.extend(frequencies.iter().map(|frequency| position as f32 * frequency));
            }
        }
        let pairs = self.frequencies.len();
        let angles = Array2::from_shape_vec((angles.len() / pairs, pairs), angles).expect("a row for each token");
        Rotation::new(&angles, self.scale, device)
    }
}
