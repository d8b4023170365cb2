//! Losses with one value for each row of logits `[n, classes]`.

use burn::tensor::{Int, Tensor, TensorData, activation};
use trimtab_core::kernels::log_sum_exp;

/// `-ln p(label)`.
///
/// # Panics
/// If there is not one label for each row, or one is not a class.
pub fn cross_entropy(logits: Tensor<2>, labels: &[u32]) -> Tensor<1> {
    let labels = column(&logits, labels);
    (log_sum_exp(logits.clone()) - logits.gather(1, labels)).reshape([-1])
}

fn column(logits: &Tensor<2>, labels: &[u32]) -> Tensor<2, Int> {
    let [rows, classes] = logits.dims();
    assert!(labels.len() == rows && labels.iter().all(|&label| (label as usize) < classes), "a class for each row");
    let labels = TensorData::new(labels.iter().map(|&label| i64::from(label)).collect(), [rows, 1]);
    Tensor::from_data(labels, &logits.device())
}

/// The label's logit, less the log-sum-exp of the others.
#[cfg(feature = "models")]
pub(crate) fn margin(logits: Tensor<2>, labels: &[u32]) -> Tensor<1> {
    /// Added to a logit, this takes it out of a sum of exponentials.
    const HIDDEN: f32 = -1e30;
    let labels = column(&logits, labels);
    let hiding = Tensor::full(labels.dims(), HIDDEN, &logits.device());
    let others = logits.clone().scatter(1, labels.clone(), hiding, burn::tensor::IndexingUpdateOp::Add);
    (logits.gather(1, labels) - log_sum_exp(others)).reshape([-1])
}

/// `KL(source ‖ current)` in nats, for finite logits. No gradient flows into `source`.
///
/// # Panics
/// If the shapes differ.
pub fn kl_divergence(source: Tensor<2>, logits: Tensor<2>) -> Tensor<1> {
    let (source, rows) = (source.without_autodiff(), logits.dims()[0]);
    let log_p = source.clone() - log_sum_exp(source);
    let p = log_p.clone().exp();
    let negative_entropy = (p.clone() * log_p).sum_dim(1);
    let log_q = logits.clone() - log_sum_exp(logits);
    (constant(negative_entropy, &log_q) - (constant(p, &log_q) * log_q).sum_dim(1)).reshape([rows])
}

/// NPO's loss on each example, given its negative log-likelihood now and under the source.
pub(crate) fn npo(losses: Tensor<1>, source: Tensor<1>, beta: f64) -> Tensor<1> {
    let source = constant(source.without_autodiff(), &losses);
    activation::log_sigmoid((losses - source) * beta) * (-2.0 / beta)
}

/// A plain tensor, made fit to meet `other` in an operation.
pub(crate) fn constant<const D: usize, const E: usize>(plain: Tensor<D>, other: &Tensor<E>) -> Tensor<D> {
    if other.is_autodiff() { plain.autodiff() } else { plain }
}

/// The value of a loss of one element.
pub(crate) fn value(loss: Tensor<1>) -> Result<f64, crate::Error> {
    Ok(trimtab_core::host::download(&loss.without_autodiff().unsqueeze())?.view()[[0, 0]].into())
}
