//! Llama, SmolLM2, Mistral, Qwen2 and Qwen3: rotary positions, RMS norm, grouped queries and a gated MLP.

use trimtab_core::weight::Layout;

use super::{common, with_lm_head};
use crate::config::{Config, MAX_HEADS, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, Mlp, SelfAttention};
use crate::plan::Parts;
use crate::rope::Rope;
use crate::weights::Weights;
use crate::{Error, Transformer};

/// Dropout, notes on training that `transformers` does not read, and keys that count only in some families, or only
/// where windows are switched on.
const WITHOUT_EFFECT: &str = "attention_dropout pretraining_tp is_llama_config rope_interleaved use_mrope \
    attention_bias mlp_bias use_sliding_window sliding_window max_window_layers layer_types";

pub(super) fn declare(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    config.without_effect(WITHOUT_EFFECT);
    let family = config.text("model_type", None)?;
    let vocabulary = config.size("vocab_size", MAX_TOKENS)?;
    let layers = config.size("num_hidden_layers", MAX_LAYERS)?;
    let width = config.size("hidden_size", MAX_WIDTH)?;
    let neurons = config.size("intermediate_size", MAX_WIDTH)?;
    let heads = config.size("num_attention_heads", MAX_HEADS)?;
    let usual_key_heads = match family {
        _ if family == "llama" || config.is_null("num_key_value_heads") => heads,
        "mistral" => 8,
        _ => 32,
    };
    let key_heads =
        config.divisor("num_key_value_heads", Some(usual_key_heads.min(heads)), ("num_attention_heads", heads))?;
    let head_dim = match config.get("head_dim") {
        None if family != "qwen3" => width / config.divisor("num_attention_heads", None, ("hidden_size", width))?,
        _ => config.size_or("head_dim", 128, MAX_WIDTH / heads)?,
    };
    if head_dim % 2 != 0 {
        return Err(config.fault("head_dim", &format!("even for rotary positions (heads here are {head_dim} wide)")));
    }
    let usual_context = match family {
        "llama" => 2048,
        "mistral" => 131_072,
        _ => 32_768,
    };
    let context = config.size_or("max_position_embeddings", usual_context, MAX_TOKENS)?;
    let epsilon = config.epsilon("rms_norm_eps", 1e-6)?;
    let activation = config.activation("hidden_act", "silu")?;
    let output_bias = matches!(family, "llama" | "qwen3") && config.flag("attention_bias", false)?;
    let input_bias = output_bias || family == "qwen2";
    let mlp_bias = family == "llama" && config.flag("mlp_bias", false)?;
    let rope = Rope::read(config, head_dim, context)?;
    let windows = windows(config, family, layers)?;

    let root = weights.prefix("model.");
    let tokens = weights.table(&format!("{root}embed_tokens"), vocabulary, width);
    let mut blocks = Vec::new();
    for (layer, window) in windows.into_iter().enumerate() {
        let name = |part: &str| format!("{root}layers.{layer}.{part}");
        let mut linear = |part, shape, bias| weights.linear(&name(part), shape, bias, Layout::OutIn);
        let projections = vec![
            linear("self_attn.q_proj", [width, heads * head_dim], input_bias),
            linear("self_attn.k_proj", [width, key_heads * head_dim], input_bias),
            linear("self_attn.v_proj", [width, key_heads * head_dim], input_bias),
        ];
        let output = linear("self_attn.o_proj", [heads * head_dim, width], output_bias);
        let mlp = Mlp {
            gate: Some(linear("mlp.gate_proj", [width, neurons], mlp_bias)),
            up: linear("mlp.up_proj", [width, neurons], mlp_bias),
            down: linear("mlp.down_proj", [neurons, width], mlp_bias),
            activation,
        };
        let mut norm = |part, width| weights.rms_norm(&name(part), width, epsilon);
        let head_norms = match family {
            "qwen3" => vec![norm("self_attn.q_norm", head_dim), norm("self_attn.k_norm", head_dim)],
            _ => Vec::new(),
        };
        blocks.push(Block {
            attention_norm: norm("input_layernorm", width),
            attention: SelfAttention { head_norms, window, ..SelfAttention::new(projections, output, head_dim) },
            mlp_norm: norm("post_attention_layernorm", width),
            mlp,
            post_norm: false,
        });
    }
    let final_norm = Some(weights.rms_norm(&format!("{root}norm"), width, epsilon));
    let context = rope.context;
    let stray_window = if family == "llama" { common::stray_window(config)? } else { None };
    let body = Transformer { final_norm, rope: Some(rope), stray_window, ..Transformer::new(tokens, blocks, context) };
    with_lm_head(body, false, config, weights)
}

/// Each block's sliding window.
fn windows(config: &Config, family: &str, layers: usize) -> Result<Vec<Option<usize>>, Error> {
    let enabled = match family {
        "llama" => false,
        "mistral" => true,
        _ => config.flag("use_sliding_window", false)?,
    };
    if !enabled || config.is_null("sliding_window") {
        return Ok(vec![None; layers]);
    }
    let window = Some(config.size_or("sliding_window", 4096, MAX_TOKENS)?);
    let Some(kinds) = config.get("layer_types") else {
        let first =
            if family == "mistral" { 0 } else { config.integer("max_window_layers", Some(28), 0..=MAX_LAYERS)? };
        return Ok((0..layers).map(|layer| window.filter(|_| layer >= first)).collect());
    };
    let kinds = kinds.as_array().filter(|kinds| kinds.len() == layers);
    let of_kind = |kind: &serde_json::Value| match kind.as_str()? {
        "full_attention" => Some(None),
        "sliding_attention" => Some(window),
        _ => None,
    };
    let windows = kinds.and_then(|kinds| kinds.iter().map(of_kind).collect());
    windows.ok_or_else(|| config.fault("layer_types", "a list with full_attention or sliding_attention for each layer"))
}
