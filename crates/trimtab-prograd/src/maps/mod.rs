//! Attribution maps that are linear in one row of a model's last layer: `map = features · row`.
//!
//! The goal is `max |unit(map) - unit(target)| <= epsilon`, where `unit` scales to run from 0 to 1.

mod rows;
mod task;

use std::collections::BTreeMap;
use std::time::Instant;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2};
use trimtab_core::progress::Progress;
use trimtab_core::report::Provenance;

use crate::{Error, Fit, Layer, MapConfig};

pub(crate) use task::Task;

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
    /// For an image, the original model's top class.
    pub(crate) top: Option<usize>,
}

impl Map {
    /// `features` `[positions, width]` times the last layer's row for `class` is the map. `hidden` `[width]` is that
    /// layer's input, and `target` has one number of any scale for each position.
    pub fn new(class: usize, features: Array2<f32>, hidden: Array1<f32>, target: Vec<f64>) -> Self {
        Self { class, columns: target.len(), features, hidden, target, line: 0, tokens: Vec::new(), top: None }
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

    /// The class that must stay on top, unless the settings say otherwise.
    pub(crate) fn kept_top(&self, config: &MapConfig) -> Option<usize> {
        self.top.filter(|_| !config.predict && !config.free_predictions)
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

    pub(crate) fn logits(&self, hidden: ArrayView1<f32>) -> Vec<f64> {
        let logit = |(class, row)| dot(row, hidden) + self.bias.map_or(0.0, |bias| f64::from(bias[class]));
        self.weight.rows().into_iter().enumerate().map(logit).collect()
    }

    /// The first class with the highest logit.
    pub(crate) fn top(&self, hidden: ArrayView1<f32>) -> usize {
        rows::extremes(&self.logits(hidden)).1
    }

    /// A class's weights, and then its bias if there is one.
    pub(crate) fn row(&self, class: usize) -> Vec<f32> {
        self.weight.row(class).iter().copied().chain(self.bias.map(|bias| bias[class])).collect()
    }
}

/// The new [`Head::row`] of some classes.
#[derive(Debug, Clone)]
pub(crate) struct NewRows(BTreeMap<usize, Vec<f32>>);

impl NewRows {
    pub(crate) fn set_weights(&self, mut weight: ArrayViewMut2<f32>) {
        for (&class, row) in &self.0 {
            weight.row_mut(class).iter_mut().zip(row).for_each(|(old, new)| *old = *new);
        }
    }

    /// These rows as a change to the `original` ones of a head without a bias.
    #[cfg(feature = "models")]
    pub(crate) fn change_from(&self, original: &BTreeMap<usize, Vec<f32>>) -> trimtab_core::weight::LowRank {
        let classes: Vec<_> = self.0.keys().copied().collect();
        let change = |class| Array1::from(self.0[class].clone()) - ndarray::aview1(&original[class]);
        let changes = stacked(&classes.iter().map(change).collect::<Vec<_>>());
        trimtab_core::weight::LowRank::of_rows(&classes, Array2::eye(classes.len()), changes)
    }

    pub(crate) fn set_biases(&self, mut bias: ArrayViewMut1<f32>) {
        self.0.iter().for_each(|(&class, row)| bias[class] = row[row.len() - 1]);
    }
}

/// States as the rows of a matrix.
pub(crate) fn stacked<'a>(states: impl IntoIterator<Item = &'a Array1<f32>>) -> Array2<f32> {
    ndarray::stack(ndarray::Axis(0), &states.into_iter().map(|state| state.view()).collect::<Vec<_>>())
        .expect("states of one width")
}

/// Finds the smallest change to the rows of `head`, a model's last layer, that gives each map its target's shape.
///
/// An edited row moves its logit on every input. On the states `keep` `[n, width]`, which may be none, its weights
/// move it by at most `config.max_drift`.
///
/// # Errors
/// A setting or a map is refused, or the solver fails. Finding no edit is a status in the report.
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
