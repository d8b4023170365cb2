//! Next-token distributions from hidden states `[n, d]` and an output matrix, the head, `[vocabulary, d]`.
//!
//! The logits `hidden headᵀ` are computed a tile at a time and never held whole. Sums over tiles are in f64.

use burn::tensor::Tensor;
use ndarray::{ArrayView1, ArrayView2};

use crate::host::Matrix;
use crate::kernels::{linear, log_sum_exp};

/// Tokens in a tile. With a thousand positions a tile is 8 MB, which stays in the last-level cache.
const TILE_TOKENS: usize = 2048;
const TILE_POSITIONS: usize = 2048;

/// The rows of `matrix` in blocks of `size`, each with its first row's index.
pub fn row_blocks(matrix: &Tensor<2>, size: usize) -> impl Iterator<Item = (usize, Tensor<2>)> {
    let rows = matrix.dims()[0];
    (0..rows).step_by(size).map(move |start| (start, matrix.clone().narrow(0, start, size.min(rows - start))))
}

/// The index and value of the largest logit; on a tie, the first.
pub fn top<'a>(logits: impl IntoIterator<Item = &'a f32>) -> (u32, f32) {
    (0..).zip(logits).fold((0, f32::NEG_INFINITY), |best, (id, &x)| if x > best.1 { (id, x) } else { best })
}

/// `ln(exp(a) + exp(b))`.
fn log_add(a: f64, b: f64) -> f64 {
    if a == f64::NEG_INFINITY { b } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// For each position, `ln Σ exp(logit)` over the vocabulary. `visit` sees each tile of logits on the way, with
/// the indices of its first position and first token.
pub fn log_normalizers(
    hidden: &Tensor<2>,
    head: &Tensor<2>,
    mut visit: impl FnMut(usize, usize, ArrayView2<f32>),
) -> Vec<f64> {
    let mut totals = vec![f64::NEG_INFINITY; hidden.dims()[0]];
    for (position, hidden) in row_blocks(&hidden.clone().without_autodiff(), TILE_POSITIONS) {
        for (token, head) in row_blocks(&head.clone().without_autodiff(), TILE_TOKENS) {
            let logits = linear(hidden.clone(), head, None);
            visit(position, token, Matrix::new(&logits).view());
            for (total, &part) in totals[position..].iter_mut().zip(Matrix::new(&log_sum_exp(logits)).view()) {
                *total = log_add(*total, part.into());
            }
        }
    }
    totals
}

/// The prediction of one target token.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Prediction {
    /// The natural log of the target's probability.
    pub log_probability: f64,
    /// `ln Σ exp(logit)` at its position.
    pub log_normalizer: f64,
}

/// How each position predicts its target. A target outside the vocabulary gets NaN.
///
/// # Panics
/// If there is not one target for each position.
pub fn predict(hidden: &Tensor<2>, head: &Tensor<2>, targets: &[u32]) -> Vec<Prediction> {
    assert_eq!(hidden.dims()[0], targets.len(), "one target for each position");
    let mut logits = vec![f64::NAN; targets.len()];
    let totals = log_normalizers(hidden, head, |position, token, tile| {
        for (row, tile) in (position..).zip(tile.rows()) {
            if let Some(&logit) = (targets[row] as usize).checked_sub(token).and_then(|column| tile.get(column)) {
                logits[row] = logit.into();
            }
        }
    });
    let prediction = |(logit, total): (f64, f64)| Prediction { log_probability: logit - total, log_normalizer: total };
    logits.into_iter().zip(totals).map(prediction).collect()
}

/// `KL(p ‖ q)` in nats, in f64, between the distributions that two vectors of raw logits give.
///
/// A token of zero probability under `p` adds nothing, even where `q` rules it out too. The result is never
/// negative, and NaN only if a logit is.
///
/// # Panics
/// If the lengths differ.
pub fn kl_divergence(p: ArrayView1<f32>, q: ArrayView1<f32>) -> f64 {
    assert_eq!(p.len(), q.len(), "logits over the same vocabulary");
    let top = |logits: ArrayView1<f32>| f64::from(logits.fold(f32::NEG_INFINITY, |top, &logit| top.max(logit)));
    let (top_p, top_q) = (top(p), top(q));
    let (mut total_p, mut total_q, mut gap) = (0.0, 0.0, 0.0);
    for (&p, &q) in p.iter().zip(q) {
        let (p, q) = (f64::from(p) - top_p, f64::from(q) - top_q);
        let weight = p.exp();
        total_p += weight;
        total_q += q.exp();
        if weight > 0.0 {
            gap += weight * (p - q);
        }
    }
    let kl: f64 = gap / total_p + (total_q / total_p).ln();
    // Not `max`, which would turn NaN into 0.
    if kl < 0.0 { 0.0 } else { kl }
}
