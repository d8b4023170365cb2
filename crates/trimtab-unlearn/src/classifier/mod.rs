//! One call that makes a classifier forget some of its training examples.

mod judge;
mod report;
mod search;

use std::time::Instant;

use burn::module::Module;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;
use trimtab_core::report::{Header, Provenance};

use crate::config::at_least;
use crate::vector::trainable;
use crate::{Config, Error, Fallible, Status};
use judge::Judge;
use search::Search;

pub use report::{Accuracies, ClassifierReport, ClassifierTrial};

/// A classifier's inputs, each with its class from 0.
#[derive(Debug)]
#[non_exhaustive]
pub struct Examples<'a, X> {
    /// Training examples that are to be forgotten.
    pub forget: &'a [(X, u32)],
    /// The other training examples.
    pub retain: &'a [(X, u32)],
    /// Examples that the model was not trained on. They are measured to steer the search, and never trained on.
    pub unseen: &'a [(X, u32)],
}

impl<'a, X> Examples<'a, X> {
    /// The three sets.
    pub fn new(forget: &'a [(X, u32)], retain: &'a [(X, u32)], unseen: &'a [(X, u32)]) -> Self {
        Self { forget, retain, unseen }
    }
}

/// The settings of [`unlearn_classifier`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClassifierConfig {
    /// The goal, for classes that `retain` lacks: the most accuracy on their examples. Default 0.02.
    pub max_forget_accuracy: f64,
    /// The guard: how many points of accuracy the kept classes may lose on unseen examples. Default 5.
    pub max_drop: f64,
    /// The most steps of each trial. Default 200.
    pub steps: usize,
    /// The most examples that the model is given at once. Default 64.
    pub batch_size: usize,
    /// As [`Config::train`].
    pub train: Option<String>,
    /// The seed of the order of the examples. Default 0.
    pub seed: u64,
}

impl Default for ClassifierConfig {
    fn default() -> Self {
        Self { max_forget_accuracy: 0.02, max_drop: 5.0, steps: 200, batch_size: 64, train: None, seed: 0 }
    }
}

impl ClassifierConfig {
    trimtab_core::setters!(max_forget_accuracy: f64, max_drop: f64, steps: usize, batch_size: usize, train: String, seed: u64);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if !(0.0..=1.0).contains(&self.max_forget_accuracy) {
            return Err(Error::setting("max_forget_accuracy", "from 0 to 1", self.max_forget_accuracy));
        }
        at_least("max_drop", self.max_drop, 0.0)?;
        at_least("batch_size", self.batch_size as f64, 1.0)?;
        self.training().check()
    }

    fn training(&self) -> Config {
        Config { steps: self.steps, train: self.train.clone(), ..Config::default() }
    }
}

/// The result of [`unlearn_classifier`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Unlearned<M> {
    /// The model that meets the goal within the guard, if one was found. It keeps the source's mode and parameter ids.
    pub model: Option<M>,
    /// Its figures, and each trial.
    pub report: ClassifierReport,
}

/// Makes a classifier forget `examples.forget` by UAM, and searches the learning rate and the radius for it.
///
/// `logits` runs the model that it is given, which has autodiff, on a batch, and returns `[inputs, classes]`. Dropout
/// is off, and batch normalisation uses its stored statistics.
///
/// The goal is what retraining without those examples would give:
///
/// - Examples of a class that `retain` lacks must be classified right no more often than `max_forget_accuracy`.
/// - The others must have the losses of unseen examples. Their [membership AUC](crate::membership_auc) must fall to
///   the value that they have against the retain examples under the source, which is near 0.5 for a random choice.
///
/// Of up to 18 trials, the model that meets the goal at the least cost in accuracy is kept.
///
/// # Errors
/// If a set is empty, a label is not one of the model's classes, or `logits` fails. A goal that no trial met is no
/// error: the report says so, and there is no model.
pub fn unlearn_classifier<M: Module, X, L: Fallible<2>>(
    model: &M,
    logits: impl Fn(&M, &[&X]) -> L,
    examples: &Examples<X>,
    config: &ClassifierConfig,
    progress: &mut dyn Progress,
) -> Result<Unlearned<M>, Error> {
    let started = Instant::now();
    config.check()?;
    let logits = |model: &M, inputs: &[&X]| logits(model, inputs).into_tensor();
    let measured = |model: &M| trainable(model, Vec::new());
    let judge = Judge::new(&measured(model), &logits, examples, config)?;
    let mut search =
        Search { source: model, logits: &logits, examples, config, judge: &judge, trials: Vec::new(), best: None };
    search.run(progress)?;
    let status = match search.best {
        Some((drop, _)) if drop <= config.max_drop => Status::Unlearned,
        Some(_) => Status::Guard,
        None => Status::Missed,
    };
    let best = search.best.map(|(_, model)| model);
    let report = ClassifierReport {
        status,
        before: judge.accuracies(&measured(model))?,
        after: best.as_ref().map(|best| judge.accuracies(&measured(best))).transpose()?,
        max_membership_auc: judge.max_auc,
        trials: search.trials,
        header: Header::new("trimtab.unlearn-classifier/1", config.seed, started, Provenance::new(&[], config)),
    };
    Ok(Unlearned { model: best.filter(|_| status == Status::Unlearned), report })
}
