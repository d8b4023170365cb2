use std::path::PathBuf;

use burn::tensor::Tensor;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::TextSource;
use trimtab_core::host::{Matrix, download};
use trimtab_core::progress::Cancelled;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Core(#[from] trimtab_core::Error),
    /// `model` is neither a folder nor a hub id that could be fetched.
    #[error("cannot find model `{model}`: {cause}")]
    Unavailable { model: String, cause: String },
    #[error("cannot download {file} of `{model}`: {cause}")]
    Download { model: String, file: String, cause: String },
    /// Sizes are in bytes.
    #[error(
        "not enough disk space: `{model}` needs {:.2} GB more, but {:.2} GB is free for the cache at {}; make room, or \
         set HF_HUB_CACHE",
        *needed as f64 / 1e9, *available as f64 / 1e9, cache.display()
    )]
    DiskFull { model: String, cache: PathBuf, needed: u64, available: u64 },
    #[error("{}: `{key}` {cause}", path.display())]
    Config { path: PathBuf, key: String, cause: String },
    #[error("{}: architecture `{found}` is not supported; trimtab runs {supported}; for another, see \"Adding an architecture\" in docs/architecture.md", path.display())]
    Unsupported { path: PathBuf, found: String, supported: String },
    #[error("`{model}` is a {found}, but this needs a {expected}")]
    WrongKind { model: String, found: &'static str, expected: &'static str },
    #[error("{}: no tokenizer: it needs tokenizer.json, or vocab.txt, or vocab.json with merges.txt", folder.display())]
    NoTokenizer { folder: PathBuf },
    #[error("{}: the model has no chat template, which the setting `{needed_by}` needs; use an instruction-tuned model, or give plain prompts", folder.display())]
    NoChatTemplate { folder: PathBuf, needed_by: &'static str },
    /// A fault of one of the texts that a call was given. `index` counts from 0.
    #[error("text at index {index} {fault}")]
    Text { index: usize, fault: TextFault },
    #[error("the setting `{name}` must be {expected}, but is {found}")]
    Setting { name: &'static str, expected: String, found: String },
    /// A batch, hook, site or cache that does not fit the model.
    #[error("{0}")]
    Pass(String),
    #[error(
        "`{model}` computed a non-finite logit; {}",
        if *is_f16 { "it overflows f16, so choose another for the setting `precision`" } else { "its weights overflow f32" }
    )]
    NonFinite { model: String, is_f16: bool },
}

/// What is wrong with one text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum TextFault {
    #[error("has {tokens} tokens, past the model's context of {context}")]
    TooLong { tokens: usize, context: usize },
    #[error("has {tokens} tokens, so the model's context of {context} leaves room for {} new ones, not {new}", context - tokens)]
    NoRoom { tokens: usize, new: usize, context: usize },
    #[error("has {bytes} bytes, far past the model's context of {context} tokens")]
    FarTooLong { bytes: usize, context: usize },
    #[error(
        "would be continued past the config's `sliding_window` of {window}, which this architecture does not have; \
         remove that key"
    )]
    PastStrayWindow { window: usize },
    #[error("has no tokens")]
    Empty,
    #[error("has token {id}, but the model's `vocab_size` is {vocabulary}; the tokenizer does not fit the weights")]
    UnknownToken { id: u32, vocabulary: usize },
    #[error("is tokenized differently by the two models, so their predictions cannot be compared")]
    TokenizedDifferently,
}

impl From<Cancelled> for Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::Core(cancelled.into())
    }
}

impl Error {
    /// Points the fault of a text at its line, if the texts came from a file.
    #[must_use]
    pub fn located(self, texts: &(impl TextSource + ?Sized)) -> Self {
        match (self, texts.file()) {
            (Self::Text { index, fault }, Some(file)) => {
                trimtab_core::Error::line(&file.path, file.items[index].line, format!("the text {fault}")).into()
            }
            (error, _) => error,
        }
    }

    pub(crate) fn non_finite(checkpoint: &Checkpoint) -> Self {
        Self::NonFinite {
            model: checkpoint.name().into(),
            is_f16: checkpoint.precision() == Some(trimtab_core::Float::F16),
        }
    }

    pub(crate) fn setting(name: &'static str, expected: impl ToString, found: impl ToString) -> Self {
        Self::Setting { name, expected: expected.to_string(), found: found.to_string() }
    }
}

/// Logits in main memory. One that is not finite is an error that names the model.
pub(crate) fn finite_logits(logits: &Tensor<2>, checkpoint: &Checkpoint) -> Result<Matrix, Error> {
    let logits = download(logits)?;
    if logits.view().iter().all(|logit| logit.is_finite()) { Ok(logits) } else { Err(Error::non_finite(checkpoint)) }
}
