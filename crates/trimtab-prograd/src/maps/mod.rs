//! Attribution maps that are linear in one row of a model's last layer: `map = features · row`.
//!
//! The goal is `max |unit(map) - unit(target)| <= epsilon`, where `unit` scales to run from 0 to 1.

mod rows;

use std::collections::BTreeMap;
use std::time::Instant;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Provenance;

use crate::solve::{Solved, moved, solve};
use crate::verify::{Observed, audit_maps};
use crate::{Error, Fit, Item, Layer, MapConfig, Place, Report, Violation};
use rows::Rows;

/// The share of `epsilon` that each try aims for. The rest is its margin.
const AIMS: [f64; 3] = [0.99, 0.9, 0.5];

/// One input's attribution map, and the shape that it should have.
#[derive(Debug, Clone)]
pub struct Map {
    pub(crate) class: usize,
    pub(crate) features: Array2<f32>,
    pub(crate) hidden: Array1<f32>,
    pub(crate) target: Vec<f64>,
    pub(crate) line: usize,
    pub(crate) columns: usize,
    pub(crate) tokens: Vec<String>,
}

impl Map {
    /// `features` `[positions, width]` times the last layer's row for `class` is the map. `hidden` `[width]` is that
    /// layer's input, and `target` has one number of any scale for each position.
    pub fn new(class: usize, features: Array2<f32>, hidden: Array1<f32>, target: Vec<f64>) -> Self {
        Self { class, columns: target.len(), features, hidden, target, line: 0, tokens: Vec::new() }
    }

    fn fault(&self, head: &Head) -> Option<String> {
        let ((classes, width), positions) = (head.weight.dim(), self.target.len());
        Some(match () {
            () if self.class >= classes => {
                format!("class {} is out of range; the model has {classes}, counted from 0", self.class)
            }
            () if self.features.dim() != (positions, width) || self.hidden.len() != width => {
                format!(
                    "{positions} target values and a width of {width} do not fit features {:?} and a state of {}",
                    self.features.shape(),
                    self.hidden.len()
                )
            }
            () if !self.features.iter().chain(&self.hidden).all(|value| value.is_finite()) => {
                "the model's features are not finite".into()
            }
            () => {
                return target_fault(&self.target).or_else(|| {
                    is_constant(&self.under(head.weight.row(self.class)))
                        .then(|| "the original map is constant, so it has no scale to keep".into())
                });
            }
        })
    }

    /// The map under a row of weights, in f64.
    pub(crate) fn under<T: Copy + Into<f64>>(&self, row: ArrayView1<T>) -> Vec<f64> {
        self.features.rows().into_iter().map(|features| dot(features, row)).collect()
    }
}

pub(crate) fn dot<T: Copy + Into<f64>>(a: ArrayView1<f32>, b: ArrayView1<T>) -> f64 {
    ndarray::Zip::from(a).and(b).fold(0.0, |sum, &a, &b| sum + f64::from(a) * b.into())
}

fn is_constant(values: &[f64]) -> bool {
    values.iter().all(|value| *value == values[0])
}

pub(crate) fn target_fault(target: &[f64]) -> Option<String> {
    if !target.iter().all(|value| value.is_finite()) {
        return Some("the target is not finite".into());
    }
    is_constant(target)
        .then(|| "the target is constant, so it has no shape; it needs two or more different values".into())
}

/// A model's last layer.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub(crate) weight: ArrayView2<'a, f32>,
    pub(crate) bias: Option<ArrayView1<'a, f32>>,
}

impl<'a> Head<'a> {
    pub(crate) fn of(layer: &'a Layer) -> Self {
        Self { weight: layer.weight.view(), bias: layer.bias.as_ref().map(|bias| bias.view()) }
    }

    /// A class's weights, and then its bias if there is one.
    pub(crate) fn row(&self, class: usize) -> Vec<f32> {
        self.weight.row(class).iter().copied().chain(self.bias.map(|bias| bias[class])).collect()
    }
}

/// The new [`Head::row`] of some classes.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewRows(BTreeMap<usize, Vec<f32>>);

impl NewRows {
    pub(crate) fn set_weights(&self, mut weight: ArrayViewMut2<f32>) {
        for (&class, row) in &self.0 {
            weight.row_mut(class).iter_mut().zip(row).for_each(|(old, new)| *old = *new);
        }
    }

    pub(crate) fn set_biases(&self, mut bias: ArrayViewMut1<f32>) {
        self.0.iter().for_each(|(&class, row)| bias[class] = row[row.len() - 1]);
    }
}

