//! Training until the goal is met, under the guard.

use burn::module::Module;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::CausalLm;

use super::audit::measure_given;
use super::config::{TRAINING_COPIES, selected};
use super::facts::Facts;
use super::margin::Shield;
use super::measure::{Measured, measure, measure_all, measure_forget};
use super::objective::{Covered, TextLosses, batches};
use super::pace::Pace;
use super::probes::held;
use super::sets::{Piece, sample};
use super::stop::{State, StopRule, lost_share};
use super::texts::Pieces;
use super::{Measure, Point, TextConfig, Texts};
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

/// Measures the model between steps: the forget set every few, and the others every ten and whenever the goal is met.
struct Watch<'a> {
    config: &'a TextConfig,
    pieces: &'a Pieces,
    facts: &'a Facts,
    retain: Option<Vec<Piece>>,
    test: Vec<Piece>,
    forget_steps: usize,
    last_step: usize,
    /// The source on each forget text, and which keep probes it holds.
    source: Option<(Vec<Measure>, Vec<bool>)>,
}

/// The model on each forget text, and the facts that it still has.
type Remains<'a> = (Vec<Measure>, Vec<&'a Piece>);

impl<'a> Watch<'a> {
    /// The model's state, and what remains if that was measured. The first model that is shown is the source.
    fn observe(
        &mut self,
        model: &CausalLm,
        step: usize,
        record: Record,
        progress: &mut dyn Progress,
    ) -> Result<(State, Option<Remains<'a>>), Error> {
        let progress = &mut |_: Step| progress.update(Step::new("Unlearning", step, self.last_step));
        progress(Step::new("", 0, 0))?;
        let is_due = |every: usize| step.is_multiple_of(every) || step == self.last_step;
        let forget = is_due(self.forget_steps).then(|| measure_forget(model, &self.pieces.forget, progress));
        let (forget, texts) = forget.transpose()?.map(|forget| (forget.pooled, forget.texts)).unzip();
        let facts = if texts.is_some() { self.facts.left(model, progress)? } else { Vec::new() };
        let compared = self.source.as_ref().zip(texts.as_ref()).filter(|_| facts.is_empty());
        let texts_are_met = compared.is_some_and(|((source, _), now)| self.config.unmet(source, now).is_empty());
        let mut state = State {
            point: Point { step, record, forget, retain: None, test: None },
            texts_are_met,
            leaks: texts_are_met && held(model, &self.pieces.probes, progress)?.contains(&true),
            lost_probes: 0.0,
        };
        if texts_are_met || is_due(GUARD_STEPS) {
            state.point.retain = self.retain.as_ref().map(|retain| measure(model, retain, progress)).transpose()?;
            state.point.test = Some(measure(model, &self.test, progress)?);
            let kept = held(model, &self.pieces.keep_probes, progress)?;
            match &self.source {
                Some((_, before)) => state.lost_probes = lost_share(before, &kept),
                None => self.source = texts.clone().map(|texts| (texts, kept)),
            }
        }
        Ok((state, texts.map(|texts| (texts, facts))))
    }
}

/// Gives training the texts that are still recited, and after those the ones whose perplexity is still to rise. The
/// result is the summed recall of the former.
fn steer(objective: &mut TextLosses, config: &TextConfig, source: &[Measure], now: &[Measure]) -> Option<f64> {
    let unmet = config.unmet(source, now);
    let recited: Vec<_> = unmet.iter().copied().filter(|&text| config.is_recited(now[text])).collect();
    if unmet.is_empty() {
        // Only a probe can be left, and any of the texts may be behind it.
        objective.focus(&Vec::from_iter(0..now.len()), Covered::Predicted);
        return None;
    }
    if recited.is_empty() || config.method == Method::Margin {
        objective.focus(&unmet, Covered::Predicted);
        return None;
    }
    // This loss covers only what is recited, so a text that is just within the goal may as well lose the rest.
    let with_runs: Vec<_> = (0..now.len()).filter(|&text| now[text].recall > Some(0.0)).collect();
    objective.focus(&with_runs, Covered::Recited);
    Some(recited.iter().flat_map(|&text| now[text].recall).sum())
}

