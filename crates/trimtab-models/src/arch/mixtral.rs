//! Mixtral: Mistral with routed experts.

use super::experts::Routing;
use super::heads::Headless;
use super::rope::RopeKeys;
use super::rotary::{Biases, Family, LLAMA, Sizes};
use super::windows;
use crate::Error;
use crate::config::Config;
use crate::layers::{FeedForward, SelfAttention};
use crate::weights::Weights;

const MIXTRAL: Family =
    Family { key_heads: Some(8), context: 131_072, epsilon: 1e-5, rope: RopeKeys::with_base(1e6), ..LLAMA };

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, MIXTRAL)?;
    let neurons = sizes.neurons()?;
    let routing = Routing::read(config, config.spelling("num_local_experts", "num_experts"), [8, 2], sizes.layers)?;
    let window = windows::size(config, None)?;
    sizes.decoder(weights, |layer| {
        let attention = SelfAttention { window, ..layer.attention(Biases::None) };
        let mixture = layer.mixture(routing, "block_sparse_moe.gate", |layer, expert| {
            layer.gated(&format!("block_sparse_moe.experts.{expert}"), ["w1", "w3", "w2"], neurons, false)
        });
        layer.block(attention, FeedForward::Routed(mixture))
    })
}
