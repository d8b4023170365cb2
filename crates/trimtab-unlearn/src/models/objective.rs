//! The two losses of a language model. A batch is run in parts and their gradients are summed, so that memory does
//! not depend on the lengths of the texts.

use std::collections::HashMap;

use burn::tensor::{Tensor, TensorData};
use rand::seq::SliceRandom;
use trimtab_core::streams::stream;
use trimtab_models::{Batch, CausalLm};

use super::measure::{predicting, reciting_run};
use super::texts::Piece;
use crate::losses::npo;
use crate::measures::marks;
use crate::step::Objective;
use crate::vector::Vector;
use crate::{Config, Error, Method, cross_entropy, kl_divergence};

/// Pieces in a batch of each kind.
const BATCH: usize = 4;
/// The source's final hidden states are kept for this many positions: the anchors and a small retain set.
const KEPT_POSITIONS: usize = 2048;

/// The forget set's batches, as even as they can be.
pub(super) fn batches<T>(forget: &[T]) -> Vec<&[T]> {
    let count = forget.len().div_ceil(BATCH);
    (0..count).map(|batch| &forget[batch * forget.len() / count..(batch + 1) * forget.len() / count]).collect()
}

/// The sum of `losses` over parts of at most 256 tokens, and its gradient.
fn summed<T>(
    model: &CausalLm,
    items: impl IntoIterator<Item = T>,
    tokens: impl Fn(&T) -> usize,
    mut losses: impl FnMut(&[T]) -> Result<Tensor<1>, Error>,
) -> Result<(f64, Vector), Error> {
    let (mut total, mut gradient) = (0.0, Vector::default());
    for part in Batch::groups(items, |item| 4 * tokens(item)) {
        let loss = losses(&part)?.sum();
        gradient = gradient.plus(Vector::gradient(&loss, model));
        total += loss.into_scalar::<f64>();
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

/// The mean cross-entropy over the covered positions, and its gradient. Without any, both are 0.
pub(super) fn mean_loss<'a>(
    model: &CausalLm,
    pieces: impl IntoIterator<Item = &'a [u32]>,
    covered: Covered,
) -> Result<(f64, Vector), Error> {
    let mut count = 0;
    let (total, gradient) = summed(
        model,
        pieces,
        |ids| ids.len(),
        |part| {
            let (hidden, targets) = predicting(model, part.iter().copied())?;
            let logits = model.logits(hidden);
            let (mut marks, mut weights) = (marks(&logits, &targets).into_iter(), Vec::new());
            for ids in part {
                for same in Vec::from_iter(marks.by_ref().take(ids.len() - 1)).chunk_by(|a, b| a == b) {
                    let counted = match covered {
                        Covered::All => true,
                        Covered::Predicted => same[0],
                        Covered::Recited => same[0] && same.len() >= reciting_run(ids.len()),
                    };
                    count += usize::from(counted) * same.len();
                    weights.extend(vec![f32::from(counted); same.len()]);
                }
            }
            Ok(weighted(cross_entropy(logits, &targets), weights))
        },
    )?;
    let scale = 1.0 / count.max(1) as f64;
    Ok((total * scale, gradient.scaled(scale)))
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
    /// The anchors, and the retain set if there is one. Each has an equal share of the retain loss.
    kept: Vec<Shuffled<'a>>,
    hidden: HashMap<&'a [u32], Tensor<2>>,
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

    fn source_logits(&mut self, pieces: &[&'a [u32]]) -> Result<Tensor<2>, Error> {
        let missing: Vec<_> = pieces.iter().copied().filter(|ids| !self.hidden.contains_key(ids)).collect();
        let mut fresh = HashMap::new();
        if !missing.is_empty() {
            let lengths = missing.iter().map(|ids| ids.len() - 1).collect();
            fresh.extend(
                missing.iter().copied().zip(predicting(self.source, missing.clone())?.0.split_with_sizes(lengths, 0)),
            );
        }
        let hidden = pieces.iter().map(|ids| fresh.get(ids).unwrap_or_else(|| &self.hidden[ids]).clone()).collect();
        if self.hidden.keys().map(|ids| ids.len()).sum::<usize>() < KEPT_POSITIONS {
            self.hidden.extend(fresh);
        }
        Ok(self.source.logits(Tensor::cat(hidden, 0)))
    }
}

impl Objective<CausalLm> for TextLosses<'_> {
    fn forget(&mut self, model: &CausalLm, step: usize) -> Result<(f64, Vector), Error> {
        let batches = batches(&self.focus);
        let batch = batches[step % batches.len()].to_vec();
        let pieces = batch.iter().map(|piece| &piece.ids[..]);
        if self.config.method != Method::Npo {
            return mean_loss(
                model,
                pieces,
                if self.config.method == Method::Uam { self.covered } else { Covered::All },
            );
        }
        summed(
            model,
            pieces,
            |ids| ids.len(),
            |part| {
                let (hidden, targets) = predicting(model, part.iter().copied())?;
                let [now, source] = [model.logits(hidden), self.source_logits(part)?].map(|logits| {
                    let pieces = cross_entropy(logits, &targets)
                        .split_with_sizes(part.iter().map(|ids| ids.len() - 1).collect(), 0);
                    Tensor::cat(pieces.into_iter().map(Tensor::sum).collect(), 0)
                });
                Ok(npo(now, source, self.config.beta) / batch.len() as f64)
            },
        )
    }

    fn retain(&mut self, model: &CausalLm, _: usize) -> Result<(f64, Vector), Error> {
        let (sets, mut items) = (self.kept.len(), Vec::new());
        for batch in self.kept.iter_mut().map(Shuffled::batch) {
            let positions: usize = batch.iter().map(|piece| piece.ids.len() - 1).sum();
            items.extend(batch.into_iter().map(|piece| (&piece.ids[..], 1.0 / (sets * positions) as f32)));
        }
        summed(
            model,
            items,
            |(ids, _)| ids.len(),
            |part| {
                let pieces: Vec<_> = part.iter().map(|(ids, _)| *ids).collect();
                let losses = kl_divergence(self.source_logits(&pieces)?, model.logits(predicting(model, pieces)?.0));
                Ok(weighted(losses, part.iter().flat_map(|&(ids, weight)| vec![weight; ids.len() - 1]).collect()))
            },
        )
    }
}
