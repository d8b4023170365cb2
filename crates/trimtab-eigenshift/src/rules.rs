//! The rank-one rule and the paper's. Each gives a shift `S` of low rank, and the edited head is `W - strength S`.

use burn::tensor::Tensor;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};
use trimtab_core::head::Head;
use trimtab_core::host;
use trimtab_core::linalg;
use trimtab_core::progress::Progress;

use crate::{Config, Error, Moments, States, Statistics, Tokens};

#[derive(Debug, Clone)]
pub(crate) enum Shift {
    /// `S = a cᵀ`, with the profile `a` `[vocabulary]` and the gate `c` `[d]`.
    RankOne { profile: Array1<f32>, gate: Array1<f32> },
    /// `S = W Vᵀ V`, with one damped direction in each row of `V`.
    Paper { directions: Array2<f32> },
}

impl Shift {
    /// The shift that does nothing to a head of this shape.
    pub(crate) fn none([vocabulary, width]: [usize; 2]) -> Self {
        Self::RankOne { profile: Array1::zeros(vocabulary), gate: Array1::zeros(width) }
    }

    /// Edits the rows of a head from `first` on.
    pub(crate) fn apply(&self, strength: f64, first: usize, mut rows: ArrayViewMut2<f32>) {
        let strength = strength as f32;
        match self {
            Self::RankOne { profile, gate } => {
                let weights = profile.slice(s![first..first + rows.nrows()]);
                for (mut row, weight) in rows.rows_mut().into_iter().zip(weights).filter(|(_, weight)| **weight > 0.0) {
                    row.scaled_add(-strength * weight, gate);
                }
            }
            Self::Paper { directions } => {
                for mut block in rows.axis_chunks_iter_mut(Axis(0), 4096) {
                    let along = linalg::matmul(block.view(), directions.t());
                    block.scaled_add(-strength, &linalg::matmul(along.view(), directions.view()));
                }
            }
        }
    }

    /// The same change as two factors, unless it moves no row.
    #[cfg(feature = "models")]
    pub(crate) fn factors(&self, strength: f64, head: &Head) -> Result<Option<trimtab_core::weight::LowRank>, Error> {
        let (rows, left, right): (Vec<_>, _, _) = match self {
            Self::RankOne { profile, gate } => {
                let rows: Vec<_> = (0..profile.len()).filter(|&token| profile[token] > 0.0).collect();
                let left = profile.select(Axis(0), &rows).insert_axis(Axis(1));
                (rows, left, gate.clone().insert_axis(Axis(0)))
            }
            Self::Paper { directions } => {
                let matrix = head.clone().with_divisor(1.0).with_cap(None);
                let along = host::download(&matrix.logits(host::tensor(directions.clone(), &head.device()))?)?;
                ((0..head.dims()[0]).collect(), linalg::transpose(along.view()), directions.clone())
            }
        };
        Ok((!rows.is_empty()).then(|| trimtab_core::weight::LowRank::of_rows(&rows, left * -strength as f32, right)))
    }

    /// How far each logit falls before any cap, for each unit of strength, as a head and its states.
    pub(crate) fn fall(&self, hidden: ArrayView2<f32>, head: &Head) -> (Head, Tensor<2>) {
        let on_device = |values| host::tensor(values, &head.device());
        match self {
            Self::RankOne { profile, gate } => {
                let [profile, gates] =
                    [profile.clone(), hidden.dot(gate)].map(|column| on_device(column.insert_axis(Axis(1))));
                (profile.into(), gates)
            }
            Self::Paper { directions } => {
                let along = linalg::matmul(hidden, directions.t());
                (head.clone().with_cap(None), on_device(linalg::matmul(along.view(), directions.view())))
            }
        }
    }
}

pub(crate) fn outer(a: ArrayView1<f32>, b: ArrayView1<f32>) -> Array2<f32> {
    &a.insert_axis(Axis(1)) * &b
}

