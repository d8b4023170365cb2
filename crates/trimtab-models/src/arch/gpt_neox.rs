//! GPT-NeoX, which Pythia is: layer norm, interleaved q/k/v, partial rope, and attention beside the MLP.

use super::heads::Headless;
use super::heads::{HeadStyle, pad_token};
use super::rope::RopeKeys;
use super::windows;
use crate::Error;
use crate::Transformer;
use crate::config::{Config, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, FeedForward, Fusion, Mlp, Norms, SelfAttention, Wiring};
use crate::rope::Rope;
use crate::weights::Weights;
use trimtab_core::weight::Layout;

/// Dropout, and the copies of the rope's settings that version 4 of `transformers` wrote beside the ones that count.
const WITHOUT_EFFECT: &str = "attention_dropout hidden_dropout classifier_dropout attention_probs_dropout_prob \
    hidden_dropout_prob rope_theta partial_rotary_factor layer_types";
const ROPE: RopeKeys =
    RopeKeys { base_key: "rotary_emb_base", share: Some(("rotary_pct", 0.25)), ..RopeKeys::with_base(1e4) };

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    config.without_effect(WITHOUT_EFFECT);
    let vocabulary = config.size("vocab_size", MAX_TOKENS)?;
    let layers = config.size("num_hidden_layers", MAX_LAYERS)?;
    let width = config.size("hidden_size", MAX_WIDTH)?;
    let head_dim = width / config.divisor("num_attention_heads", None, ("hidden_size", width))?;
    config.require("head_dim", head_dim)?;
    let neurons = config.size("intermediate_size", MAX_WIDTH)?;
    let epsilon = config.epsilon("layer_norm_eps", 1e-5)?;
    let activation = config.activation("hidden_act", "gelu")?;
    let bias = config.flag("attention_bias", true)?;
    let wiring = if config.flag("use_parallel_residual", true)? { Wiring::Parallel } else { Wiring::Serial };
    let rope = Rope::read(config, ROPE, head_dim, config.size_or("max_position_embeddings", 2048, MAX_TOKENS)?)?;

    let root = weights.prefix(&["gpt_neox."]);
    let tokens = weights.table(&format!("{root}embed_in"), vocabulary, width);
    let mut blocks = Vec::new();
    for layer in 0..layers {
        let name = |part: &str| format!("{root}layers.{layer}.{part}");
        let mut linear = |part, shape, bias| weights.linear(&name(part), shape, bias, Layout::OutIn);
        let fused = linear("attention.query_key_value", [width, 3 * width], bias);
        let plain = SelfAttention::new(vec![fused], linear("attention.dense", [width, width], bias), head_dim);
        let attention = SelfAttention { fusion: Fusion::Interleaved, rope: Some(0), ..plain };
        let inputs = vec![linear("mlp.dense_h_to_4h", [width, neurons], true)];
        let mlp = Mlp { inputs, down: linear("mlp.dense_4h_to_h", [neurons, width], true), activation };
        let before = |part| Norms::before(weights.layer_norm(&name(part), width, epsilon));
        let norms = ["input_layernorm", "post_attention_layernorm"].map(before);
        blocks.push(Block { wiring, ..Block::new(norms, attention, FeedForward::Dense(mlp)) });
    }
    let plain = Transformer::new(tokens, blocks, rope.context);
    let body = Transformer {
        final_norm: Some(weights.layer_norm(&format!("{root}final_layer_norm"), width, epsilon)),
        ropes: vec![rope],
        stray_window: windows::stray(config)?,
        ..plain
    };
    let style = HeadStyle { name: "embed_out.weight", ..HeadStyle::USUAL };
    Ok(Headless { body, style, tied: false, pad: pad_token(config, None) })
}
