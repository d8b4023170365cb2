//! Keeping the prompts whose reply fits their side. The pass that starts a reply also gives their activations.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use burn::tensor::Tensor;
use ndarray::{Array2, Array3, s};
use trimtab_core::host::{download_all, select_rows};
use trimtab_core::progress::Progress;
use trimtab_core::replies::Phrases;
use trimtab_models::{CausalLm, Hooks, Place, Site};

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

/// The input of each block at a prompt's last tokens `[layers, positions, width]`, and at its first `[layers, width]`.
type Captured = (Array3<f32>, Array2<f32>);

/// Captures those for the first of a call's prompts, which are `training`.
struct Capture<'a> {
    training: &'a [Vec<u32>],
    /// The layers, the last positions, and the width.
    shape: (usize, usize, usize),
    /// A layer, some places, and their rows, which are still on the device.
    waiting: RefCell<Vec<(usize, Vec<Place>, Tensor<2>)>>,
    captured: RefCell<HashMap<usize, Captured>>,
}

impl Capture<'_> {
    /// Which of its prompt's last positions a place is, if any.
    fn among_last(&self, place: &Place) -> Option<usize> {
        (place.position + self.shape.1)
            .checked_sub(self.training.get(place.index)?.len())
            .filter(|&last| last < self.shape.1)
    }

    fn hooks(&self) -> Hooks<'_> {
        (0..self.shape.0).fold(Hooks::new(), |hooks, layer| {
            hooks.read(Site::Residual(layer), move |stream, batch| {
                let mut places = batch.places();
                places.retain(|place| {
                    self.among_last(place).is_some() || place.position == 0 && place.index < self.training.len()
                });
                if !places.is_empty() {
                    let rows = select_rows(stream.clone(), places.iter().map(|place| place.row));
                    self.waiting.borrow_mut().push((layer, places, rows));
                }
            })
        })
    }

    /// What was captured of a prompt that has been run, unless it is not for training.
    fn take(&self, index: usize) -> Result<Option<Captured>, Error> {
        let (waiting, mut captured) = (self.waiting.take(), self.captured.borrow_mut());
        let empty = || (Array3::zeros(self.shape), Array2::zeros((self.shape.0, self.shape.2)));
        let downloaded = download_all(waiting.iter().map(|(_, _, rows)| rows))?;
        for ((layer, places, _), rows) in waiting.into_iter().zip(downloaded) {
            for (place, row) in places.iter().zip(rows.view().rows()) {
                let (last, first) = captured.entry(place.index).or_insert_with(empty);
                if place.position == 0 {
                    first.row_mut(layer).assign(&row);
                }
                if let Some(position) = self.among_last(place) {
                    last.slice_mut(s![layer, position, ..]).assign(&row);
                }
            }
        }
        Ok(captured.remove(&index))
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
    let mut training = Activations::new(model.body().layers(), encoded.positions, model.body().width());
    let (mut first_tokens, mut validation, mut dropped) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let ids: Vec<_> = split.training.iter().chain(&split.validation).map(Vec::as_slice).collect();
    let capture = Capture {
        training: &split.training,
        shape: (model.body().layers(), encoded.positions, model.body().width()),
        waiting: RefCell::default(),
        captured: RefCell::default(),
    };
    asker.each_reply(stage, &ids, &mut capture.hooks(), Need::Label, progress, |reply, declines| {
        let (index, generation) = (reply.index, reply.generation);
        let activations = capture.take(index)?;
        if !config.keep_all && declines != (side == 0) {
            dropped.insert(index, Reply::new(prompts.labelled(side, index), &generation.text));
            if dropped.len() > SAMPLES {
                dropped.pop_last();
            }
        } else if let Some((last, first)) = activations {
            training.update(last.view(), first.view())?;
            first_tokens.push(generation.token_ids[0]);
        } else {
            validation.insert(index, (ids[index], reply.hidden));
        }
        Ok(())
    })?;
    let (validation, hidden) = validation.into_values().unzip();
    Ok(Labelled { training, first_tokens, validation, hidden, dropped: dropped.into_values().collect() })
}
