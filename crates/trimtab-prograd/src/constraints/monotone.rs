//! Constraints that make an output rise or fall with some inputs, at the rows of a table.

use serde::{Deserialize, Serialize};
use trimtab_core::data::{excerpt, list_columns};

use super::{Constraints, Expression, Group, Table, grad, out};
use crate::{Error, Mlp, Place};

/// Which way an output must go with which inputs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Monotone {
    /// The output must not fall as these inputs rise.
    pub increasing: Vec<String>,
    /// It must not rise as these do.
    pub decreasing: Vec<String>,
    /// The output, from 0. Default 0.
    pub output: usize,
    /// The order must also hold between each row and that row with the input raised by this. Default `None`: only
    /// the slope at each row is constrained.
    pub step: Option<f64>,
}

impl Monotone {
    trimtab_core::setters!(output: usize, step: f64);

    /// Adds an input to `increasing`.
    #[must_use]
    pub fn increasing(mut self, input: &str) -> Self {
        self.increasing.push(input.into());
        self
    }

    /// Adds an input to `decreasing`.
    #[must_use]
    pub fn decreasing(mut self, input: &str) -> Self {
        self.decreasing.push(input.into());
        self
    }

    /// Each named input's place in the table, and whether the output must rise with it.
    fn directions(&self, table: &Table) -> Result<Vec<(usize, bool)>, Error> {
        let mut directions = Vec::new();
        for (setting, names, rises) in [("increasing", &self.increasing, true), ("decreasing", &self.decreasing, false)]
        {
            for name in names {
                let input = table.place(name, setting)?;
                let is_new = directions.iter().all(|&(other, _)| other != input);
                Error::unless(is_new, setting, "an input that is named only once", excerpt(name))?;
                directions.push((input, rises));
            }
        }
        Error::unless(!directions.is_empty(), "increasing", "given, or else the setting `decreasing`", "empty")?;
        Ok(directions)
    }
}

/// What constraints remember of the table that they came from. Its rows are the first group's points.
#[derive(Debug, Clone)]
pub(crate) struct Tabular {
    pub(crate) rule: Monotone,
    pub(crate) inputs: Vec<String>,
    pub(crate) labels: Option<Vec<f64>>,
    lines: Vec<usize>,
    /// The input of each constraint of the first group, and of each later group that has a step.
    constrained: Vec<usize>,
}

impl Constraints {
    /// Requires `rule` at every row of `table`.
    ///
    /// ```
    /// use trimtab_prograd::{Constraints, Monotone, Table};
    ///
    /// let table = Table::new(["age", "dose"], [[0.3, 1.0], [0.7, 0.5]]);
    /// let rules = Constraints::monotone(&table, &Monotone::default().increasing("dose").step(0.25))?;
    /// # Ok::<(), trimtab_prograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `rule` names no input or an unknown one, or a row or the labels have the wrong length.
    pub fn monotone(table: &Table, rule: &Monotone) -> Result<Self, Error> {
        let directions = rule.directions(table)?;
        let ordered = |value: Expression, rises| if rises { value.at_least(0.0) } else { value.at_most(0.0) };
        let mut all = Self { input: table.file.clone(), ..Self::default() };
        let slopes = directions.iter().map(|&(input, rises)| ordered(grad(rule.output, input), rises));
        all.at(&table.rows).constraints.extend(slopes);
        all.check_points(table.inputs.len())?;
        if table
            .labels
            .as_ref()
            .is_some_and(|labels| labels.len() != table.rows.len() || labels.iter().any(|label| !label.is_finite()))
        {
            return Err(all.fault("the labels", "there must be one finite label for each row"));
        }
        if let Some(step) = rule.step {
            for &(input, rises) in &directions {
                let mut points = table.rows.clone();
                for point in &mut points {
                    let raised = (f64::from(point[input]) + step) as f32;
                    Error::unless(
                        raised > point[input] && raised.is_finite(),
                        "step",
                        "a rise that f32 can hold at every row",
                        step,
                    )?;
                    point[input] = raised;
                }
                all.groups.push(Group { points, constraints: vec![ordered(out(rule.output), rises)], is_step: true });
            }
        }
        let tabular = Tabular {
            rule: rule.clone(),
            inputs: table.inputs.clone(),
            labels: table.labels.clone(),
            lines: table.lines.clone(),
            constrained: directions.iter().map(|&(input, _)| input).collect(),
        };
        Ok(Self { tabular: Some(tabular), ..all })
    }

    /// A place as the table's user knows it.
    pub(crate) fn restate(&self, place: Place) -> Place {
        let (Some(table), Place::Constraint { group, point, constraint }) = (&self.tabular, place) else {
            return place;
        };
        let stepped = self.groups[group].is_step;
        match table.constrained.get(if stepped { group - 1 } else { constraint }) {
            Some(&input) if stepped || group == 0 => Place::Row { line: table.lines[point], input, stepped },
            _ => place,
        }
    }
}

impl Tabular {
    /// Fails if the table does not fit a network that takes so many `inputs`.
    pub(super) fn check(&self, constraints: &Constraints, inputs: usize, mlp: &Mlp) -> Result<(), Error> {
        if self.inputs.len() != inputs {
            let cause = format!(
                "the network takes {inputs} inputs, but the table has {}: {}; name the label with the setting \
                 `label_column`, or the inputs in their order with the setting `inputs`",
                self.inputs.len(),
                list_columns(&self.inputs)
            );
            return Err(constraints.fault("the inputs", cause));
        }
        let expected = format!("below the network's {} outputs", mlp.outputs());
        Error::unless(self.rule.output < mlp.outputs(), "output", &expected, self.rule.output)
    }
}
