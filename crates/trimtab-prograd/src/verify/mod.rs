//! The verifier. It has no solver, no margin and no tolerance, and uses none of the code that builds the rows: it
//! differentiates backwards, one point at a time, and takes each unit's piece from the weights under test.

mod exact;
mod maps;
mod network;
mod rounding;

use std::collections::BTreeMap;
use std::time::Instant;

use ndarray::{Array2, Axis};
use rayon::prelude::*;
use trimtab_core::progress::{Progress, Step};

use crate::{Assurance, Certificate, Constraint, Constraints, Error, Mlp, Place, Report, Violation};
use exact::Exact;
use network::{Network, Number, accumulate};

#[cfg(feature = "models")]
pub(crate) use maps::has_shape;
pub(crate) use maps::{Observed, audit_maps};
pub(crate) use rounding::{Doubt, Side, doubts};

/// Checks every hard constraint at each of its points. The status is `Verified` or `Violated`.
///
/// A piecewise-linear network is run in exact arithmetic, and a smooth one in f64. What passes must also hold in f32,
/// with room for the rounding of any order of summation, and on both sides of a kink that rounding may cross.
///
/// # Errors
/// The constraints do not fit the network.
pub fn verify(mlp: &Mlp, constraints: &Constraints, progress: &mut dyn Progress) -> Result<Report, Error> {
    let started = Instant::now();
    constraints.check(mlp)?;
    let mut report = audit(mlp, constraints, progress)?.0;
    report.restate(constraints);
    report.stamp(0, started, mlp.provenance(constraints, serde_json::json!({})));
    Ok(report)
}

fn is_exact(mlp: &Mlp) -> bool {
    mlp.activation.is_piecewise_linear() || mlp.layers.len() == 1
}

fn judge(mlp: &Mlp, constraints: &Constraints, hasty: bool, progress: &mut dyn Progress) -> Result<Tally, Error> {
    if is_exact(mlp) {
        tally::<Exact>(mlp, constraints, hasty, progress)
    } else {
        tally::<f64>(mlp, constraints, hasty, progress)
    }
}

/// Whether [`verify`] would pass.
pub(crate) fn holds(mlp: &Mlp, constraints: &Constraints, progress: &mut dyn Progress) -> Result<bool, Error> {
    Ok(judge(mlp, constraints, true, progress)?.violations.is_empty() && in_f32(mlp, constraints, progress)?.is_empty())
}

/// The group and the place of each point at which a hard constraint fails in f64, once for each constraint.
pub(crate) fn failing_points(
    mlp: &Mlp,
    constraints: &Constraints,
    progress: &mut dyn Progress,
) -> Result<Vec<(usize, usize)>, Error> {
    let point = |violation: Violation| match violation.place {
        Place::Constraint { group, point, .. } => Some((group, point)),
        _ => None,
    };
    Ok(tally::<f64>(mlp, constraints, false, progress)?.violations.into_iter().filter_map(point).collect())
}

/// The outputs in f64 at the listed points, `[points, outputs]`.
pub(crate) fn outputs(mlp: &Mlp, constraints: &Constraints) -> Array2<f64> {
    let network = Network::new(mlp);
    let points: Vec<_> = constraints.own_points().collect();
    let run =
        |&(number, at): &(usize, _)| network.forward::<f64>(constraints.input_at(number, at).iter().copied()).outputs;
    let values = points.par_iter().flat_map_iter(run).collect();
    Array2::from_shape_vec((points.len(), mlp.outputs()), values).expect("each point has every output")
}

/// What fails, or may fail, when the network runs in f32, as it will in use.
fn in_f32(mlp: &Mlp, constraints: &Constraints, progress: &mut dyn Progress) -> Result<Vec<Violation>, Error> {
    let mut violations = tally::<f32>(mlp, constraints, false, progress)?.violations;
    for ((group, point), doubt) in constraints.points().zip(doubts(mlp, constraints)) {
        for (constraint, (rule, [low, high])) in
            constraints.groups[group].constraints.iter().zip(doubt.ranges).enumerate()
        {
            let gaps = rule.min.map(|min| min - low).into_iter().chain(rule.max.map(|max| high - max));
            let shortfall = gaps.fold(0.0, f64::max).min(f64::MAX);
            let place = Place::Constraint { group, point, constraint };
            violations.extend((shortfall > 0.0).then_some(Violation { place, shortfall }));
        }
    }
    Ok(Violation::worst(violations))
}

