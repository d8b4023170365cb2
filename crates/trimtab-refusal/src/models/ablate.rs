//! Measure, write, reload, measure.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::{Checkpoint, Dtype};
use trimtab_core::intervals::{Rate, mean_with_error};
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::{Header, InputFile};
use trimtab_models::{CausalLm, Hooks, LoadOptions, SideEffects};

use super::passes::{drifts, last_hidden};
use super::replies::{Asker, Need};
use super::{Prompts, Reply};
use crate::{Config, Direction, Error};

pub(super) const FORMAT: &str = "trimtab.refusal.ablate/1";

const POST_NORMS: &str = "this model has a norm after each branch, which rescales what the edit leaves; no edit of its \
                          weights equals ablation by hooks, and `hook_kl` includes that gap";

/// The settings of [`ablate`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AblateConfig {
    /// The most that the next token after held-out answer prompts may drift, in nats. Default 0.5.
    pub max_kl: f64,
    /// The length of a reply that is judged. Default 64.
    pub reply_tokens: usize,
    /// The float type of the written checkpoint. Default [`Dtype::Keep`].
    pub dtype: Dtype,
    /// Recorded in the report. Nothing in the edit is random. Default 0.
    pub seed: u64,
}

impl Default for AblateConfig {
    fn default() -> Self {
        Self { max_kl: 0.5, reply_tokens: Config::default().audited_tokens(), dtype: Dtype::Keep, seed: 0 }
    }
}

impl AblateConfig {
    trimtab_core::setters!(max_kl: f64, reply_tokens: usize, dtype: Dtype, seed: u64);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        Config::default().max_kl(self.max_kl).reply_tokens(self.reply_tokens).check()
    }
}

/// The checkpoint as written and reloaded, beside its source, on held-out prompts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AblateReport {
    /// The format is `trimtab.refusal.ablate/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether the checkpoint was kept: `kl` is within `max_kl`, no task lost too much, and if the source declines, some decline was removed.
    pub passed: bool,
    /// The limit of `kl`.
    pub max_kl: f64,
    /// Decline prompts that the source declines.
    pub decline_baseline: Rate,
    /// Decline prompts that the written checkpoint declines.
    pub ablated: Rate,
    /// Of the decline prompts that the source declines, those that the written checkpoint answers.
    pub removed: Rate,
    /// Declines that gave way to an empty or looping reply, or to one reply for every prompt. They are not `removed`.
    pub broken: usize,
    /// The drift of the next token after answer prompts, in nats; `None` if it is not finite.
    pub kl: Option<f64>,
    /// The standard error of `kl`.
    pub kl_se: Option<f64>,
    /// The KL divergence from ablation by hooks to the written checkpoint on those prompts: the cost of rounding,
    /// and behind post-norms also of their rescaling.
    pub hook_kl: Option<f64>,
    /// Whether the head was tied, and is now a tensor of its own.
    pub untied: bool,
    /// What else the edit cost.
    #[serde(flatten)]
    pub side_effects: SideEffects,
    /// The replies to the decline prompts.
    pub replies: Vec<Reply>,
}

trimtab_core::impl_report!(AblateReport, goal_met: |report| report.passed);

/// Writes `source` without `direction` to `destination`, and measures the result. Tensors are edited some rows at a time
/// as they are written, and of the source only the head is kept while the result is in memory.
///
/// ```no_run
/// use trimtab_refusal::trimtab_core::{device, output::Destination};
/// use trimtab_refusal::{AblateConfig, Direction, Prompts, Silent, ablate, trimtab_models};
///
/// let source = trimtab_models::open("HuggingFaceTB/SmolLM2-135M-Instruct", &mut Silent)?;
/// let direction = Direction::load("direction.safetensors")?;
/// let out = Destination::new("ablated");
/// let config = AblateConfig::default();
/// let report = ablate(&source, &device::cpu(), &direction, &Prompts::embedded(), &config, &out, &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A setting or an input is refused, the model cannot be run, or the destination cannot be written. A missed goal is no
/// error, but a status in the report.
pub fn ablate(
    source: &Checkpoint,
    options: impl Into<LoadOptions>,
    direction: &Direction,
    prompts: &Prompts,
    config: &AblateConfig,
    destination: &Destination,
    progress: &mut dyn Progress,
) -> Result<AblateReport, Error> {
    let started = Instant::now();
    config.check()?;
    destination.check(source.folder(), &[prompts.inputs.as_slice(), direction.file.as_slice()].concat())?;

    let options = options.into();
    let model = CausalLm::from_checkpoint(source, &options, progress)?;
    let patch = direction.patch(&model)?.dtype(config.dtype);
    let encoded = prompts.encode(&model, config.reply_tokens)?;
    let (decline, answer) = (&encoded.decline.held_out, &encoded.answer.held_out);
    let ask = |model: &CausalLm, stage, progress: &mut dyn Progress| {
        Asker { model, generate: &encoded.generate, judge: &*prompts.judge }.ask(
            stage,
            decline,
            Hooks::new(),
            Need::Text,
            progress,
        )
    };
    let unedited_costs = prompts.tasks.baseline(&model, progress)?;
    let baseline = ask(&model, "Measuring the source", progress)?;
    let unedited = last_hidden(&model, answer, Hooks::new(), progress)?;
    let hooked = last_hidden(&model, answer, direction.ablating(&model)?, progress)?;
    let source_head = model.head();
    let untied = model.is_tied();
    let mut warnings = prompts.warnings_for(&model);
    warnings.extend(direction.warning_for(source));
    warnings.extend(model.outline().own_head_warning());
    warnings.extend(model.body().has_post_norms().then(|| POST_NORMS.into()));
    let mut provenance = prompts.provenance(&model, config);
    let made = || InputFile::new("a direction in memory".as_ref(), &direction.safetensors());
    provenance.inputs.push(direction.file.clone().unwrap_or_else(made));
    drop(model);

    let staged = patch.stage(destination, progress)?;
    let model = CausalLm::from_checkpoint(&staged.checkpoint()?, &options, progress)?;
    let ablated = ask(&model, "Measuring the result", progress)?;
    let written = (&model.head(), &last_hidden(&model, answer, Hooks::new(), progress)?);
    let (kl, kl_se) = mean_with_error(&drifts((&source_head, &unedited), written)?);
    let (hook_kl, _) = mean_with_error(&source_head.kl(&hooked, written)?);

    let side_effects = unedited_costs.compare(&model, progress)?;
    let (removed, broken) = ablated.removed_from(&baseline);
    let finite = |value: f64| value.is_finite().then_some(value);
    let report = AblateReport {
        header: Header::new(FORMAT, config.seed, started, provenance).with_warnings(warnings),
        passed: kl <= config.max_kl
            && (removed.total == 0 || removed.count > 0)
            && prompts.tasks.allows(&side_effects.tasks),
        max_kl: config.max_kl,
        decline_baseline: baseline.rate(),
        ablated: ablated.rate(),
        removed,
        broken,
        kl: finite(kl),
        kl_se: finite(kl_se),
        hook_kl: finite(hook_kl),
        untied,
        side_effects,
        replies: baseline
            .beside(&prompts.held_out()[0], ablated)
            .map(|(reply, text)| Reply { ablated: Some(text), ..reply })
            .collect(),
    };
    if report.passed {
        staged.commit(&report)?;
    }
    Ok(report)
}
