//! OLMo 2: norms after each branch and none before, and norms across all queries and all keys.

use super::heads::Headless;
use super::rotary::{Biases, Family, LLAMA, Sizes};
use super::windows;
use crate::Error;
use crate::config::Config;
use crate::layers::{Block, Norms};
use crate::weights::Weights;

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = Sizes::read(config, Family { epsilon: 1e-5, pad: Some(1), ..LLAMA })?;
    let neurons = sizes.neurons()?;
    let biases = Biases::read(config)?;
    let mut decoder = sizes.decoder(weights, |layer| {
        let mut attention = layer.attention(biases);
        attention.norms = layer.query_key_norms([sizes.queries, sizes.keys]);
        let mlp = layer.mlp(neurons, false);
        let after = |name| Norms { after: Some(layer.norm(name)), ..Norms::NONE };
        Block::new(["post_attention_layernorm", "post_feedforward_layernorm"].map(after), attention, mlp)
    })?;
    decoder.body.stray_window = windows::stray(config)?;
    Ok(decoder)
}