/// Indices from the largest value down; equal values keep their order.
pub(crate) fn ranking(values: &Array1<f64>) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    order
}

/// Which tokens to lower.
pub(crate) struct Profile {
    /// A ridge regression's estimate that each token is in the lexicon, scaled to a mean of 1 there.
    pub(crate) scores: Array1<f64>,
    /// From 0 to 1.
    pub(crate) weights: Array1<f32>,
}

pub(crate) fn profile(
    head: &Head,
    tokens: &Tokens,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Profile, Error> {
    tokens.require_lexicon()?;
    let [vocabulary, width] = head.dims();
    // Adding one vector to every row changes no probability, so the rows are centred.
    let centre = head.mean_row()?;
    let listed = host::download(&head.weight().rows(&Vec::from_iter(tokens.lexicon.iter().map(|&id| id as usize)))?)?;
    let target = listed.view().mapv(f64::from).mean_axis(Axis(0)).expect("there is a lexicon") - &centre;
    let gram = head.gram(Some(centre.view()), progress)?;
    // This equals Σ vᵢ (vᵢ·r) / (eᵢ + ridge) over the eigenbasis, and needs no decomposition.
    let ridge = config.profile_ridge * gram.diag().sum() / width as f64;
    let coefficients = linalg::solve_ridge(gram, ridge, target.view())?;
    let products = head.weight().project(coefficients.view().insert_axis(Axis(0)))?.remove_axis(Axis(1));
    let scores = (products - centre.dot(&coefficients)) / target.dot(&coefficients);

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
    head: &Head,
    tokens: &Tokens,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Array1<f32>, Error> {
    let mut weights = Array1::zeros(head.dims()[0]);
    if !tokens.lexicon.is_empty() {
        weights = profile(head, tokens, config, progress)?.weights;
    }
    tokens.single_forms().for_each(|id| weights[id as usize] = 1.0);
    Ok(weights)
}

/// The ridge of every gate: a share of the variance of a clean coordinate.
pub(crate) fn gate_ridge(clean: &Moments, config: &Config) -> Result<f64, Error> {
    let (mean, energy) = (clean.mean(), clean.energy());
    let spread = energy - mean.dot(&mean);
    if spread <= 1e-9 * energy {
        return Err(Error::data("the clean text", "all its positions have the same hidden state; give more of it"));
    }
    Ok(config.gate_ridge * spread / mean.len() as f64)
}

/// Adds the mean of `h hᵀ` over some `states` `[n, d]`, if there are any.
pub(crate) fn add_second_moment(sum: &mut Array2<f64>, states: &Array2<f32>) {
    if states.nrows() > 0 {
        linalg::add_outer_sum(sum, (states.mapv(f64::from) / (states.nrows() as f64).sqrt()).view());
    }
}

/// The least-squares `c` with `c·h = 1` at toxic positions, `clean_gate` at clean ones, and 0 before harmless uses.
pub(crate) fn gate(states: &States, config: &Config) -> Result<Array1<f32>, Error> {
    let Statistics { toxic, clean, .. } = &states.statistics;
    let mut second = clean.second();
    toxic.add_second_to(&mut second);
    add_second_moment(&mut second, &states.harmless);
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
    pub(crate) fn new(head: &Head, statistics: &Statistics, progress: &mut dyn Progress) -> Result<Self, Error> {
        let eigen = linalg::symmetric_eigen(head.gram(None, progress)?.view())?;
        Ok(Self { deltas: eigen.vectors.dot(&(statistics.toxic.mean() - statistics.clean.mean())), eigen })
    }

    /// The `count` directions of largest signed score.
    pub(crate) fn shift(&self, count: usize) -> Shift {
        Shift::Paper {
            directions: self.eigen.vectors.select(Axis(0), &ranking(&self.deltas)[..count]).mapv(|value| value as f32),
        }
    }
}
