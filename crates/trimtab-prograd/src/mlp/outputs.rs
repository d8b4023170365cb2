//! What an edit did to a network's outputs, at its own points and at others.

use std::collections::BTreeSet;

use ndarray::{Array2, Axis, aview1};
use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::progress::Progress;

use crate::verify::{failing_points, outputs};
use crate::{Constraints, Error, Mlp};

/// How far the outputs moved.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutputChange {
    /// The root mean square, over points and outputs.
    pub rms_change: f64,
    /// The largest magnitude.
    pub largest_change: f64,
    /// `rms_change` over the standard deviation of the source's outputs between the points. At 1, the edit is as far
    /// from the source as a constant is. `None` if the source's outputs do not vary.
    pub relative_change: Option<f64>,
}

/// What an edit cost at some points. Reports hold this with `#[serde(flatten)]`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Drift {
    /// `None` without an edit of an MLP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outputs: Option<OutputChange>,
    /// The share of the labels' variance that the source explains; `None` without labels that vary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2_before: Option<f64>,
    /// The same after the edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2_after: Option<f64>,
}

/// An edit at points that it never saw.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldOut {
    /// The rows at which the source breaks a constraint.
    pub violations_before: Rate,
    /// The same after the edit.
    pub violations_after: Rate,
    /// The outputs there.
    #[serde(flatten)]
    pub drift: Drift,
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

impl Drift {
    /// The drift, and the sum of the magnitudes of the outputs' changes.
    pub(super) fn between(source: &Mlp, edited: &Mlp, constraints: &Constraints) -> (Self, f64) {
        let before = outputs(source, constraints);
        let after = outputs(edited, constraints);
        // An output that overflows has moved as far as can be.
        let changes = (&after - &before).mapv(|change| change.abs().min(f64::MAX));
        let rms_change = (changes.pow2().sum() / changes.len() as f64).sqrt().min(f64::MAX);
        let deviation = before.var_axis(Axis(0), 0.0).mean().unwrap_or(0.0).sqrt();
        let outputs = OutputChange {
            rms_change,
            largest_change: changes.fold(0.0, |largest, &change| change.max(largest)),
            relative_change: finite(rms_change / deviation),
        };
        let r2 = |outputs: &Array2<f64>| {
            let table = constraints.tabular.as_ref()?;
            let labels = aview1(table.labels.as_ref()?);
            let errors = &outputs.slice(ndarray::s![..labels.len(), table.rule.output]) - &labels;
            finite(1.0 - errors.pow2().mean()? / labels.var(0.0))
        };
        (Self { outputs: Some(outputs), r2_before: r2(&before), r2_after: r2(&after) }, changes.sum())
    }
}

impl HeldOut {
    pub(super) fn between(
        source: &Mlp,
        edited: &Mlp,
        test: &Constraints,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let mut violations = |mlp| {
            let failing = failing_points(mlp, test, progress)?.into_iter();
            let failing: BTreeSet<_> =
                failing.map(|(group, point)| (if test.groups[group].is_step { 0 } else { group }, point)).collect();
            Ok::<_, Error>(Rate::of(test.own_points().map(|(_, at)| failing.contains(&at))))
        };
        Ok(Self {
            violations_before: violations(source)?,
            violations_after: violations(edited)?,
            drift: Drift::between(source, edited, test).0,
        })
    }
}
