//! SmolLM3: Llama with some layers that have no positions, and may have a window.

use super::heads::Headless;
use super::rope::RopeKeys;
use super::rotary::{Biases, Family, LLAMA, Sizes};
use super::windows;
use crate::Error;
use crate::config::{Config, MAX_LAYERS};
use crate::layers::SelfAttention;
use crate::weights::Weights;

const SMOLLM3: Family = Family {
    key_heads: Some(4),
    context: 32_768,
    rope: RopeKeys::with_base(2e6),
    tied: true,
    pad: Some(128_004),
    ..LLAMA
};

/// Despite its name, the list has a 1 for each layer with a rope.
fn layers_with_rope(config: &Config, layers: usize) -> Result<Vec<bool>, Error> {
    const KEY: &str = "no_rope_layers";
    let interval = config.size_or("no_rope_layer_interval", 4, MAX_LAYERS)?;
    match config.list(KEY, "0 and 1", |has| has.as_u64().filter(|&has| has <= 1).map(|has| has == 1))? {
        Some(listed) if listed.len() >= layers => Ok(listed),
        Some(_) => Err(config.fault(KEY, "a list with 0 or 1 for each layer")),
        None => Ok((1..=layers).map(|number| !number.is_multiple_of(interval)).collect()),
    }
}

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, SMOLLM3)?;
    let neurons = sizes.neurons()?;
    let biases = Biases::read(config)?;
    let mlp_bias = config.flag("mlp_bias", false)?;
    let has_rope = layers_with_rope(config, sizes.layers)?;
    let uses_window = config.flag("use_sliding_window", false)?;
    let usually = |layer: usize| uses_window && !has_rope[layer];
    let windows = windows::by_layer(config, sizes.layers, windows::size(config, None)?, usually)?;
    sizes.decoder(weights, |layer| {
        let rope = has_rope[layer.index].then_some(0);
        let attention = SelfAttention { rope, window: windows[layer.index], ..layer.attention(biases) };
        let mlp = layer.mlp(neurons, mlp_bias);
        layer.block(attention, mlp)
    })
}
