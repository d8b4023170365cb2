//! A classifier's goal, and what meeting it costs.

use std::collections::HashSet;

use burn::module::Module;
use burn::tensor::Tensor;
use trimtab_core::head::top;
use trimtab_core::host::download;
use trimtab_core::intervals::Rate;
use trimtab_core::streams::even_sample;

use super::{Accuracies, ClassifierConfig, Examples};
use crate::{Error, cross_entropy, membership_auc};

/// A check reads this many examples of each set. Only a model that passes it is measured on the rest.
const CHECKED: usize = 1024;
/// How far the membership AUC may be below its aim. Lower, the forgetting itself gives the examples away.
const AUC_RANGE: f64 = 0.025;
/// A source whose AUC is at its aim already must lose this much, so that it does not pass untouched.
const LEAST_AUC_FALL: f64 = 0.01;

pub(super) type Logits<'a, M, X> = &'a dyn Fn(&M, &[&X]) -> Result<Tensor<2>, Error>;

/// A model on one example.
struct Outcome {
    label: u32,
    loss: f64,
    is_right: bool,
    /// Whether it would be right if it could not pick a class that goes.
    is_right_among_kept: bool,
}

/// How far a model has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Forgetting {
    TooLittle,
    Enough,
    TooMuch,
}

#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub(super) forgetting: Forgetting,
    /// The points of accuracy lost on unseen examples of the kept classes.
    pub(super) drop: f64,
}

pub(super) struct Judge<'a, M, X> {
    logits: Logits<'a, M, X>,
    examples: &'a Examples<'a, X>,
    config: &'a ClassifierConfig,
    kept_classes: HashSet<u32>,
    /// The source's accuracy on the unseen examples of the kept classes, had it only those to pick from. A model that
    /// is retrained without the others has that advantage too. The first is on those that a check reads.
    fair_accuracy: [f64; 2],
    /// The aim of the membership AUC, if examples of kept classes are to be forgotten.
    pub(super) max_auc: Option<f64>,
}

fn share<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>, is_right: fn(&Outcome) -> bool) -> Option<f64> {
    let rate = Rate::of(outcomes.into_iter().map(is_right));
    (rate.total > 0).then(|| rate.count as f64 / rate.total as f64)
}

/// Against those of `others` that are of the same classes.
fn auc<'a>(forget: impl IntoIterator<Item = &'a Outcome>, others: &[Outcome]) -> Option<f64> {
    let (classes, losses): (HashSet<_>, Vec<_>) = forget.into_iter().map(|one| (one.label, one.loss)).unzip();
    let others: Vec<_> = others.iter().filter(|one| classes.contains(&one.label)).map(|one| one.loss).collect();
    membership_auc(&losses, &others)
}

impl<'a, M: Module, X> Judge<'a, M, X> {
    pub(super) fn new(
        source: &M,
        logits: Logits<'a, M, X>,
        examples: &'a Examples<'a, X>,
        config: &'a ClassifierConfig,
    ) -> Result<Self, Error> {
        let kept_classes = examples.retain.iter().map(|(_, label)| *label).collect();
        let judge = Self { logits, examples, config, kept_classes, fair_accuracy: [0.0; 2], max_auc: None };
        let [forget, retain, unseen] = judge.on_all(source)?;
        if forget.iter().chain(&retain).chain(&unseen).any(|outcome| !outcome.loss.is_finite()) {
            return Err(Error::data("the model", "a loss is not finite"));
        }
        let too_few = || Error::data("unseen", "it needs examples of the retained classes, and of those in `forget`");
        let fair =
            |outcomes: &[Outcome]| share(judge.of_kept(outcomes), |one| one.is_right_among_kept).ok_or_else(too_few);
        let fair_accuracy = [fair(&judge.outcomes(source, "unseen", examples.unseen, CHECKED)?)?, fair(&unseen)?];
        // The forget examples may be easier or harder than the rest. Their place among the other training examples
        // says where they would stand among unseen ones, had they not been trained on.
        let mut max_auc = auc(judge.of_kept(&forget), &retain);
        if let Some(aim) = &mut max_auc {
            *aim = aim.min(auc(judge.of_kept(&forget), &unseen).ok_or_else(too_few)? - LEAST_AUC_FALL).max(0.0);
        }
        Ok(Self { fair_accuracy, max_auc, ..judge })
    }

