//! What is read from one position's logits.

use ndarray::ArrayView1;

use crate::kernels;

/// The index and value of the largest logit; on a tie, the first.
pub fn top(logits: &[f32]) -> (u32, f32) {
    let (place, logit) = kernels::largest(logits);
    (place as u32, logit)
}

/// `ln Σ exp(logit)`. It is not finite if a logit is NaN or infinitely large.
pub fn log_normalizer(logits: &[f32]) -> f32 {
    kernels::log_sum_exp_of(logits)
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
