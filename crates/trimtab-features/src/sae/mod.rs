//! Sparse autoencoders, as `sae-lens` computes them.

mod files;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};
use trimtab_core::linalg::matmul;
use trimtab_core::report::InputFile;

use crate::{Coded, Coder, Codes};

#[cfg(feature = "models")]
pub(crate) use files::{CONFIG_FILE, WEIGHTS_FILE};

const LAYER_NORM_EPSILON: f32 = 1e-5;

/// Which of the encoder's outputs above 0 become features.
#[derive(Debug, Clone)]
pub(crate) enum Gate {
    All,
    Above(Array1<f32>),
    Top(usize),
}

/// What is done to each token before it is encoded, and undone after it is rebuilt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Normalisation {
    None,
    ConstantNorm,
    LayerNorm,
}

/// A sparse autoencoder of one block's MLP output.
#[derive(Debug, Clone)]
pub struct Sae {
    /// `[d, features]`.
    encoder: Array2<f32>,
    encoder_bias: Array1<f32>,
    /// `[features, d]`.
    decoder: Array2<f32>,
    decoder_bias: Array1<f32>,
    gate: Gate,
    subtracts_bias: bool,
    normalisation: Normalisation,
    /// Whether it was trained on outputs without their mean.
    is_centred: bool,
    pub(crate) name: String,
    pub(crate) layer: Option<usize>,
    model_name: Option<String>,
    inputs: Vec<InputFile>,
}

impl Sae {
    /// A plain TopK autoencoder.
    pub(crate) fn top_k(k: usize, encoder: (Array2<f32>, Array1<f32>), decoder: (Array2<f32>, Array1<f32>)) -> Self {
        Self {
            encoder: encoder.0,
            encoder_bias: encoder.1,
            decoder: decoder.0,
            decoder_bias: decoder.1,
            gate: Gate::Top(k),
            subtracts_bias: true,
            normalisation: Normalisation::None,
            is_centred: false,
            name: "sae".into(),
            layer: None,
            model_name: None,
            inputs: Vec::new(),
        }
    }

    /// Its folder as that was given, or else `sae`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The block that it belongs to, if that is known.
    pub fn layer(&self) -> Option<usize> {
        self.layer
    }

    /// The model that its config names.
    pub fn model_name(&self) -> Option<&str> {
        self.model_name.as_deref()
    }

    /// The files that it was read from.
    pub fn inputs(&self) -> &[InputFile] {
        &self.inputs
    }

    /// The direction that each feature writes, `[features, d]`.
    pub fn directions(&self) -> ArrayView2<'_, f32> {
        self.decoder.view()
    }

    /// Codes a layer's output `[tokens, d]`.
    ///
    /// # Panics
    /// If `d` is not its own.
    pub fn apply(&self, output: ArrayView2<f32>) -> Coded {
        let frames: Vec<_> = output.rows().into_iter().map(|token| self.frame(token)).collect();
        let mut inputs = output.to_owned();
        for (mut token, frame) in inputs.rows_mut().into_iter().zip(&frames) {
            token.mapv_inplace(|value| (value - frame.shift) / frame.divisor);
            if self.subtracts_bias {
                token -= &self.decoder_bias;
            }
        }
        let mut scores = matmul(inputs.view(), self.encoder.view()) + &self.encoder_bias;
        let codes = match &self.gate {
            Gate::Top(k) => Codes::top(scores.view(), *k, |score| score, |score| score.max(0.0)),
            Gate::All => Codes::of(scores.mapv_into(|score| score.max(0.0))),
            Gate::Above(thresholds) => {
                scores.zip_mut_with(thresholds, |score, &least| {
                    *score = if *score > least { score.max(0.0) } else { 0.0 }
                });
                Codes::of(scores)
            }
        };
        let mut rebuilt = codes.times(self.decoder.view()) + &self.decoder_bias;
        for (mut token, frame) in rebuilt.rows_mut().into_iter().zip(&frames) {
            token.mapv_inplace(|value| value * frame.factor + frame.shift);
        }
        Coded { codes, rebuilt }
    }

    fn frame(&self, token: ArrayView1<f32>) -> Frame {
        let width = token.len() as f32;
        let is_centred = self.is_centred || self.normalisation == Normalisation::LayerNorm;
        let shift = if is_centred { token.sum() / width } else { 0.0 };
        let squares = || token.iter().map(|value| (value - shift).powi(2)).sum::<f32>();
        match self.normalisation {
            Normalisation::None => Frame { shift, divisor: 1.0, factor: 1.0 },
            Normalisation::ConstantNorm => {
                let size = (squares() / width).sqrt();
                Frame { shift, divisor: size.max(f32::MIN_POSITIVE), factor: size }
            }
            Normalisation::LayerNorm => {
                let deviation = (squares() / (width - 1.0)).sqrt();
                Frame { shift, divisor: deviation + LAYER_NORM_EPSILON, factor: deviation }
            }
        }
    }
}

/// A token `y` is encoded as `(y - shift) / divisor`, and a rebuilt `x` becomes `x × factor + shift`.
struct Frame {
    shift: f32,
    divisor: f32,
    factor: f32,
}

impl Coder for Sae {
    fn width(&self) -> usize {
        self.decoder.nrows()
    }

    fn code(&self, _: ArrayView2<f32>, output: ArrayView2<f32>) -> Coded {
        self.apply(output)
    }
}
