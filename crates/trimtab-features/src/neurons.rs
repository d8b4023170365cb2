//! A layer's own neurons as a coder.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::{Coded, Coder, Codes};

/// The neurons `a` of an MLP whose output is `gain ⊙ (a · rows + bias)`. Clones share the rows.
#[derive(Debug, Clone)]
#[must_use]
pub struct Neurons {
    rows: Arc<Array2<f32>>,
    bias: Array1<f32>,
    gain: Array1<f32>,
    post_norm_epsilon: Option<f64>,
    /// What each neuron is multiplied by to become a feature.
    scales: Option<Array1<f32>>,
    top: Option<usize>,
}

impl Neurons {
    /// All the neurons of an output projection: `rows` `[neurons, d]` and `bias` `[d]`.
    pub fn new(rows: Array2<f32>, bias: Array1<f32>) -> Self {
        let gain = Array1::ones(bias.len());
        Self { rows: Arc::new(rows), bias, gain, post_norm_epsilon: None, scales: None, top: None }
    }

    /// Multiplies the output by `gain`. With an `epsilon`, it first goes through an RMS norm.
    pub fn behind(self, gain: Array1<f32>, post_norm_epsilon: Option<f64>) -> Self {
        Self { gain, post_norm_epsilon, ..self }
    }

    /// Measures each neuron by the length of what it writes. One that writes nothing stays as it is.
    pub fn normalized(self) -> Self {
        let length = |row: ndarray::ArrayView1<f32>| row.dot(&row).sqrt();
        let scales = self.directions().map_axis(Axis(1), length).mapv(|length| if length > 0.0 { length } else { 1.0 });
        Self { scales: Some(scales), ..self }
    }

    /// Keeps at each token only the `count` that are largest in absolute value, and at least one.
    pub fn top(self, count: usize) -> Self {
        Self { top: Some(count.max(1)), ..self }
    }

    /// The direction that each neuron writes to the stream, `[neurons, d]`.
    pub fn directions(&self) -> Array2<f32> {
        &*self.rows * &self.gain
    }

    fn rebuild(&self, mut codes: Codes) -> Array2<f32> {
        if let (Codes::Sparse(tokens), Some(scales)) = (&mut codes, &self.scales) {
            tokens.iter_mut().flatten().for_each(|(neuron, value)| *value /= scales[*neuron]);
        }
        let mut output = codes.times(self.rows.view()) + &self.bias;
        if let Some(epsilon) = self.post_norm_epsilon {
            for mut row in output.rows_mut() {
                row /= (row.dot(&row) / row.len() as f32 + epsilon as f32).sqrt();
            }
        }
        output * &self.gain
    }
}

impl Coder for Neurons {
    fn width(&self) -> usize {
        self.rows.nrows()
    }

    fn code(&self, neurons: ArrayView2<f32>, output: ArrayView2<f32>) -> Coded {
        let scaled = self.scales.as_ref().map(|scales| &neurons * scales);
        let Some(count) = self.top else {
            // The output is made from all the neurons, so there is nothing to rebuild.
            return Coded {
                codes: Codes::Dense(scaled.unwrap_or_else(|| neurons.to_owned())),
                rebuilt: output.to_owned(),
            };
        };
        let codes =
            Codes::top(scaled.as_ref().map_or(neurons.view(), |scaled| scaled.view()), count, f32::abs, |value| value);
        Coded { rebuilt: self.rebuild(codes.clone()), codes }
    }
}
