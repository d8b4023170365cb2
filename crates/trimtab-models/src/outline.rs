//! What a model's config says of it.

use crate::Error;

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
}

impl Outline {
    /// Fails unless the model is of one of these kinds.
    pub fn require(&self, kinds: &[Kind]) -> Result<(), Error> {
        if kinds.contains(&self.kind) {
            return Ok(());
        }
        let expected = if let [only] = kinds { only.name() } else { "text model" };
        Err(Error::WrongKind { model: self.name.clone(), found: self.kind.name(), expected })
    }
}
