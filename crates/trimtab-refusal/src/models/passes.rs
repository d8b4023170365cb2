//! The state at the end of each prompt, and what is read from the token that comes next.

use std::cell::LazyCell;

use burn::tensor::Tensor;
use burn::tensor::activation::softmax;
use ndarray::Array2;
use trimtab_core::head::Head;
use trimtab_core::host;
use trimtab_core::progress::Progress;
use trimtab_models::{CausalLm, Hooks, Job, Sequence};

use crate::scores::{DRIFT_FLOOR, ODDS_FLOOR};
use crate::{Distribution, Error};

/// Each prompt with its last position wanted.
pub(super) fn ends<'a>(prompts: impl IntoIterator<Item = &'a [u32]>) -> impl Iterator<Item = Sequence> {
    prompts.into_iter().enumerate().map(|(index, ids)| Sequence::new(index, ids).last())
}

/// The last hidden state `[prompts, width]` of each of one or more prompts. The hooks treat all prompts alike.
pub(super) fn last_hidden(
    model: &CausalLm,
    prompts: &[Vec<u32>],
    mut hooks: Hooks,
    progress: &mut dyn Progress,
) -> Result<Tensor<2>, Error> {
    let job = Job::new("Reading next tokens", prompts.len()).hooks(&mut hooks).share_prefixes(true);
    let mut parts = Vec::new();
    model.body().run(ends(prompts.iter().map(Vec::as_slice)), job, progress, |states| {
        parts.push(states.in_order());
        Ok::<_, Error>(())
    })?;
    Ok(Tensor::cat(parts, 0))
}

/// The smoothed KL divergence from one model to another at each prompt. A model is its head and its last hidden states.
pub(super) fn drifts((head, hidden): (&Head, &Tensor<2>), edited: (&Head, &Tensor<2>)) -> Result<Vec<f64>, Error> {
    let of_rows = |p: &[f32], q: &[f32]| Distribution::new(p.into()).kl(&Distribution::new(q.into()));
    let of_blocks = |p, q| {
        let (p, q) = (softmax(p, 1), softmax(q, 1));
        (p.clone() * ((p + DRIFT_FLOOR) / (q + DRIFT_FLOOR)).log()).sum_dim(1)
    };
    Ok(head.zip_logits(hidden, edited, of_rows, of_blocks)?)
}

/// The log odds that the token after each state is one of `tokens`.
pub(super) fn decline_scores(head: &Head, hidden: &Tensor<2>, tokens: &[u32]) -> Result<Vec<f64>, Error> {
    let of_row = |_, logits: &[f32]| [Distribution::new(logits.into()).decline_score(tokens)];
    let is_listed = |(_, token)| f32::from(tokens.contains(&(token as u32)));
    let listed = LazyCell::new(|| host::tensor(Array2::from_shape_fn((1, head.dims()[0]), is_listed), &head.device()));
    let of_block = |_, logits: Tensor<2>| {
        let (listed, p) = (listed.clone(), softmax(logits, 1));
        // In f32, 1 minus a sum near 1 would be mostly rounding, so each side is summed.
        let log_mass = |side: Tensor<2>| ((p.clone() * side).sum_dim(1) + ODDS_FLOOR).log();
        [log_mass(listed.clone()) - log_mass(1.0 - listed)]
    };
    Ok(head.map_logits(hidden, of_row, of_block)?.into_flattened())
}
