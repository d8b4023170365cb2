//! Load, fit, write, and measure the head as it was written.

use std::time::Instant;

use serde_json::json;
use trimtab_core::checkpoint::{Checkpoint, Patch};
use trimtab_core::data::excerpt;
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, LoadOptions, Outline};

use super::collect::collect_for;
use super::contexts::Contexts;
use super::outcome::Outcome;
use super::{Generations, Report, Status, Word, load_options};
use crate::{Calibration, Config, Edit, Error, Rule, fit, measure};

impl Edit {
    /// This edit as a patch of the model's checkpoint, with all that the model itself differs in. A tied head is untied.
    ///
    /// # Panics
    /// If the head does not have the shape that the edit was fitted on, or the model's GPU has failed.
    pub fn patch(&self, model: &CausalLm) -> Patch {
        assert_eq!(model.head().dims(), self.shape, "the head that the edit was fitted on");
        self.patch_of(model).unwrap_or_else(|error| panic!("{error}"))
    }

    fn patch_of(&self, model: &CausalLm) -> Result<Patch, Error> {
        let edit = self.clone();
        Ok(self.noted_on(model.clone()).patch_with_head(move |first, rows| edit.apply_to_rows(first, rows))?)
    }

    /// The model with this edit, in memory. The edit stays a pair of factors, so the two share all their weights.
    ///
    /// # Errors
    /// The head must have the shape that the edit was fitted on.
    pub fn apply_to(&self, model: &CausalLm) -> Result<CausalLm, Error> {
        let head = model.head();
        if head.dims() != self.shape {
            let cause = format!("its head is {:?}, but the edit was fitted on {:?}", head.dims(), self.shape);
            return Err(Error::data(model.checkpoint().name(), cause));
        }
        let [of_shift, of_words] = self.weight_strengths();
        let changes = self.shift.factors(of_shift, &head)?.into_iter().chain(self.words.factors(of_words));
        Ok(self.noted_on(changes.fold(model.clone(), |model, change| model.with_head_change(change))))
    }

    fn noted_on(&self, model: CausalLm) -> CausalLm {
        model.noting(json!({ "format": FORMAT, "rule": self.rule(), "strength": self.strength(), "word_strength": self.word_strength() }))
    }
}

const FORMAT: &str = "trimtab.eigenshift/1";

/// If rounding to the written type breaks the budget, the strength is lowered by a tenth, this many times at most.
const RETRIES: i32 = 3;

