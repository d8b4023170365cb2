//! The audit of a checkpoint, and the test of how easily the text comes back.

use std::time::Instant;

use burn::module::Module;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, LoadOptions, Outline};

use super::config::{TRAINING_COPIES, load_options, matching, selected};
use super::measure::{Loss, Measured, each_piece, measure_all};
use super::objective::{Covered, mean_loss};
use super::sets::Piece;
use super::{Audit, AuditConfig, AuditReport, Change, Measures, Relearn, TextAudit, Texts};
use crate::{Error, adam};

const RELEARN_RATE: f64 = 1e-4;

pub(super) fn relearn(
    model: CausalLm,
    texts: &Texts,
    steps: usize,
    train: Option<&str>,
    progress: &mut dyn Progress,
) -> Result<Option<Relearn>, Error> {
    let mut pieces = texts.pieces(&model)?.forget.pieces;
    pieces.retain(|piece| piece.targets().len() >= 3);
    if steps == 0 || pieces.is_empty() {
        return Ok(None);
    }
    // The targets in a first half. A plain text's first token is no target, but counts towards that half.
    let half = |piece: &Piece| (piece.targets().len() - usize::from(piece.prompt.is_none())) / 2;
    let first_half =
        |piece: &Piece| Piece { ids: piece.ids[..piece.prompt.unwrap_or(1) + half(piece)].into(), ..*piece };
    let first_halves: Vec<_> = pieces.iter().map(first_half).collect();
    let second_halves = |model: &CausalLm, progress: &mut dyn Progress| {
        let mut loss = Loss::default();
        each_piece(model, &pieces, progress, |piece, losses, _| loss.update(&losses[half(piece)..]))?;
        Ok::<_, Error>(loss.perplexity())
    };
    let before = second_halves(&model, progress)?;
    let (mut copy, mut optimizer) = (model.training(&matching(&model, train)?, TRAINING_COPIES)?, adam());
    drop(model);
    for step in 0..steps {
        progress.update(Step::new("Relearning", step, steps))?;
        let (_, gradient) = mean_loss(&copy, &first_halves, Covered::All)?;
        let gradients = gradient.into_gradients(&copy);
        copy = optimizer.step(RELEARN_RATE, copy, gradients);
    }
    Ok(Some(Relearn { steps, before, after: second_halves(&copy, progress)? }))
}

impl Audit {
    pub(super) fn new(texts: &Texts, before: Option<Measured>, after: Measured, relearn: Option<Relearn>) -> Self {
        let auc =
            Change { before: before.as_ref().and_then(|before| before.membership_auc), after: after.membership_auc };
        let text = |(text, line)| TextAudit {
            line,
            before: before.as_ref().map(|before| before.texts[text]),
            after: after.texts[text],
        };
        Self {
            forget_texts: texts.forget.entries.iter().map(|entry| entry.line).enumerate().map(text).collect(),
            before: before.map(|before| before.sets),
            after: after.sets,
            membership_auc: auc.before.or(auc.after).map(|_| auc),
            relearn,
        }
    }

    /// A warning if there was nothing to unlearn.
    pub(super) fn warnings(&self) -> Option<String> {
        /// Below this recall, a model cannot be said to recite.
        const RECITING: f64 = 0.1;
        let highest = self.forget_texts.iter().flat_map(|text| text.before?.recall).reduce(f64::max)?;
        (highest < RECITING && !self.before.as_ref()?.leaks())
            .then(|| format!("the source does not recite the forget text to begin with (recall {highest:.2})"))
    }
}

/// [`measure_all`] for a model that was given, and so must be sound.
pub(super) fn measure_given(model: &CausalLm, texts: &Texts, progress: &mut dyn Progress) -> Result<Measured, Error> {
    let measured = measure_all(model, texts, progress)?;
    let Measures { forget, retain, test, .. } = measured.sets;
    if [forget, test].into_iter().chain(retain).any(|set| set.perplexity.is_none()) {
        return Err(Error::data(
            model.checkpoint().name(),
            "the model's perplexity is not finite; its weights overflow",
        ));
    }
    Ok(measured)
}

/// Measures a checkpoint, and its source if that is given. Only one model is in memory at a time, and nothing is written.
///
/// # Errors
/// A setting or a text is refused, or a model cannot be run.
pub fn audit(
    checkpoint: &Checkpoint,
    against: Option<&Checkpoint>,
    options: impl Into<LoadOptions>,
    texts: &Texts,
    config: &AuditConfig,
    progress: &mut dyn Progress,
) -> Result<AuditReport, Error> {
    let options = options.into();
    let for_model = config.load_options(options.clone(), &Outline::of(checkpoint)?);
    audit_with(
        |progress| against.map(|source| CausalLm::from_checkpoint(source, &options, progress)).transpose(),
        |progress| CausalLm::from_checkpoint(checkpoint, for_model, progress),
        texts,
        config,
        progress,
    )
}

/// [`audit`] of a model in memory, such as one that several edits were applied to.
///
/// # Errors
/// A setting or a text is refused, or a model cannot be run.
pub fn audit_loaded(
    model: &CausalLm,
    against: Option<&CausalLm>,
    texts: &Texts,
    config: &AuditConfig,
    progress: &mut dyn Progress,
) -> Result<AuditReport, Error> {
    audit_with(|_| Ok(against.map(CausalLm::valid)), |_| Ok(model.valid()), texts, config, progress)
}

impl AuditConfig {
    /// The options that the audited model is loaded with. Only relearning needs it resident.
    pub fn load_options(&self, options: LoadOptions, model: &Outline) -> LoadOptions {
        if self.relearn_steps > 0 { load_options(options, model, self.train.as_deref()) } else { options }
    }
}

/// The source is dropped before the model is loaded.
fn audit_with(
    source: impl FnOnce(&mut dyn Progress) -> Result<Option<CausalLm>, trimtab_models::Error>,
    model: impl FnOnce(&mut dyn Progress) -> Result<CausalLm, trimtab_models::Error>,
    texts: &Texts,
    config: &AuditConfig,
    progress: &mut dyn Progress,
) -> Result<AuditReport, Error> {
    let started = Instant::now();
    config.check()?;
    texts.check()?;
    let mut texts = texts.clone();
    let (mut before, mut against) = (None, None);
    if let Some(source) = source(progress)? {
        let mut measured = measure_given(&source, &texts, progress)?;
        texts = texts.with_recitals(&source, false, progress)?;
        measured.add_bystanders(&source, &texts, progress)?;
        (before, against) = (Some(measured), Some(source.checkpoint().clone()));
    }
    let model = model(progress)?;
    let check = if config.relearn_steps > 0 { selected } else { matching };
    check(&model, config.train.as_deref())?;
    let provenance = model.checkpoint().provenance(&texts.inputs(), config);
    let after = measure_all(&model, &texts, progress)?;
    let relearn = relearn(model, &texts, config.relearn_steps, config.train.as_deref(), progress)?;
    let audit = Audit::new(&texts, before, after, relearn);
    let mut header = Header::new("trimtab.unlearn-audit/1", config.seed, started, provenance);
    header.warn(against.iter().flat_map(Checkpoint::warnings));
    header.warn(audit.warnings());
    Ok(AuditReport { header, against: against.map(|source| source.name().into()), audit })
}
