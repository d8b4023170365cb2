//! What the decoders in the style of Llama share: rotary positions, RMS norm, grouped queries, and most names.
//!
//! A family reads its [`Sizes`], and builds each block from the parts of a [`Layer`].

use trimtab_core::kernels::Activation;
use trimtab_core::weight::Layout;

use super::heads::{HeadStyle, Headless, pad_token};
use super::rope::RopeKeys;
use crate::config::{Config, MAX_HEADS, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, FeedForward, Linear, Mlp, Norm, Norms, SelfAttention};
use crate::rope::Rope;
use crate::weights::Weights;
use crate::{Error, Transformer};

/// Dropout, notes on training that `transformers` does not read, and keys that count only in some families, or only
/// where windows are switched on.
const WITHOUT_EFFECT: &str = "attention_dropout pretraining_tp is_llama_config rope_interleaved use_mrope \
    attention_bias mlp_bias use_sliding_window sliding_window max_window_layers layer_types";
/// The names of a gated MLP's gate, up and down projections.
pub(super) const GATED: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// A family's constants, and what it takes for a key that a config leaves out.
#[derive(Clone, Copy)]
pub(super) struct Family {
    /// What its tensors' names may begin with, as for [`Weights::prefix`].
    pub(super) prefixes: &'static [&'static str],
    /// The vocabulary, layers, width and heads, if a config may leave those out.
    pub(super) sizes: Option<[usize; 4]>,
    /// `None` for as many as there are heads.
    pub(super) key_heads: Option<usize>,
    /// `None` for the width over the heads.
    pub(super) head_dim: Option<usize>,
    pub(super) context: usize,
    pub(super) epsilon: f64,
    /// The key of the activation, and its default.
    pub(super) activation: [&'static str; 2],
    pub(super) rope: RopeKeys,
    /// Whether each norm's gain is `1 + weight`.
    pub(super) adds_one: bool,
    pub(super) tied: bool,
    pub(super) pad: Option<u32>,
}

pub(super) const LLAMA: Family = Family {
    prefixes: &["model."],
    sizes: None,
    key_heads: None,
    head_dim: None,
    context: 2048,
    epsilon: 1e-6,
    activation: ["hidden_act", "silu"],
    rope: RopeKeys::with_base(1e4),
    adds_one: false,
    tied: false,
    pad: None,
};

/// What every such config says.
pub(super) struct Sizes<'a> {
    config: &'a Config<'a>,
    family: Family,
    vocabulary: usize,
    pub(super) layers: usize,
    pub(super) width: usize,
    /// The widths of all queries and of all keys.
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) head_dim: usize,
    pub(super) context: usize,
    epsilon: f64,
    pub(super) activation: Activation,
}

impl<'a> Sizes<'a> {
    pub(super) fn read(config: &'a Config<'a>, family: Family) -> Result<Self, Error> {
        config.without_effect(WITHOUT_EFFECT);
        let size = |place: usize, key, max| config.integer(key, family.sizes.map(|sizes| sizes[place]), 1..=max);
        let vocabulary = size(0, "vocab_size", MAX_TOKENS)?;
        let layers = size(1, "num_hidden_layers", MAX_LAYERS)?;
        let width = size(2, "hidden_size", MAX_WIDTH)?;
        let heads = size(3, "num_attention_heads", MAX_HEADS)?;
        let usual_key_heads = family.key_heads.filter(|_| !config.is_null("num_key_value_heads")).unwrap_or(heads);
        let key_heads =
            config.divisor("num_key_value_heads", Some(usual_key_heads.min(heads)), ("num_attention_heads", heads))?;
        let head_dim = match config.get("head_dim").is_some() || family.head_dim.is_some() {
            true => config.integer("head_dim", family.head_dim, 1..=MAX_WIDTH / heads)?,
            false => width / config.divisor("num_attention_heads", None, ("hidden_size", width))?,
        };
        Ok(Self {
            config,
            family,
            vocabulary,
            layers,
            width,
            queries: heads * head_dim,
            keys: key_heads * head_dim,
            head_dim,
            context: config.size_or("max_position_embeddings", family.context, MAX_TOKENS)?,
            epsilon: config.epsilon("rms_norm_eps", family.epsilon)?,
            activation: config.activation(family.activation[0], family.activation[1])?,
        })
    }

    /// The neurons of a plain MLP.
    pub(super) fn neurons(&self) -> Result<usize, Error> {
        self.config.size("intermediate_size", MAX_WIDTH)
    }

    /// The decoder whose blocks `block` declares, with the family's one rope.
    pub(super) fn decoder(
        &self,
        weights: &mut Weights,
        block: impl FnMut(&mut Layer) -> Block,
    ) -> Result<Headless, Error> {
        let rope = Rope::read(self.config, self.family.rope, self.head_dim, self.context)?;
        Ok(self.decoder_with(vec![rope], weights, block))
    }

