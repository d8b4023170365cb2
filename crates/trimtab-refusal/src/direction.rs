//! A direction `r`, and what can be done with it. Addition uses `r` itself, and ablation `u = r / |r|`.

use burn::tensor::{Device, Tensor};
use ndarray::{Array1, Array2, ArrayViewMut2};
use trimtab_core::host;
use trimtab_core::report::InputFile;

use crate::Error;

/// A vector in the residual stream, with the place that it came from. It is finite and not zero.
#[derive(Debug, Clone)]
pub struct Direction {
    pub(crate) vector: Vec<f32>,
    pub(crate) layer: usize,
    pub(crate) position: i64,
    pub(crate) num_layers: usize,
    pub(crate) model: String,
    pub(crate) model_type: String,
    /// The file that it was read from, for errors and reports.
    pub(crate) file: Option<InputFile>,
}

impl Direction {
    /// A direction at the input of block `layer` of `num_layers`, taken at token `position` (-1 is the last).
    ///
    /// # Errors
    /// The vector is zero or not finite, or the layer is not below `num_layers`.
    pub fn new(vector: Vec<f32>, layer: usize, position: i64, num_layers: usize) -> Result<Self, Error> {
        let cause = if layer >= num_layers {
            format!("`layer` is {layer}, but must be below `num_layers`, which is {num_layers}")
        } else if !vector.iter().all(|value| value.is_finite()) {
            "the vector is not finite".into()
        } else if vector.iter().all(|&value| value == 0.0) {
            "the vector is zero".into()
        } else {
            let (model, model_type) = Default::default();
            return Ok(Self { vector, layer, position, num_layers, model, model_type, file: None });
        };
        Err(Error::data("the direction", cause))
    }

    /// Records the model's name and its `model_type`, such as `llama`.
    #[must_use]
    pub fn of_model(self, name: &str, model_type: &str) -> Self {
        Self { model: name.into(), model_type: model_type.into(), ..self }
    }

    /// `r`, at the length that it was found with.
    pub fn vector(&self) -> &[f32] {
        &self.vector
    }

    /// The block at whose input it was found and is added, from 0.
    pub fn layer(&self) -> usize {
        self.layer
    }

    /// The token at which it was found; -1 is the last of the prompt.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// The name of the model that it was found in.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The name and hash of the file that it was read from.
    pub fn file(&self) -> Option<&InputFile> {
        self.file.as_ref()
    }

    pub(crate) fn fault(&self, cause: impl ToString) -> Error {
        Error::data(self.file().map_or("the direction", |file| &file.name), cause)
    }

    /// `|r|`.
    pub fn norm(&self) -> f64 {
        self.vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
    }

    pub(crate) fn unit(&self) -> Array1<f64> {
        let norm = self.norm();
        self.vector.iter().map(|&value| f64::from(value) / norm).collect()
    }

    /// `strength · r`.
    pub(crate) fn scaled(&self, strength: f64) -> Result<Vec<f32>, Error> {
        let scaled: Vec<_> = self.vector.iter().map(|&value| (strength * f64::from(value)) as f32).collect();
        match scaled.iter().all(|value| value.is_finite()) {
            true => Ok(scaled),
            false => Err(Error::setting("strength", "finite, and within f32 when it scales the direction", strength)),
        }
    }

    /// `x - (x·u) u` for each row of activations `[tokens, width]`.
    ///
    /// # Panics
    /// If the widths differ.
    pub fn ablate(&self, x: Tensor<2>) -> Tensor<2> {
        let units = units(&[self], &x.device());
        project_out(x, units)
    }

    /// `w - (w·u) u` for each row of weights `[n, width]`, with sums in f64. Done to everything that writes to the
    /// stream, this equals [`ablate`](Self::ablate) on each write.
    ///
    /// # Panics
    /// If the widths differ.
    pub fn orthogonalize(&self, mut rows: ArrayViewMut2<'_, f32>) {
        let unit = self.unit();
        assert_eq!(rows.ncols(), unit.len(), "the rows are as wide as the direction");
        let take = |weight: &mut f32, part: f64| *weight = (f64::from(*weight) - part) as f32;
        // Either way, memory is read in its own order.
        if rows.is_standard_layout() {
            for mut row in rows.rows_mut() {
                let along: f64 = row.iter().zip(&unit).map(|(&weight, u)| f64::from(weight) * u).sum();
                row.zip_mut_with(&unit, |weight, u| take(weight, along * u));
            }
        } else {
            let mut along = Array1::<f64>::zeros(rows.nrows());
            for (column, u) in rows.columns().into_iter().zip(&unit) {
                along.zip_mut_with(&column, |along, &weight| *along += f64::from(weight) * u);
            }
            for (mut column, u) in rows.columns_mut().into_iter().zip(&unit) {
                column.zip_mut_with(&along, |weight, along| take(weight, along * u));
            }
        }
    }
}

/// One or more vectors of one width as `[k, width]`.
pub(crate) fn stack(vectors: &[Vec<f32>], device: &Device) -> Tensor<2> {
    host::tensor(
        Array2::from_shape_vec((vectors.len(), vectors[0].len()), vectors.concat()).expect("one width"),
        device,
    )
}

pub(crate) fn units(directions: &[&Direction], device: &Device) -> Tensor<2> {
    let unit = |direction: &&Direction| direction.unit().iter().map(|&value| value as f32).collect();
    stack(&directions.iter().map(unit).collect::<Vec<_>>(), device)
}

/// Takes from each row of `x` its own row of `units`, or the only one.
pub(crate) fn project_out(x: Tensor<2>, units: Tensor<2>) -> Tensor<2> {
    let along = (x.clone() * units.clone()).sum_dim(1);
    x - units * along
}
