//! Training until the goal is met, under the guard.

use burn::module::Module;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::CausalLm;

use super::config::selected;
use super::measure::measure;
use super::objective::{TextLosses, batches};
use super::pace::Pace;
use super::texts::Piece;
use super::{Measure, Measures, Point, TextConfig, Texts};

use crate::vector::trainable;
use crate::{Error, Method, Record, Status, adam, step};

/// The steps between checks of the guard.
const GUARD_STEPS: usize = 10;
/// Those checks read this much of each set, so that a large one does not slow the steps down.
const GUARD_TOKENS: usize = 2048;
/// The most batches of the forget set that are measured for each step.
const MEASURED_BATCHES: usize = 4;

/// The first steps can knock out much of the retain texts' recall while their perplexity hardly moves. If UAM meets the
/// goal with less than this share of it left, it goes on with plain retain steps.
const KEPT_RECALL: f64 = 0.85;
/// The most steps that it goes on for.
const MENDING_STEPS: usize = 10;

/// The result of [`fit`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fitted {
    /// The model where training stopped. [`CausalLm::patch`] gives its changes.
    pub model: CausalLm,
    /// Whether it meets the goal and the guard.
    pub status: Status,
    /// The most steps that could be taken.
    pub max_steps: usize,
    /// The source, and the model after each step.
    pub history: Vec<Point>,
}

/// How many times the perplexity rose; infinite if it overflowed.
fn ratio(before: Measure, after: Measure) -> f64 {
    after.perplexity.zip(before.perplexity).map_or(f64::INFINITY, |(after, before)| after / before)
}

impl TextConfig {
    fn is_met(&self, before: Measure, after: Measure) -> bool {
        after.recall.is_none_or(|recall| recall <= self.max_recall) && ratio(before, after) >= self.min_forget_ratio
    }

    /// Whether the retain set or the test prose rose past `slack` times its limit.
    fn is_tripped(&self, before: [Option<Measure>; 2], after: [Option<Measure>; 2], slack: f64) -> bool {
        let limits = [self.max_retain_increase, self.max_perplexity_increase];
        (0..2).any(|set| {
            before[set].zip(after[set]).is_some_and(|(a, b)| 100.0 * (ratio(a, b) - 1.0) > slack * limits[set])
        })
    }

    /// The verdict on training that ended as `stopped`, once the whole of each set has been measured. Damage comes
    /// before a missed goal: more of the same would not mend it.
    pub(super) fn settle(&self, stopped: Status, before: &Measures, after: &Measures) -> Status {
        if matches!(stopped, Status::Guard | Status::Diverged) {
            stopped
        } else if after.forget.perplexity.is_none() {
            Status::Diverged
        } else if self.is_tripped([before.retain, Some(before.test)], [after.retain, Some(after.test)], 1.0) {
            Status::Guard
        } else if self.is_met(before.forget, after.forget) {
            Status::Unlearned
        } else {
            Status::Missed
        }
    }
}

fn start(pieces: &[Piece]) -> &[Piece] {
    let mut tokens = 0;
    let within = |piece: &&Piece| {
        tokens += piece.ids.len();
        tokens <= GUARD_TOKENS
    };
    &pieces[..pieces.iter().take_while(within).count()]
}

/// Trains a copy of `source` in memory. It stops as soon as the forget set meets the goal, and gives up early when the
/// guard is past twice its limit. [`run`](super::run) also writes and audits the result.
pub fn fit(
    source: &CausalLm,
    texts: &Texts,
    config: &TextConfig,
    progress: &mut dyn Progress,
) -> Result<Fitted, Error> {
    let mut fitted = descend(source, texts, config, progress)?;
    if fitted.status != Status::Diverged {
        let pieces = texts.pieces(source)?;
        let mut measures = |model: &CausalLm| {
            let mut measure = |pieces: &[Piece]| measure(model, pieces, progress).map(|set| set.0);
            let retain = pieces.retain.as_deref().map(&mut measure).transpose()?;
            Ok::<_, Error>(Measures {
                forget: measure(&pieces.forget)?,
                retain,
                test: measure(&pieces.test)?,
                forget_whole: None,
            })
        };
        fitted.status = config.settle(fitted.status, &measures(source)?, &measures(&fitted.model)?);
    }
    Ok(fitted)
}

