//! A TopK autoencoder's mean squared error and its gradient. Only the encoder's product is dense: all else touches `k`
//! rows for each token.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rayon::prelude::*;
use trimtab_core::linalg::matmul;

use crate::Codes;
use crate::rows::{add_scaled, dot, row};

#[derive(Debug, Clone)]
pub(super) struct Parameters {
    /// Both matrices have one row for each feature.
    pub(super) encoder: Array2<f32>,
    pub(super) encoder_bias: Array1<f32>,
    pub(super) decoder: Array2<f32>,
    pub(super) decoder_bias: Array1<f32>,
    pub(super) k: usize,
}

pub(super) struct Forward {
    /// What the encoder read.
    inputs: Array2<f32>,
    codes: Codes,
    /// The rebuilt batch, less the batch.
    pub(super) errors: Array2<f32>,
}

/// One feature at one token.
#[derive(Clone, Copy)]
struct Firing {
    token: usize,
    /// The feature's value, and the derivative of half the summed squared error by it.
    value: f32,
    derivative: f32,
}

pub(super) struct Backward {
    /// By feature.
    firings: Vec<Vec<Firing>>,
    /// From half the summed squared error to the mean one.
    scale: f32,
    pub(super) encoder_bias: Array1<f32>,
    pub(super) decoder_bias: Array1<f32>,
}

impl Forward {
    pub(super) fn loss(&self) -> f64 {
        self.errors.rows().into_iter().map(|row| f64::from(row.dot(&row))).sum::<f64>() / self.errors.len() as f64
    }
}

impl Parameters {
    pub(super) fn forward(&self, batch: ArrayView2<f32>) -> Forward {
        let inputs = &batch - &self.decoder_bias;
        let scores = matmul(inputs.view(), self.encoder.t()) + &self.encoder_bias;
        let codes = Codes::top(scores.view(), self.k, |score| score, |score| score.max(0.0));
        Forward { errors: codes.times(self.decoder.view()) - &inputs, inputs, codes }
    }

    pub(super) fn backward(&self, forward: &Forward) -> Backward {
        let mut firings = vec![Vec::new(); self.decoder.nrows()];
        for token in 0..forward.errors.nrows() {
            forward
                .codes
                .for_each(token, |feature, value| firings[feature].push(Firing { token, value, derivative: 0.0 }));
        }
        firings.par_iter_mut().enumerate().for_each(|(feature, firings)| {
            let writing = row(self.decoder.view(), feature);
            firings
                .iter_mut()
                .for_each(|firing| firing.derivative = dot(row(forward.errors.view(), firing.token), writing));
        });
        let scale = 2.0 / forward.errors.len() as f32;
        let encoder_bias: Array1<f32> =
            firings.iter().map(|firings| scale * firings.iter().map(|firing| firing.derivative).sum::<f32>()).collect();
        // The decoder's bias is added to the output, and taken off the encoder's input.
        let mut decoder_bias = forward.errors.sum_axis(Axis(0)) * scale;
        self.encoder
            .rows()
            .into_iter()
            .zip(&encoder_bias)
            .for_each(|(reading, &weight)| decoder_bias.scaled_add(-weight, &reading));
        Backward { firings, scale, encoder_bias, decoder_bias }
    }
}

impl Backward {
    /// Writes the gradients of a feature's rows of the encoder and of the decoder.
    pub(super) fn of_rows(&self, feature: usize, forward: &Forward, [reading, writing]: &mut [Vec<f32>; 2]) {
        reading.fill(0.0);
        writing.fill(0.0);
        for firing in &self.firings[feature] {
            add_scaled(reading, self.scale * firing.derivative, row(forward.inputs.view(), firing.token));
            add_scaled(writing, self.scale * firing.value, row(forward.errors.view(), firing.token));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use trimtab_core::streams::stream;

    use super::*;

    #[test]
    fn the_gradient_of_each_tensor_is_that_of_finite_differences() {
        let mut rng = stream(0, 0);
        let mut random =
            |rows, columns| Array2::from_shape_simple_fn((rows, columns), || rng.random_range(-1.0..1.0_f32));
        let (encoder_bias, decoder_bias) = (random(1, 6).remove_axis(Axis(0)), random(1, 4).remove_axis(Axis(0)));
        let parameters = Parameters { encoder: random(6, 4), encoder_bias, decoder: random(6, 4), decoder_bias, k: 2 };
        let batch = random(5, 4);
        let forward = parameters.forward(batch.view());
        let backward = parameters.backward(&forward);
        let slope = |entry: &dyn Fn(&mut Parameters) -> &mut f32| {
            let [above, below] = [1e-3, -1e-3].map(|change| {
                let mut changed = parameters.clone();
                *entry(&mut changed) += change;
                changed.forward(batch.view()).loss()
            });
            (above - below) / 2e-3
        };
        let mut pairs = Vec::new();
        for feature in 0..6 {
            let mut rows = [vec![0.0; 4], vec![0.0; 4]];
            backward.of_rows(feature, &forward, &mut rows);
            let [reading, writing] = rows;
            pairs.push((backward.encoder_bias[feature], slope(&|all| &mut all.encoder_bias[feature])));
            for column in 0..4 {
                pairs.push((reading[column], slope(&|all| &mut all.encoder[[feature, column]])));
                pairs.push((writing[column], slope(&|all| &mut all.decoder[[feature, column]])));
                pairs.push((backward.decoder_bias[column], slope(&|all| &mut all.decoder_bias[column])));
            }
        }
        let (found, wanted): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        trimtab_fixtures::assert_close(found, wanted, 2e-3);
    }
}
