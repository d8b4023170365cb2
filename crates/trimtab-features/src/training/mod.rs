//! Training a TopK autoencoder (Gao et al., "Scaling and evaluating sparse autoencoders") on outputs that are in memory.

mod gradient;

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use trimtab_core::linalg::transpose;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::stream;

use crate::overlap::unit_rows;
use crate::rows::{add_scaled, dot};
use crate::{Error, Sae};
use gradient::{Forward, Parameters};

const MOST_POINTS: usize = 100;
/// The rate falls to 0 over the last of this many parts of the steps.
const DECAY_PARTS: f64 = 5.0;

/// The settings of [`fit`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FitConfig {
    /// The most features at one token. Default 32.
    pub k: usize,
    /// Default 2,000.
    pub steps: usize,
    /// The tokens of a step, drawn with replacement. Default 256.
    pub batch: usize,
    /// Adam's rate. Default 0.003.
    pub lr: f64,
    /// Default 0.
    pub seed: u64,
}

impl Default for FitConfig {
    fn default() -> Self {
        Self { k: 32, steps: 2000, batch: 256, lr: 0.003, seed: 0 }
    }
}

impl FitConfig {
    trimtab_core::setters!(k: usize, steps: usize, batch: usize, lr: f64, seed: u64);

    /// Checks the settings for an autoencoder of `width` features.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self, width: usize) -> Result<(), Error> {
        if let Some((name, _)) =
            [("width", width), ("steps", self.steps), ("batch", self.batch)].iter().find(|(_, count)| *count == 0)
        {
            return Err(Error::setting(name, "at least 1", 0));
        }
        if !(1..=width).contains(&self.k) {
            return Err(Error::setting("k", format!("from 1 to the width of {width}"), self.k));
        }
        if !(self.lr > 0.0 && self.lr.is_finite()) {
            return Err(Error::setting("lr", "finite and above 0", self.lr));
        }
        Ok(())
    }

    /// The bytes that training takes, beside the outputs, for `features` of an output of `width`.
    pub fn bytes(&self, features: usize, width: usize) -> u64 {
        // Two matrices, each with two moments; and a batch's scores and its copies.
        let (features, width) = (features as f64, width as f64);
        (4.0 * (7.0 * features * width + self.batch as f64 * (features + 4.0 * width + 12.0 * self.k as f64))) as u64
    }
}

/// The loss on one step's batch, as a share of the outputs' variance.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// From 0.
    pub step: usize,
    /// The mean squared error.
    pub loss: f64,
}

/// Adam's running means for some parameters.
#[derive(Debug, Clone)]
struct Moments {
    first: Vec<f32>,
    second: Vec<f32>,
}

/// One step of Adam, with the corrections of its moments folded into the rate and the epsilon.
#[derive(Debug, Clone, Copy)]
struct Adam {
    rate: f32,
    epsilon: f32,
}

impl Moments {
    fn new(count: usize) -> Self {
        Self { first: vec![0.0; count], second: vec![0.0; count] }
    }
}

impl Adam {
    const DECAYS: [f32; 2] = [0.9, 0.999];

    fn at(step: usize, config: &FitConfig) -> Self {
        let schedule = (DECAY_PARTS * (config.steps - step) as f64 / config.steps as f64).min(1.0);
        let [first, second] = Self::DECAYS.map(|decay| 1.0 - f64::from(decay).powf(step as f64 + 1.0));
        Self { rate: (config.lr * schedule * second.sqrt() / first) as f32, epsilon: (1e-8 * second.sqrt()) as f32 }
    }

    fn apply(self, parameters: &mut [f32], gradient: &[f32], moments: &mut Moments) {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || self.update(parameters, gradient, moments),
        );
    }

    #[inline(always)]
    fn update(self, parameters: &mut [f32], gradient: &[f32], moments: &mut Moments) {
        /// The moments of a feature that never fires would decay into subnormal numbers, which are many times slower.
        const NEGLIGIBLE: f32 = 1e-30;
        let [first_decay, second_decay] = Self::DECAYS;
        let flushed = |moment: f32| if moment.abs() < NEGLIGIBLE { 0.0 } else { moment };
        let moments = moments.first.iter_mut().zip(&mut moments.second);
        for ((parameter, &gradient), (first, second)) in parameters.iter_mut().zip(gradient).zip(moments) {
            *first = flushed(first_decay * *first + (1.0 - first_decay) * gradient);
            *second = flushed(second_decay * *second + (1.0 - second_decay) * gradient * gradient);
            *parameter -= self.rate * *first / (second.sqrt() + self.epsilon);
        }
    }
}

fn values<D: ndarray::Dimension>(array: &mut ndarray::ArrayRef<f32, D>) -> &mut [f32] {
    array.as_slice_mut().expect("the array is in row order")
}

struct Trainer {
    parameters: Parameters,
    /// For each feature, those of its rows of the encoder and of the decoder.
    row_moments: Vec<[Moments; 2]>,
    bias_moments: [Moments; 2],
}

