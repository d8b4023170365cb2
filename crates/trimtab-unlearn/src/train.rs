//! Unlearning for any burn module.

use burn::module::Module;
use burn::optim::ModuleOptimizer;
use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, Step};

use crate::guard::Guard;
use crate::step::{self, Objective};
use crate::vector::{Vector, parameters, trainable};
use crate::{Config, Error, Fallible, Method, Record, config, losses};

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The goal was met, within the guard.
    Unlearned,
    /// The goal was not met.
    Missed,
    /// What was to be kept suffered too much.
    Guard,
    /// A loss or a weight was not finite.
    Diverged,
    /// The forget texts met the goal, but a probe still holds.
    Leaks,
}

/// The result of [`train`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Trained<M> {
    /// The model after the last step, in the mode that it came in. After a divergence it is the last that is known to
    /// be sound, which may be the source.
    pub model: M,
    /// Why it stopped; `None` if it ran out of steps, and is sound. [`Status::Guard`] then means a wreck: its retain
    /// loss has gone over a quarter of the way from the source's to that of a model whose weights are all zero.
    pub stopped: Option<Status>,
    /// Each step.
    pub history: Vec<Record>,
}

struct Closures<'a, M, F, R> {
    source: M,
    config: &'a Config,
    forget: F,
    retain: R,
}

fn differentiate(losses: Tensor<1>, model: &impl Module, name: &str) -> Result<(f64, Vector), Error> {
    let fault = |cause| Err(Error::data(format!("the {name} loss"), cause));
    if losses.dims() == [0] {
        return fault("its batch is empty");
    }
    let loss = losses.mean();
    match Vector::gradient(&loss, model) {
        gradient if gradient.is_empty() => {
            fault("it does not depend on any trainable weight of the model that it was given")
        }
        gradient => Ok((losses::value(loss)?, gradient)),
    }
}

impl<M: Module, F, R> Objective<M> for Closures<'_, M, F, R>
where
    F: FnMut(&M, usize) -> Result<Tensor<1>, Error>,
    R: FnMut(&M, usize) -> Result<Tensor<1>, Error>,
{
    fn forget(&mut self, model: &M, step: usize) -> Result<(f64, Vector), Error> {
        let mut losses = (self.forget)(model, step)?;
        if self.config.method == Method::Npo {
            losses = losses::npo(losses, (self.forget)(&self.source, step)?, self.config.beta);
        }
        differentiate(losses, model, "forget")
    }

    fn retain(&mut self, model: &M, step: usize) -> Result<(f64, Vector), Error> {
        differentiate((self.retain)(model, step)?, model, "retain")
    }
}

/// Unlearns for `config.steps` steps, on a copy: whatever happens, `model` keeps its weights.
///
/// `forget` and `retain` are given a model with autodiff and a step number from 0. They give the loss of each example
/// in that step's batch, or just the mean, or a `Result` of either. NPO needs negative log-likelihoods for each
/// example, and calls `forget` twice for one batch. At the end `retain` is called again for a few of the steps.
/// Dropout is off, and frozen weights get no gradient and no optimizer state.
///
/// # Errors
/// A setting is out of range, or a loss fails. Divergence is no error, but a status in the result.
pub fn train<M: Module, F: Fallible<1>, R: Fallible<1>>(
    model: &M,
    optimizer: ModuleOptimizer,
    forget: impl FnMut(&M, usize) -> F,
    retain: impl FnMut(&M, usize) -> R,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Trained<M>, Error> {
    train_until(model, optimizer, forget, retain, |_, _| None, config, progress)
}

/// [`train`] with a stop rule and a guard: `check` is given the model and the steps done after each one, and stops
/// the run by giving a status.
///
/// # Errors
/// A setting is out of range, or a loss fails. Divergence is no error, but a status in the result.
pub fn train_until<M: Module, F: Fallible<1>, R: Fallible<1>>(
    model: &M,
    optimizer: ModuleOptimizer,
    mut forget: impl FnMut(&M, usize) -> F,
    mut retain: impl FnMut(&M, usize) -> R,
    mut check: impl FnMut(&M, usize) -> Option<Status>,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Trained<M>, Error> {
    let forget = |model: &M, step| forget(model, step).into_tensor();
    let retain = |model: &M, step| retain(model, step).into_tensor();
    try_train_until(model, optimizer, forget, retain, |model, steps| Ok(check(model, steps)), config, progress)
}

pub(crate) fn try_train_until<M: Module>(
    model: &M,
    mut optimizer: ModuleOptimizer,
    forget: impl FnMut(&M, usize) -> Result<Tensor<1>, Error>,
    retain: impl FnMut(&M, usize) -> Result<Tensor<1>, Error>,
    mut check: impl FnMut(&M, usize) -> Result<Option<Status>, Error>,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Trained<M>, Error> {
    config.check()?;
    let (pattern, mut free) = (config::pattern(config.train.as_deref())?, parameters(&model.clone().train()));
    free.retain(|(_, path, free)| *free && pattern.as_ref().is_none_or(|pattern| pattern.is_match(path)));
    if free.is_empty() {
        let found =
            config.train.as_ref().map_or("not set, and every weight is frozen".into(), |train| format!("{train:?}"));
        return Err(Error::setting("train", "a match for a weight that is not frozen", found));
    }
    let mut current = trainable(model, free.into_iter().map(|(id, ..)| id).collect());
    let mut objective = Closures { source: current.clone().no_grad(), config, forget, retain };
    let (mut history, mut stopped) = (Vec::new(), None);
    let mut previous = current.clone();
    while stopped.is_none() && history.len() < config.steps {
        progress.update(Step::new("Unlearning", history.len(), config.steps))?;
        stopped = match step::take(&current, &mut optimizer, &mut objective, history.len(), config)? {
            Some((next, record)) => {
                previous = std::mem::replace(&mut current, next);
                history.push(record);
                check(&current, history.len())?
            }
            None => Some(Status::Diverged),
        };
    }
    if !history.is_empty() && stopped != Some(Status::Unlearned) {
        let mut guard = Guard::new(&objective.source, objective.retain, history.len())?;
        let loss = guard.loss(&current)?;
        let is_sound = guard.allows(loss);
        if !loss.is_finite() || (stopped == Some(Status::Diverged) && !is_sound) {
            let loss = guard.loss(&previous)?;
            let model = if guard.allows(loss) { Vector::weights(&previous).into_model(model) } else { model.clone() };
            return Ok(Trained { model, stopped: Some(Status::Diverged), history });
        }
        if !is_sound {
            stopped = Some(Status::Guard);
        }
    }
    Ok(Trained { model: Vector::weights(&current).into_model(model), stopped, history })
}
