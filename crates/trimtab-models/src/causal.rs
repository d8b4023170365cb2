use std::sync::Arc;

use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::tensor::{Device, Tensor};
use trimtab_core::checkpoint::{Checkpoint, Patch, read_json};
use trimtab_core::kernels;
use trimtab_core::ndarray::{ArrayD, ArrayViewMut2, Axis};
use trimtab_core::progress::{Progress, Silent};

use crate::arch::{self, Architecture, HEAD, Loader, TIE_KEY};
use crate::config::Config;
use crate::weights::{Layout, Origin, Weights, require_memory, size, transposed};
use crate::{Error, Tokenizer, Transformer};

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
    tokenizer: Tokenizer,
    end_tokens: Vec<u32>,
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
        let checkpoint = &arch::standard(checkpoint)?;
        let config = arch::config(checkpoint);
        let architecture = Architecture::of(&config)?;
        let Loader::Decoder { load, .. } = architecture.loader else { return Err(architecture.wrong_kind(checkpoint)) };
        let tied = architecture.tied_head(checkpoint)?;
        let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
        let end_tokens = end_tokens(checkpoint, &config)?;
        let mut weights = Weights::new(checkpoint, device, progress)?;
        let body = load(&config, &mut weights)?;
        let head = tied.is_none().then(|| weights.table("lm_head", body.vocabulary(), body.width())).transpose()?;
        let source = Source { checkpoint: checkpoint.clone(), tokenizer, end_tokens, origins: weights.origins };
        Ok(Self { body, head, source: Arc::new(source) })
    }

    /// Fails unless the model would fit in memory with its head untied, and with `spare_heads` more copies of that.
    /// An edit asks first, so as not to fail when it reloads its result.
    pub fn require_memory_untied(checkpoint: &Checkpoint, device: &Device, spare_heads: usize) -> Result<(), Error> {
        let checkpoint = &arch::standard(checkpoint)?;
        let tied = Architecture::of(&arch::config(checkpoint))?.tied_head(checkpoint)?;
        let (head, copies) = (size(checkpoint, tied.as_deref().unwrap_or(HEAD)), usize::from(tied.is_some()));
        require_memory(checkpoint, device, head.saturating_mul(copies + spare_heads)).map(drop)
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

    /// A patch that edits a decoder's head `[vocabulary, width]` as it is written. A tied head is untied, so the
    /// token embeddings stay as they are.
    pub fn head_patch(
        checkpoint: &Checkpoint,
        edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static,
    ) -> Result<Patch, Error> {
        let checkpoint = &arch::standard(checkpoint)?;
        let tied = Architecture::of(&arch::config(checkpoint))?.tied_head(checkpoint)?;
        let from = tied.as_deref().unwrap_or(HEAD);
        if checkpoint.shape(from).is_none_or(|shape| shape.len() != 2) {
            return Err(trimtab_core::Error::MissingTensor { path: checkpoint.path().into(), name: from.into() }.into());
        }
        Ok(Patch::new(checkpoint)
            .derive(HEAD, from, move |head| edit(head.into_dimensionality().expect("a matrix")))
            .config(TIE_KEY, false))
    }

    /// A patch that edits everything that writes to the residual stream: the token and position embeddings, and
    /// the weights and biases of each block's two output projections. `edit` sees each as rows `[n, width]`, and
    /// the stream is a weighted sum of such rows. A tied head is untied, and keeps the source's values.
    /// The patch does not keep the model in memory.
    pub fn stream_patch(&self, edit: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static) -> Result<Patch, Error> {
        let (body, edit) = (&self.body, Arc::new(edit));
        let projections = || body.blocks.iter().flat_map(|block| [&block.attention.output, &block.mlp.down]);
        let tables = [&body.tokens].into_iter().chain(&body.positions).map(|table| (table.id, false));
        let biases = projections().flat_map(|linear| &linear.bias).map(|bias| (bias.id, false));
        let mut patch = Self::head_patch(self.checkpoint(), |_| ())?;
        for (id, is_projection) in tables.chain(biases).chain(projections().map(|linear| (linear.weight.id, true))) {
            let (origin, edit) = (self.source.origin(id)?, edit.clone());
            let in_columns = is_projection && origin.layout == Layout::OutIn;
            patch = patch.map(&origin.name, move |values| {
                let values = if values.ndim() == 1 { values.insert_axis(Axis(0)) } else { values };
                let rows = if in_columns { values.reversed_axes() } else { values };
                edit(rows.into_dimensionality().expect("a matrix"));
            });
        }
        Ok(patch)
    }

    /// A patch of every parameter that differs from the checkpoint, as after training, under its stored name and
    /// in its stored layout. A tied head stays tied.
    pub fn patch(&self) -> Result<Patch, Error> {
        let mut visitor = Changes { source: &self.source, patch: Some(Ok(Patch::new(self.checkpoint()))) };
        self.visit(&mut visitor);
        visitor.patch.expect("put back after each parameter")
    }
}

struct Changes<'a> {
    source: &'a Source,
    patch: Option<Result<Patch, Error>>,
}

impl ModuleVisitor for Changes<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let add = |patch: Patch| {
            let origin = self.source.origin(param.id)?;
            let values = param.val().into_data().iter::<f32>().collect();
            let values =
                ArrayD::from_shape_vec(param.dims().as_slice(), values).expect("as many values as the shape has");
            let values = if origin.layout == Layout::InOut { transposed(&values) } else { values };
            Ok(if values == self.source.checkpoint.values(&origin.name)? {
                patch
            } else {
                patch.set(&origin.name, values)
            })
        };
        self.patch = self.patch.take().map(|patch| patch.and_then(add));
    }
}

fn end_tokens(checkpoint: &Checkpoint, config: &Config) -> Result<Vec<u32>, Error> {
    let mut tokens = config.token_ids("eos_token_id")?;
    let path = checkpoint.folder().join("generation_config.json");
    if path.exists() {
        let values = read_json(&path)?;
        tokens.extend(Config::new(path, &values).token_ids("eos_token_id")?);
    }
    tokens.sort_unstable();
    tokens.dedup();
    Ok(tokens)
}
