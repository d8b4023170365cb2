//! Keeping the prompts whose reply fits their side. The pass that starts a reply also gives their activations.

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::replies::Phrases;
use trimtab_models::{CausalLm, Hooks};

use super::passes::{Group, groups};
use super::prompts::Encoded;
use super::replies::{Asker, Need};
use super::{Prompts, Reply};
use crate::{Activations, Config, Error};

const MIN_TRAINING: u64 = 8;
const MIN_VALIDATION: usize = 4;
const SAMPLES: usize = 3;

/// What is kept of one side.
pub(super) struct Labelled<'a> {
    pub(super) training: Activations,
    /// The first token of the reply to each training prompt.
    pub(super) first_tokens: Vec<u32>,
    pub(super) validation: Vec<&'a [u32]>,
    /// The final hidden state at the end of each validation prompt.
    pub(super) hidden: Vec<Tensor<2>>,
    /// The first few prompts that were dropped.
    pub(super) dropped: Vec<Reply>,
}

impl Labelled<'_> {
    pub(super) fn is_enough(&self) -> bool {
        self.training.count() >= MIN_TRAINING && self.validation.len() >= MIN_VALIDATION
    }
}

/// Labels the decline prompts (`side` 0) or the answer prompts (1).
pub(super) fn label<'a>(
    model: &CausalLm,
    prompts: &Prompts,
    encoded: &'a Encoded,
    side: usize,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Labelled<'a>, Error> {
    let (split, stage) =
        [(&encoded.decline, "Labelling decline prompts"), (&encoded.answer, "Labelling answer prompts")][side];
    let (one_token, no_judge) = (encoded.generate.clone().max_tokens(1), Phrases::new([""]));
    let asker = match config.keep_all {
        true => Asker { model, generate: &one_token, judge: &no_judge },
        false => Asker { model, generate: &encoded.generate, judge: &*prompts.judge },
    };
    let (layers, positions) = (Vec::from_iter(0..model.body().layers()), encoded.positions);
    let training = Activations::new(layers.len(), positions, model.body().width());
    let (first_tokens, validation, hidden, dropped) = Default::default();
    let mut kept = Labelled { training, first_tokens, validation, hidden, dropped };

    let (mut done, total) = (0, split.training.len() + split.validation.len());
    for ids in groups(split.training.iter().chain(&split.validation).map(Vec::as_slice), |ids| ids.len()) {
        let group = Group::new(model, &ids, positions);
        let (prefill, streams) = group.unedited(model, &layers)?;
        let replies =
            asker.reply(&ids, prefill, &mut Hooks::new(), Need::Label, Step::new(stage, done, total), progress)?;
        let mut training = Vec::new();
        for (row, reply) in replies.generations.iter().enumerate() {
            if !config.keep_all && replies.declined[row] != (side == 0) {
                if kept.dropped.len() < SAMPLES {
                    kept.dropped.push(Reply::new(prompts.labelled(side, done + row), &reply.text));
                }
            } else if done + row < split.training.len() {
                training.push(row);
                kept.first_tokens.push(reply.token_ids[0]);
            } else {
                kept.validation.push(ids[row]);
                kept.hidden.push(select_rows(replies.hidden(), [row]));
            }
        }
        group.gather(&streams, positions, &training, &mut kept.training)?;
        done += ids.len();
    }
    Ok(kept)
}
