//! BERT, RoBERTa and DistilBERT with a sequence head: one post-norm encoder under three sets of names.

use crate::config::{Config, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, ClassifierHead, Mlp, SelfAttention};
use crate::weights::{Layout, Weights};
use crate::{Error, Transformer};

struct Names {
    /// The config keys of the layers, width, heads, neurons and activation.
    keys: [&'static str; 5],
    blocks: &'static str,
    /// Query, key, value, attention output, attention norm, MLP input, MLP output and MLP norm.
    parts: [&'static str; 8],
}

const BERT: Names = Names {
    keys: ["num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "hidden_act"],
    blocks: "encoder.layer",
    parts: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
};

const DISTILBERT: Names = Names {
    keys: ["n_layers", "dim", "n_heads", "hidden_dim", "activation"],
    blocks: "transformer.layer",
    parts: [
        "attention.q_lin",
        "attention.k_lin",
        "attention.v_lin",
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
    ],
};

pub(crate) type Loaded = Result<(Transformer, ClassifierHead), Error>;

pub(super) fn bert(config: &Config, weights: &mut Weights, labels: usize) -> Loaded {
    let body = with_segments(config, weights, "bert", 0)?;
    with_head(body, weights, ["bert.pooler.dense", "classifier"], labels, false)
}

pub(super) fn roberta(config: &Config, weights: &mut Weights, labels: usize) -> Loaded {
    let first_position = config.integer("pad_token_id", Some(1), 0..=MAX_TOKENS)? + 1;
    let body = with_segments(config, weights, "roberta", first_position)?;
    with_head(body, weights, ["classifier.dense", "classifier.out_proj"], labels, false)
}

pub(super) fn distilbert(config: &Config, weights: &mut Weights, labels: usize) -> Loaded {
    let body = encoder(config, weights, "distilbert", &DISTILBERT, 0)?;
    with_head(body, weights, ["pre_classifier", "classifier"], labels, true)
}

fn with_head(
    body: Transformer,
    weights: &mut Weights,
    [pooler, output]: [&str; 2],
    labels: usize,
    relu: bool,
) -> Loaded {
    let width = body.width();
    let mut linear = |name, outputs| weights.linear(name, [width, outputs], true, Layout::OutIn);
    Ok((body, ClassifierHead { pooler: linear(pooler, width)?, output: linear(output, labels)?, relu }))
}

fn with_segments(
    config: &Config,
    weights: &mut Weights,
    root: &str,
    first_position: usize,
) -> Result<Transformer, Error> {
    config.require("position_embedding_type", "absolute")?;
    config.require("is_decoder", false)?;
    let segments = config.size_or("type_vocab_size", 2, MAX_TOKENS)?;
    let body = encoder(config, weights, root, &BERT, first_position)?;
    let segments = weights.table(&format!("{root}.embeddings.token_type_embeddings"), segments, body.width())?;
    Ok(Transformer { segments: Some(segments), ..body })
}

fn encoder(
    config: &Config,
    weights: &mut Weights,
    root: &str,
    names: &Names,
    first_position: usize,
) -> Result<Transformer, Error> {
    let [layers, width_key, heads, neurons, activation] = names.keys;
    let vocabulary = config.size("vocab_size", MAX_TOKENS)?;
    let positions = config.integer("max_position_embeddings", None, first_position + 1..=MAX_TOKENS)?;
    let layers = config.size(layers, MAX_LAYERS)?;
    let width = config.size(width_key, MAX_WIDTH)?;
    let heads = config.divisor(heads, None, (width_key, width))?;
    let neurons = config.size(neurons, MAX_WIDTH)?;
    let activation = config.activation(activation, "gelu")?;
    let epsilon = config.epsilon("layer_norm_eps", 1e-12)?;

    let tokens = weights.table(&format!("{root}.embeddings.word_embeddings"), vocabulary, width)?;
    let mut blocks = Vec::new();
    for layer in 0..layers {
        let [query, key, value, output, attention_norm, up, down, mlp_norm] =
            names.parts.map(|part| format!("{root}.{}.{layer}.{part}", names.blocks));
        let mut linear = |name: String, shape| weights.linear(&name, shape, true, Layout::OutIn);
        let projections =
            [query, key, value].into_iter().map(|name| linear(name, [width, width])).collect::<Result<_, _>>()?;
        blocks.push(Block {
            attention: SelfAttention::new(projections, linear(output, [width, width])?, width / heads),
            mlp: Mlp {
                gate: None,
                up: linear(up, [width, neurons])?,
                down: linear(down, [neurons, width])?,
                activation,
            },
            attention_norm: weights.layer_norm(&attention_norm, width, epsilon)?,
            mlp_norm: weights.layer_norm(&mlp_norm, width, epsilon)?,
            post_norm: true,
        });
    }
    Ok(Transformer {
        positions: Some(weights.table(&format!("{root}.embeddings.position_embeddings"), positions, width)?),
        first_position,
        input_norm: Some(weights.layer_norm(&format!("{root}.embeddings.LayerNorm"), width, epsilon)?),
        causal: false,
        ..Transformer::new(tokens, blocks, positions - first_position)
    })
}