impl Trainer {
    /// Random unit rows in the decoder, and the same in the encoder, at the scale that rebuilds `batch` best.
    fn new(batch: ArrayView2<f32>, features: usize, k: usize, rng: &mut impl Rng) -> Self {
        let width = batch.ncols();
        let decoder = unit_rows(Array2::from_shape_simple_fn((features, width), || rng.sample(StandardNormal)));
        let biases = (Array1::zeros(features), Array1::zeros(width));
        let mut parameters =
            Parameters { encoder: decoder.clone(), encoder_bias: biases.0, decoder, decoder_bias: biases.1, k };
        let rebuilt = parameters.forward(batch).errors + batch;
        let scale = (&rebuilt * &batch).sum() / (&rebuilt * &rebuilt).sum();
        parameters.encoder *= if scale.is_finite() { scale } else { 1.0 };
        Self {
            parameters,
            row_moments: vec![[Moments::new(width), Moments::new(width)]; features],
            bias_moments: [Moments::new(features), Moments::new(width)],
        }
    }

    /// Each feature's rows get their gradient and their step while they are in the cache.
    fn step(&mut self, forward: &Forward, adam: Adam) {
        let backward = self.parameters.backward(forward);
        let Parameters { encoder, encoder_bias, decoder, decoder_bias, .. } = &mut self.parameters;
        let width = decoder.ncols();
        let rows = values(encoder).par_chunks_mut(width).zip(values(decoder).par_chunks_mut(width));
        rows.zip(&mut self.row_moments).enumerate().for_each_init(
            || [vec![0.0; width], vec![0.0; width]],
            |gradients, (feature, ((reading, writing), moments))| {
                backward.of_rows(feature, forward, gradients);
                let [of_reading, of_writing] = gradients;
                adam.apply(reading, of_reading, &mut moments[0]);
                // A decoder's row stays of length 1, so only the part of its gradient across it counts.
                let along = dot(of_writing, writing);
                add_scaled(of_writing, -along, writing);
                adam.apply(writing, of_writing, &mut moments[1]);
                let shrinking = dot(writing, writing).sqrt().recip();
                writing.iter_mut().for_each(|value| *value *= shrinking);
            },
        );
        let (mut of_encoder, mut of_decoder) = (backward.encoder_bias, backward.decoder_bias);
        adam.apply(values(encoder_bias), values(&mut of_encoder), &mut self.bias_moments[0]);
        adam.apply(values(decoder_bias), values(&mut of_decoder), &mut self.bias_moments[1]);
    }
}

/// The mean of some outputs, and the factor that gives them a variance of 1 for each coordinate.
fn standardisation(outputs: ArrayView2<f32>) -> Result<(Array1<f32>, f32), Error> {
    let tokens = outputs.nrows().max(1) as f64;
    let mean = outputs.fold_axis(Axis(0), 0.0, |sum, &value| sum + f64::from(value)) / tokens;
    let distance = |token: ndarray::ArrayView1<f32>| {
        token.iter().zip(&mean).map(|(&value, mean)| (f64::from(value) - mean).powi(2)).sum::<f64>()
    };
    match outputs.rows().into_iter().map(distance).sum::<f64>() / tokens {
        variance if !variance.is_finite() => Err(Error::NonFinite),
        variance if variance <= 1e-12 * mean.dot(&mean) => Err(Error::NoVariance),
        variance => Ok((mean.mapv(|mean| mean as f32), (outputs.ncols() as f64 / variance).sqrt() as f32)),
    }
}

/// Trains an autoencoder of `width` features on a layer's `outputs` `[tokens, d]`, and gives its losses at up to 100 steps.
/// If the loss stops being finite, training ends there and the autoencoder is `None`.
///
/// # Errors
/// A setting is out of range, or the outputs cannot be trained on.
pub fn fit(
    outputs: ArrayView2<f32>,
    width: usize,
    config: &FitConfig,
    progress: &mut dyn Progress,
) -> Result<(Option<Sae>, Vec<Point>), Error> {
    config.check(width)?;
    let (mean, scale) = standardisation(outputs)?;
    let mut draws = stream(config.seed, 0);
    let mut next_batch = || {
        let mut batch = Array2::zeros((config.batch, outputs.ncols()));
        batch
            .rows_mut()
            .into_iter()
            .for_each(|mut token| token.assign(&outputs.row(draws.random_range(0..outputs.nrows()))));
        (batch - &mean) * scale
    };
    let mut trainer = Trainer::new(next_batch().view(), width, config.k, &mut stream(config.seed, 1));
    let mut history = Vec::new();
    for step in 0..config.steps {
        progress.update(Step::new("Training", step, config.steps))?;
        let forward = trainer.parameters.forward(next_batch().view());
        let loss = forward.loss();
        if !loss.is_finite() {
            return Ok((None, history));
        }
        if (config.steps - 1 - step).is_multiple_of(config.steps.div_ceil(MOST_POINTS)) {
            history.push(Point { step, loss });
        }
        trainer.step(&forward, Adam::at(step, config));
    }
    // The standardisation folds into the biases, and the features shrink with it.
    let Parameters { encoder, encoder_bias, decoder, decoder_bias, k } = trainer.parameters;
    let is_finite =
        encoder.iter().chain(&decoder).chain(&encoder_bias).chain(&decoder_bias).all(|value| value.is_finite());
    let sae = Sae::top_k(k, (transpose(encoder.view()), encoder_bias / scale), (decoder, mean + decoder_bias / scale));
    Ok((is_finite.then_some(sae), history))
}
