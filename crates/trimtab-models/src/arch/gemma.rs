//! Gemma scales its embeddings, and adds 1 to each norm's weight. Gemma 2 adds post-norms, windows and soft caps.
//! Gemma 3 drops the caps, and has norms on queries and keys, and a second rope for the layers with a window.

use super::heads::Headless;
use super::rope::RopeKeys;
use super::rotary::{Biases, Family, LLAMA, Layer, Sizes};
use super::{common, windows};
use crate::Error;
use crate::config::{Config, MAX_LAYERS, MAX_WIDTH};
use crate::layers::{Block, Norms, SelfAttention};
use crate::rope::Rope;
use crate::weights::Weights;
use trimtab_core::kernels::Activation;

const GEMMA: Family = Family {
    key_heads: Some(16),
    head_dim: Some(256),
    context: 8192,
    activation: ["hidden_act", "gelu_pytorch_tanh"],
    adds_one: true,
    tied: true,
    pad: Some(0),
    ..LLAMA
};
const GEMMA2: Family = Family { key_heads: Some(4), activation: ["hidden_activation", "gelu_pytorch_tanh"], ..GEMMA };
const GEMMA3: Family = Family { sizes: Some([262_208, 26, 2304, 8]), context: 131_072, ..GEMMA2 };

/// The part of the config of a model with images that describes its decoder.
pub(crate) const TEXT_SECTION: &str = "text_config";
/// Each version reads one name of the activation. The others are notes of older versions of `transformers`.
const WITHOUT_EFFECT: &str =
    "hidden_act hidden_activation cache_implementation sliding_window_size _sliding_window_pattern";
const IMAGE_KEYS: &str = "vision_config mm_tokens_per_image boi_token_index eoi_token_index image_token_index";

fn read_sizes<'a>(config: &'a Config<'a>, family: Family) -> Result<Sizes<'a>, Error> {
    config.without_effect(WITHOUT_EFFECT);
    config.require("use_bidirectional_attention", false)?;
    Sizes::read(config, family)
}

fn with_scaled_embeddings(mut decoder: Headless) -> Headless {
    decoder.body.lookup_scale = (decoder.body.width() as f64).sqrt() as f32;
    decoder
}

pub(super) fn gemma(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let mut sizes = read_sizes(config, GEMMA)?;
    // The first releases wrote `gelu` for the tanh form.
    if sizes.activation == Activation::Gelu {
        sizes.activation = Activation::GeluTanh;
    }
    let neurons = sizes.neurons()?;
    let biases = Biases::read(config)?;
    let mut decoder = sizes.decoder(weights, |layer| {
        let attention = layer.attention(biases);
        let mlp = layer.mlp(neurons, false);
        layer.block(attention, mlp)
    })?;
    decoder.body.stray_window = windows::stray(config)?;
    Ok(with_scaled_embeddings(decoder))
}

/// The blocks of Gemma 2 and 3.
struct Blocks {
    neurons: usize,
    biases: Biases,
    scale: f32,
    window: Option<usize>,
    /// Whether each layer is one of those with the window.
    is_local: Vec<bool>,
}

impl Blocks {
    /// Unless the config lists them, each layer has the window but every `period`th.
    fn read(config: &Config, layers: usize, period: usize) -> Result<Self, Error> {
        Ok(Self {
            neurons: config.size_or("intermediate_size", 9216, MAX_WIDTH)?,
            biases: Biases::read(config)?,
            scale: config.positive("query_pre_attn_scalar", Some(256.0))?.powf(-0.5) as f32,
            window: windows::size(config, Some(4096))?,
            is_local: windows::layers_with(config, layers, |layer| !(layer + 1).is_multiple_of(period))?,
        })
    }

    fn declare(&self, layer: &mut Layer) -> Block {
        let window = self.window.filter(|_| self.is_local[layer.index]);
        let attention = SelfAttention { scale: self.scale, window, ..layer.attention(self.biases) };
        let mlp = layer.mlp(self.neurons, false);
        let names = [
            ["input_layernorm", "post_attention_layernorm"],
            ["pre_feedforward_layernorm", "post_feedforward_layernorm"],
        ];
        let around = |[before, after]: [&str; 2]| Norms {
            before: Some(layer.norm(before)),
            after: Some(layer.norm(after)),
            of_sum: None,
        };
        Block::new(names.map(around), attention, mlp)
    }
}

pub(super) fn gemma2(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let sizes = read_sizes(config, GEMMA2)?;
    let blocks = Blocks::read(config, sizes.layers, 2)?;
    let cap = config.cap("attn_logit_softcapping", Some(50.0))?;
    let mut decoder = sizes.decoder(weights, |layer| {
        let mut block = blocks.declare(layer);
        block.attention.cap = cap;
        block
    })?;
    decoder.style.cap = config.cap("final_logit_softcapping", Some(30.0))?;
    Ok(with_scaled_embeddings(decoder))
}

pub(super) fn gemma3_text(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    let mut decoder = gemma3_decoder(config, weights, GEMMA3)?;
    decoder.style.cap = config.cap("final_logit_softcapping", None)?;
    Ok(decoder)
}

/// The model with images, run on text alone.
pub(super) fn gemma3(config: &Config, weights: &mut Weights) -> Result<Headless, Error> {
    const IN_MEMORY: &str = "model.language_model.";
    config.without_effect(IMAGE_KEYS);
    let text = config.section(TEXT_SECTION)?.ok_or_else(|| config.fault(TEXT_SECTION, "an object"))?;
    common::account_for(&text, true)?;
    text.without_effect("model_type architectures final_logit_softcapping");
    weights.passed_over = &["vision_tower.", "multi_modal_projector."];
    let mut decoder =
        gemma3_decoder(&text, weights, Family { prefixes: &[IN_MEMORY, "language_model.model."], ..GEMMA3 })?;
    if weights.prefix.stored != IN_MEMORY {
        decoder.style.name = "language_model.lm_head.weight";
    }
    Ok(decoder)
}

fn gemma3_decoder(config: &Config, weights: &mut Weights, family: Family) -> Result<Headless, Error> {
    config.without_effect("attn_logit_softcapping");
    let sizes = read_sizes(config, family)?;
    let blocks = Blocks::read(config, sizes.layers, config.size_or("sliding_window_pattern", 6, MAX_LAYERS)?)?;
    let local = RopeKeys { base_key: "rope_local_base_freq", ..RopeKeys::with_base(1e4) };
    let ropes = Rope::read_by_layer_type(config, [RopeKeys::with_base(1e6), local], sizes.head_dim, sizes.context)?;
    let decoder = sizes.decoder_with(ropes, weights, |layer| {
        let mut block = blocks.declare(layer);
        block.attention.norms = layer.query_key_norms([sizes.head_dim; 2]);
        block.attention.rope = Some(blocks.is_local[layer.index].into());
        block
    });
    Ok(with_scaled_embeddings(decoder))
}
