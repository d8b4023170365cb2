//! Editing the linear layers of a caller's own burn module.

use std::collections::HashMap;

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::nn::Linear;
use burn::tensor::{Tensor, TensorData};
use trimtab_core::progress::Progress;

use crate::{Activation, Config, Constraints, Error, Fit, Layer, Mlp, fit};

/// The new values of some parameters, each of which is taken out as it is written.
struct Writer(HashMap<ParamId, TensorData>);

impl ModuleMapper for Writer {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(values) = self.0.remove(&param.id) else { return param };
        param.map(|old| Tensor::from_data(values, &old.device()).set_require_grad(old.is_require_grad()))
    }
}

/// [`fit`] for a module in which `layers` follow one another, with `activation` between them. They count from 0.
///
/// The edit is a copy of `model` with the same parameter ids, so an optimizer's state and records still fit it. If
/// other layers come first, give them to [`Constraints::through`].
///
/// # Errors
/// As [`fit`], and if `layers` are not distinct parts of `model`.
pub fn fit_module<M: Module>(
    model: &M,
    layers: &[&Linear],
    activation: Activation,
    constraints: &Constraints,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Fit<M>, Error> {
    let with_weights = |mlp: &Mlp| {
        let mut values = Vec::new();
        for (old, new) in layers.iter().zip(mlp.layers()) {
            let new = new.to_linear(&old.weight.device());
            values.push((old.weight.id, new.weight.val().into_data()));
            values.extend(old.bias.iter().zip(new.bias).map(|(old, new)| (old.id, new.val().into_data())));
        }
        let count = values.len();
        let mut writer = Writer(values.into_iter().collect());
        let are_distinct = writer.0.len() == count;
        let written = model.clone().map(&mut writer);
        if are_distinct && writer.0.is_empty() {
            Ok(written)
        } else {
            Err(Error::data("the layers", "each must be a part of the model, and share its weights with no other"))
        }
    };
    let mlp = Mlp::new(layers.iter().map(|&layer| Layer::from(layer)).collect(), activation)?;
    with_weights(&mlp)?;
    let Fit { edited, report } = fit(&mlp, constraints, config, progress)?;
    Ok(Fit { edited: edited.as_ref().map(with_weights).transpose()?, report })
}
