//! What each strength costs on the clean text, exactly, without editing the head.

use burn::tensor::Tensor;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use trimtab_core::head::{Head, Prediction};
use trimtab_core::kernels::{log_sum_exp, soft_cap, swept_log_sum_exp};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::{device, host};

use crate::measure::{STEP_POSITIONS, mean_loss};
use crate::rules::{Shift, outer};
use crate::words::WordGates;
use crate::{Error, States};

const STAGE: &str = "Searching the strength";

/// In nats for each position.
#[derive(Debug, Clone, Copy, Default)]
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

/// The two terms of an edit, each of which has a strength.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Term {
    Profile,
    Words,
}

/// These rules move only the logits of the profile's and the words' tokens, so all others can be lumped into one column.
///
/// If those logits fall by `f`, the loss rises by `f` of the true token, and the KL by the mean `f` of a drawn one. Both
/// also rise by `ln Σ p exp(-f)`.
pub(crate) struct RankOne {
    blocks: Vec<Block>,
    /// The profile's weights for the columns.
    weights: Array1<f32>,
    /// For each term, the two mean falls at a strength of 1. Under a cap they do not grow in proportion.
    slopes: [Cost; 2],
    cap: Option<f32>,
    positions: f64,
}

/// Some clean positions.
struct Block {
    /// Of the moved tokens, and last of the rest.
    log_probabilities: Tensor<2>,
    gates: Array1<f32>,
    /// How far each column falls for each unit of the words' strength, if there are gates for words.
    word_fall: Option<Tensor<2>>,
    /// Under a cap, the logits before it, and a 1 in the column of each true next token.
    uncapped: Option<[Tensor<2>; 2]>,
}

/// Turns logits into log-probabilities, and the last column into that of all other tokens.
fn lump(logits: &mut Array2<f32>, head: &Head, before: &[Prediction]) {
    let rest = logits.ncols() - 1;
    for (mut row, prediction) in logits.rows_mut().into_iter().zip(before) {
        row.mapv_inplace(|logit| head.capped(logit.into()) as f32 - prediction.log_normalizer as f32);
        let mass: f64 = row.slice(s![..rest]).iter().map(|value| f64::from(value.exp())).sum();
        // Rounding can leave nothing for the other tokens, and the logarithm needs something.
        row[rest] = f64::max(1.0 - mass, 1e-7).ln() as f32;
    }
}

impl Cost {
    /// Adds the `fall` of the true tokens, which are in `columns`, and that of drawn ones.
    fn add_falls(&mut self, fall: ArrayView2<f32>, probabilities: ArrayView2<f32>, columns: &[usize], share: f64) {
        for ((fall, probabilities), &column) in fall.rows().into_iter().zip(probabilities.rows()).zip(columns) {
            self.loss += share * f64::from(fall[column]);
            self.kl += share * f64::from(probabilities.dot(&fall));
        }
    }
}

impl RankOne {
    fn new(
        head: &Head,
        (profile, gate): (&Array1<f32>, &Array1<f32>),
        words: &WordGates,
        states: &States,
        before: &[Prediction],
    ) -> Result<Self, Error> {
        const BLOCK: usize = 512;
        let is_moved = |id: &usize| profile[*id] > 0.0 || words.tokens.binary_search(id).is_ok();
        // Token 0 stands in the last place; its column is overwritten with the rest.
        let ids: Vec<_> = (0..profile.len()).filter(is_moved).chain([0]).collect();
        let (mut weights, rest) = (profile.select(Axis(0), &ids), ids.len() - 1);
        weights[rest] = 0.0;
        let column = |id: usize| ids[..rest].binary_search(&id).unwrap_or(rest);
        let on_device = |values| host::tensor(values, &head.device());
        let (mut blocks, mut slopes, positions) = (Vec::new(), [Cost::default(); 2], before.len() as f64);
        let hidden = states.clean.axis_chunks_iter(Axis(0), BLOCK);
        for ((hidden, targets), before) in hidden.zip(states.targets.chunks(BLOCK)).zip(before.chunks(BLOCK)) {
            let uncapped = head.clone().with_cap(None).logits_of(on_device(hidden.to_owned()), &ids)?;
            let mut log_probabilities = host::download(&uncapped)?.view().to_owned();
            lump(&mut log_probabilities, head, before);
            let (gates, probabilities) = (hidden.dot(gate), log_probabilities.exp());
            let word_fall = (!words.tokens.is_empty()).then(|| words.fall(hidden, ids.len(), column));
            let columns: Vec<_> = targets.iter().map(|&target| column(target as usize)).collect();
            for (slope, fall) in
                slopes.iter_mut().zip([&outer(gates.view(), weights.view())].into_iter().chain(&word_fall))
            {
                slope.add_falls(fall.view(), probabilities.view(), &columns, positions.recip());
            }
            let is_true =
                || Array2::from_shape_fn(probabilities.dim(), |(row, column)| f32::from(columns[row] == column));
            blocks.push(Block {
                uncapped: head.cap().map(|_| [uncapped, on_device(is_true())]),
                log_probabilities: on_device(log_probabilities),
                gates,
                word_fall: word_fall.map(on_device),
            });
        }
        Ok(Self { blocks, weights, slopes, cap: head.cap(), positions })
    }

    fn fall(&self, block: &Block, term: Term) -> Option<Tensor<2>> {
        let device = block.log_probabilities.device();
        match term {
            Term::Profile => Some(host::tensor(outer(block.gates.view(), self.weights.view()), &device)),
            Term::Words => block.word_fall.clone(),
        }
    }

