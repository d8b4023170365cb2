use std::sync::Arc;

use burn::module::{Module, Param, ParamId};
use burn::tensor::{Device, Tensor};
use trimtab_core::checkpoint::{Checkpoint, read_json};
use trimtab_core::kernels;
use trimtab_core::progress::{Progress, Silent};

use crate::bans::Bans;
use crate::config::Config;
use crate::plan::{self, Decoder, Loaded, Parts};
use crate::weights::{Origin, require_memory, size};
use crate::{Error, Kind, Outline, Tokenizer, Transformer};

/// A decoder with its head and tokenizer. Clones share their weights.
#[derive(Module, Debug)]
pub struct CausalLm {
    body: Transformer,
    /// `None` if the token embeddings serve as the head.
    head: Option<Param<Tensor<2>>>,
    #[module(skip)]
    source: Arc<Source>,
}

#[derive(Debug)]
struct Source {
    checkpoint: Checkpoint,
    outline: Outline,
    tokenizer: Tokenizer,
    end_tokens: Vec<u32>,
    bans: Bans,
    origins: Vec<Origin>,
}

impl Source {
    fn origin(&self, id: ParamId) -> Result<&Origin, Error> {
        let origin = self.origins.iter().find(|origin| origin.id == id);
        origin.ok_or_else(|| Error::Pass("a parameter has an id that the checkpoint's lack".into()))
    }
}

impl CausalLm {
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
        let beside = |checkpoint: &Checkpoint, config: &Config| {
            Ok((Tokenizer::from_checkpoint(checkpoint)?, generation_settings(checkpoint, config)?))
        };
        let (loaded, (tokenizer, (end_tokens, bans))) =
            plan::load(checkpoint, Kind::Decoder, device, progress, beside)?;
        let Loaded { checkpoint, outline, parts: Parts::Decoder(Decoder { body, head }), origins } = loaded else {
            unreachable!("the kind was checked")
        };
        let source = Source { checkpoint, outline, tokenizer, end_tokens, bans, origins };
        Ok(Self { body, head, source: Arc::new(source) })
    }

    /// Fails unless the model would fit in memory with its head untied, and with `spare_heads` more copies of that.
    /// An edit asks first, so as not to fail when it reloads its result.
    pub fn require_memory_untied(checkpoint: &Checkpoint, device: &Device, spare_heads: usize) -> Result<(), Error> {
        let (checkpoint, plan) = plan::standard(checkpoint)?;
        let copies = spare_heads + usize::from(plan.is_tied());
        let extra = size(&checkpoint, plan.head()).saturating_mul(copies);
        require_memory(&checkpoint, &plan.origins, device, extra).map(drop)
    }

    /// The model's name, type and sizes.
    pub fn outline(&self) -> &Outline {
        &self.source.outline
    }

    /// Everything below the head.
    pub fn body(&self) -> &Transformer {
        &self.body
    }

    /// The output matrix, `[vocabulary, width]`.
    pub fn head(&self) -> Tensor<2> {
        self.head.as_ref().unwrap_or(&self.body.tokens).val()
    }

    /// The logits `[n, vocabulary]` of final hidden states `[n, width]`. Select the wanted rows first.
    pub fn logits(&self, hidden: Tensor<2>) -> Tensor<2> {
        kernels::linear(hidden, self.head(), None)
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.source.tokenizer
    }

    /// The checkpoint that the model was loaded from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.source.checkpoint
    }

    /// The tokens that end a generation, from both `config.json` and `generation_config.json`.
    pub fn end_tokens(&self) -> &[u32] {
        &self.source.end_tokens
    }

    /// The name in the checkpoint of a parameter that burn's visitors reach.
    pub fn tensor_name(&self, id: ParamId) -> Option<&str> {
        self.source.origin(id).ok().map(|origin| origin.name.as_str())
    }

    /// Whether the token embeddings serve as the head.
    pub fn is_tied(&self) -> bool {
        self.head.is_none()
    }

    pub(crate) fn bans(&self) -> &Bans {
        &self.source.bans
    }

    /// Where each parameter is stored, in the order in which burn's visitors reach them.
    pub(crate) fn origins(&self) -> &[Origin] {
        &self.source.origins
    }

    pub(crate) fn origin(&self, id: ParamId) -> Result<&Origin, Error> {
        self.source.origin(id)
    }
}

/// The end tokens of both configs, and the bans of `generation_config.json`, or without that file of `config.json`.
fn generation_settings(checkpoint: &Checkpoint, config: &Config) -> Result<(Vec<u32>, Bans), Error> {
    let path = checkpoint.folder().join("generation_config.json");
    let values = path.exists().then(|| read_json(&path)).transpose()?;
    let own = values.as_ref().map(|values| Config::new(path, values));
    let generation = own.as_ref().unwrap_or(config);
    let mut tokens = [config.token_ids("eos_token_id")?, generation.token_ids("eos_token_id")?].concat();
    tokens.sort_unstable();
    tokens.dedup();
    let bans = Bans::read(generation, &tokens)?;
    Ok((tokens, bans))
}
