//! The state at the end of each prompt, and the drift of the token that comes next.

use burn::tensor::Tensor;
use trimtab_core::head::Head;
use trimtab_core::progress::Progress;
use trimtab_models::{CausalLm, Hooks, Job, Sequence};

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
    Ok(head.zip_logits(hidden, edited, |p, q| Distribution::new(p.into()).kl(&Distribution::new(q.into())))?)
}
