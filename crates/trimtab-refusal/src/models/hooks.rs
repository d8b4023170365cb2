//! A direction as hooks on a model, and as a patch of its checkpoint.

use std::collections::BTreeSet;
use std::path::Path;

use burn::tensor::Tensor;
use serde_json::json;
use trimtab_core::checkpoint::{Checkpoint, Patch};
use trimtab_core::host::select_rows;
use trimtab_models::{Batch, CausalLm, Hooks, Kind, Outline, Site};

use crate::direction::{project_out, stack, units};
use crate::{Direction, Error};

/// For each token, the row of `vectors` that belongs to its variant. A single row serves them all.
fn of_variants(vectors: &Tensor<2>, batch: &Batch) -> Tensor<2> {
    if vectors.dims()[0] == 1 {
        return vectors.clone();
    }
    let variants = batch.variants().iter().zip(batch.lengths());
    select_rows(vectors.clone(), variants.flat_map(|(&variant, &length)| std::iter::repeat_n(variant, length)))
}

/// Ablates each direction under its own variant. Taking it out of every write leaves none in the stream.
pub(super) fn ablating(model: &CausalLm, directions: &[&Direction]) -> Hooks<'static> {
    let units = units(directions, &model.body().device());
    let writes = (0..model.body().layers()).flat_map(|layer| [Site::AttentionOutput(layer), Site::MlpOutput(layer)]);
    writes.chain([Site::Residual(0)]).fold(Hooks::new(), |hooks, site| {
        let units = units.clone();
        hooks.replace(site, move |x, batch| project_out(x, of_variants(&units, batch)))
    })
}

/// Adds each vector at its layer, under its own variant.
pub(super) fn adding(model: &CausalLm, vectors: &[(usize, Vec<f32>)]) -> Hooks<'static> {
    let layers: BTreeSet<_> = vectors.iter().map(|(layer, _)| *layer).collect();
    layers.into_iter().fold(Hooks::new(), |hooks, layer| {
        let here =
            |(own, vector): &(usize, Vec<f32>)| if *own == layer { vector.clone() } else { vec![0.0; vector.len()] };
        let added = stack(&vectors.iter().map(here).collect::<Vec<_>>(), &model.body().device());
        hooks.replace(Site::Residual(layer), move |x, batch| x + of_variants(&added, batch))
    })
}

impl Direction {
    /// Fails unless the direction is for a decoder of this type, width and depth. It needs no weights.
    ///
    /// # Errors
    /// The error says what differs.
    pub fn check_fits(&self, model: &Outline) -> Result<(), Error> {
        model.require(&[Kind::Decoder])?;
        let Outline { name, model_type, width, layers, .. } = model;
        let cause = if self.vector.len() != *width {
            format!("the direction's width is {}, but that of `{name}` is {width}", self.vector.len())
        } else if self.num_layers != *layers {
            format!("`num_layers` is {}, but `{name}` has {layers} layers", self.num_layers)
        } else if !self.model_type.is_empty() && self.model_type != *model_type {
            format!("its `model_type` is {:.40}, but that of `{name}` is {model_type}", self.model_type)
        } else {
            return Ok(());
        };
        Err(self.fault(cause))
    }

    /// A warning if the direction was found in another model.
    pub(super) fn warning_for(&self, checkpoint: &Checkpoint) -> Option<String> {
        let name = checkpoint.name();
        let (ours, theirs) = (Path::new(self.model()), checkpoint.folder());
        let is_same = match (ours.canonicalize(), theirs.canonicalize()) {
            _ if self.model() == name => true,
            (Ok(ours), Ok(theirs)) => ours == theirs,
            // The direction was found from another working folder, so only the last name can be compared.
            (Err(_), Ok(theirs)) => ours.file_name() == theirs.file_name(),
            (_, Err(_)) => false,
        };
        (!is_same).then(|| format!("the direction was found in `{}`, not in `{name}`", self.model()))
    }

    /// Hooks that keep this direction out of the model's stream, at every layer and token.
    ///
    /// # Errors
    /// The direction is not for this model; see [`check_fits`](Self::check_fits).
    pub fn ablating(&self, model: &CausalLm) -> Result<Hooks<'static>, Error> {
        self.check_fits(model.outline()).map(|()| ablating(model, &[self]))
    }

    /// Hooks that add `strength · r` at this direction's layer, on every token. `strength` may be negative.
    ///
    /// # Errors
    /// The direction is not for this model; see [`check_fits`](Self::check_fits).
    pub fn adding(&self, model: &CausalLm, strength: f64) -> Result<Hooks<'static>, Error> {
        self.check_fits(model.outline())?;
        Ok(adding(model, &[(self.layer, self.scaled(strength)?)]))
    }

    /// [`apply_to`](Self::apply_to) as a patch of the model's checkpoint. It keeps the stored types, unless the model
    /// itself differs from its checkpoint.
    ///
    /// # Errors
    /// The direction is not for this model; see [`check_fits`](Self::check_fits).
    pub fn patch(&self, model: &CausalLm) -> Result<Patch, Error> {
        Ok(self.apply_to(model)?.patch()?.dtype(model.patch()?.written_dtype()))
    }

    /// The edit of the weights that, like [`ablating`](Self::ablating), leaves none of it in the stream. It is made in
    /// memory, with a notice for the model card.
    /// It stays pairs of factors, so the two models share their weights. A tied head is untied: the final norm
    /// rescales each coordinate, so the head must keep its part along `r`.
    ///
    /// # Errors
    /// The direction is not for this model; see [`check_fits`](Self::check_fits).
    pub fn apply_to(&self, model: &CausalLm) -> Result<CausalLm, Error> {
        self.check_fits(model.outline())?;
        let notice = format!(
            "> **This checkpoint was edited with trimtab: a refusal direction (layer {}) was ablated from its weights.**\n\
             > Ablation does not tell good declines from bad, and can remove safety refusals too. The model needs a\n\
             > fresh safety evaluation; what was measured of the source no longer applies. See `trimtab-report.json`.",
            self.layer
        );
        let record = json!({ "format": super::ablate::FORMAT, "layer": self.layer, "position": self.position });
        Ok(model.without_direction(self.unit().view())?.with_notice(&notice).noting(record))
    }
}
