//! Solve, round, write, reload, verify.

use std::time::Instant;

use serde_json::json;
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Provenance;

use super::rows::{Linearised, RowId};
use crate::solve::{Solved, moved, solve};
use crate::verify::{audit, doubts};
use crate::{Activation, Change, Config, Constraints, Error, Fit, Layer, Mlp, Objective, Report, Status, Violation};

/// Finds the smallest change of one layer after which the network meets the constraints, and verifies it.
pub fn fit(
    mlp: &Mlp,
    constraints: &Constraints,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Fit<Mlp>, Error> {
    run(mlp, constraints, config, progress, |edited, _| Ok((edited.clone(), edited)))
}

/// Edits the MLP in `source` into `destination`, in f32. The folder is kept only if the written file is verified.
pub fn edit(
    source: &Checkpoint,
    activation: Activation,
    constraints: &Constraints,
    config: &Config,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    destination.check(source.path(), constraints.input.as_slice())?;
    let Fit { edited, report } =
        run(&Mlp::from_checkpoint(source, activation)?, constraints, config, progress, |edited, progress| {
            let patch = edited.tensors().fold(Patch::new(source), |patch, (name, values)| patch.set(&name, values));
            let staged = patch.dtype(Dtype::F32).stage(destination, progress)?;
            Ok((Mlp::from_checkpoint(&staged.checkpoint()?, activation)?, staged))
        })?;
    edited.map(|staged| staged.commit(&report)).transpose()?;
    Ok(report)
}

/// The place among the layers of the one that is edited.
fn chosen_layer(mlp: &Mlp, config: &Config) -> Result<usize, Error> {
    let last = mlp.layers.len() - 1;
    let Some(number) = config.layer else { return Ok(last) };
    let numbers: Vec<_> = mlp.slots.iter().map(|slot| slot.number).collect();
    let index = numbers.iter().position(|&known| known == number);
    Error::unless(index.is_some(), "layer", &format!("one of {numbers:?}"), number)?;
    let expected = format!("the last, {}, because {} is not piecewise linear", numbers[last], mlp.activation);
    Error::unless(index == Some(last) || mlp.activation.is_piecewise_linear(), "layer", &expected, number)?;
    Ok(index.unwrap_or(last))
}

/// The unknowns are the weight of layer `first` by rows, and then each bias from there on.
fn changed(mlp: &Mlp, first: usize, change: &[f64], cap: Option<f64>) -> Result<Mlp, Error> {
    let mut edited = Mlp { source: None, ..mlp.clone() };
    let (Layer { weight, bias }, later) = edited.layers[first..].split_first_mut().expect("the layer exists");
    let biases = bias.iter_mut().chain(later.iter_mut().flat_map(|layer| &mut layer.bias)).flatten();
    for (value, &step) in weight.iter_mut().chain(biases).zip(change) {
        *value = moved(*value, step, cap)?;
    }
    Ok(edited)
}

/// `keep` stores a candidate, and gives it back as it was stored.
fn run<T>(
    mlp: &Mlp,
    constraints: &Constraints,
    config: &Config,
    progress: &mut dyn Progress,
    mut keep: impl FnMut(Mlp, &mut dyn Progress) -> Result<(Mlp, T), Error>,
) -> Result<Fit<T>, Error> {
    let started = Instant::now();
    config.check()?;
    constraints.check(mlp)?;
    let (first, target) = (chosen_layer(mlp, config)?, constraints.targets().next());
    if let Some((group, at)) = target.filter(|_| config.objective == Objective::L2) {
        return Err(constraints.fault(
            &format!("groups[{group}].constraints[{at}]"),
            "a `target` needs the objective l1 or linf, not l2",
        ));
    }
    let unchanged = target.is_none() && crate::verify::holds(mlp, constraints, progress)?;
    let mut rows = (!unchanged).then(|| Linearised::new(mlp, first, constraints, progress)).transpose()?;
    let mut fit = Fit::retrying(|number| {
        let mut change = Vec::new();
        if let Some(rows) = &mut rows {
            rows.set_margin(config.margin, number);
            change = match solve(rows, config.objective, config.max_change, progress)? {
                Solved::Change(change) => change,
                Solved::Infeasible(clashes) => {
                    let violation =
                        |(id, shortfall): (RowId, f64)| Some(Violation { place: rows.place(id)?, shortfall });
                    return Ok(Fit {
                        edited: None,
                        report: Report::new(None, Violation::worst(clashes.into_iter().flat_map(violation).collect())),
                    });
                }
            };
        }
        let (kept, edited) = keep(changed(mlp, first, &change, config.max_change)?, progress)?;
        let (mut report, missed) = audit(&kept, constraints, progress)?;
        if let Some(rows) = rows.as_mut().filter(|_| report.status == Status::Violated) {
            // The edit may have made the terms of a sum larger, and its rounding with them.
            rows.allow_for(&doubts(&kept, constraints));
        }
        let change =
            Change::between(mlp.layers.iter().flat_map(Layer::values).zip(kept.layers.iter().flat_map(Layer::values)));
        (report.objective, report.change) =
            (Some((change.size(config.objective) + missed).min(f64::MAX)), Some(change));
        Ok(Fit { edited: Some(edited), report })
    })?;
    let settings = json!(config.clone().layer(mlp.slots[first].number));
    fit.report.stamp(config.seed, started, mlp.provenance(constraints, settings));
    Ok(fit)
}

impl Mlp {
    pub(crate) fn provenance(&self, constraints: &Constraints, mut settings: serde_json::Value) -> Provenance {
        settings["activation"] = self.activation.to_string().into();
        settings["layers"] = self.slots.iter().map(|slot| slot.name.as_str()).collect();
        let settings = &settings;
        let inputs = constraints.input.as_slice();
        self.source
            .as_ref()
            .map_or_else(|| Provenance::new(inputs, settings), |source| source.provenance(inputs, settings))
    }
}
