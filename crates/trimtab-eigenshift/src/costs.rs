//! What each strength costs on the clean text, exactly, without editing the head.

use burn::tensor::Tensor;
use ndarray::{Array1, Axis, s};
use trimtab_core::head::{Head, Prediction};
use trimtab_core::kernels::swept_log_sum_exp;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::{device, host};

use crate::measure::{STEP_POSITIONS, mean_loss};
use crate::rules::{Shift, outer};
use crate::words::WordGates;
use crate::{Error, States};

/// In nats for each position.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cost {
    /// The rise in log-perplexity.
    pub(crate) loss: f64,
    /// `KL(original ‖ edited)`, which guards against a clean text that happens to lack the affected words.
    /// The paper rule is searched without it.
    pub(crate) kl: f64,
}

pub(crate) enum Costs<'a> {
    RankOne(RankOne),
    Paper { head: &'a Head, shift: &'a Shift, states: &'a States, loss_before: f64 },
}

/// These rules move only the logits of the profile's and the words' tokens, so all others can be lumped into one column.
pub(crate) struct RankOne {
    blocks: Vec<Block>,
    /// The profile's weights for the columns.
    weights: Array1<f32>,
    /// The mean fall for each unit of strength in the logit of the true next token, and of one that the model draws.
    slope: Cost,
    /// The same for each unit of the words' strength.
    word_slope: Cost,
    positions: f64,
}

/// Some clean positions.
struct Block {
    /// Of the moved tokens, and last of the rest.
    log_probabilities: Tensor<2>,
    gates: Array1<f32>,
    /// How far each column falls for each unit of the words' strength, if there are gates for words.
    word_fall: Option<Tensor<2>>,
}

impl<'a> Costs<'a> {
    pub(crate) fn new(
        head: &'a Head,
        shift: &'a Shift,
        words: &WordGates,
        states: &'a States,
        before: &[Prediction],
    ) -> Result<Self, Error> {
        const BLOCK: usize = 512;
        let positions = before.len() as f64;
        let Shift::RankOne { profile, gate } = shift else {
            return Ok(Self::Paper { head, shift, states, loss_before: mean_loss(before) });
        };
        let is_moved = |id: &usize| profile[*id] > 0.0 || words.tokens.binary_search(id).is_ok();
        // Token 0 stands in the last place; its column is overwritten with the rest.
        let ids: Vec<_> = (0..profile.len()).filter(is_moved).chain([0]).collect();
        let (mut weights, rest) = (profile.select(Axis(0), &ids), ids.len() - 1);
        weights[rest] = 0.0;
        let (mut blocks, mut slope) = (Vec::new(), Cost { loss: 0.0, kl: 0.0 });
        let mut word_slope = slope;
        let column = |id: usize| ids[..rest].binary_search(&id).unwrap_or(rest);
        for (block, hidden) in states.clean.axis_chunks_iter(Axis(0), BLOCK).enumerate() {
            let logits = head.logits_of(host::tensor(hidden.to_owned(), &head.device()), &ids)?;
            let (mut logits, gates) = (host::download(&logits)?.view().to_owned(), hidden.dot(gate));
            let word_fall = (!words.tokens.is_empty()).then(|| words.fall(hidden, ids.len(), column));
            for ((position, mut row), &gate) in (block * BLOCK..).zip(logits.rows_mut()).zip(&gates) {
                row -= before[position].log_normalizer as f32;
                let (mut mass, mut weighted) = (0.0, 0.0);
                for (log_probability, &weight) in row.slice(s![..rest]).iter().zip(&weights) {
                    let probability = f64::from(log_probability.exp());
                    mass += probability;
                    weighted += probability * f64::from(weight);
                }
                // Rounding can leave nothing for the other tokens, and the logarithm needs something.
                row[rest] = f64::max(1.0 - mass, 1e-7).ln() as f32;
                slope.loss += f64::from(gate * profile[states.targets[position] as usize]) / positions;
                slope.kl += f64::from(gate) * weighted / positions;
                if let Some(fall) = word_fall.as_ref().map(|fall| fall.row(position - block * BLOCK)) {
                    word_slope.loss += f64::from(fall[column(states.targets[position] as usize)]) / positions;
                    word_slope.kl += f64::from(row.exp().dot(&fall)) / positions;
                }
            }
            let on_device = |values| host::tensor(values, &head.device());
            blocks.push(Block { log_probabilities: on_device(logits), gates, word_fall: word_fall.map(on_device) });
        }
        Ok(Self::RankOne(RankOne { blocks, weights, slope, word_slope, positions }))
    }

