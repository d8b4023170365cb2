//! What each architecture calls its config keys and tensors. To add an architecture, write a function that declares
//! its [`Parts`], and list it in `ARCHITECTURES`.
//!
//! That function accounts for the config. It reads a key, or `require`s the one value that it supports, or lists the
//! key as `without_effect`. Any other key is named in a warning.

pub(crate) mod bert;
mod common;
mod gpt2;
mod llama;
pub(crate) mod resnet;
mod rope;

use serde_json::Value;
use trimtab_core::weight::Layout;

use crate::config::Config;
use crate::plan::{Decoder, Parts};
use crate::weights::Weights;
use crate::{Error, Kind, Transformer};

/// The head of every supported decoder.
pub(crate) const HEAD: &str = "lm_head.weight";
pub(crate) const TIE_KEY: &str = "tie_word_embeddings";

struct Architecture {
    model_type: &'static str,
    /// The class of `transformers` whose results are matched.
    class: &'static str,
    kind: Kind,
    declare: fn(&Config, &mut Weights) -> Result<Parts, Error>,
}

const fn decoder(
    model_type: &'static str,
    class: &'static str,
    declare: fn(&Config, &mut Weights) -> Result<Parts, Error>,
) -> Architecture {
    Architecture { model_type, class, kind: Kind::Decoder, declare }
}

const fn classifier(
    model_type: &'static str,
    class: &'static str,
    declare: fn(&Config, &mut Weights) -> Result<Parts, Error>,
) -> Architecture {
    Architecture { model_type, class, kind: Kind::Classifier, declare }
}

static ARCHITECTURES: [Architecture; 8] = [
    decoder("gpt2", "GPT2LMHeadModel", gpt2::declare),
    decoder("llama", "LlamaForCausalLM", llama::declare),
    decoder("mistral", "MistralForCausalLM", llama::declare),
    decoder("qwen2", "Qwen2ForCausalLM", llama::declare),
    decoder("qwen3", "Qwen3ForCausalLM", llama::declare),
    classifier("bert", "BertForSequenceClassification", bert::bert),
    classifier("distilbert", "DistilBertForSequenceClassification", bert::distilbert),
    classifier("roberta", "RobertaForSequenceClassification", bert::roberta),
];

/// The parts of the model that a config describes.
pub(crate) fn declare(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    if resnet::is_timm(config) {
        return resnet::declare(config, weights);
    }
    let architecture = Architecture::of(config)?;
    common::account_for(config, architecture.kind)?;
    (architecture.declare)(config, weights)
}

impl Architecture {
    /// As in `transformers`, `model_type` decides. The saved class only has to be one with the right head.
    fn of(config: &Config) -> Result<&'static Self, Error> {
        let model_type = config.text("model_type", None)?;
        let classes = config.get("architectures").and_then(Value::as_array).into_iter().flatten();
        let mut classes = classes.filter_map(Value::as_str);
        let known = ARCHITECTURES.iter().find(|known| known.model_type == model_type);
        let misfit = classes.find(|class| known.is_none_or(|known| !known.takes(class)));
        known.filter(|_| misfit.is_none()).ok_or_else(|| {
            let found = misfit.map_or(model_type.into(), |class| format!("{class} ({model_type})"));
            let supported: Vec<_> = ARCHITECTURES.iter().map(|architecture| architecture.class).collect();
            let supported = supported.join(", ") + ", and timm's and torchvision's ResNets";
            Error::Unsupported { path: config.path.clone(), found, supported }
        })
    }

    /// Whether weights that were saved from `class` are those of this kind of model. Wrappers add to its name.
    fn takes(&self, class: &str) -> bool {
        let class = class.to_lowercase();
        if self.kind == Kind::Classifier {
            return class.ends_with("forsequenceclassification");
        }
        let is_bare_body = class.ends_with(&format!("{}model", self.model_type));
        is_bare_body || ["forcausallm", "lmheadmodel", "doubleheadsmodel"].iter().any(|head| class.contains(head))
    }
}

/// A decoder's body with its head. `tied` is the default of `tie_word_embeddings`.
fn with_lm_head(body: Transformer, tied: bool, config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    let has_head = weights.shape(HEAD).is_some();
    if !has_head && weights.shape("score.weight").is_some() {
        let expected = "a class with a language-model head, and tensor `score.weight` is a classifier's";
        return Err(config.fault("architectures", expected));
    }
    // A stored head wins over the flag, as it does in `transformers` 5.
    let is_tied = config.flag(TIE_KEY, tied)? && !has_head;
    let head = (!is_tied).then(|| weights.matrix(HEAD, body.tokens.dims(), Layout::OutIn));
    Ok(Parts::Decoder(Decoder { body, head }))
}
