//! What each architecture calls its config keys and tensors. To add an architecture, write a function that builds a
//! [`Transformer`] from [`Weights`], and list it in `ARCHITECTURES`.

mod bert;
mod gpt2;
mod llama;
pub(crate) mod resnet;
mod rope;

use std::path::Path;

use serde_json::Value;
use trimtab_core::checkpoint::{Checkpoint, files, read_json, refuse_adapter};

use crate::config::Config;
use crate::weights::Weights;
use crate::{Error, Transformer};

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

fn supported() -> String {
    ARCHITECTURES.iter().map(|architecture| architecture.class).collect::<Vec<_>>().join(", ")
        + ", and timm's and torchvision's ResNets"
}

pub(crate) fn config(checkpoint: &Checkpoint) -> Config<'_> {
    Config::new(checkpoint.folder().join(files::CONFIG), checkpoint.config())
}

/// Refuses a folder by its config alone, before any weights are looked for.
pub(crate) fn check_architecture(folder: &Path) -> Result<(), Error> {
    refuse_adapter(folder)?;
    let path = folder.join(files::CONFIG);
    let values = read_json(&path)?;
    let config = Config::new(path, &values);
    if resnet::is_timm(&config)? { Ok(()) } else { Architecture::of(&config).map(drop) }
}

/// The checkpoint with its tensors under the names that the loaders expect, and with a warning if some would go unused.
/// A second call changes nothing.
pub(crate) fn standard(checkpoint: &Checkpoint) -> Result<Checkpoint, Error> {
    let checkpoint = checkpoint.renamed(without_wrappers)?;
    let config = config(&checkpoint);
    if checkpoint.config().is_empty() || resnet::is_timm(&config)? {
        return Ok(checkpoint);
    }
    // safetensors' `save_model` keeps one name of tied weights, and it may be the head's.
    let embeddings = Architecture::of(&config)?.missing_tied_embeddings(&checkpoint)?;
    let renamed = checkpoint.renamed(|name| embeddings.clone().filter(|_| name == HEAD))?;
    Ok(renamed.with_warnings(unused_block(&checkpoint).into_iter().collect()))
}

/// A tensor's name without what `torch.compile` and the parallel wrappers add to it, if it has any of that.
fn without_wrappers(name: &str) -> Option<String> {
    let uncompiled = name.replace("_orig_mod.", "");
    let bare = uncompiled.trim_start_matches("module.");
    (bare != name).then(|| bare.into())
}

/// A warning if the weights have more blocks than the config. `transformers` leaves them out too.
fn unused_block(checkpoint: &Checkpoint) -> Option<String> {
    let count = |key: &'static str| Some((key, checkpoint.config().get(key)?.as_u64()?));
    let (key, layers) = ["n_layer", "n_layers", "num_hidden_layers"].into_iter().find_map(count)?;
    let block = |name: &str| name.split('.').find_map(|part| part.parse::<u64>().ok());
    let unused = checkpoint.names().find(|name| block(name).is_some_and(|block| block >= layers))?;
    Some(format!("`{}`: `{key}` is {layers}, so the block that holds tensor `{unused}` is not used", checkpoint.name()))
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
                Err(Error::Unsupported { path: config.path.clone(), found, supported: supported() })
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

    /// For a tied decoder that stores its head and not its token embeddings, the name that those should have.
    fn missing_tied_embeddings(&self, checkpoint: &Checkpoint) -> Result<Option<String>, Error> {
        let Loader::Decoder { embeddings, tied, .. } = self.loader else { return Ok(None) };
        let has_prefix = checkpoint.names().any(|name| name.starts_with(self.prefix));
        let name = format!("{}{embeddings}", if has_prefix { self.prefix } else { "" });
        Ok((config(checkpoint).flag(TIE_KEY, tied)? && checkpoint.shape(&name).is_none()).then_some(name))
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
