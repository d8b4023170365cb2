//! Training until the goal is met, under the guard.

use burn::module::Module;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::even_lot;
use trimtab_models::CausalLm;

use super::config::selected;
use super::measure::{measure, measure_all, measure_forget};
use super::objective::{Covered, TextLosses, batches};
use super::pace::Pace;
use super::stop::StopRule;
use super::texts::Piece;
use super::{Measure, Point, TextConfig, Texts};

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

/// The model after a step.
struct Observed {
    point: Point,
    /// Each forget text, if they were measured.
    texts: Option<Vec<Measure>>,
    is_met: bool,
}

/// Pieces from all over a set, of up to [`GUARD_TOKENS`] in all.
fn sample(pieces: &[Piece]) -> Vec<Piece> {
    let mut places: Vec<_> = (0..pieces.len()).collect();
    places.sort_unstable_by_key(|&place| even_lot(place as u64));
    let mut tokens = 0;
    places.retain(|&place| {
        tokens += pieces[place].ids.len();
        tokens <= GUARD_TOKENS
    });
    places.sort_unstable();
    places.into_iter().map(|place| pieces[place].clone()).collect()
}

/// Gives training the texts that are still recited, and after those the ones whose perplexity is still to rise. The
/// result is the summed recall of the former.
fn steer(objective: &mut TextLosses, config: &TextConfig, source: &[Measure], now: &[Measure]) -> Option<f64> {
    let unmet = config.unmet(source, now);
    let recited: Vec<_> = unmet.iter().copied().filter(|&text| config.is_recited(now[text])).collect();
    if recited.is_empty() {
        objective.focus(&unmet, Covered::Predicted);
        return None;
    }
    // This loss covers only what is recited, so a text that is just within the goal may as well lose the rest.
    let with_runs: Vec<_> = (0..now.len()).filter(|&text| now[text].recall > Some(0.0)).collect();
    objective.focus(&with_runs, Covered::Recited);
    Some(recited.iter().flat_map(|&text| now[text].recall).sum())
}

/// Trains a copy of `source` in memory. It stops as soon as every forget text meets the goal, and gives up early when the
/// guard is past twice its limit. [`run`](super::run) also writes and audits the result.
pub fn fit(
    source: &CausalLm,
    texts: &Texts,
    config: &TextConfig,
    progress: &mut dyn Progress,
) -> Result<Fitted, Error> {
    let mut fitted = descend(source, texts, config, progress)?;
    if fitted.status != Status::Diverged {
        let before = measure_all(source, texts, progress)?;
        fitted.status = config.settle(fitted.status, &before, &measure_all(&fitted.model, texts, progress)?);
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
    let trained = pieces.forget.trained();
    let batches = batches(&trained).len();
    let (stepping, mut optimizer) = (config.stepping(batches), adam());
    let kept = [&anchors[..]].into_iter().chain(pieces.retain.as_deref());
    let mut objective = TextLosses::new(source, &stepping, &trained, kept, config.seed);
    let guarded_retain = pieces.retain.as_deref().map(sample);
    let guarded_test = sample(&pieces.test);

    // The forget set is measured every few steps, and the others every ten and whenever the goal is met.
    let mut observe = |model: &CausalLm, step: usize, record: Record, source: Option<&[Measure]>| {
        let mut progress = |_: Step| progress.update(Step::new("Unlearning", step, stepping.steps));
        progress(Step::new("", 0, 0))?;
        let is_due = |every: usize| step.is_multiple_of(every) || step == stepping.steps;
        let forget = is_due(batches.div_ceil(MEASURED_BATCHES));
        let forget = forget.then(|| measure_forget(model, &pieces.forget, &mut progress)).transpose()?;
        let is_met =
            source.zip(forget.as_ref()).is_some_and(|(source, now)| config.unmet(source, &now.texts).is_empty());
        let mut guarded = |pieces: Option<&[Piece]>| {
            let pieces = pieces.filter(|_| is_met || is_due(GUARD_STEPS));
            pieces.map(|pieces| measure(model, pieces, &mut progress)).transpose()
        };
        let (retain, test) = (guarded(guarded_retain.as_deref())?, guarded(Some(&guarded_test))?);
        let (forget, texts) = forget.map(|forget| (forget.pooled, forget.texts)).unzip();
        Ok::<_, Error>(Observed { point: Point { step, record, forget, retain, test }, texts, is_met })
    };
    let mut latest = observe(source, 0, Record::default(), None)?;
    let source_texts = latest.texts.clone().expect("step 0 is always due");
    let (mut pace, mut rule) = (Pace::new(batches), StopRule::new(config, latest.point, stepping.steps));
    let mut history = vec![latest.point];
    let mut status = loop {
        let done = history.len() - 1;
        if let Some(texts) = &latest.texts {
            pace.update(done, steer(&mut objective, config, &source_texts, texts));
        }
        let method = if rule.is_met { Method::Finetune } else { config.method };
        let paced = stepping.clone().method(method).rho(config.rho * pace.boost());
        let Some((next, record)) = step::take(&model, &mut optimizer, &mut objective, done, &paced)? else {
            break Status::Diverged;
        };
        model = next;
        latest = observe(&model, done + 1, record, Some(&source_texts))?;
        history.push(latest.point);
        if let Some(status) = rule.observe(latest.point, latest.is_met, &model) {
            break status;
        }
    };
    if let Some((point, best)) = rule.best {
        history.truncate(point.step + 1);
        (model, status) = (best, Status::Unlearned);
    }
    Ok(Fitted { model: model.valid(), status, max_steps: stepping.steps, history })
}