/// The report of [`verify`], and the weighted distance to the targets.
pub(crate) fn audit(mlp: &Mlp, constraints: &Constraints, progress: &mut dyn Progress) -> Result<(Report, f64), Error> {
    let Tally { checked, min_slack, mut violations, missed } = judge(mlp, constraints, false, progress)?;
    let holds_exactly = violations.is_empty();
    if holds_exactly {
        violations = in_f32(mlp, constraints, progress)?;
    }
    let assurance = match (is_exact(mlp), &constraints.features) {
        (true, None) => Assurance::Exact,
        (true, Some(_)) => Assurance::ExactGivenFeatures,
        (false, _) => Assurance::Replayed,
    };
    let certificate =
        Certificate { assurance, model_sha256: None, checked, violated: violations.len(), min_slack, steps: None };
    let mut report = Report::new(Some(certificate), violations);
    if let Some(source) = &mlp.source {
        report.name_model(source.sha256()?);
    }
    if holds_exactly && !report.violations.is_empty() {
        report.header.warn([
            "the constraints hold without rounding, but f32 can break those listed: a value is too near its bound, or \
             a unit too near a kink",
        ]);
    }
    if checked == 0 {
        report.header.warnings.push("every constraint is a target, so the certificate checks nothing".into());
    }
    Ok((report, missed))
}

#[derive(Default)]
struct Tally {
    checked: usize,
    min_slack: Option<f64>,
    violations: Vec<Violation>,
    missed: f64,
}

impl Tally {
    /// `value` is `None` if the arithmetic overflowed, which fails any bound.
    fn add(&mut self, place: Place, constraint: &Constraint, value: Option<Exact>) {
        let above = |level: f64| value.as_ref().map(|value| (value - &level.into()).rounded());
        if let Some(target) = constraint.target {
            self.missed += constraint.weight.unwrap_or(1.0) * above(target).map_or(f64::MAX, f64::abs);
            return;
        }
        let slacks =
            constraint.min.map(above).into_iter().chain(constraint.max.map(|max| above(max).map(|gap| 0.0 - gap)));
        let slack = slacks.map(|slack| slack.unwrap_or(f64::MIN)).fold(f64::MAX, f64::min);
        self.checked += 1;
        self.min_slack = Some(self.min_slack.map_or(slack, |least| least.min(slack)));
        self.violations.extend((slack < 0.0).then_some(Violation { place, shortfall: -slack }));
    }
}

/// Each constraint's value at a point, which is `number` among all.
fn values<N: Number>(
    network: &Network,
    constraints: &Constraints,
    number: usize,
    (group, point): (usize, usize),
) -> Vec<Option<Exact>> {
    let forward = |number, at| network.forward::<N>(constraints.input_at(number, at).iter().copied());
    let pass = forward(number, (group, point));
    let base = constraints.groups[group].is_step.then(|| forward(point, (0, point)));
    let (group, features) = (&constraints.groups[group], constraints.features.as_ref());
    let mut gradients = BTreeMap::new();
    let gradient = |output: usize| {
        let gradient = network.backward(&pass, output);
        match features.map(|features| features.jacobians.index_axis(Axis(0), number)) {
            Some(jacobian) => accumulate(vec![N::default(); jacobian.ncols()], &gradient, jacobian),
            None => gradient,
        }
    };
    let value = |constraint: &Constraint| {
        let mut sum = Exact::default();
        for &(output, input, factor) in &constraint.grad {
            sum.add_product(&gradients.entry(output.0).or_insert_with(|| gradient(output.0))[input.0].exact()?, factor);
        }
        for &(output, factor) in &constraint.out {
            sum.add_product(&pass.outputs[output.0].exact()?, factor);
            if let Some(base) = &base {
                sum.add_product(&base.outputs[output.0].exact()?, -factor);
            }
        }
        Some(sum)
    };
    group.constraints.iter().map(value).collect()
}

fn tally<N: Number>(
    mlp: &Mlp,
    constraints: &Constraints,
    hasty: bool,
    progress: &mut dyn Progress,
) -> Result<Tally, Error> {
    let (network, mut tally) = (Network::new(mlp), Tally::default());
    let points: Vec<_> = constraints.points().enumerate().collect();
    let weights: usize = mlp.layers.iter().map(|layer| layer.weight.len()).sum();
    for batch in points.chunks((1_000_000 / weights).clamp(1, 64) * rayon::current_num_threads()) {
        progress.update(Step::new("Verifying", batch[0].0, points.len()))?;
        let found: Vec<_> =
            batch.par_iter().map(|&(number, at)| values::<N>(&network, constraints, number, at)).collect();
        for (&(_, (group, point)), values) in batch.iter().zip(found) {
            for (constraint, value) in values.into_iter().enumerate() {
                tally.add(
                    Place::Constraint { group, point, constraint },
                    &constraints.groups[group].constraints[constraint],
                    value,
                );
            }
        }
        if hasty && !tally.violations.is_empty() {
            break;
        }
    }
    Ok(tally)
}
