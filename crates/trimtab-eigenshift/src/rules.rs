//! The rank-one rule and the paper's. Each gives a shift `S` of low rank, and the edited head is `W - strength S`.

use burn::tensor::Tensor;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};
use trimtab_core::progress::Progress;
use trimtab_core::{host, kernels, linalg};

use crate::{Config, Error, Moments, States, Statistics, Tokens};

#[derive(Debug, Clone)]
pub(crate) enum Shift {
    /// `S = a cᵀ`, with the profile `a` `[vocabulary]` and the gate `c` `[d]`.
    RankOne { profile: Array1<f32>, gate: Array1<f32> },
    /// `S = W Vᵀ V`, with one damped direction in each row of `V`.
    Paper { directions: Array2<f32> },
}

impl Shift {
    pub(crate) fn apply(&self, strength: f64, mut head: ArrayViewMut2<f32>) {
        let strength = strength as f32;
        match self {
            Self::RankOne { profile, gate } => {
                assert_eq!(head.dim(), (profile.len(), gate.len()), "the head that the edit was fitted on");
                for (mut row, weight) in head.rows_mut().into_iter().zip(profile).filter(|(_, weight)| **weight > 0.0) {
                    row.scaled_add(-strength * weight, gate);
                }
            }
            Self::Paper { directions } => {
                for mut block in head.axis_chunks_iter_mut(Axis(0), 4096) {
                    let along = linalg::matmul(block.view(), directions.t());
                    block.scaled_add(-strength, &linalg::matmul(along.view(), directions.view()));
                }
            }
        }
    }

    /// `hidden Sᵀ`: how far each logit falls for each unit of strength.
    pub(crate) fn logits(&self, hidden: ArrayView2<f32>, head: &Tensor<2>) -> Tensor<2> {
        match self {
            Self::RankOne { profile, gate } => {
                host::tensor(outer(hidden.dot(gate).view(), profile.view()), &head.device())
            }
            Self::Paper { directions } => {
                let damped = linalg::matmul(linalg::matmul(hidden, directions.t()).view(), directions.view());
                kernels::linear(host::tensor(damped, &head.device()), head.clone(), None)
            }
        }
    }
}

pub(crate) fn outer(a: ArrayView1<f32>, b: ArrayView1<f32>) -> Array2<f32> {
    &a.insert_axis(Axis(1)) * &b
}

/// `W v` in f64.
pub(crate) fn project(head: ArrayView2<f32>, vector: ArrayView1<f64>) -> Array1<f64> {
    head.rows().into_iter().map(|row| row.mapv(f64::from).dot(&vector)).collect()
}

/// Indices from the largest value down; equal values keep their order.
pub(crate) fn ranking(values: &Array1<f64>) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    order
}

fn mean_row<'a>(rows: impl ExactSizeIterator<Item = ArrayView1<'a, f32>>, width: usize) -> Array1<f64> {
    let (count, mut sum) = (rows.len(), Array1::zeros(width));
    rows.for_each(|row| sum.zip_mut_with(&row, |sum, &value| *sum += f64::from(value)));
    sum / count as f64
}

/// Which tokens to lower.
pub(crate) struct Profile {
    /// A ridge regression's estimate that each token is in the lexicon, scaled to a mean of 1 there.
    pub(crate) scores: Array1<f64>,
    /// From 0 to 1.
    pub(crate) weights: Array1<f32>,
}

pub(crate) fn profile(
    head: ArrayView2<f32>,
    tokens: &Tokens,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Profile, Error> {
    tokens.require_lexicon()?;
    let (vocabulary, width) = head.dim();
    // Adding one vector to every row changes no probability, so the rows are centred.
    let centre = mean_row(head.outer_iter(), width);
    let target = mean_row(tokens.lexicon.iter().map(|&id| head.row(id as usize)), width) - &centre;
    let gram = linalg::gram(head, Some(centre.view()), progress)?;
    // This equals Σ vᵢ (vᵢ·r) / (eᵢ + ridge) over the eigenbasis, and needs no decomposition.
    let ridge = config.profile_ridge * gram.diag().sum() / width as f64;
    let coefficients = linalg::solve_ridge(gram, ridge, target.view())?;
    let scores = (project(head, coefficients.view()) - centre.dot(&coefficients)) / target.dot(&coefficients);

    let reach = config.profile_tokens.min(if vocabulary < 32_000 { vocabulary / 50 } else { vocabulary - 1 });
    let threshold = scores[ranking(&scores)[reach]];
    if !threshold.is_finite() || threshold >= 1.0 {
        return Err(Error::UnrelatedWords);
    }
    let mut weights = scores.mapv(|score| ((score - threshold) / (1.0 - threshold)).clamp(0.0, 1.0) as f32);
    for (ids, weight) in [(&tokens.lexicon, 1.0), (&tokens.special, 0.0)] {
        ids.iter().filter(|&&id| (id as usize) < vocabulary).for_each(|&id| weights[id as usize] = weight);
    }
    Ok(Profile { scores, weights })
}

/// The weights of the whole-word rule: the profile's, and 1 for every form of one token.
pub(crate) fn whole_word_weights(
    head: ArrayView2<f32>,
    tokens: &Tokens,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Array1<f32>, Error> {
    let mut weights = Array1::zeros(head.nrows());
    if !tokens.lexicon.is_empty() {
        weights = profile(head, tokens, config, progress)?.weights;
    }
    tokens.single_forms().for_each(|id| weights[id as usize] = 1.0);
    Ok(weights)
}

/// The ridge of every gate: a share of the variance of a clean coordinate.
pub(crate) fn gate_ridge(clean: &Moments, config: &Config) -> Result<f64, Error> {
    let (mean, energy) = (clean.mean(), clean.second().diag().sum());
    let spread = energy - mean.dot(&mean);
    if spread <= 1e-9 * energy {
        return Err(Error::data("the clean text", "all its positions have the same hidden state; give more of it"));
    }
    Ok(config.gate_ridge * spread / mean.len() as f64)
}

/// The least-squares `c` with `c·h = 1` at toxic positions, `clean_gate` at clean ones, and 0 before harmless uses.
pub(crate) fn gate(states: &States, config: &Config) -> Result<Array1<f32>, Error> {
    let Statistics { toxic, clean, .. } = &states.statistics;
    let mut second = toxic.second() + clean.second();
    if let Some(harmless) = &states.harmless {
        second += &harmless.second();
    }
    let target = toxic.mean() + config.clean_gate * clean.mean();
    Ok(linalg::solve_ridge(second, gate_ridge(clean, config)?, target.view())?.mapv(|value| value as f32))
}

/// The head's right singular vectors, from the eigendecomposition of `WᵀW`, and the paper's score of each.
pub(crate) struct Basis {
    pub(crate) eigen: linalg::Eigen,
    /// `vᵢ·(mean toxic state - mean clean state)`. Its sign depends on that of `vᵢ`, which is only a convention.
    pub(crate) deltas: Array1<f64>,
}

impl Basis {
    pub(crate) fn new(
        head: ArrayView2<f32>,
        statistics: &Statistics,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let eigen = linalg::symmetric_eigen(linalg::gram(head, None, progress)?.view())?;
        Ok(Self { deltas: eigen.vectors.dot(&(statistics.toxic.mean() - statistics.clean.mean())), eigen })
    }

    /// The `count` directions of largest signed score.
    pub(crate) fn shift(&self, count: usize) -> Shift {
        Shift::Paper {
            directions: self.eigen.vectors.select(Axis(0), &ranking(&self.deltas)[..count]).mapv(|value| value as f32),
        }
    }
}
