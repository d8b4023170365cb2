//! What each architecture calls its config keys and tensors. To add an architecture, write a function that declares
//! its parts, and list it in `ARCHITECTURES`. Most decoders start from [`rotary::Sizes`].
//!
//! That function accounts for the config. It reads a key, or `require`s the one value that it supports, or lists the
//! key as `without_effect`. Any other key is named in a warning.

mod bert;
mod common;
mod experts;
mod gemma;
mod gpt2;
mod gpt_neox;
mod granite;
pub(crate) mod heads;
mod llama;
mod mixtral;
mod olmo2;
mod phi3;
mod qwen;
pub(crate) mod resnet;
mod rope;
mod rotary;
mod smollm3;
mod windows;

use serde_json::Value;

use crate::Error;
use crate::config::Config;
use crate::plan::Parts;
use crate::weights::Weights;
use heads::Headless;

pub(crate) use gemma::TEXT_SECTION;

/// How the name of a class with a sequence head ends.
pub(crate) const CLASSIFIER: &str = "ForSequenceClassification";

enum Declare {
    /// A body, which gets a head over the vocabulary or over labels, as the saved class says.
    Decoder(fn(&Config, &mut Weights) -> Result<Headless, Error>),
    Encoder(fn(&Config, &mut Weights) -> Result<Parts, Error>),
}

/// A `model_type`, and the class of `transformers` whose results are matched.
struct Architecture(&'static str, &'static str, Declare);

use Declare::{Decoder, Encoder};

static ARCHITECTURES: &[Architecture] = &[
    Architecture("gpt2", "GPT2LMHeadModel", Decoder(gpt2::declare)),
    Architecture("gpt_neox", "GPTNeoXForCausalLM", Decoder(gpt_neox::declare)),
    Architecture("llama", "LlamaForCausalLM", Decoder(llama::llama)),
    Architecture("mistral", "MistralForCausalLM", Decoder(llama::mistral)),
    Architecture("mixtral", "MixtralForCausalLM", Decoder(mixtral::declare)),
    Architecture("qwen2", "Qwen2ForCausalLM", Decoder(qwen::qwen2)),
    Architecture("qwen2_moe", "Qwen2MoeForCausalLM", Decoder(qwen::qwen2_moe)),
    Architecture("qwen3", "Qwen3ForCausalLM", Decoder(qwen::qwen3)),
    Architecture("qwen3_moe", "Qwen3MoeForCausalLM", Decoder(qwen::qwen3_moe)),
    Architecture("gemma", "GemmaForCausalLM", Decoder(gemma::gemma)),
    Architecture("gemma2", "Gemma2ForCausalLM", Decoder(gemma::gemma2)),
    Architecture("gemma3_text", "Gemma3ForCausalLM", Decoder(gemma::gemma3_text)),
    Architecture("gemma3", "Gemma3ForConditionalGeneration", Decoder(gemma::gemma3)),
    Architecture("phi3", "Phi3ForCausalLM", Decoder(phi3::declare)),
    Architecture("olmo2", "Olmo2ForCausalLM", Decoder(olmo2::declare)),
    Architecture("granite", "GraniteForCausalLM", Decoder(granite::granite)),
    Architecture("granitemoe", "GraniteMoeForCausalLM", Decoder(granite::granite_moe)),
    Architecture("smollm3", "SmolLM3ForCausalLM", Decoder(smollm3::declare)),
    Architecture("bert", "BertForSequenceClassification", Encoder(bert::bert)),
    Architecture("distilbert", "DistilBertForSequenceClassification", Encoder(bert::distilbert)),
    Architecture("roberta", "RobertaForSequenceClassification", Encoder(bert::roberta)),
    Architecture("xlm-roberta", "XLMRobertaForSequenceClassification", Encoder(bert::roberta)),
];

/// The parts of the model that a config describes.
pub(crate) fn declare(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    if resnet::is_timm(config) {
        return resnet::declare(config, weights);
    }
    let Architecture(.., declare) = Architecture::of(config)?;
    common::account_for(config, matches!(declare, Decoder(_)))?;
    match declare {
        Encoder(declare) => declare(config, weights),
        Decoder(declare) if saved_classes(config).any(is_classifier) => {
            declare(config, weights)?.with_score_head(config, weights)
        }
        Decoder(declare) => declare(config, weights)?.with_lm_head(config, weights),
    }
}

/// The class that a model of this type has with a sequence head.
pub(crate) fn classifier_class(model_type: &str) -> Option<String> {
    let Architecture(_, class, _) = ARCHITECTURES.iter().find(|known| known.0 == model_type)?;
    let stem = class.split_once("For").map_or(class.trim_end_matches("LMHeadModel"), |(stem, _)| stem);
    Some(format!("{stem}{CLASSIFIER}"))
}

fn saved_classes<'a>(config: &Config<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    config.get("architectures").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn is_classifier(class: &str) -> bool {
    class.to_lowercase().ends_with(&CLASSIFIER.to_lowercase())
}

impl Architecture {
    /// As in `transformers`, `model_type` decides. The saved class only has to be one with a head that is supported.
    fn of(config: &Config) -> Result<&'static Self, Error> {
        let model_type = config.text("model_type", None)?;
        let known = ARCHITECTURES.iter().find(|known| known.0 == model_type);
        let misfit = saved_classes(config).find(|class| known.is_none_or(|known| !known.takes(class)));
        known.filter(|_| misfit.is_none()).ok_or_else(|| {
            let found = misfit.map_or(model_type.into(), |class| format!("{class} ({model_type})"));
            let classes: Vec<_> = ARCHITECTURES.iter().map(|known| known.1).collect();
            let supported =
                format!("{}, each decoder's {CLASSIFIER}, and timm's and torchvision's ResNets", classes.join(", "));
            Error::Unsupported { path: config.path.clone(), found, supported }
        })
    }

    /// Whether weights that were saved from `class` are those of this kind of model. Wrappers add to its name.
    fn takes(&self, class: &str) -> bool {
        let Self(model_type, own, declare) = self;
        if is_classifier(class) || class == *own {
            return true;
        }
        let class = class.to_lowercase();
        let is_bare_body = class.ends_with(&format!("{}model", model_type.replace('_', "")));
        let has_lm_head = ["forcausallm", "lmheadmodel", "doubleheadsmodel"].iter().any(|head| class.contains(head));
        matches!(declare, Decoder(_)) && (is_bare_body || has_lm_head)
    }
}