    /// The same with any ropes. The first sets the context.
    pub(super) fn decoder_with(
        &self,
        ropes: Vec<Rope>,
        weights: &mut Weights,
        mut block: impl FnMut(&mut Layer) -> Block,
    ) -> Headless {
        let root = weights.prefix(self.family.prefixes);
        let tokens = weights.table(&format!("{root}embed_tokens"), self.vocabulary, self.width);
        let declare = |index| block(&mut Layer { sizes: self, weights, index, path: format!("{root}layers.{index}.") });
        let blocks = (0..self.layers).map(declare).collect();
        let final_norm = Some(self.norm(weights, &format!("{root}norm"), self.width));
        let plain = Transformer::new(tokens, blocks, ropes[0].context);
        let body = Transformer { final_norm, ropes, ..plain };
        Headless { body, style: HeadStyle::USUAL, tied: self.family.tied, pad: pad_token(self.config, self.family.pad) }
    }

    fn norm(&self, weights: &mut Weights, name: &str, width: usize) -> Norm {
        Norm { adds_one: self.family.adds_one, ..weights.rms_norm(name, width, self.epsilon) }
    }
}

/// Which of the attention's projections have biases.
#[derive(Clone, Copy)]
pub(super) enum Biases {
    None,
    /// Those of the queries, keys and values.
    Inputs,
    All,
}

impl Biases {
    /// All or none, by `attention_bias`.
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        Ok(if config.flag("attention_bias", false)? { Self::All } else { Self::None })
    }
}

/// Declares the parts of one block. Names count from the block's own.
pub(super) struct Layer<'a, 'w> {
    pub(super) sizes: &'a Sizes<'a>,
    pub(super) weights: &'a mut Weights<'w>,
    pub(super) index: usize,
    pub(super) path: String,
}

impl Layer<'_, '_> {
    /// `shape` is `[inputs, outputs]`.
    pub(super) fn linear(&mut self, name: &str, shape: [usize; 2], bias: bool) -> Linear {
        self.weights.linear(&format!("{}{name}", self.path), shape, bias, Layout::OutIn)
    }

    /// A norm as wide as the stream.
    pub(super) fn norm(&mut self, name: &str) -> Norm {
        self.sizes.norm(self.weights, &format!("{}{name}", self.path), self.sizes.width)
    }

    /// Attention with separate projections, over the whole context, with the first rope.
    pub(super) fn attention(&mut self, biases: Biases) -> SelfAttention {
        let Sizes { width, queries, keys, .. } = *self.sizes;
        let parts = [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
        let projections =
            parts.map(|(name, outputs)| self.linear(name, [width, outputs], !matches!(biases, Biases::None)));
        self.attention_from(projections.into(), matches!(biases, Biases::All))
    }

    /// The same around any projections.
    pub(super) fn attention_from(&mut self, projections: Vec<Linear>, output_bias: bool) -> SelfAttention {
        let output = self.linear("self_attn.o_proj", [self.sizes.queries, self.sizes.width], output_bias);
        SelfAttention { rope: Some(0), ..SelfAttention::new(projections, output, self.sizes.head_dim) }
    }

    /// Norms of these widths for the queries and the keys.
    pub(super) fn query_key_norms(&mut self, widths: [usize; 2]) -> Vec<Norm> {
        let names = ["q_norm", "k_norm"].map(|name| format!("{}self_attn.{name}", self.path));
        names.iter().zip(widths).map(|(name, width)| self.sizes.norm(self.weights, name, width)).collect()
    }

    /// A gated MLP whose projections have these `names` within `group`.
    pub(super) fn gated(&mut self, group: &str, names: [&str; 3], neurons: usize, bias: bool) -> Mlp {
        let (width, [gate, up, down]) = (self.sizes.width, names.map(|name| format!("{group}.{name}")));
        Mlp {
            inputs: [gate, up].map(|name| self.linear(&name, [width, neurons], bias)).into(),
            down: self.linear(&down, [neurons, width], bias),
            activation: self.sizes.activation,
        }
    }

    /// The usual gated MLP.
    pub(super) fn mlp(&mut self, neurons: usize, bias: bool) -> FeedForward {
        FeedForward::Dense(self.gated("mlp", GATED, neurons, bias))
    }

    /// The usual block, with a norm before each branch.
    pub(super) fn block(&mut self, attention: SelfAttention, mlp: FeedForward) -> Block {
        let norms = ["input_layernorm", "post_attention_layernorm"].map(|name| Norms::before(self.norm(name)));
        Block::new(norms, attention, mlp)
    }
}
