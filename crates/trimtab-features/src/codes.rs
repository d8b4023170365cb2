//! Features, and what turns tokens into them.

use std::cmp::Ordering;

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;
use trimtab_core::linalg::matmul;

use crate::rows::{add_scaled, row};

/// With fewer than one value in this many not 0, adding up rows is quicker than a product.
const SPARSE_FROM: usize = 16;

/// The features of some tokens.
#[derive(Debug, Clone)]
pub enum Codes {
    /// `[tokens, features]`.
    Dense(Array2<f32>),
    /// For each token, the features that are not 0, with their values.
    Sparse(Vec<Vec<(usize, f32)>>),
}

impl Codes {
    /// Keeps of each row the `k` values that have the highest `rank`, the first of equals, unless `keep` makes one 0.
    pub(crate) fn top(
        values: ArrayView2<f32>,
        k: usize,
        rank: impl Fn(f32) -> f32 + Sync,
        keep: impl Fn(f32) -> f32 + Sync,
    ) -> Self {
        let of_token = |token: usize| {
            let row = values.row(token);
            let by_rank = |a: &(usize, f32), b: &(usize, f32)| -> Ordering {
                rank(b.1).total_cmp(&rank(a.1)).then(a.0.cmp(&b.0))
            };
            // The best so far, cut back to `k` whenever there are twice as many. Most values fail the first comparison.
            let (mut best, mut floor) = (Vec::with_capacity(2 * k), f32::NEG_INFINITY);
            for (feature, &value) in row.iter().enumerate() {
                if rank(value) > floor {
                    best.push((feature, value));
                    if best.len() == 2 * k {
                        floor = rank(best.select_nth_unstable_by(k - 1, by_rank).1.1);
                        best.truncate(k);
                    }
                }
            }
            if best.len() > k {
                best.select_nth_unstable_by(k - 1, by_rank);
            }
            best.into_iter()
                .take(k)
                .map(|(feature, value)| (feature, keep(value)))
                .filter(|(_, value)| *value != 0.0)
                .collect()
        };
        Self::Sparse((0..values.nrows()).into_par_iter().map(of_token).collect())
    }

    /// The form that suits how many of the values are 0.
    pub(crate) fn of(values: Array2<f32>) -> Self {
        if SPARSE_FROM * values.iter().filter(|&&value| value != 0.0).count() > values.len() {
            return Self::Dense(values);
        }
        let active = |row: ndarray::ArrayView1<f32>| {
            row.iter().copied().enumerate().filter(|(_, value)| *value != 0.0).collect()
        };
        Self::Sparse(values.rows().into_iter().map(active).collect())
    }

    /// Hands `take` each feature of a token with its value. Those that are 0 may be left out.
    pub fn for_each(&self, token: usize, mut take: impl FnMut(usize, f32)) {
        match self {
            Self::Dense(values) => {
                values.row(token).iter().enumerate().for_each(|(feature, &value)| take(feature, value))
            }
            Self::Sparse(tokens) => tokens[token].iter().for_each(|&(feature, value)| take(feature, value)),
        }
    }

    /// One feature's value at a token.
    pub fn get(&self, token: usize, feature: usize) -> f32 {
        match self {
            Self::Dense(values) => values[[token, feature]],
            Self::Sparse(tokens) => {
                tokens[token].iter().find(|(own, _)| *own == feature).map_or(0.0, |(_, value)| *value)
            }
        }
    }

    /// The product `[tokens, d]` with one row `[features, d]` for each feature.
    pub fn times(&self, rows: ArrayView2<f32>) -> Array2<f32> {
        match self {
            Self::Dense(values) => matmul(values.view(), rows),
            Self::Sparse(tokens) => {
                let (mut product, rows) = (Array2::zeros((tokens.len(), rows.ncols())), rows.as_standard_layout());
                let sums = product.as_slice_mut().expect("it is new").par_chunks_mut(rows.ncols().max(1));
                sums.zip(tokens).for_each(|(sum, active)| {
                    active.iter().for_each(|&(feature, value)| add_scaled(sum, value, row(rows.view(), feature)));
                });
                product
            }
        }
    }
}

/// Some tokens as a coder sees them.
#[derive(Debug, Clone)]
pub struct Coded {
    /// Their features.
    pub codes: Codes,
    /// The layer's output `[tokens, d]` as those rebuild it.
    pub rebuilt: Array2<f32>,
}

/// Something that splits a layer's output into features, and rebuilds it from them.
pub trait Coder {
    /// The number of features.
    fn width(&self) -> usize;

    /// Codes some tokens, given the layer's `neurons` `[tokens, neurons]` and its `output` `[tokens, d]`.
    fn code(&self, neurons: ArrayView2<f32>, output: ArrayView2<f32>) -> Coded;
}
