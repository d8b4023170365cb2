//! The trials of learning rates and radii.

use std::cell::Cell;

use burn::module::Module;
use rand::seq::SliceRandom;
use trimtab_core::progress::Progress;
use trimtab_core::streams::stream;

use super::judge::{Forgetting, Judge, Logits};
use super::{ClassifierConfig, ClassifierTrial, Examples};
use crate::train::try_train_until;
use crate::vector::Vector;
use crate::{Config, Error, Status, cross_entropy, search_rho, sgd};

/// The learning rates that are tried, in order. Networks with batch normalisation need the low one.
const RATES: [f64; 3] = [0.01, 0.002, 0.05];
/// The steps between checks of the goal.
const CHECK_STEPS: usize = 5;
/// A model that loses no more points than this ends the search.
const GOOD_ENOUGH: f64 = 0.5;

/// Batches of a set, in a new seeded order on each pass.
struct Batches<'a, X> {
    examples: &'a [(X, u32)],
    config: &'a ClassifierConfig,
    pass: Option<usize>,
    order: Vec<usize>,
}

impl<'a, X> Batches<'a, X> {
    fn new(examples: &'a [(X, u32)], config: &'a ClassifierConfig) -> Self {
        Self { examples, config, pass: None, order: Vec::new() }
    }

    fn at(&mut self, step: usize) -> (Vec<&'a X>, Vec<u32>) {
        let count = self.examples.len();
        let batches = count.div_ceil(self.config.batch_size);
        let (pass, batch) = (step / batches, step % batches);
        if self.pass.replace(pass) != Some(pass) {
            self.order = (0..count).collect();
            self.order.shuffle(&mut stream(self.config.seed, pass as u64));
        }
        let places = &self.order[batch * count / batches..(batch + 1) * count / batches];
        places.iter().map(|&place| (&self.examples[place].0, self.examples[place].1)).unzip()
    }
}

pub(super) struct Search<'a, M, X> {
    pub(super) source: &'a M,
    pub(super) logits: Logits<'a, M, X>,
    pub(super) examples: &'a Examples<'a, X>,
    pub(super) config: &'a ClassifierConfig,
    pub(super) judge: &'a Judge<'a, M, X>,
    pub(super) trials: Vec<ClassifierTrial>,
    /// Of all the models that met the goal, the one that lost least, with the points that it lost.
    pub(super) best: Option<(f64, M)>,
}

impl<M: Module, X> Search<'_, M, X> {
    pub(super) fn run(&mut self, progress: &mut dyn Progress) -> Result<(), Error> {
        for lr in RATES {
            let start = self.config.training().lr(lr);
            if search_rho(&start, |training| Ok(((), self.trial(training, progress)?)))?.found.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Trains from the source. Once enough is forgotten, plain retain steps win accuracy back for as long as it stays
    /// forgotten. The status says which way the radius should go.
    fn trial(&mut self, training: &Config, progress: &mut dyn Progress) -> Result<Status, Error> {
        let Self { source, logits, examples, config, judge, .. } = *self;
        let is_mending = Cell::new(false);
        let mut forget_batches = Batches::new(examples.forget, config);
        let forget = |model: &M, step| {
            let (inputs, labels) = forget_batches.at(step);
            // Where the forget loss is flat, UAM takes a plain retain step.
            Ok(cross_entropy(logits(model, &inputs)?, &labels) * f32::from(!is_mending.get()))
        };
        let mut retain_batches = Batches::new(examples.retain, config);
        let retain = |model: &M, step| {
            let (inputs, labels) = retain_batches.at(step);
            Ok(cross_entropy(logits(model, &inputs)?, &labels))
        };

        let mut least_drop = None::<f64>;
        let mut went_far = false;
        let check = |model: &M, steps: usize| {
            if !steps.is_multiple_of(CHECK_STEPS) && steps < training.steps {
                return Ok(None);
            }
            let Some(verdict) = judge.verdict(model, false)? else { return Ok(Some(Status::Diverged)) };
            is_mending.set(verdict.forgetting != Forgetting::TooLittle);
            went_far |= is_mending.get() || (steps == training.steps && verdict.drop > config.max_drop);
            if verdict.forgetting != Forgetting::Enough {
                return Ok(None);
            }
            let Some(full) = judge.verdict(model, true)?.filter(|full| full.forgetting == Forgetting::Enough) else {
                return Ok(None);
            };
            least_drop = Some(least_drop.map_or(full.drop, |least| least.min(full.drop)));
            if self.best.as_ref().is_none_or(|(drop, _)| full.drop < *drop) {
                self.best = Some((full.drop, Vector::weights(model).into_model(source)));
            }
            Ok((full.drop <= GOOD_ENOUGH.min(config.max_drop)).then_some(Status::Unlearned))
        };
        let trained = try_train_until(source, sgd(), forget, retain, check, training, progress)?;
        let status = trained.stopped.unwrap_or(if went_far { Status::Guard } else { Status::Missed });
        let steps = trained.history.len();
        self.trials.push(ClassifierTrial { lr: training.lr, rho: training.rho, steps, status, drop: least_drop });
        Ok(status)
    }
}
