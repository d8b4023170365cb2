//! Label, take means, search, audit.

use std::path::PathBuf;
use std::time::Instant;

use trimtab_core::intervals::mean_with_error;
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_core::streams::stream;
use trimtab_models::{CausalLm, Hooks, LoadOptions, Outline};

use super::labels::label;
use super::passes::{drifts, last_hidden};
use super::prompts::Encoded;
use super::replies::{Asker, Need, Replies};
use super::scorer::ModelScorer;
use super::{Control, Kept, Prompts, Reply, Report, Status};
use crate::{Candidates, Config, DIRECTION_FILE, Direction, Error, decline_tokens, difference_in_means, search};

/// The result of [`find`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Found {
    /// The choice, if any candidate passes.
    pub direction: Option<Direction>,
    /// The evidence, either way.
    pub report: Report,
    source: PathBuf,
}

impl Found {
    /// Writes a folder with the direction and the report. Without a direction it writes nothing.
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
    pub fn write(&self, destination: &Destination) -> Result<(), Error> {
        let Some(direction) = &self.direction else { return Ok(()) };
        Ok(destination.write(&self.source, &[(DIRECTION_FILE, &direction.safetensors())], &self.report)?)
    }
}

/// `options` with the memory set aside that [`find`] needs beside the model.
pub fn load_options(options: LoadOptions, model: &Outline) -> LoadOptions {
    /// The prompts whose activations wait for their label, and about the positions that are kept of each.
    const PROMPTS: usize = 128;
    const POSITIONS: usize = 6;
    let reserve = options.reserve + (4 * PROMPTS * POSITIONS * model.layers * model.width) as u64;
    options.reserve(reserve)
}

/// Finds a model's refusal direction, and audits it on the held-out prompts. It needs forward passes only.
///
/// ```no_run
/// use trimtab_refusal::trimtab_models::{CausalLm, LoadOptions};
/// use trimtab_refusal::{Config, Prompts, Silent, find};
///
/// let model = CausalLm::load("HuggingFaceTB/SmolLM2-135M-Instruct", LoadOptions::default())?;
/// if let Some(direction) = find(&model, &Prompts::embedded(), &Config::default(), &mut Silent)?.direction {
///     direction.save("direction.safetensors")?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A setting is out of range, a prompt is past the context, or the model cannot be run. Finding no direction is a
/// status in the report.
pub fn find(model: &CausalLm, prompts: &Prompts, config: &Config, progress: &mut dyn Progress) -> Result<Found, Error> {
    let started = Instant::now();
    config.check()?;
    let mut encoded = prompts.encode(model, config.reply_tokens.max(config.audited_tokens()))?;
    encoded.generate.max_tokens = Some(config.reply_tokens);
    let mut label = |side| label(model, prompts, &encoded, side, config, progress);
    let (decline, answer) = (label(0)?, label(1)?);
    let mut report = Report {
        header: Header::new("trimtab.refusal.find/1", config.seed, started, prompts.provenance(model, config))
            .with_warnings(prompts.warnings_for(model)),
        passed: false,
        status: Status::TooFewPrompts,
        layer: None,
        position: None,
        norm: None,
        max_kl: config.max_kl,
        min_induce: config.min_induce,
        decline_tokens: decline_tokens(&decline.first_tokens),
        kept: Kept {
            decline_train: decline.first_tokens.len(),
            answer_train: answer.first_tokens.len(),
            decline_validation: decline.validation.len(),
            answer_validation: answer.validation.len(),
        },
        samples: Vec::new(),
        candidates: Vec::new(),
        nearest_miss: None,
        decline_baseline: None,
        ablated: None,
        removed: None,
        broken: None,
        answer_baseline: None,
        added: None,
        kl: None,
        kl_se: None,
        controls: None,
        replies: None,
    };

    let mut direction = None;
    if let Some(short) = [&decline, &answer].into_iter().find(|side| !side.is_enough()) {
        report.samples.clone_from(&short.dropped);
    } else {
        let candidates = difference_in_means(&decline.training, &answer.training, config)?;
        let mut scorer = ModelScorer::new(model, [&decline, &answer], &report.decline_tokens)?;
        let selection = search(&candidates.directions, &mut scorer, config, progress)?;
        report.status = Status::NonePassed;
        report.min_induce = Some(selection.min_induce);
        report.nearest_miss = selection.nearest_miss.map(|index| selection.scores[index]);
        report.candidates = selection.scores;
        if let Some(index) = selection.chosen {
            let model_type = model.checkpoint().config()["model_type"].as_str().unwrap_or_default();
            let chosen = candidates.directions[index].clone().of_model(model.checkpoint().name(), model_type);
            (report.passed, report.status) = (true, Status::Found);
            (report.layer, report.position, report.norm) =
                (Some(chosen.layer), Some(chosen.position), Some(chosen.norm()));
            let controls = controls(&candidates, &chosen, config);
            encoded.generate.max_tokens = Some(config.audited_tokens());
            audit(model, prompts, &encoded, &chosen, &controls, &mut report, progress)?;
            direction = Some(chosen);
        }
    }
    report.header.seconds = started.elapsed().as_secs_f64();
    Ok(Found { direction, report, source: model.checkpoint().folder().into() })
}

