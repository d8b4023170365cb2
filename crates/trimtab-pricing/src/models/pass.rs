//! One backward pass over a batch, which leaves what each MLP output matrix `W` saw at each token: its input `x`, and the
//! derivative `δ` of the summed loss by its output. The gradient by `W` is `Σ δ xᵀ`, so its inner product with a matrix `G`
//! is `Σ δ · G x`. That sum splits by token, so no text needs a gradient of its own, and no weight needs one at all.

use std::cell::RefCell;

use trimtab_core::burn::tensor::Tensor;
use trimtab_core::host::{self, download, select_rows};
use trimtab_core::kernels::log_sum_exp;
use trimtab_models::{Batch, CausalLm, Hooks, Pass, Site};

use super::texts::Encoded;
use crate::Error;

/// What one matrix saw. An expert sees only the tokens that go to it.
pub(super) struct Trace {
    /// The matrix's place among those that are watched.
    pub(super) matrix: usize,
    /// `[tokens, inputs]`.
    pub(super) inputs: Tensor<2>,
    /// `[tokens, outputs]`.
    pub(super) derivatives: Tensor<2>,
    /// Each token's text, by its place in the batch.
    pub(super) owners: Vec<usize>,
}

/// A model with autodiff, and the sites on both sides of each watched matrix.
pub(super) struct Watched {
    model: CausalLm,
    pub(super) sites: Vec<[Site; 2]>,
}

impl Watched {
    /// Watches the MLP output matrices from block `first` on.
    pub(super) fn new(
        model: &CausalLm,
        first: usize,
    ) -> Result<(Self, Vec<trimtab_core::burn::module::ParamId>), Error> {
        let (mut sites, mut ids) = (Vec::new(), Vec::new());
        for (id, input) in model.body().mlp_output_sites() {
            let output = match input {
                Site::MlpActivations(layer) if layer >= first => Site::MlpProduct(layer),
                Site::ExpertActivations(layer, expert) if layer >= first => Site::ExpertProduct(layer, expert),
                _ => continue,
            };
            sites.push([input, output]);
            ids.push(id);
        }
        Ok((Self { model: model.training(&[], 0)?, sites }, ids))
    }

    /// Each text's summed loss, and the traces.
    pub(super) fn run(&self, texts: &[&Encoded]) -> Result<(Vec<f64>, Vec<Trace>), Error> {
        // The last token predicts nothing, and so bears on no loss.
        let batch = Batch::new(&texts.iter().map(|text| &text.ids[..text.ids.len() - 1]).collect::<Vec<_>>())?;
        let (inputs, probes) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let mut hooks = Hooks::new();
        for (matrix, &[input, output]) in self.sites.iter().enumerate() {
            let (inputs, probes) = (&inputs, &probes);
            hooks = hooks.read(input, move |x, batch| {
                let owners =
                    batch.indices().iter().zip(batch.lengths()).flat_map(|(&text, &tokens)| vec![text; tokens]);
                inputs.borrow_mut().push((matrix, x.clone().without_autodiff(), owners.collect()));
            });
            // The derivative by zeros that are added to an output is the derivative by that output.
            hooks = hooks.replace(output, move |product, _| {
                let probe = Tensor::zeros(product.dims(), &product.device()).autodiff().require_grad();
                probes.borrow_mut().push(probe.clone());
                product + probe
            });
        }
        let hidden = self.model.body().forward(&batch, Pass::new().hooks(&mut hooks))?;
        drop(hooks);

        let rows = batch.ranges().zip(texts).flat_map(|(rows, text)| rows.end - text.scored..rows.end);
        let logits = self.model.head().logits(select_rows(hidden, rows))?;
        let targets = texts.iter().flat_map(|text| &text.ids[text.ids.len() - text.scored..]).map(|&id| id as usize);
        let targets = host::indices(targets, &logits.device()).unsqueeze_dim(1);
        let losses = log_sum_exp(logits.clone()) - logits.gather(1, targets);
        let by_token = download(&losses)?;
        let gradients = losses.sum().backward();

        let mut by_token = by_token.view().into_iter().map(|&loss| f64::from(loss));
        let losses = texts.iter().map(|text| by_token.by_ref().take(text.scored).sum()).collect();
        let trace = |((matrix, inputs, owners), probe): (_, Tensor<2>)| {
            Some(Trace { matrix, inputs, derivatives: probe.grad(&gradients)?, owners })
        };
        Ok((losses, inputs.take().into_iter().zip(probes.take()).flat_map(trace).collect()))
    }
}
