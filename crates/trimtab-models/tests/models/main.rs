//! Tests of the public API on tiny checkpoints. Expected values come from `transformers`, through the fixtures.
#![allow(clippy::unwrap_used)]

mod adapters;
mod devices;
mod driver;
mod edits;
mod loading;
mod parity;
mod placement;
mod reports;
mod running;
mod variants;
#[cfg(feature = "images")]
mod vision;
mod writing;

use burn::tensor::Tensor;
use trimtab_core::{device, progress::Silent};
use trimtab_models::{Batch, CausalLm, Error, LoadOptions, Pass, TextModel};

fn decoder(name: &str) -> CausalLm {
    CausalLm::load(&trimtab_fixtures::folder(name), &device::cpu()).unwrap()
}

fn with_options(name: &str, options: LoadOptions) -> CausalLm {
    CausalLm::load(&trimtab_fixtures::folder(name), options).unwrap()
}

fn load(folder: &str) -> Result<TextModel, Error> {
    TextModel::from_checkpoint(&trimtab_models::open(folder, &mut Silent)?, &device::cpu(), &mut Silent)
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// Either kind of model's logits.
fn logits(model: &TextModel, batch: &Batch, pass: Pass) -> Tensor<2> {
    let hidden = model.body().forward(batch, pass).unwrap();
    match model {
        TextModel::Causal(model) => model.logits(hidden),
        TextModel::Classifier(model) => model.logits(batch, hidden),
        _ => unreachable!("the fixtures are of these two kinds"),
    }
}

/// Forty tokens: past the fixtures' windows, and far enough for rope scaling to matter.
fn long() -> Vec<u32> {
    (0..40).map(|i| 10 + (i * 37) % 400).collect()
}

/// The logits of [`long`] under the checkpoint in `folder`.
fn fingerprint(folder: &str) -> Vec<f32> {
    values(logits(&load(folder).unwrap(), &Batch::new(&[long()]).unwrap(), Pass::new()))
}

fn all_names() -> impl Iterator<Item = &'static str> {
    trimtab_fixtures::DECODERS.into_iter().chain(trimtab_fixtures::CLASSIFIERS)
}
