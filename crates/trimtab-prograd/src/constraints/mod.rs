//! Linear constraints on a network's gradients and outputs, at listed points.

mod expression;
mod features;
mod monotone;
mod table;

use std::path::Path;

use ndarray::{ArrayView1, aview1};
use serde::Deserialize;
use trimtab_core::data::read_document;
use trimtab_core::report::InputFile;

use crate::{Error, Mlp};

#[cfg(feature = "models")]
pub(crate) use expression::Index;
pub use expression::{Constraint, Expression, grad, out};
pub(crate) use features::Features;
pub use monotone::Monotone;
pub use table::Table;

/// Groups of points, each with constraints that apply at every one of them.
#[derive(Debug, Clone, Default)]
pub struct Constraints {
    pub(crate) groups: Vec<Group>,
    pub(crate) features: Option<Features>,
    pub(crate) input: Option<InputFile>,
    pub(crate) tabular: Option<monotone::Tabular>,
    pub(crate) test: Option<Box<Self>>,
}

/// Some points, and the constraints that apply at each.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `points` and `constraints`")]
pub struct Group {
    #[serde(deserialize_with = "rounded")]
    pub(crate) points: Vec<Vec<f32>>,
    pub(crate) constraints: Vec<Constraint>,
    /// Whether a constraint's value at each point is taken less its value at the same place of the first group.
    #[serde(skip)]
    pub(crate) is_step: bool,
}

/// Parses in f64 and then rounds, as NumPy and PyTorch do. Parsing straight to f32 can differ in the last bit.
fn rounded<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Vec<f32>>, D::Error> {
    let points = Vec::<Vec<f64>>::deserialize(deserializer)?;
    Ok(points.iter().map(|point| point.iter().map(|&value| value as f32).collect()).collect())
}

impl Group {
    /// Adds a constraint.
    pub fn require(&mut self, constraint: Constraint) -> &mut Self {
        self.constraints.push(constraint);
        self
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `groups`")]
struct Stored {
    #[serde(rename = "format")]
    _format: Option<Format>,
    groups: Vec<Group>,
}

#[derive(Deserialize)]
enum Format {
    #[serde(rename = "trimtab.prograd.constraints/1")]
    First,
}

impl Constraints {
    /// No constraints yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file of the format `trimtab.prograd.constraints/1`. Points are rounded to f32.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (Stored { groups, .. }, input) = read_document(path.as_ref())?;
        Ok(Self { groups, input: Some(input), ..Self::default() })
    }

    /// Starts a group at these points.
    pub fn at(&mut self, points: impl IntoIterator<Item = impl AsRef<[f32]>>) -> &mut Group {
        let points = points.into_iter().map(|point| point.as_ref().into()).collect();
        self.groups.push(Group { points, constraints: Vec::new(), is_step: false });
        self.groups.last_mut().expect("just added")
    }

    /// Constraints at other points, on which an edit is measured and not fitted.
    #[must_use]
    pub fn test(self, held_out: Self) -> Self {
        Self { test: Some(Box::new(held_out)), ..self }
    }

    pub(crate) fn inputs(&self) -> Vec<InputFile> {
        self.input.iter().chain(self.test.as_ref().and_then(|test| test.input.as_ref())).cloned().collect()
    }

    /// Whether an output's own level is bounded or aimed at. A step's difference is no level.
    pub(crate) fn has_levels(&self) -> bool {
        let own = self.groups.iter().filter(|group| !group.is_step);
        own.flat_map(|group| &group.constraints).any(|constraint| !constraint.out.is_empty())
    }

    /// The edited network's input at a point, which is `number` among all.
    pub(crate) fn input_at(&self, number: usize, (group, point): (usize, usize)) -> ArrayView1<'_, f32> {
        self.features.as_ref().map_or(aview1(&self.groups[group].points[point]), |features| features.values.row(number))
    }

    /// The points that were listed, and not made by a step, each with its number among all.
    pub(crate) fn own_points(&self) -> impl Iterator<Item = (usize, (usize, usize))> {
        self.points().enumerate().filter(|(_, (group, _))| !self.groups[*group].is_step)
    }

    /// Every point, as its group and its place in that.
    pub(crate) fn points(&self) -> impl Iterator<Item = (usize, usize)> {
        self.groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| (0..group.points.len()).map(move |point| (index, point)))
    }

    /// The group and the place of each constraint that is a target.
    pub(crate) fn targets(&self) -> impl Iterator<Item = (usize, usize)> {
        let all = self
            .groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| (0..group.constraints.len()).map(move |at| (index, at)));
        all.filter(|&(group, at)| self.groups[group].constraints[at].target.is_some())
    }

    pub(crate) fn fault(&self, place: &str, cause: impl ToString) -> Error {
        Error::data(self.input.as_ref().map_or(place.into(), |input| format!("{}: {place}", input.name)), cause)
    }

    /// Checks that the constraints make sense, and fit the network.
    pub(crate) fn check(&self, mlp: &Mlp) -> Result<(), Error> {
        if self.groups.is_empty() {
            return Err(self.fault("groups", "there are no constraints"));
        }
        let mut inputs = mlp.inputs();
        if let Some(features) = &self.features {
            let (found, needed) = (features.values.dim(), (self.points().count(), inputs));
            if found != needed {
                return Err(self.fault(
                    "features",
                    format!("their shape is {found:?}, but the points and the layer need {needed:?}"),
                ));
            }
            inputs = features.jacobians.dim().2;
        }
        self.tabular.iter().try_for_each(|table| table.check(self, inputs, mlp))?;
        self.check_points(inputs)?;
        for (index, group) in self.groups.iter().enumerate() {
            if group.constraints.is_empty() {
                return Err(self.fault(&format!("groups[{index}].constraints"), "there are no constraints"));
            }
            for (at, constraint) in group.constraints.iter().enumerate() {
                let checked = constraint.check(inputs, mlp.outputs());
                checked
                    .map_err(|(part, cause)| self.fault(&format!("groups[{index}].constraints[{at}]{part}"), cause))?;
            }
        }
        self.test.iter().try_for_each(|test| test.check(mlp))
    }

    fn check_points(&self, inputs: usize) -> Result<(), Error> {
        if let Some(index) = self.groups.iter().position(|group| group.points.is_empty()) {
            return Err(self.fault(&format!("groups[{index}].points"), "there are no points"));
        }
        self.points().try_for_each(|(group, index)| {
            let point = &self.groups[group].points[index];
            let cause = match point.iter().position(|value| !value.is_finite()) {
                Some(at) => format!("value {at} is not finite in f32"),
                None if point.len() != inputs => {
                    format!("its length is {}, but the network has {inputs} inputs", point.len())
                }
                None => return Ok(()),
            };
            Err(self.fault(&format!("groups[{group}].points[{index}]"), cause))
        })
    }
}
