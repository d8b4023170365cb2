//! GPT-2: learned positions, layer norm, fused q/k/v, and matrices stored input by output.

use trimtab_core::weight::Layout;

use super::heads::{HeadStyle, Headless, pad_token};
use super::windows;
use crate::config::{Config, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, FeedForward, Mlp, Norms, SelfAttention};
use crate::weights::Weights;
use crate::{Error, Transformer};

/// Dropout, the second head of `GPT2DoubleHeadsModel`, a choice of precision, and keys of old versions.
const WITHOUT_EFFECT: &str = "attn_pdrop embd_pdrop resid_pdrop summary_type summary_use_proj summary_activation \
    summary_proj_to_labels summary_first_dropout reorder_and_upcast_attn n_ctx n_special predict_special_tokens";

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    config.without_effect(WITHOUT_EFFECT);
    let vocabulary = config.size("vocab_size", MAX_TOKENS)?;
    let context = config.size_or(config.spelling("n_positions", "max_position_embeddings"), 1024, MAX_TOKENS)?;
    let layers = config.size(config.spelling("n_layer", "num_hidden_layers"), MAX_LAYERS)?;
    let width_key = config.spelling("n_embd", "hidden_size");
    let width = config.size(width_key, MAX_WIDTH)?;
    let heads = config.divisor(config.spelling("n_head", "num_attention_heads"), None, (width_key, width))?;
    let neurons = config.size_or("n_inner", 4 * width, MAX_WIDTH)?;
    let epsilon = config.epsilon("layer_norm_epsilon", 1e-5)?;
    let activation = config.activation("activation_function", "gelu_new")?;
    let scaled = config.flag("scale_attn_weights", true)?;
    let scaled_by_layer = config.flag("scale_attn_by_inverse_layer_idx", false)?;

    let root = weights.prefix(&["transformer."]);
    let tokens = weights.table(&format!("{root}wte"), vocabulary, width);
    let positions = weights.table(&format!("{root}wpe"), context, width);
    let mut blocks = Vec::new();
    for layer in 0..layers {
        let name = |part: &str| format!("{root}h.{layer}.{part}");
        let mut linear = |part, shape| weights.linear(&name(part), shape, true, Layout::InOut);
        let projection = linear("attn.c_attn", [width, 3 * width]);
        let mut attention = SelfAttention::new(vec![projection], linear("attn.c_proj", [width, width]), width / heads);
        if !scaled {
            attention.scale = 1.0;
        }
        if scaled_by_layer {
            attention.scale /= (layer + 1) as f32;
        }
        let (up, down) = (linear("mlp.c_fc", [width, neurons]), linear("mlp.c_proj", [neurons, width]));
        let norms = ["ln_1", "ln_2"].map(|part| Norms::before(weights.layer_norm(&name(part), width, epsilon)));
        blocks.push(Block::new(norms, attention, FeedForward::Dense(Mlp { inputs: vec![up], down, activation })));
    }
    let body = Transformer {
        positions: Some(positions),
        final_norm: Some(weights.layer_norm(&format!("{root}ln_f"), width, epsilon)),
        stray_window: windows::stray(config)?,
        ..Transformer::new(tokens, blocks, context)
    };
    Ok(Headless { body, style: HeadStyle::USUAL, tied: true, pad: pad_token(config, None) })
}