/// All that an edit needs of the original model, so that the model itself can be dropped.
pub(crate) struct Task {
    pub(crate) maps: Vec<Map>,
    pub(crate) config: MapConfig,
    /// The [`Head::row`] of each class that a map names.
    pub(crate) original: BTreeMap<usize, Vec<f32>>,
    keep: Array2<f32>,
    /// With `predict`, every logit of each map's input.
    logits: Vec<Vec<f64>>,
    /// The original's items, and the lines at which it fails.
    items: Vec<Item>,
    failing: Vec<Place>,
}

/// States as the rows of a matrix.
pub(crate) fn stacked<'a>(states: impl IntoIterator<Item = &'a Array1<f32>>) -> Array2<f32> {
    ndarray::stack(ndarray::Axis(0), &states.into_iter().map(|state| state.view()).collect::<Vec<_>>())
        .expect("states of one width")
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
        let logits = |map: &Map| {
            let logit =
                |(class, row)| dot(row, map.hidden.view()) + head.bias.map_or(0.0, |bias| f64::from(bias[class]));
            head.weight.rows().into_iter().enumerate().map(logit).collect()
        };
        let (logits, original) = (
            maps.iter().filter(|_| config.predict).map(logits).collect(),
            maps.iter().map(|map| (map.class, head.row(map.class))).collect(),
        );
        let task =
            Self { original, logits, maps, config: config.clone(), keep, items: Vec::new(), failing: Vec::new() };
        let Report { items, violations, .. } = task.audit(head);
        Ok(Self { items, failing: violations.iter().map(|violation| violation.place).collect(), ..task })
    }

    /// Checks a head on the original's features.
    fn audit(&self, head: Head) -> Report {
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
        let (mut rows, mut clashes) = (self.original.clone(), None::<BTreeMap<Place, f64>>);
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
            match solve(&program, self.config.objective, self.config.max_change, &mut overall)? {
                Solved::Change(change) => {
                    for (class, steps) in part.iter().zip(change.chunks(change.len() / part.len())) {
                        for (value, &step) in rows.get_mut(class).expect("a named class").iter_mut().zip(steps) {
                            *value = moved(*value, step, self.config.max_change)?;
                        }
                    }
                }
                Solved::Infeasible(found) => {
                    let clashes = clashes.get_or_insert_default();
                    for (place, shortfall) in
                        found.into_iter().flat_map(|(id, shortfall)| Some((program.place(id)?, shortfall)))
                    {
                        clashes.entry(place).and_modify(|worst| *worst = worst.max(shortfall)).or_insert(shortfall);
                    }
                }
            }
        }
        let violation = |(place, shortfall)| Violation { place, shortfall };
        Ok(clashes.map_or(Ok(NewRows(rows)), |clashes| Err(clashes.into_iter().map(violation).collect())))
    }

    /// Solves, and hands the new rows to `check`, which keeps them and audits what it kept.
    pub(crate) fn run<T>(
        &self,
        progress: &mut dyn Progress,
        mut check: impl FnMut(NewRows, &mut dyn Progress) -> Result<(Report, T), Error>,
    ) -> Result<Fit<T>, Error> {
        let mut fit = Fit::retrying(|number| match self.solve(AIMS[number], progress)? {
            Ok(rows) => check(rows, progress).map(|(report, edited)| Fit { edited: Some(edited), report }),
            Err(clashes) => Ok(Fit { edited: None, report: Report::new(None, clashes) }),
        })?;
        let mut after = std::mem::replace(&mut fit.report.items, self.items.clone()).into_iter();
        for item in &mut fit.report.items {
            let after = after.next();
            (item.error_after, item.logit_after, item.map_after) =
                after.map_or((None, None, None), |after| (after.error_after, after.logit_after, after.map_after));
        }
        Ok(fit)
    }
}

/// Finds the smallest change to the rows of `head`, a model's last layer, that gives each map its target's shape.
///
/// An edited row moves its logit on every input. On the states `keep` `[n, width]`, which may be none, its weights
/// move it by at most `config.max_drift`.
pub fn fit_maps(
    head: &Layer,
    maps: &[Map],
    keep: ArrayView2<f32>,
    config: &MapConfig,
    progress: &mut dyn Progress,
) -> Result<Fit<Layer>, Error> {
    let started = Instant::now();
    config.check()?;
    head.check("the layer")?;
    let maps = (1..).zip(maps).map(|(line, map)| Map { line, ..map.clone() }).collect();
    let task = Task::new(Head::of(head), maps, keep.to_owned(), config, "maps")?;
    let mut fit = task.run(progress, |rows, _| {
        let mut edited = head.clone();
        rows.set_weights(edited.weight.view_mut());
        edited.bias.iter_mut().for_each(|bias| rows.set_biases(bias.view_mut()));
        Ok((task.audit(Head::of(&edited)), edited))
    })?;
    fit.report.stamp(config.seed, started, Provenance::new(&[], config));
    Ok(fit)
}
