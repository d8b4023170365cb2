//! Solve, round, write, reload, verify.

use std::time::Instant;

use serde_json::json;
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Progress, Step};
use trimtab_core::report::Provenance;

use super::rows::{Linearised, RowId};
use crate::solve::{Deadline, Solved, moved, solve};
use crate::verify::{audit, doubts};
use crate::{
    Activation, Change, Config, Constraints, Drift, Error, Fit, HeldOut, Layer, Mlp, Objective, Report, Status,
    Violation,
};

/// By default, an edit to gradients alone may not take the outputs further from the source's than a constant is.
const MAX_OUTPUT_CHANGE: f64 = 1.0;

/// Finds the change of one layer that meets the constraints at the least cost, and verifies it.
///
/// ```
/// use trimtab_prograd::trimtab_core::ndarray::array;
/// use trimtab_prograd::{Activation, Config, Constraints, Layer, Mlp, Silent, fit, out};
///
/// let mlp = Mlp::new(vec![Layer::new(array![[1.0]], None), Layer::new(array![[-1.0]], None)], Activation::Relu)?;
/// let mut rules = Constraints::new();
/// rules.at([[1.0]]).require(out(0).at_least(0.5));
/// assert!(fit(&mlp, &rules, &Config::default(), &mut Silent)?.edited.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the constraints or the settings do not fit the network, or the solver fails. An edit that was not found is no
/// error: the report's status says why.
pub fn fit(
    mlp: &Mlp,
    constraints: &Constraints,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Fit<Mlp>, Error> {
    run(mlp, constraints, config, progress, |edited, _| Ok((edited.clone(), edited)))
}

/// Edits the MLP in `source` into `destination`, in f32. The folder is kept only if the written file is verified.
///
/// # Errors
/// A setting or an input is refused, the model cannot be run, or the destination cannot be written. A missed goal is no
/// error, but a status in the report.
pub fn edit(
    source: &Checkpoint,
    activation: Activation,
    constraints: &Constraints,
    config: &Config,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    destination.check(source.path(), &constraints.inputs())?;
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

/// One edit of one network.
struct Job<'a> {
    mlp: &'a Mlp,
    constraints: &'a Constraints,
    config: &'a Config,
    /// The place of the edited layer.
    first: usize,
    has_targets: bool,
    max_output_change: Option<f64>,
    deadline: Deadline,
}

impl<'a> Job<'a> {
    fn new(mlp: &'a Mlp, constraints: &'a Constraints, config: &'a Config) -> Result<Self, Error> {
        config.check()?;
        let deadline = Deadline::after(config.time_limit);
        constraints.check(mlp)?;
        let first = chosen_layer(mlp, config)?;
        let target = constraints.targets().next();
        if let Some((group, at)) = target.filter(|_| config.objective == Objective::L2) {
            let place = format!("groups[{group}].constraints[{at}]");
            return Err(constraints.fault(&place, "a `target` needs the objective l1 or linf, not l2"));
        }
        let is_guarded = config.objective == Objective::Outputs && !constraints.has_levels();
        let max_output_change = config.max_output_change.or(is_guarded.then_some(MAX_OUTPUT_CHANGE));
        Ok(Self { mlp, constraints, config, first, has_targets: target.is_some(), max_output_change, deadline })
    }

    fn keeps_outputs(&self) -> bool {
        self.config.objective == Objective::Outputs && !self.has_targets
    }

    /// Checks an edit as it was kept, and measures what it cost.
    fn judge(&self, kept: &Mlp, progress: &mut dyn Progress) -> Result<Report, Error> {
        let (mut report, missed) = audit(kept, self.constraints, progress)?;
        let weights = self.mlp.layers.iter().flat_map(Layer::values).zip(kept.layers.iter().flat_map(Layer::values));
        let change = Change::between(weights);
        let (drift, moved) = Drift::between(self.mlp, kept, self.constraints);
        let distance = if self.keeps_outputs() { moved } else { missed };
        report.objective = Some((change.size(self.config.objective) + distance).min(f64::MAX));
        report.change = Some(change);
        report.drift = drift;
        if report.status == Status::Verified {
            let test = self.constraints.test.as_ref().map(|test| HeldOut::between(self.mlp, kept, test, progress));
            report.test = test.transpose()?;
            let relative_change = drift.outputs.and_then(|outputs| outputs.relative_change);
            if self.max_output_change.is_some_and(|limit| relative_change > Some(limit)) {
                report.status = Status::Guard;
            }
        }
        Ok(report)
    }

    fn search<T>(
        &self,
        progress: &mut dyn Progress,
        mut keep: impl FnMut(Mlp, &mut dyn Progress) -> Result<(Mlp, T), Error>,
    ) -> Result<Fit<T>, Error> {
        let Self { mlp, constraints, config, first, .. } = *self;
        let unchanged = !self.has_targets && crate::verify::holds(mlp, constraints, progress)?;
        let mut rows = (!unchanged).then(|| Linearised::new(mlp, first, constraints, progress)).transpose()?;
        if let Some(rows) = rows.as_mut().filter(|_| self.keeps_outputs()) {
            rows.keep_outputs();
        }
        let norm = if config.objective == Objective::Outputs { Objective::L1 } else { config.objective };
        Fit::retrying(|number| {
            let mut change = Vec::new();
            if let Some(rows) = &mut rows {
                rows.set_margin(config.margin, number);
                change = match solve(rows, norm, config.max_change, self.deadline, progress)? {
                    Solved::Change(change) => change,
                    Solved::Infeasible(clashes) => {
                        let violation =
                            |(id, shortfall): (RowId, f64)| Some(Violation { place: rows.place(id)?, shortfall });
                        let violations = Violation::worst(clashes.into_iter().flat_map(violation).collect());
                        return Ok(Fit { edited: None, report: Report::new(None, violations) });
                    }
                };
            }
            let (kept, edited) = keep(changed(mlp, first, &change, config.max_change)?, progress)?;
            let report = self.judge(&kept, progress)?;
            if let Some(rows) = rows.as_mut().filter(|_| report.status == Status::Violated) {
                // The edit may have made the terms of a sum larger, and its rounding with them.
                rows.allow_for(&doubts(&kept, constraints));
            }
            Ok(Fit { edited: Some(edited), report })
        })
    }
}

/// `keep` stores a candidate, and gives it back as it was stored.
fn run<T>(
    mlp: &Mlp,
    constraints: &Constraints,
    config: &Config,
    progress: &mut dyn Progress,
    keep: impl FnMut(Mlp, &mut dyn Progress) -> Result<(Mlp, T), Error>,
) -> Result<Fit<T>, Error> {
    let started = Instant::now();
    let job = Job::new(mlp, constraints, config)?;
    let mut timed = |step: Step| if job.deadline.has_passed() { Err(Cancelled) } else { progress.update(step) };
    let mut fit = match job.search(&mut timed, keep) {
        Err(Error::Solver(_) | Error::Core(trimtab_core::Error::Cancelled(_))) if job.deadline.has_passed() => {
            Fit { edited: None, report: Report { status: Status::TimedOut, ..Report::new(None, Vec::new()) } }
        }
        ended => ended?,
    };
    let mut settings = json!(config.clone().layer(mlp.slots[job.first].number));
    settings["max_output_change"] = json!(job.max_output_change);
    fit.report.restate(constraints);
    fit.report.stamp(config.seed, started, mlp.provenance(constraints, settings));
    Ok(fit)
}

impl Mlp {
    pub(crate) fn provenance(&self, constraints: &Constraints, mut settings: serde_json::Value) -> Provenance {
        settings["activation"] = self.activation.to_string().into();
        settings["layers"] = self.slots.iter().map(|slot| slot.name.as_str()).collect();
        if let Some(table) = &constraints.tabular {
            settings["inputs"] = json!(table.inputs);
            settings["monotone"] = json!(table.rule);
        }
        let inputs = constraints.inputs();
        match &self.source {
            Some(source) => source.provenance(&inputs, &settings),
            None => Provenance::new(&inputs, &settings),
        }
    }
}
