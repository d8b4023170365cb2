//! Llama, which SmolLM2 is too, and Mistral, which adds a sliding window.

use super::heads::Headless;
use super::rotary::{Biases, Family, LLAMA, Sizes};
use super::windows;
use crate::Error;
use crate::config::Config;
use crate::layers::SelfAttention;
use crate::weights::Weights;

pub(super) fn llama(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, LLAMA)?;
    let neurons = sizes.neurons()?;
    let biases = Biases::read(config)?;
    let mlp_bias = config.flag("mlp_bias", false)?;
    let mut decoder = sizes.decoder(weights, |layer| {
        let attention = layer.attention(biases);
        let mlp = layer.mlp(neurons, mlp_bias);
        layer.block(attention, mlp)
    })?;
    decoder.body.stray_window = windows::stray(config)?;
    Ok(decoder)
}

pub(super) fn mistral(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, Family { key_heads: Some(8), context: 131_072, ..LLAMA })?;
    let neurons = sizes.neurons()?;
    let windows = windows::by_layer(config, sizes.layers, windows::size(config, Some(4096))?, |_| true)?;
    sizes.decoder(weights, |layer| {
        let attention = SelfAttention { window: windows[layer.index], ..layer.attention(Biases::None) };
        let mlp = layer.mlp(neurons, false);
        layer.block(attention, mlp)
    })
}
