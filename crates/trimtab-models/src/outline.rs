//! What a model's config says of it.

use trimtab_core::checkpoint::Checkpoint;

use crate::footprint::Footprint;
use crate::{Error, LoadOptions, plan};

/// What a model does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Continues texts: a [`CausalLm`](crate::CausalLm).
    Decoder,
    /// Labels texts: a [`Classifier`](crate::Classifier).
    Classifier,
    /// Labels images: a [`ResNet`](crate::ResNet).
    ResNet,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Decoder => "causal language model",
            Self::Classifier => "classifier",
            Self::ResNet => "ResNet",
        }
    }
}

/// A model's kind and sizes, which are known before its weights are fetched.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outline {
    /// The hub id, or else the folder.
    pub name: String,
    /// What it does.
    pub kind: Kind,
    /// The config's `model_type`; empty for a ResNet.
    pub model_type: String,
    /// The width of the residual stream; 0 for a ResNet.
    pub width: usize,
    /// The number of blocks; 0 for a ResNet.
    pub layers: usize,
    /// The neurons in each MLP, or in all experts of a block; 0 for a ResNet.
    pub neurons: usize,
    /// The rows of a decoder's head; 0 for other models.
    pub vocabulary: usize,
    /// The most tokens of a sequence; 0 for a ResNet.
    pub context: usize,
    /// Whether any block routes its tokens to experts.
    pub is_mixture: bool,
    /// Whether attention scores or logits have a soft cap.
    pub has_soft_caps: bool,
    pub(crate) footprint: Footprint,
}

impl Outline {
    /// The outline of an opened checkpoint.
    ///
    /// # Errors
    /// The model cannot be found, or is of an unsupported kind.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self, Error> {
        Ok(plan::standard(checkpoint)?.1.outline)
    }

    /// Fails unless the model could be loaded and run with these options, in the memory that is left.
    ///
    /// # Errors
    /// The error says how much is needed, and how much there is.
    pub fn require_memory(&self, options: &LoadOptions) -> Result<(), Error> {
        self.is_streamed(options).map(drop)
    }

    /// The bytes that the weights would gain if they were all stored in f32.
    pub fn widening_bytes(&self) -> u64 {
        let matrices = self.footprint.matrices;
        4 * matrices.values - matrices.stored_bytes
    }

    /// About the bytes that a pass with gradients needs, beside the weights and their own gradients.
    pub fn gradient_bytes(&self) -> u64 {
        self.footprint.widths.gradient_bytes()
    }

    /// A warning for any edit that leaves the head a tensor of its own, if a common runtime would then ignore it.
    pub fn own_head_warning(&self) -> Option<String> {
        ["gemma", "gemma2"].contains(&self.model_type.as_str()).then(|| {
            "this edit needs a head apart from the token embeddings, which llama.cpp drops from Gemma and Gemma 2 \
             without notice; a GGUF file of the result is not the model that was measured"
                .into()
        })
    }

    /// Fails unless the model is of one of these kinds.
    ///
    /// # Errors
    /// The error names the model's kind.
    pub fn require(&self, kinds: &[Kind]) -> Result<(), Error> {
        if kinds.contains(&self.kind) {
            return Ok(());
        }
        let expected = if let [only] = kinds { only.name() } else { "text model" };
        Err(Error::WrongKind { model: self.name.clone(), found: self.kind.name(), expected })
    }
}
