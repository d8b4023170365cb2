//! BERT, RoBERTa and DistilBERT with a sequence head: one post-norm encoder under three sets of names.

use trimtab_core::weight::Layout;

use crate::config::{Config, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH};
use crate::layers::{Block, ClassifierHead, Mlp, SelfAttention};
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

/// The name of each logit. `num_labels` wins over names of another number.
pub(crate) fn labels(config: &Config) -> Result<Vec<String>, Error> {
    let named = config.get("id2label").and_then(|names| names.as_object()).map_or(0, |names| names.len());
    let count = config.size_or("num_labels", if named > 0 { named } else { 2 }, MAX_WIDTH)?;
    let names = if count == named { config.section("id2label")? } else { None };
    let name = |index: usize| {
        let Some(names) = &names else { return Ok(format!("LABEL_{index}")) };
        let name = names.get(&index.to_string()).ok_or_else(|| names.fault(&index.to_string(), "a label"))?;
        Ok(name.as_str().map_or(name.to_string(), String::from))
    };
    (0..count).map(name).collect()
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
    let head = ClassifierHead { pooler: linear(pooler, width), output: linear(output, labels(config)?.len()), relu };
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
        blocks.push(Block {
            attention: SelfAttention::new(projections, linear(output, [width, width]), width / heads),
            mlp: Mlp { gate: None, up: linear(up, [width, neurons]), down: linear(down, [neurons, width]), activation },
            attention_norm: weights.layer_norm(&attention_norm, width, epsilon),
            mlp_norm: weights.layer_norm(&mlp_norm, width, epsilon),
            post_norm: true,
        });
    }
    Ok(Transformer {
        positions: Some(weights.table(&format!("{root}.embeddings.position_embeddings"), positions, width)),
        pad,
        input_norm: Some(weights.layer_norm(&format!("{root}.embeddings.LayerNorm"), width, epsilon)),
        causal: false,
        ..Transformer::new(tokens, blocks, positions - first_position)
    })
}
