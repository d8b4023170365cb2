//! Training until the goal is met, under the guard.

use burn::module::Module;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::CausalLm;

use super::config::selected;
use super::measure::measure;
use super::objective::{TextLosses, batches};
use super::pace::Pace;
use super::stop::StopRule;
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
        Ok::<_, Error>(Point { step, record, forget, retain, test: measure(guarded.then(|| start(&pieces.test)))? })
    };
    let first = point(source, 0, Record::default(), None)?;
    let (mut pace, mut rule) = (Pace::new(config, batches), StopRule::new(config, first, stepping.steps));
    let mut history = vec![first];
    let mut status = loop {
        let done = history.len() - 1;
        if let Some(forget) = history[done].forget {
            pace.update(done, forget.recall);
        }
        objective.run = pace.run();
        let method = if rule.is_met { Method::Finetune } else { config.method };
        let paced = stepping.clone().method(method).rho(config.rho * pace.boost());
        let Some((next, record)) = step::take(&model, &mut optimizer, &mut objective, done, &paced)? else {
            break Status::Diverged;
        };
        model = next;
        history.push(point(&model, done + 1, record, first.forget)?);
        if let Some(status) = rule.observe(history[done + 1], &model) {
            break status;
        }
    };
    if let Some((point, best)) = rule.best {
        history.truncate(point.step + 1);
        (model, status) = (best, Status::Unlearned);
    }
    Ok(Fitted { model: model.valid(), status, max_steps: stepping.steps, history })
}
