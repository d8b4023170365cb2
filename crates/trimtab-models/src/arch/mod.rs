//! The only place that knows config keys and tensor names. To add an architecture, write a function that builds a
//! [`Transformer`] from [`Weights`], and list it in `ARCHITECTURES`.

mod bert;
mod gpt2;
mod llama;
pub(crate) mod resnet;
mod rope;

use serde_json::Value;
use trimtab_core::checkpoint::{CONFIG_FILE, Checkpoint};

use crate::config::Config;
use crate::weights::Weights;
use crate::{Error, Transformer};

pub(crate) use rope::Rope;

/// The head of every supported decoder.
pub(crate) const HEAD: &str = "lm_head.weight";
pub(crate) const TIE_KEY: &str = "tie_word_embeddings";
const DECODER: &str = "causal language model";
const CLASSIFIER: &str = "classifier";

#[derive(Clone, Copy)]
pub(crate) enum Loader {
    Decoder {
        load: fn(&Config, &mut Weights) -> Result<Transformer, Error>,
        /// The token embeddings, without the prefix.
        embeddings: &'static str,
        /// The default of `tie_word_embeddings`.
        tied: bool,
    },
    Classifier(fn(&Config, &mut Weights, usize) -> bert::Loaded),
}

pub(crate) struct Architecture {
    model_type: &'static str,
    class: &'static str,
    /// What the names of the body's tensors begin with.
    pub(crate) prefix: &'static str,
    pub(crate) loader: Loader,
}

const fn llama_like(model_type: &'static str, class: &'static str) -> Architecture {
    let loader = Loader::Decoder { load: llama::load, embeddings: "embed_tokens.weight", tied: false };
    Architecture { model_type, class, prefix: llama::PREFIX, loader }
}

const fn classifier(model_type: &'static str, class: &'static str, prefix: &'static str, load: Loader) -> Architecture {
    Architecture { model_type, class, prefix, loader: load }
}

static ARCHITECTURES: [Architecture; 8] = [
    Architecture {
        model_type: "gpt2",
        class: "GPT2LMHeadModel",
        prefix: gpt2::PREFIX,
        loader: Loader::Decoder { load: gpt2::load, embeddings: "wte.weight", tied: true },
    },
    llama_like("llama", "LlamaForCausalLM"),
    llama_like("mistral", "MistralForCausalLM"),
    llama_like("qwen2", "Qwen2ForCausalLM"),
    llama_like("qwen3", "Qwen3ForCausalLM"),
    classifier("bert", "BertForSequenceClassification", "bert.", Loader::Classifier(bert::bert)),
    classifier(
        "distilbert",
        "DistilBertForSequenceClassification",
        "distilbert.",
        Loader::Classifier(bert::distilbert),
    ),
    classifier("roberta", "RobertaForSequenceClassification", "roberta.", Loader::Classifier(bert::roberta)),
];

pub(crate) fn supported() -> String {
    ARCHITECTURES.iter().map(|architecture| architecture.class).collect::<Vec<_>>().join(", ")
        + ", and timm's and torchvision's ResNets"
}

pub(crate) fn config(checkpoint: &Checkpoint) -> Config<'_> {
    Config::new(checkpoint.folder().join(CONFIG_FILE), checkpoint.config())
}

impl Architecture {
    pub(crate) fn of(config: &Config) -> Result<&'static Self, Error> {
        if resnet::is_timm(config)? {
            return Err(Error::WrongKind {
                model: config.path.display().to_string(),
                found: "ResNet",
                expected: "text model",
            });
        }
        let model_type = config.text("model_type", None)?;
        let class = config.get("architectures").and_then(|classes| classes.get(0)).and_then(Value::as_str);
        let known = ARCHITECTURES.iter().find(|known| known.model_type == model_type);
        match known {
            Some(known) if class.is_none_or(|class| class.eq_ignore_ascii_case(known.class)) => {
                config.require("quantization_config", Value::Null)?;
                config.require("add_cross_attention", false)?;
                Ok(known)
            }
            _ => {
                let found = class.map_or(model_type.into(), |class| format!("{class} ({model_type})"));
                Err(Error::Unsupported { path: config.path.clone(), found })
            }
        }
    }

    /// For a decoder that stores no head of its own, the tensor that serves as one.
    pub(crate) fn tied_head(&self, checkpoint: &Checkpoint) -> Result<Option<String>, Error> {
        let Loader::Decoder { embeddings, tied, .. } = self.loader else { return Ok(None) };
        // A stored head wins over the flag, as it does in `transformers` 5.
        let tied = config(checkpoint).flag(TIE_KEY, tied)? && checkpoint.shape(HEAD).is_none();
        let prefixed = format!("{}{embeddings}", self.prefix);
        Ok(tied.then(|| if checkpoint.shape(&prefixed).is_some() { prefixed } else { embeddings.into() }))
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.loader {
            Loader::Decoder { .. } => DECODER,
            Loader::Classifier(_) => CLASSIFIER,
        }
    }

    /// The error for a model of the other kind.
    pub(crate) fn wrong_kind(&self, checkpoint: &Checkpoint) -> Error {
        Error::WrongKind {
            model: checkpoint.name().into(),
            found: self.kind(),
            expected: if self.kind() == DECODER { CLASSIFIER } else { DECODER },
        }
    }
}