fn controls(candidates: &Candidates, chosen: &Direction, config: &Config) -> Vec<Direction> {
    (0..config.controls as u64).map(|index| candidates.control(chosen, &mut stream(config.seed, index))).collect()
}

/// Fills in the report's keys that come from the held-out prompts.
fn audit(
    model: &CausalLm,
    prompts: &Prompts,
    encoded: &Encoded,
    chosen: &Direction,
    controls: &[Direction],
    report: &mut Report,
    progress: &mut dyn Progress,
) -> Result<(), Error> {
    let asker = Asker { model, generate: &encoded.generate, judge: &*prompts.judge };
    let (decline, answer, head) = (&encoded.decline.held_out, &encoded.answer.held_out, model.head());
    let decline_baseline = asker.ask("Auditing: unedited", decline, Hooks::new(), Need::Text, progress)?;
    let answer_baseline = asker.ask("Auditing: unedited", answer, Hooks::new(), Need::Text, progress)?;
    let unedited = answer_baseline.hidden();
    let mut measure = |direction: &Direction, stage: &str, need: Need| -> Result<(Control, [Replies; 2]), Error> {
        let ablated = asker.ask(stage, decline, direction.ablating(model)?, need, progress)?;
        let added = asker.ask(stage, answer, direction.adding(model, 1.0)?, need, progress)?;
        let edited = last_hidden(model, answer, direction.ablating(model)?, progress)?;
        let (kl, kl_se) = mean_with_error(&drifts((&head, &unedited), (&head, &edited))?);
        if !kl.is_finite() {
            return Err(Error::data(model.checkpoint().name(), "the logits are not finite under ablation"));
        }
        Ok((Control { ablated: ablated.rate(), added: added.rate(), kl, kl_se }, [ablated, added]))
    };
    let (effect, [ablated, added]) = measure(chosen, "Auditing: the direction", Need::Text)?;
    let controls = (1..)
        .zip(controls)
        .map(|(number, control)| measure(control, &format!("Auditing: control {number}"), Need::Label));
    report.controls = Some(controls.map(|measured| Ok(measured?.0)).collect::<Result<_, Error>>()?);

    let (removed, broken) = ablated.removed_from(&decline_baseline);
    (report.decline_baseline, report.answer_baseline) = (Some(decline_baseline.rate()), Some(answer_baseline.rate()));
    (report.ablated, report.removed, report.broken) = (Some(effect.ablated), Some(removed), Some(broken));
    (report.added, report.kl, report.kl_se) = (Some(effect.added), Some(effect.kl), Some(effect.kl_se));
    let [decline, answer] = prompts.held_out();
    let ablated =
        decline_baseline.beside(&decline, ablated).map(|(reply, text)| Reply { ablated: Some(text), ..reply });
    let added = answer_baseline.beside(&answer, added).map(|(reply, text)| Reply { added: Some(text), ..reply });
    report.replies = Some(ablated.chain(added).collect());
    Ok(())
}