/// [`fit`] without the last check of the guard.
pub(super) fn descend(
    source: &CausalLm,
    texts: &Texts,
    config: &TextConfig,
    progress: &mut dyn Progress,
) -> Result<Fitted, Error> {
    config.check()?;
    let (source, pieces, anchors) = (&source.valid(), texts.pieces(source)?, texts.anchors(source)?);
    let mut model = trainable(source, selected(source, config.train.as_deref())?);
    let batches = batches(&pieces.forget).len();
    let (stepping, mut optimizer) = (config.stepping(batches), adam());
    let kept = [&anchors[..]].into_iter().chain(pieces.retain.as_deref());
    let mut objective = TextLosses::new(source, &stepping, &pieces.forget, kept, config.seed);

    // The forget set is measured every few steps, and the others every ten and whenever the goal is met.
    let mut point = |model: &CausalLm, step: usize, record: Record, source: Option<Measure>| {
        let mut progress = |_: Step| progress.update(Step::new("Unlearning", step, stepping.steps));
        progress(Step::new("", 0, 0))?;
        let mut measure = |pieces: Option<&[Piece]>| {
            pieces.map(|pieces| measure(model, pieces, &mut progress).map(|set| set.0)).transpose()
        };
        let is_due = |every: usize| step.is_multiple_of(every) || step == stepping.steps;
        let forget = measure(is_due(batches.div_ceil(MEASURED_BATCHES)).then_some(&pieces.forget))?;
        let is_met = source.zip(forget).is_some_and(|(before, after)| config.is_met(before, after));
        let guarded = is_met || is_due(GUARD_STEPS);
        let retain = measure(pieces.retain.as_deref().filter(|_| guarded).map(start))?;
        Ok::<_, Error>((
            Point { step, record, forget, retain, test: measure(guarded.then(|| start(&pieces.test)))? },
            is_met,
        ))
    };
    let (first, mut is_met) = point(source, 0, Record::default(), None)?;
    let kept_recall = |point: &Point| point.retain.and_then(|retain| retain.recall).unwrap_or(0.0);
    let (mut history, mut status, mut pace) = (vec![first], Status::Missed, Pace::new(config, batches));
    // Once the goal has been met: the step at which to stop anyway, and the best step so far with its model.
    let (mut last, mut best) = (stepping.steps, None::<(usize, CausalLm)>);
    while status == Status::Missed && history.len() <= last {
        let done = history.len() - 1;
        history[done].forget.inspect(|forget| pace.update(done, forget.recall));
        objective.run = pace.run();
        let method = if is_met { Method::Finetune } else { config.method };
        let paced = stepping.clone().method(method).rho(config.rho * pace.boost());
        let Some((next, record)) = step::take(&model, &mut optimizer, &mut objective, done, &paced)? else {
            status = Status::Diverged;
            break;
        };
        model = next;
        let now;
        (now, is_met) = point(&model, done + 1, record, first.forget)?;
        history.push(now);
        let is_tripped = |slack| config.is_tripped([first.retain, first.test], [now.retain, now.test], slack);
        if now.forget.is_some_and(|forget| forget.perplexity.is_none()) {
            status = Status::Diverged;
        } else if is_tripped(2.0) || is_met && best.is_none() && is_tripped(1.0) {
            status = Status::Guard;
        } else if is_met && !is_tripped(1.0) {
            if best.as_ref().is_none_or(|(step, _)| kept_recall(&now) > kept_recall(&history[*step])) {
                (last, best) = (last.min(now.step + MENDING_STEPS), Some((now.step, model.clone())));
            }
            if config.method != Method::Uam || kept_recall(&now) >= KEPT_RECALL * kept_recall(&first) {
                status = Status::Unlearned;
            }
        }
    }
    if let Some((step, best)) = best {
        history.truncate(step + 1);
        (model, status) = (best, Status::Unlearned);
    }
    Ok(Fitted { model: model.valid(), status, max_steps: stepping.steps, history })
}