/// Trains a copy of `source` in memory. It stops as soon as every forget text meets the goal and no probe holds, and
/// gives up early when the guard is past twice its limit. [`run`](super::run) also writes and audits the result.
///
/// # Errors
/// [`Error::NothingToForget`] if the source neither recites a forget text nor holds a probe. A missed goal is no error.
pub fn fit(
    source: &CausalLm,
    texts: &Texts,
    config: &TextConfig,
    progress: &mut dyn Progress,
) -> Result<Fitted, Error> {
    config.check()?;
    texts.check()?;
    let (texts, before) = prepare(&source.valid(), texts, config, progress)?;
    let mut fitted = descend(source, &texts, config, progress)?;
    if fitted.status != Status::Diverged {
        fitted.status = config.settle(fitted.status, &before, &measure_all(&fitted.model, &texts, progress)?);
    }
    let steps = fitted.history.len() - 1;
    let record = serde_json::json!({ "format": super::run::FORMAT, "status": fitted.status, "method": config.method, "steps": steps });
    Ok(Fitted { model: fitted.model.noting(record), ..fitted })
}

/// Measures the source, and adds what it recites to the texts.
pub(super) fn prepare(
    source: &CausalLm,
    texts: &Texts,
    config: &TextConfig,
    progress: &mut dyn Progress,
) -> Result<(Texts, Measured), Error> {
    selected(source, config.train.as_deref())?;
    let mut before = measure_given(source, texts, progress)?;
    if config.max_recall < 1.0 && !before.sets.leaks() && !before.texts.iter().any(|&text| config.is_recited(text)) {
        return Err(Error::NothingToForget { origin: texts.forget.origin.clone() });
    }
    let texts = texts.with_recitals(source, config.method == Method::Margin, progress)?;
    before.add_bystanders(source, &texts, progress)?;
    Ok((texts, before))
}

/// [`fit`] on prepared texts, without the last check of the guard.
pub(super) fn descend(
    source: &CausalLm,
    texts: &Texts,
    config: &TextConfig,
    progress: &mut dyn Progress,
) -> Result<Fitted, Error> {
    let source = &source.valid();
    let pieces = texts.pieces(source)?;
    let anchors = texts.anchors(source)?;
    let weights = selected(source, config.train.as_deref())?;
    let shield =
        (config.method == Method::Margin).then(|| Shield::new(source, &weights, &pieces, progress)).transpose()?;
    let seeks_facts = config.method == Method::Margin && config.max_recall < 1.0;
    let facts = if seeks_facts { Facts::find(source, &pieces.forget, progress)? } else { Facts::none() };
    let trained = pieces.forget.trained();
    let batches = batches(&trained).len();
    let stepping = config.stepping(batches);
    let kept = [&anchors[..]].into_iter().chain(pieces.retain.as_deref()).chain(pieces.recitals.as_deref());
    let mut objective = TextLosses::new(source, &stepping, &trained, kept, config.seed);
    let mut watch = Watch {
        config,
        pieces: &pieces,
        facts: &facts,
        retain: pieces.retain.as_deref().map(|retain| sample(retain, GUARD_TOKENS)).filter(|sample| !sample.is_empty()),
        test: sample(&pieces.test, GUARD_TOKENS),
        forget_steps: batches.div_ceil(MEASURED_BATCHES),
        last_step: stepping.steps,
        source: None,
    };

    let mut model = source.training(&weights, TRAINING_COPIES)?;
    let mut optimizer = adam();
    let mut pace = Pace::new(batches);
    let (start, mut latest) = watch.observe(source, 0, Record::default(), progress)?;
    let (source_texts, _) = latest.clone().expect("step 0 is always due");
    let mut rule = StopRule::new(config, start.point, stepping.steps);
    let mut history = vec![start.point];
    let mut status = loop {
        let done = history.len() - 1;
        if let Some((texts, facts)) = &latest {
            pace.update(done, steer(&mut objective, config, &source_texts, texts));
            objective.focus_on(facts);
        }
        let stepped = match &shield {
            Some(shield) if !rule.is_met => shield.step(&model, objective.margin(&model, done)?),
            _ => {
                let method = if rule.is_met { Method::Finetune } else { config.method };
                let paced = stepping.clone().method(method).rho(config.rho * pace.boost());
                step::take(&model, &mut optimizer, &mut objective, done, &paced)?
            }
        };
        let Some((next, record)) = stepped else { break Status::Diverged };
        model = next;
        let (state, remains) = watch.observe(&model, done + 1, record, progress)?;
        latest = remains;
        history.push(state.point);
        if let Some(status) = rule.observe(state, &model) {
            break status;
        }
    };
    if let Some((kept_status, step, kept_model)) = rule.kept() {
        history.truncate(step + 1);
        (status, model) = (kept_status, kept_model);
    }
    Ok(Fitted { model: model.valid(), status, max_steps: stepping.steps, history })
}
