//! Granite: Llama with four multipliers. Its mixture stores all experts of a layer in two tensors.

use super::experts::Routing;
use super::heads::Headless;
use super::rotary::{Biases, LLAMA, Layer, Sizes};
use super::windows;
use crate::Error;
use crate::config::Config;
use crate::layers::{Block, FeedForward, Mlp, SelfAttention};
use crate::weights::Weights;
use trimtab_core::weight::Layout;

pub(super) fn granite(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, LLAMA)?;
    let neurons = sizes.neurons()?;
    let bias = config.flag("mlp_bias", false)?;
    with_multipliers(config, weights, &sizes, |layer| layer.mlp(neurons, bias))
}

pub(super) fn granite_moe(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, LLAMA)?;
    let (width, neurons) = (sizes.width, sizes.neurons()?);
    let routing = Routing::read(config, "num_local_experts", [8, 2], sizes.layers)?;
    let expert = |layer: &mut Layer, index| {
        let layout = Layout::Stacked { index, count: routing.experts };
        let mut slice =
            |name, shape| layer.weights.linear(&format!("{}block_sparse_moe.{name}", layer.path), shape, false, layout);
        let inputs = vec![slice("input_linear", [width, 2 * neurons])];
        Mlp { inputs, down: slice("output_linear", [neurons, width]), activation: sizes.activation }
    };
    with_multipliers(config, weights, &sizes, |layer| {
        FeedForward::Routed(layer.mixture(routing, "block_sparse_moe.router.layer", expert))
    })
}

fn with_multipliers(
    config: &Config,
    weights: &mut Weights,
    sizes: &Sizes,
    mlp: impl Fn(&mut Layer) -> FeedForward,
) -> Result<Headless, Error> {
    let multiplier = |key| config.positive(key, Some(1.0)).map(|value| value as f32);
    let scale = multiplier("attention_multiplier")?;
    let branch_scale = multiplier("residual_multiplier")?;
    let biases = Biases::read(config)?;
    let mut decoder = sizes.decoder(weights, |layer| {
        let attention = SelfAttention { scale, ..layer.attention(biases) };
        let mlp = mlp(layer);
        Block { branch_scale, ..layer.block(attention, mlp) }
    })?;
    decoder.body.input_scale = multiplier("embedding_multiplier")?;
    decoder.body.stray_window = windows::stray(config)?;
    decoder.style.divisor = multiplier("logits_scaling")?;
    Ok(decoder)
}
