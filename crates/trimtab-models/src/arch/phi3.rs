//! Phi-3 and Phi-4: fused projections, partial rope, and LongRoPE.

use super::heads::Headless;
use super::rope::RopeKeys;
use super::rotary::{Family, LLAMA, Sizes};
use super::windows;
use crate::Error;
use crate::config::Config;
use crate::layers::{FeedForward, Mlp, SelfAttention};
use crate::weights::Weights;

const ROPE: RopeKeys = RopeKeys { share: Some(("partial_rotary_factor", 1.0)), is_longrope: true, ..LLAMA.rope };
const PHI3: Family = Family { context: 4096, epsilon: 1e-5, rope: ROPE, pad: Some(32_000), ..LLAMA };
/// Dropout, and keys that only the code beside the first releases read.
const WITHOUT_EFFECT: &str = "resid_pdrop embd_pdrop auto_map full_attn_mod interpolate_factor lm_head_bias";

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    config.without_effect(WITHOUT_EFFECT);
    let sizes = Sizes::read(config, PHI3)?;
    let (width, neurons) = (sizes.width, sizes.neurons()?);
    let window = windows::size(config, None)?;
    sizes.decoder(weights, |layer| {
        let fused = layer.linear("self_attn.qkv_proj", [width, sizes.queries + 2 * sizes.keys], false);
        let attention = SelfAttention { window, ..layer.attention_from(vec![fused], false) };
        let mlp = Mlp {
            inputs: vec![layer.linear("mlp.gate_up_proj", [width, 2 * neurons], false)],
            down: layer.linear("mlp.down_proj", [neurons, width], false),
            activation: sizes.activation,
        };
        layer.block(attention, FeedForward::Dense(mlp))
    })
}
