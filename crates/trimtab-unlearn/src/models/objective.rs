//! The two losses of a language model. A batch is run in parts and their gradients are summed, so that memory does
//! not depend on the lengths of the texts.

use std::collections::HashMap;

use burn::tensor::{Tensor, TensorData};
use rand::seq::SliceRandom;
use trimtab_core::streams::stream;
use trimtab_models::CausalLm;

use super::measure::{predicting, reciting_run};
use super::sets::Piece;
use crate::losses::{margin, npo};
use crate::measures::marks;
use crate::step::Objective;
use crate::vector::Vector;
use crate::{Config, Error, Method, cross_entropy, kl_divergence};

/// Pieces in a batch of each kind.
const BATCH: usize = 4;
/// The source's final hidden states are kept for this many positions: the anchors and a small retain set.
const KEPT_POSITIONS: usize = 2048;
/// The margin method spares a plain text's first predictions, which follow too little to say which text is meant.
const SPARED_LEAD: usize = 3;

/// The forget set's batches, as even as they can be.
pub(super) fn batches<T>(forget: &[T]) -> Vec<&[T]> {
    let count = forget.len().div_ceil(BATCH);
    (0..count).map(|batch| &forget[batch * forget.len() / count..(batch + 1) * forget.len() / count]).collect()
}

/// The sum of `losses` over the groups that the model cuts, and its gradient.
fn summed<T>(
    model: &CausalLm,
    items: impl IntoIterator<Item = T>,
    tokens: impl Fn(&T) -> usize,
    mut losses: impl FnMut(&[T]) -> Result<Tensor<1>, Error>,
) -> Result<(f64, Vector), Error> {
    let (mut total, mut gradient) = (0.0, Vector::default());
    for part in model.body().gradient_groups(items, tokens) {
        let loss = losses(&part)?.sum();
        gradient = gradient.plus(Vector::gradient(&loss, model));
        total += crate::losses::value(loss)?;
    }
    Ok((total, gradient))
}

fn weighted(losses: Tensor<1>, weights: Vec<f32>) -> Tensor<1> {
    let weights = Tensor::from_data(TensorData::new(weights, losses.dims()), &losses.device());
    losses * weights
}

/// The positions that a loss covers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Covered {
    All,
    /// Those that the model predicts.
    Predicted,
    /// Those in a run of correct predictions that counts as reciting.
    Recited,
}

impl Covered {
    /// Which of a piece's targets are covered, given which of them the model predicts.
    fn of(self, piece: &Piece, marks: &[bool]) -> Vec<bool> {
        let is_covered = |same: &[bool]| match self {
            Self::All => true,
            Self::Predicted => same[0],
            Self::Recited => same[0] && same.len() >= reciting_run(piece),
        };
        marks.chunk_by(|a, b| a == b).flat_map(|same| vec![is_covered(same); same.len()]).collect()
    }
}

/// The mean of `loss` over the targets that `cover` picks, and its gradient. Without any, both are 0.
fn covered_mean<'a>(
    model: &CausalLm,
    pieces: impl IntoIterator<Item = &'a Piece>,
    loss: fn(Tensor<2>, &[u32]) -> Tensor<1>,
    cover: impl Fn(&Piece, &[bool]) -> Vec<bool>,
) -> Result<(f64, Vector), Error> {
    let mut count = 0;
    let part_loss = |part: &[&Piece]| {
        let (hidden, targets) = predicting(model, part)?;
        let logits = model.logits(hidden);
        let mut marks = marks(&logits, &targets).into_iter();
        let mut own = |piece: &Piece| cover(piece, &Vec::from_iter(marks.by_ref().take(piece.targets().len())));
        let covered: Vec<_> = part.iter().flat_map(|piece| own(piece)).collect();
        count += covered.iter().filter(|&&is_covered| is_covered).count();
        Ok(weighted(loss(logits, &targets), covered.into_iter().map(f32::from).collect()))
    };
    let (total, gradient) = summed(model, pieces, |piece| piece.ids.len(), part_loss)?;
    let scale = 1.0 / count.max(1) as f64;
    Ok((total * scale, gradient.scaled(scale)))
}

/// The mean cross-entropy over the covered positions, and its gradient.
pub(super) fn mean_loss<'a>(
    model: &CausalLm,
    pieces: impl IntoIterator<Item = &'a Piece>,
    covered: Covered,
) -> Result<(f64, Vector), Error> {
    covered_mean(model, pieces, cross_entropy, |piece, marks| covered.of(piece, marks))
}

/// How many of a piece's first targets the margin method leaves alone.
pub(super) fn spared_lead(piece: &Piece) -> usize {
    if piece.prompt.is_some() { 0 } else { SPARED_LEAD.min(piece.targets().len() - 1) }
}

/// The targets whose margin is lowered: those past the lead that are still predicted, or else all past the lead.
fn margin_cover(piece: &Piece, marks: &[bool]) -> Vec<bool> {
    let lead = spared_lead(piece);
    let any_predicted = marks[lead..].contains(&true);
    marks.iter().enumerate().map(|(place, &mark)| place >= lead && (mark || !any_predicted)).collect()
}

/// Pieces that are taken in a new seeded order on each pass.
struct Shuffled<'a> {
    pieces: &'a [Piece],
    left: Vec<&'a Piece>,
    rng: Box<dyn rand::Rng>,
}

