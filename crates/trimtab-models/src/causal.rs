use std::collections::HashMap;
use std::sync::Arc;

use burn::module::{Module, ParamGroup, ParamId};
use burn::tensor::Tensor;
use trimtab_core::checkpoint::{Checkpoint, read_json};
use trimtab_core::head::Head;
use trimtab_core::progress::{Progress, Silent};
use trimtab_core::weight::Weight;

use crate::arch::TEXT_SECTION;
use crate::arch::heads::HeadStyle;
use crate::bans::Bans;
use crate::config::Config;
use crate::plan::{self, Decoder, Loaded, Parts};
use crate::weights::Origin;
use crate::{Error, Kind, LoadOptions, Outline, Tokenizer, Transformer};

/// A decoder with its head and tokenizer. Clones share their weights.
#[derive(Module, Debug)]
pub struct CausalLm {
    pub(crate) body: Transformer,
    /// `None` if the token embeddings serve as the head.
    pub(crate) head: Option<Weight>,
    /// With a record of each edit in memory.
    #[module(skip)]
    pub(crate) checkpoint: Arc<Checkpoint>,
    /// What the card of a checkpoint that is written from it must say.
    #[module(skip)]
    pub(crate) notices: Vec<String>,
    #[module(skip)]
    source: Arc<Source>,
}

#[derive(Debug)]
struct Source {
    outline: Outline,
    style: HeadStyle,
    tokenizer: Tokenizer,
    end_tokens: Vec<u32>,
    bans: Bans,
    origins: HashMap<ParamId, Origin>,
    vectors: Vec<String>,
}

impl CausalLm {
    /// Loads a model from a folder or a hub id; see [`open`](crate::open). `options` may be just a `&Device`.
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn load(model: &str, options: impl Into<LoadOptions>) -> Result<Self, Error> {
        Self::from_checkpoint(&crate::open(model, &mut Silent)?, options, &mut Silent)
    }