    /// The cost of each of some `strengths` of the `swept` term, beside the other term at `other_strength`.
    fn costs(
        &self,
        swept: Term,
        strengths: &[f64],
        other_strength: f64,
        report: &mut dyn FnMut(usize, usize) -> Result<(), Error>,
    ) -> Result<Vec<Cost>, Error> {
        let other = if swept == Term::Profile { Term::Words } else { Term::Profile };
        let mut sums = Vec::new();
        for block in &self.blocks {
            report(sums.len(), self.blocks.len())?;
            let fall = self.fall(block, swept).expect("only a term that exists is swept");
            let fixed = (other_strength != 0.0).then(|| self.fall(block, other)).flatten();
            let lowered = |logits: &Tensor<2>| {
                fixed.iter().fold(logits.clone(), |logits, fall| logits - fall.clone() * other_strength)
            };
            sums.push(match &block.uncapped {
                None => swept_log_sum_exp(&lowered(&block.log_probabilities), &fall, strengths, None),
                Some([logits, is_true]) => {
                    let [before, probabilities] =
                        [soft_cap(logits.clone(), self.cap), block.log_probabilities.clone().exp()];
                    let lowered = lowered(logits);
                    let costs = |&strength: &f64| {
                        let fall = before.clone() - soft_cap(lowered.clone() - fall.clone() * strength, self.cap);
                        let total = log_sum_exp(block.log_probabilities.clone() - fall.clone());
                        [is_true, &probabilities]
                            .map(|weights| (fall.clone() * weights.clone()).sum_dim(1) + total.clone())
                    };
                    Tensor::cat(strengths.iter().flat_map(costs).collect(), 1)
                }
            });
        }
        let means = host::download(&Tensor::cat(sums, 0))?.view().mapv(f64::from).sum_axis(Axis(0)) / self.positions;
        let [slope, other_slope] = [swept, other].map(|term| self.slopes[term as usize]);
        let cost = |(place, &strength): (usize, &f64)| match self.cap {
            Some(_) => Cost { loss: means[2 * place], kl: means[2 * place + 1] },
            None => Cost {
                loss: strength * slope.loss + other_strength * other_slope.loss + means[place],
                kl: strength * slope.kl + other_strength * other_slope.kl + means[place],
            },
        };
        finite(strengths.iter().enumerate().map(cost).collect())
    }
}

impl<'a> Costs<'a> {
    pub(crate) fn new(
        head: &'a Head,
        shift: &'a Shift,
        words: &WordGates,
        states: &'a States,
        before: &[Prediction],
    ) -> Result<Self, Error> {
        match shift {
            Shift::RankOne { profile, gate } => {
                RankOne::new(head, (profile, gate), words, states, before).map(Self::RankOne)
            }
            Shift::Paper { .. } => Ok(Self::Paper { head, shift, states, loss_before: mean_loss(before) }),
        }
    }

    /// The first of some `strengths` of the words' term at which it alone costs no more than `limit`.
    pub(crate) fn first_affordable(
        &self,
        strengths: &[f64],
        limit: f64,
        progress: &mut dyn Progress,
    ) -> Result<Option<f64>, Error> {
        let Self::RankOne(rule) = self else { return Ok(None) };
        // A GPU tries them all sooner than it could be asked twice.
        let is_cpu = device::is_cpu(&rule.blocks[0].log_probabilities.device());
        for some in strengths.chunks(if is_cpu { 1 } else { strengths.len().max(1) }) {
            let costs = rule.costs(Term::Words, some, 0.0, &mut |_, _| Ok(progress.update(Step::new(STAGE, 0, 1))?))?;
            if let Some(place) = costs.iter().position(|cost| cost.loss.max(cost.kl) <= limit) {
                return Ok(Some(some[place]));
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
        let report = &mut |done: usize, total: usize| {
            Ok(progress.update(Step::new(STAGE, round * total + done, rounds * total))?)
        };
        let (head, shift, states, loss_before) = match self {
            Self::RankOne(rule) => return rule.costs(Term::Profile, strengths, word_strength, report),
            Self::Paper { head, shift, states, loss_before } => (head, shift, states, loss_before),
        };
        let mut sums = Array1::<f64>::zeros(strengths.len());
        let blocks = states.clean.axis_chunks_iter(Axis(0), STEP_POSITIONS).zip(states.targets.chunks(STEP_POSITIONS));
        for (block, (hidden, targets)) in blocks.enumerate() {
            report(block * STEP_POSITIONS, states.targets.len())?;
            let (fall, fall_states) = shift.fall(hidden, head);
            let hidden = host::tensor(hidden.to_owned(), &head.device());
            let logits = Head::clone(head).with_cap(None).target_logits(&hidden, targets)?;
            sums += &head.sweep(&hidden, (&fall, &fall_states), strengths)?.sum_axis(Axis(0));
            for (logit, fall) in logits.into_iter().zip(fall.target_logits(&fall_states, targets)?) {
                let edited = |strength: &f64| head.capped(f64::from(logit) - strength * f64::from(fall));
                sums.iter_mut().zip(strengths).for_each(|(sum, strength)| *sum -= edited(strength));
            }
        }
        finite(
            sums.into_iter()
                .map(|sum| Cost { loss: sum / states.targets.len() as f64 - loss_before, kl: 0.0 })
                .collect(),
        )
    }
}

fn finite(costs: Vec<Cost>) -> Result<Vec<Cost>, Error> {
    let is_finite = costs.iter().all(|cost| (cost.loss + cost.kl).is_finite());
    if is_finite { Ok(costs) } else { Err(Error::NonFinite("edited logits")) }
}