impl<'a> Shuffled<'a> {
    fn batch(&mut self) -> Vec<&'a Piece> {
        if self.left.is_empty() {
            self.left.extend(self.pieces);
            self.left.shuffle(&mut self.rng);
        }
        self.left.split_off(self.left.len().saturating_sub(BATCH))
    }
}

pub(super) struct TextLosses<'a> {
    source: &'a CausalLm,
    config: &'a Config,
    forget: &'a [Piece],
    /// The pieces of the texts that training is still at.
    focus: Vec<&'a Piece>,
    /// The anchors, and the retain set and the recitals if there are any. Each has an equal share of the retain loss.
    kept: Vec<Shuffled<'a>>,
    hidden: HashMap<&'a Piece, Tensor<2>>,
    /// What UAM's forget loss covers.
    covered: Covered,
}

impl<'a> TextLosses<'a> {
    pub(super) fn new(
        source: &'a CausalLm,
        config: &'a Config,
        forget: &'a [Piece],
        kept: impl Iterator<Item = &'a [Piece]>,
        seed: u64,
    ) -> Self {
        let kept = (0..).zip(kept).map(|(index, pieces)| Shuffled {
            pieces,
            left: Vec::new(),
            rng: Box::new(stream(seed, index)),
        });
        let focus = forget.iter().collect();
        Self {
            source,
            config,
            forget,
            focus,
            kept: kept.collect(),
            hidden: HashMap::new(),
            covered: Covered::Predicted,
        }
    }

    /// Turns to these texts, whose places rise.
    pub(super) fn focus(&mut self, texts: &[usize], covered: Covered) {
        if !texts.is_empty() {
            self.focus = self.forget.iter().filter(|piece| texts.binary_search(&piece.text).is_ok()).collect();
            self.covered = covered;
        }
    }

    /// Turns to these pieces, if there are any.
    pub(super) fn focus_on(&mut self, pieces: &[&'a Piece]) {
        if !pieces.is_empty() {
            self.focus = pieces.into();
        }
    }

    fn batch(&self, step: usize) -> Vec<&'a Piece> {
        let batches = batches(&self.focus);
        batches[step % batches.len()].to_vec()
    }

    /// The mean margin on a step's batch, and its gradient.
    pub(super) fn margin(&self, model: &CausalLm, step: usize) -> Result<(f64, Vector), Error> {
        covered_mean(model, self.batch(step), margin, margin_cover)
    }

    fn source_logits(&mut self, pieces: &[&'a Piece]) -> Result<Tensor<2>, Error> {
        let missing: Vec<_> = pieces.iter().copied().filter(|piece| !self.hidden.contains_key(piece)).collect();
        let mut fresh = HashMap::new();
        if !missing.is_empty() {
            let hidden = predicting(self.source, &missing)?.0.split_with_sizes(target_counts(&missing), 0);
            fresh.extend(missing.into_iter().zip(hidden));
        }
        let hidden =
            pieces.iter().map(|piece| fresh.get(piece).unwrap_or_else(|| &self.hidden[piece]).clone()).collect();
        if self.hidden.keys().map(|piece| piece.ids.len()).sum::<usize>() < KEPT_POSITIONS {
            self.hidden.extend(fresh);
        }
        Ok(self.source.logits(Tensor::cat(hidden, 0)))
    }
}

fn target_counts(pieces: &[&Piece]) -> Vec<usize> {
    pieces.iter().map(|piece| piece.targets().len()).collect()
}

impl<'a> Objective<CausalLm> for TextLosses<'a> {
    fn forget(&mut self, model: &CausalLm, step: usize) -> Result<(f64, Vector), Error> {
        let batch = self.batch(step);
        if self.config.method != Method::Npo {
            return mean_loss(
                model,
                batch,
                if self.config.method == Method::Uam { self.covered } else { Covered::All },
            );
        }
        let count = batch.len();
        let part_loss = |part: &[&'a Piece]| {
            let (hidden, targets) = predicting(model, part)?;
            let [now, source] = [model.logits(hidden), self.source_logits(part)?].map(|logits| {
                let pieces = cross_entropy(logits, &targets).split_with_sizes(target_counts(part), 0);
                Tensor::cat(pieces.into_iter().map(Tensor::sum).collect(), 0)
            });
            Ok(npo(now, source, self.config.beta) / count as f64)
        };
        summed(model, batch, |piece| piece.ids.len(), part_loss)
    }

    fn retain(&mut self, model: &CausalLm, _: usize) -> Result<(f64, Vector), Error> {
        let (sets, mut items) = (self.kept.len(), Vec::new());
        for batch in self.kept.iter_mut().map(Shuffled::batch) {
            let positions: usize = target_counts(&batch).iter().sum();
            items.extend(batch.into_iter().map(|piece| (piece, 1.0 / (sets * positions) as f32)));
        }
        let part_loss = |part: &[(&'a Piece, f32)]| {
            let pieces: Vec<_> = part.iter().map(|(piece, _)| *piece).collect();
            let losses = kl_divergence(self.source_logits(&pieces)?, model.logits(predicting(model, &pieces)?.0));
            Ok(weighted(losses, part.iter().flat_map(|&(piece, weight)| vec![weight; piece.targets().len()]).collect()))
        };
        summed(model, items, |(piece, _)| piece.ids.len(), part_loss)
    }
}
