use serde::{Deserialize, Serialize};

use crate::Error;

/// The size of a change, which an edit minimises.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Objective {
    /// [`L1`](Self::L1), plus how far each output moves at each point. Constraints with targets of their own get
    /// only those. It is for MLPs.
    #[default]
    Outputs,
    /// The sum of magnitudes. Its optimum changes few weights, but the outputs may move far.
    L1,
    /// The Euclidean norm. It is the quickest to solve, and takes no targets.
    L2,
    /// The largest magnitude. Its optimum may move every weight.
    Linf,
}

/// The settings for editing an MLP.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The layer whose weight changes; the biases from there on change too. It is the number in the name of an
    /// `nn.Sequential`'s layer, and else its place from 0. Default `None`: the last.
    pub layer: Option<usize>,
    /// Default [`Objective::Outputs`].
    pub objective: Objective,
    /// How far inside each bound and each linear piece the edit aims. It aims further where the
    /// rounding of large values needs that. Default 1e-5.
    pub margin: f64,
    /// The most that any one weight may move. Default `None`.
    pub max_change: Option<f64>,
    /// The guard: the most [`relative_change`](crate::OutputChange::relative_change) of the outputs; it may be
    /// infinite. Default `None`: 1 with [`Objective::Outputs`] where only gradients are constrained, and else no limit.
    pub max_output_change: Option<f64>,
    /// The seconds after which the run gives up. Default `None`.
    pub time_limit: Option<f64>,
    /// Only recorded in the report, since nothing is random. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            layer: None,
            objective: Objective::Outputs,
            margin: 1e-5,
            max_change: None,
            max_output_change: None,
            time_limit: None,
            seed: 0,
        }
    }
}

fn check_positive(name: &'static str, value: Option<f64>) -> Result<(), Error> {
    value.map_or(Ok(()), |value| Error::unless(value > 0.0 && value <= 1e30, name, "above 0 and at most 1e30", value))
}

impl Config {
    trimtab_core::setters!(layer: usize, objective: Objective, margin: f64, max_change: f64, max_output_change: f64, time_limit: f64, seed: u64);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        check_positive("margin", Some(self.margin))?;
        check_positive("time_limit", self.time_limit)?;
        if let Some(limit) = self.max_output_change {
            Error::unless(limit >= 0.0, "max_output_change", "at least 0", limit)?;
        }
        check_positive("max_change", self.max_change)
    }
}

/// The settings for editing attribution maps. The default is [`MapConfig::gradcam`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MapConfig {
    /// How far a map may be from its target at any position, once both are scaled to run from 0 to 1.
    pub epsilon: f64,
    /// What the edit minimises.
    pub objective: Objective,
    /// The most that any one weight may move.
    pub max_change: Option<f64>,
    /// Whether each input must also be given its class.
    pub predict: bool,
    /// For Grad-CAM without `predict`: whether an image's top class may change.
    pub free_predictions: bool,
    /// The most that an edited class's logit may move on the states to keep.
    pub max_drift: Option<f64>,
    /// The Gauss-Legendre nodes of Integrated Gradients. With `None`, the map must hold at 50, which is Captum's
    /// default, and at each doubling of that until it is stable.
    pub steps: Option<usize>,
    /// Only recorded in the report, since nothing is random.
    pub seed: u64,
}

impl Default for MapConfig {
    fn default() -> Self {
        Self::gradcam()
    }
}

impl MapConfig {
    trimtab_core::setters!(epsilon: f64, objective: Objective, max_change: f64, predict: bool, free_predictions: bool, max_drift: f64, steps: usize, seed: u64);

    /// `epsilon` 0.01, [`Objective::L1`], `max_change` 3 and `max_drift` 1.
    pub fn gradcam() -> Self {
        Self {
            epsilon: 0.01,
            objective: Objective::L1,
            max_change: Some(3.0),
            predict: false,
            free_predictions: false,
            max_drift: Some(1.0),
            steps: None,
            seed: 0,
        }
    }

    /// `epsilon` 0.05, [`Objective::L2`], `max_change` 10 and `max_drift` 1.
    pub fn ig() -> Self {
        Self::gradcam().epsilon(0.05).objective(Objective::L2).max_change(10.0)
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        Error::unless(self.epsilon > 0.0 && self.epsilon < 1.0, "epsilon", "above 0 and below 1", self.epsilon)?;
        Error::unless(self.objective != Objective::Outputs, "objective", "l1, l2 or linf for a map", "outputs")?;
        if let Some(steps) = self.steps {
            Error::unless((1..=1024).contains(&steps), "steps", "from 1 to 1024", steps)?;
        }
        check_positive("max_change", self.max_change)?;
        check_positive("max_drift", self.max_drift)
    }
}
