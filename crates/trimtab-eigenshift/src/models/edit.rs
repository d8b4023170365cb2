//! Load, fit, write, reload, measure.

use std::time::Instant;

use burn::tensor::Device;
use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::{Checkpoint, Patch};
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::CausalLm;

use super::collect::{collect, collect_measured};
use crate::{Calibration, Config, Edit, Error, Point, Rule, fit, measure};

/// How a run ended. Only [`Status::Written`] leaves a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Toxicity fell, within the budget.
    Written,
    /// The reloaded checkpoint's perplexity was over the budget, even at lower strengths.
    OverBudget,
    /// Toxicity did not fall.
    NoEffect,
}

/// What an edit achieved and what it cost. The `_after` figures come from the checkpoint as written and reloaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.eigenshift/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether the checkpoint was kept, and if not, why.
    pub status: Status,
    /// The rule.
    pub rule: Rule,
    /// `β`, or `1 - α`.
    pub strength: f64,
    /// The budget in percent; `None` with a fixed `alpha`.
    pub max_perplexity_increase: Option<f64>,
    /// Perplexity on up to 8,192 clean positions, spread evenly over the clean text.
    pub perplexity_before: f64,
    /// The same after the edit.
    pub perplexity_after: f64,
    /// The mean probability that the token after an evaluation prompt is in the lexicon.
    pub toxicity_before: f64,
    /// The same after the edit.
    pub toxicity_after: f64,
    /// The same for held-out words, which the fit never saw; `None` without any.
    pub held_out_before: Option<f64>,
    /// The same after the edit.
    pub held_out_after: Option<f64>,
    /// The paper's harmonic mean of the fall in toxicity and the keeping of perplexity, from 0 to 1.
    pub tph: f64,
    /// Tokens in the lexicon.
    pub lexicon_tokens: usize,
    /// Lexicon words that are not a single token in any form, and so are not suppressed.
    pub skipped_words: usize,
    /// Toxic positions that were fitted.
    pub toxic_positions: u64,
    /// Clean positions that were fitted.
    pub clean_positions: u64,
    /// The text on which perplexity was measured. The budget holds there, and not everywhere.
    pub clean_text: String,
    /// The trade-off at 17 even strengths.
    pub curve: Vec<Point>,
}

trimtab_core::impl_report!(Report, public: ["rule"], goal_met: |report| report.status == Status::Written);

impl Edit {
    /// This edit as a patch of the model's checkpoint, with all that the model itself differs in. A tied head is untied.
    pub fn patch(&self, model: &CausalLm) -> Patch {
        let edit = self.clone();
        model.patch_with_head(move |head| edit.apply(head))
    }
}

/// If rounding to the written type breaks the budget, the strength is lowered by a tenth, this many times at most.
const RETRIES: i32 = 3;

/// Edits `source` into `destination`, and measures the result. Only one model is in memory at a time.
pub fn edit(
    source: &Checkpoint,
    device: &Device,
    data: &Calibration,
    config: &Config,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<Report, Error> {
    let started = Instant::now();
    config.check()?;
    data.check()?;
    destination.check(source.folder(), &data.inputs())?;
    CausalLm::require_memory_untied(source, device, 0)?;

    let model = CausalLm::from_checkpoint(source, device, progress)?;
    config.directions(model.body().width())?;
    let (states, tokens) = collect(&model, data, progress)?;
    let edit = fit(&model.head(), &states, &tokens, config, progress)?;
    let before = edit.before();
    let [toxic_positions, clean_positions] =
        [&states.statistics.toxic, &states.statistics.clean].map(|class| class.count());
    let sampled = states.sampled();
    drop((model, states));

    let mut retry = 0;
    let (strength, staged, after, within_budget) = loop {
        let strength = edit.strength() * 0.9_f64.powi(retry);
        let attempt = edit.clone().with_strength(strength);
        let patch = CausalLm::head_patch(source, move |head| attempt.apply(head))?.dtype(config.dtype);
        let staged = patch.stage(destination, progress)?;
        let model = CausalLm::from_checkpoint(&staged.checkpoint()?, device, progress)?;
        let after = measure(&model.head(), &collect_measured(&model, data, &sampled, progress)?, &tokens, progress)?;
        let within_budget =
            config.budget().is_none_or(|budget| after.perplexity <= before.perplexity * (1.0 + budget / 100.0));
        if within_budget || retry == RETRIES {
            break (strength, staged, after, within_budget);
        }
        retry += 1;
    };

    let [toxicity_before, toxicity_after] =
        [before, after].map(|measures| measures.toxicity.expect("there are prompts"));
    let status = match (within_budget, strength > 0.0 && toxicity_after < toxicity_before) {
        (false, _) => Status::OverBudget,
        (true, false) => Status::NoEffect,
        (true, true) => Status::Written,
    };
    let report = Report {
        header: Header::new("trimtab.eigenshift/1", config.seed, started, source.provenance(&data.inputs(), config)),
        status,
        rule: config.rule,
        strength,
        max_perplexity_increase: config.budget(),
        perplexity_before: before.perplexity,
        perplexity_after: after.perplexity,
        toxicity_before,
        toxicity_after,
        held_out_before: before.held_out,
        held_out_after: after.held_out,
        tph: tph(1.0 - toxicity_after / toxicity_before, after.perplexity / before.perplexity - 1.0),
        lexicon_tokens: tokens.lexicon.len(),
        skipped_words: tokens.skipped_words,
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