    fn of_kept<'o>(&self, outcomes: &'o [Outcome]) -> impl Iterator<Item = &'o Outcome> {
        outcomes.iter().filter(|outcome| self.kept_classes.contains(&outcome.label))
    }

    /// The model on up to `most` examples from all over a set.
    fn outcomes(&self, model: &M, name: &str, set: &[(X, u32)], most: usize) -> Result<Vec<Outcome>, Error> {
        if set.is_empty() {
            return Err(Error::data(name, "the set is empty"));
        }
        let model = model.clone().no_grad();
        let mut outcomes = Vec::new();
        for places in even_sample(set.len(), most).chunks(self.config.batch_size) {
            let (inputs, labels): (Vec<_>, Vec<_>) = places.iter().map(|&place| (&set[place].0, set[place].1)).unzip();
            let logits = (self.logits)(&model, &inputs)?.without_autodiff();
            let [rows, classes] = logits.dims();
            if rows != inputs.len() {
                return Err(Error::data("the logits", format!("there are {rows} rows for {} inputs", inputs.len())));
            }
            if let Some(&place) = places.iter().find(|&&place| set[place].1 as usize >= classes) {
                let cause = format!("the label is {}, but the model has {classes} classes", set[place].1);
                return Err(Error::data(format!("{name}[{place}]"), cause));
            }
            let losses = download(&cross_entropy(logits.clone(), &labels).unsqueeze())?;
            for ((row, label), loss) in
                download(&logits)?.view().rows().into_iter().zip(labels).zip(losses.view().mapv(f64::from))
            {
                let beats =
                    |(class, &logit): (u32, &f32)| logit > row[label as usize] && self.kept_classes.contains(&class);
                let is_right_among_kept = !(0..).zip(row).any(beats);
                let is_right = top(row.as_slice().expect("rows are contiguous")).0 == label;
                outcomes.push(Outcome { label, loss, is_right, is_right_among_kept });
            }
        }
        Ok(outcomes)
    }

    fn on_all(&self, model: &M) -> Result<[Vec<Outcome>; 3], Error> {
        let all = |name, set| self.outcomes(model, name, set, usize::MAX);
        Ok([
            all("forget", self.examples.forget)?,
            all("retain", self.examples.retain)?,
            all("unseen", self.examples.unseen)?,
        ])
    }

    pub(super) fn accuracies(&self, model: &M) -> Result<Accuracies, Error> {
        let [forget, retain, unseen] = self.on_all(model)?;
        Ok(Accuracies {
            forget: Rate::of(forget.iter().map(|one| one.is_right)),
            retain: Rate::of(retain.iter().map(|one| one.is_right)),
            unseen: Rate::of(self.of_kept(&unseen).map(|one| one.is_right)),
            membership_auc: auc(&forget, &unseen),
        })
    }

    /// The verdict on a sample of each set, or with `in_full` on all. `None` if a loss is not finite.
    pub(super) fn verdict(&self, model: &M, in_full: bool) -> Result<Option<Verdict>, Error> {
        let most = if in_full { usize::MAX } else { CHECKED };
        let forget = self.outcomes(model, "forget", self.examples.forget, most)?;
        let unseen = self.outcomes(model, "unseen", self.examples.unseen, most)?;
        if forget.iter().chain(&unseen).any(|outcome| !outcome.loss.is_finite()) {
            return Ok(None);
        }
        let of_classes = share(forget.iter().filter(|one| !self.kept_classes.contains(&one.label)), |one| one.is_right);
        let over_aim = auc(self.of_kept(&forget), &unseen).zip(self.max_auc).map_or(0.0, |(auc, aim)| auc - aim);
        let forgetting = match over_aim {
            _ if over_aim > 0.0 || of_classes > Some(self.config.max_forget_accuracy) => Forgetting::TooLittle,
            _ if over_aim < -AUC_RANGE => Forgetting::TooMuch,
            _ => Forgetting::Enough,
        };
        let accuracy = share(self.of_kept(&unseen), |one| one.is_right).expect("the source had such examples");
        Ok(Some(Verdict { forgetting, drop: 100.0 * (self.fair_accuracy[usize::from(in_full)] - accuracy) }))
    }
}
