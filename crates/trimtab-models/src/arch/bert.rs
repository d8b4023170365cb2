//! BERT, RoBERTa, XLM-RoBERTa and DistilBERT with a sequence head: one post-norm encoder under three sets of names.

use trimtab_core::weight::Layout;

use super::heads::labels;
use crate::classifier::ClassifierHead;
use crate::config::{Config, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, FeedForward, Mlp, Norms, SelfAttention};
use crate::plan::{Encoder, Parts};
use crate::weights::Weights;
use crate::{Error, Transformer};

/// Dropout, and keys of the original releases that `transformers` does not read.
const BERT_WITHOUT_EFFECT: &str = "hidden_dropout_prob attention_probs_dropout_prob classifier_dropout directionality \
    pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type";
/// Dropout, how the stored positions were made, and keys that `transformers` does not read.
const DISTILBERT_WITHOUT_EFFECT: &str =
    "dropout attention_dropout qa_dropout seq_classif_dropout sinusoidal_pos_embds tie_weights_ layer_norm_eps";
const USUAL_EPSILON: f64 = 1e-12;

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

pub(super) fn bert(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    let body = with_segments(config, weights, "bert", None)?;
    with_head(body, config, weights, ["bert.pooler.dense", "classifier"], false)
}

pub(super) fn roberta(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    let pad = config.integer("pad_token_id", Some(1), 0..=MAX_TOKENS)?;
    let body = with_segments(config, weights, "roberta", Some(pad))?;
    with_head(body, config, weights, ["classifier.dense", "classifier.out_proj"], false)
}

pub(super) fn distilbert(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    config.without_effect(DISTILBERT_WITHOUT_EFFECT);
    let mut names = DISTILBERT;
    // BERT's names for the layers, the width and the heads stand for DistilBERT's own.
    for (own, alias) in names.keys.iter_mut().zip(&BERT.keys[..3]) {
        *own = config.spelling(own, alias);
    }
    let body = encoder(config, weights, "distilbert", &names, None, USUAL_EPSILON)?;
    with_head(body, config, weights, ["pre_classifier", "classifier"], true)
}

fn with_head(
    body: Transformer,
    config: &Config,
    weights: &mut Weights,
    [pooler, output]: [&str; 2],
    relu: bool,
) -> Result<Parts, Error> {
    let width = body.tokens.dims()[1];
    let mut linear = |name, outputs| weights.linear(name, [width, outputs], true, Layout::OutIn);
    let head = ClassifierHead {
        pooler: Some(linear(pooler, width)),
        output: linear(output, labels(config)?.len()),
        relu,
        pad: None,
    };
    Ok(Parts::Classifier(Encoder { body, head }))
}

fn with_segments(config: &Config, weights: &mut Weights, root: &str, pad: Option<usize>) -> Result<Transformer, Error> {
    config.without_effect(BERT_WITHOUT_EFFECT);
    config.require("position_embedding_type", "absolute")?;
    config.require("is_decoder", false)?;
    let segments = config.size_or("type_vocab_size", 2, MAX_TOKENS)?;
    let body = encoder(config, weights, root, &BERT, pad, config.epsilon("layer_norm_eps", USUAL_EPSILON)?)?;
    let width = body.tokens.dims()[1];
    let segments = weights.table(&format!("{root}.embeddings.token_type_embeddings"), segments, width);
    Ok(Transformer { segments: Some(segments), ..body })
}

fn encoder(
    config: &Config,
    weights: &mut Weights,
    root: &str,
    names: &Names,
    pad: Option<usize>,
    epsilon: f64,
) -> Result<Transformer, Error> {
    let [layers, width_key, heads, neurons, activation] = names.keys;
    let first_position = pad.map_or(0, |pad| pad + 1);
    let vocabulary = config.size("vocab_size", MAX_TOKENS)?;
    let positions = config.integer("max_position_embeddings", None, first_position + 1..=MAX_TOKENS)?;
    let layers = config.size(layers, MAX_LAYERS)?;
    let width = config.size(width_key, MAX_WIDTH)?;
    let heads = config.divisor(heads, None, (width_key, width))?;
    let neurons = config.size(neurons, MAX_WIDTH)?;
    let activation = config.activation(activation, "gelu")?;

    let tokens = weights.table(&format!("{root}.embeddings.word_embeddings"), vocabulary, width);
    let mut blocks = Vec::new();
    for layer in 0..layers {
        let [query, key, value, output, attention_norm, up, down, mlp_norm] =
            names.parts.map(|part| format!("{root}.{}.{layer}.{part}", names.blocks));
        let mut linear = |name: String, shape| weights.linear(&name, shape, true, Layout::OutIn);
        let projections = [query, key, value].into_iter().map(|name| linear(name, [width, width])).collect();
        let attention = SelfAttention::new(projections, linear(output, [width, width]), width / heads);
        let mlp = Mlp { inputs: vec![linear(up, [width, neurons])], down: linear(down, [neurons, width]), activation };
        let of_sum = |name: String| Norms { of_sum: Some(weights.layer_norm(&name, width, epsilon)), ..Norms::NONE };
        blocks.push(Block::new([attention_norm, mlp_norm].map(of_sum), attention, FeedForward::Dense(mlp)));
    }
    Ok(Transformer {
        positions: Some(weights.table(&format!("{root}.embeddings.position_embeddings"), positions, width)),
        pad,
        input_norm: Some(weights.layer_norm(&format!("{root}.embeddings.LayerNorm"), width, epsilon)),
        causal: false,
        ..Transformer::new(tokens, blocks, positions - first_position)
    })
}
