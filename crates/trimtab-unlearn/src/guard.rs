//! Telling a wrecked model from a sound one, by any retain loss.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::Tensor;

use crate::Error;

/// The batches on which the retain loss is measured.
const BATCHES: usize = 4;
/// How much of the way from the source's retain loss to that of a model which knows nothing is a wreck.
const WRECKED_SHARE: f64 = 0.25;

/// Sets every weight to zero, which leaves a classifier guessing.
struct Blank;

impl ModuleMapper for Blank {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|weight| weight * 0.0)
    }
}

pub(crate) struct Guard<R> {
    retain: R,
    steps: Vec<usize>,
    limit: f64,
}

impl<R> Guard<R> {
    /// A guard on batches that are spread over the steps `taken`, of which there is at least one.
    pub(crate) fn new<M: Module>(source: &M, retain: R, taken: usize) -> Result<Self, Error>
    where
        R: FnMut(&M, usize) -> Result<Tensor<1>, Error>,
    {
        let steps = (0..taken).step_by(taken.div_ceil(BATCHES)).collect();
        let mut guard = Self { retain, steps, limit: 0.0 };
        let before = guard.loss(source)?;
        let blank = guard.loss(&source.clone().no_grad().map(&mut Blank))?;
        // A source that is itself little better than blank may lose that share of its own loss.
        guard.limit = before + WRECKED_SHARE * (blank - before).max(before.abs());
        Ok(guard)
    }

    pub(crate) fn loss<M: Module>(&mut self, model: &M) -> Result<f64, Error>
    where
        R: FnMut(&M, usize) -> Result<Tensor<1>, Error>,
    {
        let model = model.clone().no_grad();
        let losses = self.steps.iter().map(|&step| crate::losses::value((self.retain)(&model, step)?.mean()));
        Ok(losses.sum::<Result<f64, Error>>()? / self.steps.len() as f64)
    }

    pub(crate) fn allows(&self, loss: f64) -> bool {
        loss.is_finite() && loss <= self.limit
    }
}
