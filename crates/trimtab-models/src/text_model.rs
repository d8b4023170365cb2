use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::Progress;

use crate::{CausalLm, Classifier, Error, Kind, LoadOptions, Tokenizer, Transformer, plan};

/// Whichever kind of model a checkpoint holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "there is one for each model")]
pub enum TextModel {
    /// A decoder.
    Causal(CausalLm),
    /// An encoder or a decoder with a sequence head.
    Classifier(Classifier),
}

impl TextModel {
    /// The kinds of model that read texts.
    pub const KINDS: &[Kind] = &[Kind::Decoder, Kind::Classifier];

    /// Loads an opened checkpoint.
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        options: impl Into<LoadOptions>,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let outline = plan::standard(checkpoint)?.1.outline;
        outline.require(Self::KINDS)?;
        match outline.kind {
            Kind::Decoder => CausalLm::from_checkpoint(checkpoint, options, progress).map(Self::Causal),
            _ => Classifier::from_checkpoint(checkpoint, options, progress).map(Self::Classifier),
        }
    }

    /// Everything below the head.
    pub fn body(&self) -> &Transformer {
        match self {
            Self::Causal(model) => model.body(),
            Self::Classifier(model) => model.body(),
        }
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        match self {
            Self::Causal(model) => model.tokenizer(),
            Self::Classifier(model) => model.tokenizer(),
        }
    }

    /// The checkpoint that the model was loaded from.
    pub fn checkpoint(&self) -> &Checkpoint {
        match self {
            Self::Causal(model) => model.checkpoint(),
            Self::Classifier(model) => model.checkpoint(),
        }
    }
}