    /// Loads an opened checkpoint.
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        options: impl Into<LoadOptions>,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let beside = |checkpoint: &Checkpoint, config: &Config| {
            Ok((Tokenizer::from_checkpoint(checkpoint)?, generation_settings(checkpoint, config)?))
        };
        let (loaded, (tokenizer, (end_tokens, bans))) =
            plan::load(checkpoint, Kind::Decoder, &options.into(), progress, beside)?;
        let Loaded { checkpoint, outline, parts: Parts::Decoder(Decoder { body, head, style }), origins, vectors } =
            loaded
        else {
            unreachable!("the kind was checked")
        };
        let source = Source { outline, style, tokenizer, end_tokens, bans, origins, vectors };
        Ok(Self { body, head, checkpoint: Arc::new(checkpoint), notices: Vec::new(), source: Arc::new(source) })
    }

    /// The model's name, type and sizes.
    pub fn outline(&self) -> &Outline {
        &self.source.outline
    }

    /// Everything below the head.
    pub fn body(&self) -> &Transformer {
        &self.body
    }

    /// The output matrix `[vocabulary, width]`, with any divisor and cap of the logits.
    pub fn head(&self) -> Head {
        self.head_from(self.head_weight().clone())
    }

    /// A head like its own, with any matrix.
    pub(crate) fn head_from(&self, matrix: Weight) -> Head {
        let HeadStyle { divisor, cap, .. } = self.source.style;
        Head::from(matrix).with_divisor(divisor).with_cap(cap).logit_bytes(self.body.logit_bytes())
    }

    /// The name of the head's tensor, whenever it is not tied.
    pub(crate) fn head_name(&self) -> &'static str {
        self.source.style.name
    }

    pub(crate) fn head_weight(&self) -> &Weight {
        self.head.as_ref().unwrap_or(&self.body.tokens)
    }

    /// The logits `[n, vocabulary]` of final hidden states `[n, width]`. Select the wanted rows first.
    ///
    /// # Panics
    /// If the model is streamed and its file can no longer be read. [`Head::logits`] gives that as an error.
    pub fn logits(&self, hidden: Tensor<2>) -> Tensor<2> {
        self.head().logits(hidden).unwrap_or_else(|error| panic!("the head could not be read: {error}"))
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.source.tokenizer
    }

    /// The checkpoint that the model was loaded from. Its provenance also names the precision, and the edits in memory.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The tokens that end a generation, from both `config.json` and `generation_config.json`.
    pub fn end_tokens(&self) -> &[u32] {
        &self.source.end_tokens
    }

    /// The name in the checkpoint of a parameter that burn's visitors reach.
    pub fn tensor_name(&self, id: ParamId) -> Option<&str> {
        let untied = self.head.as_ref().filter(|head| head.id() == id).map(|_| self.head_name());
        untied.or_else(|| self.source.origins.get(&id).map(|origin| origin.name.as_str()))
    }

    /// Every parameter's id with that name, sorted by the name. Experts that are stored in one tensor share its name.
    pub fn tensor_names(&self) -> Vec<(ParamId, &str)> {
        let stored = self.source.origins.values().map(|origin| (origin.id, origin.name.as_str()));
        let head = self.head.iter().map(|head| (head.id(), self.head_name()));
        let mut names: Vec<_> = stored.filter(|(_, name)| *name != self.head_name()).chain(head).collect();
        names.sort_unstable_by_key(|(_, name)| *name);
        names
    }

    /// Whether the token embeddings serve as the head.
    pub fn is_tied(&self) -> bool {
        self.head.is_none()
    }

    /// A copy with autodiff in which only the parameters `ids` get gradients. Only those become f32: the other matrices
    /// stay as they are stored, and burn's visitors and mappers pass them by until `valid()`. Plain `train()` widens all.
    ///
    /// # Errors
    /// The model must be resident, and the memory must hold `copies` of those parameters in f32.
    pub fn training(&self, ids: &[ParamId], copies: usize) -> Result<Self, Error> {
        self.require_training_memory(ids, copies)?;
        let mut model = self.clone();
        for matrix in model.body.matrices().chain(&mut model.head) {
            *matrix = if ids.contains(&matrix.id()) { matrix.trained()? } else { matrix.constant() };
        }
        Ok(model.freeze().set_require_grad_group(ParamGroup::from_ids(ids.into()), true).train())
    }

    /// Fails where [`training`](Self::training) would.
    ///
    /// # Errors
    /// The error says how much is needed, and how much there is.
    pub fn require_training_memory(&self, ids: &[ParamId], copies: usize) -> Result<(), Error> {
        self.body.require_resident()?;
        // Only a head that was untied in memory has no origin.
        let head_values = self.head_weight().dims().iter().product();
        let values: usize = ids.iter().map(|&id| self.origin(id).map_or(head_values, |origin| origin.values)).sum();
        let what = || format!("beside the model, training {} tensors of `{}`", ids.len(), self.checkpoint.name());
        Ok(self.body.budget().require(4 * (copies * values) as u64 + self.outline().gradient_bytes(), what)?)
    }

    pub(crate) fn bans(&self) -> &Bans {
        &self.source.bans
    }

    /// The names of the parameters of one dimension, in the order in which burn's visitors reach them.
    pub(crate) fn vector_names(&self) -> &[String] {
        &self.source.vectors
    }

    pub(crate) fn origin(&self, id: ParamId) -> Result<&Origin, Error> {
        self.source
            .origins
            .get(&id)
            .ok_or_else(|| Error::Pass("a parameter has an id that the checkpoint's lack".into()))
    }
}

/// The end tokens of both configs, and the bans of `generation_config.json`, or without that file of `config.json`.
fn generation_settings(checkpoint: &Checkpoint, config: &Config) -> Result<(Vec<u32>, Bans), Error> {
    let path = checkpoint.config_folder().join("generation_config.json");
    let values = path.exists().then(|| read_json(&path)).transpose()?;
    let own = values.as_ref().map(|values| Config::new(path, values));
    let generation = own.as_ref().unwrap_or(config);
    let text = config.section(TEXT_SECTION)?;
    let configs = [config, generation].into_iter().chain(&text);
    let mut tokens = configs.map(|config| config.token_ids("eos_token_id")).collect::<Result<Vec<_>, _>>()?.concat();
    tokens.sort_unstable();
    tokens.dedup();
    let bans = Bans::read(generation, &tokens)?;
    Ok((tokens, bans))
}