    /// The first of some `strengths` of the words' term at which it alone costs no more than `limit`.
    pub(crate) fn first_affordable(
        &self,
        strengths: &[f64],
        limit: f64,
        progress: &mut dyn Progress,
    ) -> Result<Option<f64>, Error> {
        let Self::RankOne(RankOne { blocks, word_slope, positions, .. }) = self else { return Ok(None) };
        // A GPU tries them all sooner than it could be asked twice.
        let at_once = if device::is_cpu(&blocks[0].log_probabilities.device()) { 1 } else { strengths.len().max(1) };
        for some in strengths.chunks(at_once) {
            progress.update(Step::new("Searching the strength", 0, 1))?;
            let sweep =
                |block: &Block| Some(swept_log_sum_exp(&block.log_probabilities, block.word_fall.as_ref()?, some));
            for (&strength, total) in some.iter().zip(column_sums(blocks.iter().flat_map(sweep).collect())?) {
                match strength * word_slope.loss.max(word_slope.kl) + total / positions {
                    cost if !cost.is_finite() => return Err(Error::NonFinite("edited logits")),
                    cost if cost <= limit => return Ok(Some(strength)),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    /// The cost of each strength, beside the words' term at `word_strength`.
    /// `round` and `rounds` place the call within the search, for its progress.
    pub(crate) fn at(
        &self,
        strengths: &[f64],
        word_strength: f64,
        [round, rounds]: [usize; 2],
        progress: &mut dyn Progress,
    ) -> Result<Vec<Cost>, Error> {
        let mut report = |done: usize, total: usize| {
            progress.update(Step::new("Searching the strength", round * total + done, rounds * total))
        };
        let mut sums = Array1::<f64>::zeros(strengths.len());
        let costs: Vec<_> = match self {
            Self::RankOne(RankOne { blocks, weights, slope, word_slope, positions }) => {
                let mut totals = Vec::new();
                for (block, Block { log_probabilities, gates, word_fall }) in blocks.iter().enumerate() {
                    report(block, blocks.len())?;
                    let lowered = |logits, fall: &Tensor<2>| logits - fall.clone() * word_strength;
                    let logits = word_fall.iter().fold(log_probabilities.clone(), lowered);
                    let fall = host::tensor(outer(gates.view(), weights.view()), &logits.device());
                    totals.push(swept_log_sum_exp(&logits, &fall, strengths));
                }
                sums += &(column_sums(totals)? / *positions);
                let cost = |(strength, total): (&f64, f64)| Cost {
                    loss: strength * slope.loss + word_strength * word_slope.loss + total,
                    kl: strength * slope.kl + word_strength * word_slope.kl + total,
                };
                strengths.iter().zip(sums).map(cost).collect()
            }
            Self::Paper { head, shift, states, loss_before } => {
                let blocks =
                    states.clean.axis_chunks_iter(Axis(0), STEP_POSITIONS).zip(states.targets.chunks(STEP_POSITIONS));
                for (block, (hidden, targets)) in blocks.enumerate() {
                    report(block * STEP_POSITIONS, states.targets.len())?;
                    let (fall, fall_states) = shift.fall(hidden, head);
                    let hidden = host::tensor(hidden.to_owned(), &head.device());
                    let total = |logits: Vec<f32>| logits.into_iter().map(f64::from).sum::<f64>();
                    let target_logit = total(head.target_logits(&hidden, targets)?);
                    let target_fall = total(fall.target_logits(&fall_states, targets)?);
                    sums += &head.sweep(&hidden, (&fall, &fall_states), strengths)?.sum_axis(Axis(0));
                    sums += &(&ndarray::aview1(strengths) * target_fall - target_logit);
                }
                sums.into_iter()
                    .map(|sum| Cost { loss: sum / states.targets.len() as f64 - loss_before, kl: 0.0 })
                    .collect()
            }
        };
        if costs.iter().all(|cost| (cost.loss + cost.kl).is_finite()) {
            Ok(costs)
        } else {
            Err(Error::NonFinite("edited logits"))
        }
    }
}

/// The sum in f64 of each column of some blocks.
fn column_sums(blocks: Vec<Tensor<2>>) -> Result<Array1<f64>, Error> {
    Ok(host::download(&Tensor::cat(blocks, 0))?.view().mapv(f64::from).sum_axis(Axis(0)))
}