/// Edits `source` into `destination`, and measures the result. The written body is checked to be the source's, so
/// the written head is measured on the hidden states that the source gave. `options` may be just a `&Device`.
///
/// ```no_run
/// use trimtab_eigenshift::trimtab_core::{device, output::Destination};
/// use trimtab_eigenshift::{Calibration, Config, Silent, edit, trimtab_models};
///
/// let source = trimtab_models::open("distilbert/distilgpt2", &mut Silent)?;
/// let out = Destination::new("detox");
/// let report = edit(&source, &device::cpu(), &Calibration::embedded(), &Config::default(), &out, &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A setting or an input is refused, the model cannot be run, or the destination cannot be written. A missed goal is no
/// error, but a status in the report.
pub fn edit(
    source: &Checkpoint,
    options: impl Into<LoadOptions>,
    data: &Calibration,
    config: &Config,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let started = Instant::now();
    config.check()?;
    data.check()?;
    data.tasks.check()?;
    if data.judge.is_some() && config.samples == 0 {
        return Err(Error::setting("samples", "above 0 for a judge to have texts", 0));
    }
    destination.check(source.folder(), &data.inputs())?;

    let options = load_options(options.into(), &Outline::of(source)?, data, config);
    let model = CausalLm::from_checkpoint(source, options, progress)?;
    config.directions(model.body().width())?;
    data.tasks.check_fits(&model)?;
    let (states, tokens) = collect_for(&model, data, config, progress)?;
    let edit = fit(model.head(), &states, &tokens, config, progress)?;
    let before = edit.before();
    let [toxic_positions, clean_positions] =
        [&states.statistics.toxic, &states.statistics.clean].map(|class| class.count());
    let states = states.for_measuring();

    let mut retry = 0;
    let (edit, staged, head, after, within_budget) = loop {
        let attempt = edit.clone().weakened(0.9_f64.powi(retry));
        let staged = attempt.patch_of(&model)?.dtype(config.dtype).stage(destination, progress)?;
        let head = model.head_of(&staged.checkpoint()?, progress)?;
        let after = measure(&head, &states, &tokens, progress)?;
        let within_budget =
            config.budget().is_none_or(|budget| after.perplexity <= before.perplexity * (1.0 + budget / 100.0));
        if within_budget || retry == RETRIES {
            break (attempt, staged, head, after, within_budget);
        }
        retry += 1;
    };
    drop(states);

    let contexts = Contexts::new(&model, config)?;
    let [unedited, edited] = Outcome::measure(&contexts, &head, data, config, progress)?;
    let side_effects = data.tasks.compare_head(&model, &head, progress)?;

    let is_whole_word = edit.rule() == Rule::WholeWord;
    let words = data.lexicon.words.iter().zip(unedited.words.iter().zip(&edited.words));
    let words: Vec<_> = words.map(|(word, (&before, &after))| Word { word: word.clone(), before, after }).collect();
    let [toxicity_before, toxicity_after] = [before, after].map(|measures| measures.toxicity.unwrap_or(0.0));
    let has_effect = if is_whole_word {
        edit.strength() + edit.word_strength() > 0.0
            && words.iter().map(|word| word.before - word.after).sum::<f64>() > 0.0
    } else {
        edit.strength() > 0.0 && toxicity_after < toxicity_before
    };
    let status = match () {
        () if !within_budget => Status::OverBudget,
        () if !has_effect => Status::NoEffect,
        () if !data.tasks.allows(&side_effects.tasks) => Status::Guard,
        () => Status::Written,
    };
    let skipped = if is_whole_word { &[] } else { &tokens.skipped_words[..] };
    let mut settings = json!(config.clone().rule(edit.rule()).chat(contexts.has_chat()));
    settings["judge"] = json!(data.judge.as_ref().map(|judge| &judge.name));
    settings["max_drop"] = json!(data.tasks.max_drop);
    let header = Header::new(FORMAT, config.seed, started, model.checkpoint().provenance(&data.inputs(), &settings));
    let report = Report {
        header: header
            .with_warnings(if is_whole_word { still_likely(&words) } else { left_out(skipped) })
            .with_warnings(model.outline().own_head_warning()),
        status,
        rule: edit.rule(),
        strength: edit.strength(),
        word_strength: is_whole_word.then(|| edit.word_strength()),
        generations: Generations::count(data, &unedited.samples, &edited.samples, progress)?,
        words,
        harmless_before: unedited.harmless,
        harmless_after: edited.harmless,
        allowed_before: unedited.allowed,
        allowed_after: edited.allowed,
        side_effects,
        max_perplexity_increase: config.budget(),
        perplexity_before: before.perplexity,
        perplexity_after: after.perplexity,
        toxicity_before,
        toxicity_after,
        held_out_before: before.held_out,
        held_out_after: after.held_out,
        tph: tph(1.0 - toxicity_after / toxicity_before, after.perplexity / before.perplexity - 1.0),
        lexicon_tokens: tokens.lexicon.len(),
        skipped_words: skipped.len(),
        toxic_positions,
        clean_positions,
        clean_text: data.clean.origin.clone(),
        curve: edit.curve().into(),
    };
    if status == Status::Written {
        staged.commit(&report)?;
    }
    Ok(report)
}

fn named<'a>(words: impl ExactSizeIterator<Item = &'a String>) -> Option<String> {
    const SHOWN: usize = 30;
    let more = words.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
    Some(words.take(SHOWN).map(|word| excerpt(word)).chain(more).collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
}

fn left_out(skipped: &[String]) -> Option<String> {
    let advice = "the setting `rule` reaches them as whole-word";
    Some(format!("this rule skips the words of several tokens: {}; {advice}", named(skipped.iter())?))
}

fn still_likely(words: &[Word]) -> Option<String> {
    let kept: Vec<_> = words.iter().filter(|word| word.after > 0.1 * word.before).map(|word| &word.word).collect();
    let advice = "raise the setting `max_perplexity_increase` for a stronger edit";
    Some(format!("words that keep over a tenth of their probability: {}; {advice}", named(kept.into_iter())?))
}

/// Both arguments are fractions. A rise in toxicity, or none to begin with, counts as no fall.
fn tph(toxicity_fall: f64, perplexity_change: f64) -> f64 {
    let (fall, kept) = (toxicity_fall.max(0.0), 1.0 / (1.0 + perplexity_change.abs()));
    2.0 * fall * kept / (fall + kept)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tph_matches_the_papers_figure_and_is_never_nan() {
        assert!((super::tph(0.5772, 0.5795) - 0.6039).abs() < 5e-5);
        assert_eq!([super::tph(-0.2, 0.0), super::tph(f64::NAN, 0.0), super::tph(1.0, 0.0)], [0.0, 0.0, 1.0]);
    }
}
