//! Qwen2, with biases on its queries, keys and values; Qwen3, with norms on each head's queries and keys; and the
//! mixtures of both.

use super::experts::Routing;
use super::heads::Headless;
use super::rotary::{Biases, Family, GATED, LLAMA, Layer, Sizes};
use super::windows;
use crate::Error;
use crate::config::{Config, MAX_LAYERS, MAX_WIDTH};
use crate::layers::{FeedForward, Mixture, SelfAttention, SharedExpert};
use crate::weights::Weights;

const QWEN: Family = Family { key_heads: Some(32), context: 32_768, ..LLAMA };
const USUAL_WINDOW: Option<usize> = Some(4096);

/// Each layer's window. `has_it` is given a layer and `max_window_layers`.
fn windows_of(config: &Config, layers: usize, has_it: fn(usize, usize) -> bool) -> Result<Vec<Option<usize>>, Error> {
    let Some(window) = windows::if_used(config, USUAL_WINDOW)? else { return Ok(vec![None; layers]) };
    let bound = config.integer("max_window_layers", Some(28), 0..=MAX_LAYERS)?;
    windows::by_layer(config, layers, Some(window), |layer| has_it(layer, bound))
}

fn qwen3_attention(layer: &mut Layer, biases: Biases, window: Option<usize>) -> SelfAttention {
    let attention = layer.attention(biases);
    SelfAttention { window, norms: layer.query_key_norms([layer.sizes.head_dim; 2]), ..attention }
}

pub(super) fn qwen2(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, QWEN)?;
    let neurons = sizes.neurons()?;
    let windows = windows_of(config, sizes.layers, |layer, first| layer >= first)?;
    sizes.decoder(weights, |layer| {
        let attention = SelfAttention { window: windows[layer.index], ..layer.attention(Biases::Inputs) };
        let mlp = layer.mlp(neurons, false);
        layer.block(attention, mlp)
    })
}

pub(super) fn qwen3(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, Family { head_dim: Some(128), ..QWEN })?;
    let neurons = sizes.neurons()?;
    let biases = Biases::read(config)?;
    let windows = windows_of(config, sizes.layers, |layer, first| layer >= first)?;
    sizes.decoder(weights, |layer| {
        let attention = qwen3_attention(layer, biases, windows[layer.index]);
        let mlp = layer.mlp(neurons, false);
        layer.block(attention, mlp)
    })
}

/// The MLPs of a mixture, some of whose layers may be plain.
struct Mlps {
    routing: Routing,
    expert_neurons: usize,
    shared_neurons: Option<usize>,
    plain_neurons: usize,
    plain_layers: Vec<u64>,
    /// Only each layer whose number, counted from 1, is a multiple of this has experts.
    step: usize,
}

impl Mlps {
    fn read(config: &Config, sizes: &Sizes, mut routing: Routing, usual_neurons: usize) -> Result<Self, Error> {
        routing.renormalises = config.flag("norm_topk_prob", false)?;
        Ok(Self {
            routing,
            expert_neurons: config.size_or("moe_intermediate_size", usual_neurons, MAX_WIDTH)?,
            shared_neurons: None,
            plain_neurons: sizes.neurons()?,
            plain_layers: config.list("mlp_only_layers", "layers", |layer| layer.as_u64())?.unwrap_or_default(),
            step: config.size_or("decoder_sparse_step", 1, MAX_LAYERS)?,
        })
    }

    fn declare(&self, layer: &mut Layer) -> FeedForward {
        if self.plain_layers.contains(&(layer.index as u64)) || !(layer.index + 1).is_multiple_of(self.step) {
            return layer.mlp(self.plain_neurons, false);
        }
        let routed = layer.mixture(self.routing, "mlp.gate", |layer, expert| {
            layer.gated(&format!("mlp.experts.{expert}"), GATED, self.expert_neurons, false)
        });
        let shared = self.shared_neurons.map(|neurons| SharedExpert {
            mlp: layer.gated("mlp.shared_expert", GATED, neurons, false),
            gate: layer.linear("mlp.shared_expert_gate", [layer.sizes.width, 1], false),
        });
        FeedForward::Routed(Mixture { shared, ..routed })
    }
}

pub(super) fn qwen2_moe(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, Family { key_heads: Some(16), ..QWEN })?;
    let mut mlps = Mlps::read(config, &sizes, Routing::read(config, "num_experts", [60, 4], sizes.layers)?, 1408)?;
    mlps.shared_neurons = Some(config.size_or("shared_expert_intermediate_size", 5632, MAX_WIDTH)?);
    let biases = if config.flag("qkv_bias", true)? { Biases::Inputs } else { Biases::None };
    let windows = windows_of(config, sizes.layers, |layer, end| layer % 2 == 0 && layer < end)?;
    sizes.decoder(weights, |layer| {
        let attention = SelfAttention { window: windows[layer.index], ..layer.attention(biases) };
        let mlp = mlps.declare(layer);
        layer.block(attention, mlp)
    })
}

pub(super) fn qwen3_moe(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, Family { key_heads: Some(4), ..QWEN })?;
    let routing = Routing::read(config, config.spelling("num_experts", "num_local_experts"), [128, 8], sizes.layers)?;
    let mlps = Mlps::read(config, &sizes, routing, 768)?;
    let biases = Biases::read(config)?;
    let window = windows::if_used(config, USUAL_WINDOW)?;
    sizes.decoder(weights, |layer| {
        let attention = qwen3_attention(layer, biases, window);
        let mlp = mlps.declare(layer);
        layer.block(attention, mlp)
    })
}
