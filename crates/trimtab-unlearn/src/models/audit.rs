//! The audit of a checkpoint, and the test of how easily the text comes back.

use std::time::Instant;

use burn::tensor::Device;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;
use trimtab_models::CausalLm;

use super::config::selected;
use super::measure::{Loss, each_piece, measure_all};
use super::objective::mean_loss;
use super::texts::PIECE_TOKENS;
use super::{Audit, AuditConfig, AuditReport, Change, Measures, Relearn, Texts};
use crate::vector::trainable;
use crate::{Error, adam};

const RELEARN_RATE: f64 = 1e-4;

pub(super) fn relearn(
    model: CausalLm,
    texts: &Texts,
    steps: usize,
    train: Option<&str>,
    progress: &mut dyn Progress,
) -> Result<Option<Relearn>, Error> {
    let mut pieces = texts.forget.pieces(&model, PIECE_TOKENS)?;
    pieces.retain(|piece| piece.ids.len() >= 4);
    if steps == 0 || pieces.is_empty() {
        return Ok(None);
    }
    let second_halves = |model: &CausalLm, progress: &mut dyn Progress| {
        let mut loss = Loss::default();
        each_piece(model, &pieces, progress, |piece, losses, _| loss.update(&losses[piece.ids.len() / 2 - 1..]))?;
        Ok::<_, Error>(loss.perplexity())
    };
    let before = second_halves(&model, progress)?;
    let (mut copy, mut optimizer) = (trainable(&model, selected(&model, train)?), adam());
    drop(model);
    for step in 0..steps {
        progress.update(Step::new("Relearning", step, steps))?;
        let (_, gradient) = mean_loss(&copy, pieces.iter().map(|piece| &piece.ids[..piece.ids.len() / 2]), 0)?;
        let gradients = gradient.into_gradients(&copy);
        copy = optimizer.step(RELEARN_RATE, copy, gradients);
    }
    Ok(Some(Relearn { steps, before, after: second_halves(&copy, progress)? }))
}

impl Audit {
    pub(super) fn new(
        before: Option<(Measures, Option<f64>)>,
        (after, auc): (Measures, Option<f64>),
        relearn: Option<Relearn>,
    ) -> Self {
        let change = Change { before: before.and_then(|before| before.1), after: auc };
        let membership_auc = change.before.or(change.after).map(|_| change);
        Self { before: before.map(|before| before.0), after, membership_auc, relearn }
    }

    /// Where the recall says less than it seems to.
    pub(super) fn warnings(&self) -> Vec<String> {
        /// Below this recall, a model cannot be said to recite.
        const RECITING: f64 = 0.1;
        let mut warnings = Vec::new();
        match self.before.map(|before| before.forget.recall) {
            Some(None) => warnings
                .push("no forget text has 16 tokens, so recitation cannot be measured; only perplexity counts".into()),
            Some(Some(recall)) if recall < RECITING => {
                warnings.push(format!("the source does not recite the forget text to begin with (recall {recall:.2})"));
            }
            _ => {}
        }
        let whole = self.after.forget_whole.and_then(|whole| whole.recall);
        if let Some(recall) = whole.filter(|&recall| recall >= RECITING && self.after.forget.recall < Some(RECITING)) {
            warnings.push(format!(
                "given more context than a piece of 128 tokens, the model still recites (recall {recall:.2})"
            ));
        }
        warnings
    }
}

/// [`measure_all`] for a model that was given, and so must be sound.
pub(super) fn measure_given(
    model: &CausalLm,
    texts: &Texts,
    progress: &mut dyn Progress,
) -> Result<(Measures, Option<f64>), Error> {
    let measured = measure_all(model, texts, progress)?;
    let Measures { forget, retain, test, .. } = measured.0;
    if [forget, test].into_iter().chain(retain).any(|set| set.perplexity.is_none()) {
        return Err(Error::data(
            model.checkpoint().name(),
            "the model's perplexity is not finite; its weights overflow",
        ));
    }
    Ok(measured)
}

/// Measures a checkpoint, and its source if that is given. Only one model is in memory at a time, and nothing is written.
pub fn audit(
    checkpoint: &Checkpoint,
    against: Option<&Checkpoint>,
    device: &Device,
    texts: &Texts,
    config: &AuditConfig,
    progress: &mut dyn Progress,
) -> Result<AuditReport, Error> {
    let started = Instant::now();
    config.check()?;
    let model = CausalLm::from_checkpoint(checkpoint, device, progress)?;
    selected(&model, config.train.as_deref())?;
    let after = measure_all(&model, texts, progress)?;
    let relearn = relearn(model, texts, config.relearn_steps, config.train.as_deref(), progress)?;
    let before =
        against.map(|source| measure_given(&CausalLm::from_checkpoint(source, device, progress)?, texts, progress));
    let audit = Audit::new(before.transpose()?, after, relearn);
    let provenance = checkpoint.provenance(&texts.inputs(), config);
    let mut header = Header::new("trimtab.unlearn-audit/1", config.seed, started, provenance);
    header.warn(against.into_iter().flat_map(Checkpoint::warnings));
    header.warn(audit.warnings());
    Ok(AuditReport { header, against: against.map(|source| source.name().into()), audit })
}
