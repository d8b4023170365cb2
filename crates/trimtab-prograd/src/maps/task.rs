//! An edit to maps, from the original's figures to the checked result.

use std::collections::BTreeMap;

use ndarray::Array2;
use trimtab_core::progress::{Progress, Step};

use super::rows::Rows;
use super::{Head, Map, NewRows, stacked};
use crate::solve::{Deadline, Solved, moved, solve};
use crate::verify::{Observed, audit_maps};
use crate::{Error, Fit, Item, MapConfig, Place, Report, Violation};

/// The share of `epsilon` that each try aims for. The rest is its margin.
const AIMS: [f64; 3] = [0.99, 0.9, 0.5];
/// The same where the user's own maps will differ a little from ours, as at other nodes of an integral.
#[cfg(feature = "models")]
const CAUTIOUS_AIMS: [f64; 3] = [0.9, 0.7, 0.5];

/// All that an edit needs of the original model, so that the model itself can be dropped.
pub(crate) struct Task {
    pub(crate) maps: Vec<Map>,
    pub(crate) config: MapConfig,
    /// The [`Head::row`] of each class that a map names.
    pub(crate) original: BTreeMap<usize, Vec<f32>>,
    pub(super) keep: Array2<f32>,
    /// Every logit of each map's input, if a prediction matters.
    pub(super) logits: Vec<Vec<f64>>,
    /// The original's items, and the lines at which it fails.
    items: Vec<Item>,
    failing: Vec<Place>,
    aims: [f64; 3],
}

impl Task {
    /// `origin` names the maps in an error.
    pub(crate) fn new(
        head: Head,
        maps: Vec<Map>,
        keep: Array2<f32>,
        config: &MapConfig,
        origin: &str,
    ) -> Result<Self, Error> {
        if let Some((line, cause)) = maps.iter().find_map(|map| Some((map.line, map.fault(&head)?))) {
            return Err(Error::data(format!("{origin}:{line}"), cause));
        }
        if maps.is_empty()
            || (keep.nrows() > 0 && keep.ncols() != head.weight.ncols())
            || !keep.iter().all(|value| value.is_finite())
        {
            return Err(Error::data(
                origin,
                "there must be a map, and the states to keep must be finite and as wide as the layer",
            ));
        }
        let task = Self {
            original: maps.iter().map(|map| (map.class, head.row(map.class))).collect(),
            logits: (maps.iter().filter(|map| config.predict || map.top.is_some()))
                .map(|map| head.logits(map.hidden.view()))
                .collect(),
            maps,
            config: config.clone(),
            keep,
            items: Vec::new(),
            failing: Vec::new(),
            aims: AIMS,
        };
        let Report { items, violations, .. } = task.audit(head);
        Ok(Self { items, failing: violations.iter().map(|violation| violation.place).collect(), ..task })
    }

    /// Aims further inside `epsilon`.
    #[cfg(feature = "models")]
    pub(crate) fn cautious(self) -> Self {
        Self { aims: CAUTIOUS_AIMS, ..self }
    }

    /// Whether this task's edit, if it has one, also gives some other maps of the same classes their shapes.
    #[cfg(feature = "models")]
    pub(crate) fn carries_over(&self, others: &[Map], progress: &mut dyn Progress) -> Result<bool, Error> {
        let Ok(NewRows(rows)) = self.solve(self.aims[0], progress)? else { return Ok(true) };
        Ok(others.iter().all(|map| crate::verify::has_shape(map, &rows[&map.class], self.config.epsilon)))
    }

    /// Checks a head on the original's features.
    pub(super) fn audit(&self, head: Head) -> Report {
        let hidden = stacked(self.maps.iter().map(|map| &map.hidden));
        audit_maps(
            self,
            &Observed {
                head: Head { weight: head.weight.reborrow(), bias: head.bias.map(|bias| bias.reborrow()) },
                hidden: hidden.view(),
                keep: self.keep.view(),
                replayed: None,
            },
        )
    }

    /// The new rows, or what clashes. Classes are separate programs unless `predict` joins them, and one whose maps
    /// already pass is left alone.
    fn solve(&self, aim: f64, progress: &mut dyn Progress) -> Result<Result<NewRows, Vec<Violation>>, Error> {
        let classes: Vec<_> = self.original.keys().copied().collect();
        let (mut rows, mut clashes) = (self.original.clone(), None::<Vec<Violation>>);
        for (done, part) in classes.chunks(if self.config.predict { classes.len() } else { 1 }).enumerate() {
            if !self
                .maps
                .iter()
                .any(|map| part.contains(&map.class) && self.failing.contains(&Place::Map { line: map.line }))
            {
                continue;
            }
            let program = Rows::new(self, part, aim * self.config.epsilon);
            let mut overall = |_: Step| progress.update(Step::new("Solving", done, classes.len()));
            match solve(&program, self.config.objective, self.config.max_change, Deadline::default(), &mut overall)? {
                Solved::Change(change) => {
                    for (class, steps) in part.iter().zip(change.chunks(change.len() / part.len())) {
                        for (value, &step) in rows.get_mut(class).expect("a named class").iter_mut().zip(steps) {
                            *value = moved(*value, step, self.config.max_change)?;
                        }
                    }
                }
                Solved::Infeasible(found) => {
                    let violation = |(id, shortfall)| Some(Violation { place: program.place(id)?, shortfall });
                    clashes.get_or_insert_default().extend(found.into_iter().flat_map(violation));
                }
            }
        }
        Ok(clashes.map_or(Ok(NewRows(rows)), |clashes| Err(Violation::worst(clashes))))
    }

    /// Solves, and hands the new rows to `check`, which keeps them and audits what it kept.
    pub(crate) fn run<T>(
        &self,
        progress: &mut dyn Progress,
        mut check: impl FnMut(NewRows, &mut dyn Progress) -> Result<(Report, T), Error>,
    ) -> Result<Fit<T>, Error> {
        let mut fit = Fit::retrying(|number| match self.solve(self.aims[number], progress)? {
            Ok(rows) => check(rows, progress).map(|(report, edited)| Fit { edited: Some(edited), report }),
            Err(clashes) => Ok(Fit { edited: None, report: Report::new(None, clashes) }),
        })?;
        let mut after = std::mem::replace(&mut fit.report.items, self.items.clone()).into_iter();
        for item in &mut fit.report.items {
            let after = after.next();
            item.top_after = after.as_ref().and_then(|after| after.top_after);
            (item.error_after, item.logit_after, item.map_after) =
                after.map_or((None, None, None), |after| (after.error_after, after.logit_after, after.map_after));
        }
        Ok(fit)
    }
}
