use std::sync::Arc;

use burn::module::Module;
use burn::tensor::{Device, Tensor, activation};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::host::select_rows;
use trimtab_core::progress::{Progress, Silent, Step};

use crate::arch::{self, Architecture, Loader};
use crate::config::{Config, MAX_WIDTH};
use crate::error::finite_logits;
use crate::layers::Linear;
use crate::weights::Weights;
use crate::{Batch, Error, Pass, Tokenizer, Transformer};

#[derive(Module, Debug)]
pub(crate) struct ClassifierHead {
    pub(crate) pooler: Linear,
    pub(crate) output: Linear,
    /// Whether ReLU stands between the two, and not tanh.
    pub(crate) relu: bool,
}

/// An encoder with a sequence head and its tokenizer: a reward model or a judge.
#[derive(Module, Debug)]
pub struct Classifier {
    body: Transformer,
    head: ClassifierHead,
    #[module(skip)]
    source: Arc<Source>,
}

#[derive(Debug)]
struct Source {
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    labels: Vec<String>,
}

impl Classifier {
    /// Loads a model from a folder or a hub id; see [`open`](crate::open).
    pub fn load(model: &str, device: &Device) -> Result<Self, Error> {
        Self::from_checkpoint(&crate::open(model, &mut Silent)?, device, &mut Silent)
    }

    /// Loads an opened checkpoint, in f32.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        device: &Device,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let config = arch::config(checkpoint);
        let architecture = Architecture::of(&config)?;
        let Loader::Classifier(load) = architecture.loader else { return Err(architecture.wrong_kind(checkpoint)) };
        let (labels, tokenizer) = (labels(&config)?, Tokenizer::from_checkpoint(checkpoint)?);
        let (body, head) = load(&config, &mut Weights::new(checkpoint, device, progress)?, labels.len())?;
        Ok(Self { body, head, source: Arc::new(Source { checkpoint: checkpoint.clone(), tokenizer, labels }) })
    }

    /// Everything below the head.
    pub fn body(&self) -> &Transformer {
        &self.body
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.source.tokenizer
    }

    /// The checkpoint that the model was loaded from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.source.checkpoint
    }

    /// The name of each logit.
    pub fn labels(&self) -> &[String] {
        &self.source.labels
    }

    /// The logits `[sequences, labels]` of a batch's final hidden states `[tokens, width]`.
    pub fn logits(&self, batch: &Batch, hidden: Tensor<2>) -> Tensor<2> {
        let pooled = self.head.pooler.forward(select_rows(hidden, batch.ranges().map(|range| range.start)));
        self.head.output.forward(if self.head.relu { activation::relu(pooled) } else { pooled.tanh() })
    }

    /// Each text's logits. A text past the context is an error.
    pub fn classify(&self, texts: &[impl AsRef<str>], progress: &mut dyn Progress) -> Result<Vec<Vec<f32>>, Error> {
        self.classify_tokens(&self.tokenizer().encode_for(&self.body, texts)?, progress)
    }

    /// The logits of each sequence of token ids, such as those of [`Tokenizer::encode_cut`].
    pub fn classify_tokens(&self, sequences: &[Vec<u32>], progress: &mut dyn Progress) -> Result<Vec<Vec<f32>>, Error> {
        sequences.iter().enumerate().try_for_each(|(index, ids)| self.body.check(index, ids))?;
        let mut out = Vec::new();
        for group in Batch::groups(sequences, |ids| ids.len()) {
            progress.update(Step::new("Classifying", out.len(), sequences.len()))?;
            let batch = Batch::new(&group)?;
            let logits =
                finite_logits(&self.logits(&batch, self.body.forward(&batch, Pass::new())?), self.checkpoint())?;
            out.extend(logits.view().rows().into_iter().map(|row| row.to_vec()));
        }
        Ok(out)
    }
}

fn labels(config: &Config) -> Result<Vec<String>, Error> {
    let Some(names) = config.section("id2label")? else {
        return Ok((0..config.size_or("num_labels", 2, MAX_WIDTH)?).map(|index| format!("LABEL_{index}")).collect());
    };
    let count = config.get("id2label").and_then(|names| names.as_object()).map_or(0, |names| names.len());
    let name = |index: usize| match names.get(&index.to_string()) {
        Some(name) => Ok(name.as_str().map_or(name.to_string(), String::from)),
        None => Err(names.fault(&index.to_string(), "a label")),
    };
    (0..count).map(name).collect()
}
