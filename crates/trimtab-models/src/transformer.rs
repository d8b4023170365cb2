use burn::module::{Module, Param, ParamId};
use burn::tensor::{Device, Tensor};
use trimtab_core::host::select_rows;
use trimtab_core::memory;

use crate::hooks::{Exit, Run};
use crate::layers::{Block, Norm, Shared};
use crate::rope::Rope;
use crate::{Batch, Error, Pass, Site, TextFault};

/// The body of a model: everything from token ids to the final hidden states.
#[derive(Module, Debug)]
pub struct Transformer {
    pub(crate) tokens: Param<Tensor<2>>,
    pub(crate) positions: Option<Param<Tensor<2>>>,
    /// RoBERTa's pad token. Its id is also its row of `positions`, and the other tokens count on from the next row.
    pub(crate) pad: Option<usize>,
    /// BERT's segment embeddings. A single text is segment 0.
    pub(crate) segments: Option<Param<Tensor<2>>>,
    pub(crate) input_norm: Option<Norm>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) final_norm: Option<Norm>,
    #[module(skip)]
    pub(crate) rope: Option<Rope>,
    pub(crate) context: usize,
    pub(crate) causal: bool,
    /// A `sliding_window` that the attention lacks. Past it, `transformers` generates with another model than it scores.
    pub(crate) stray_window: Option<usize>,
}

impl Transformer {
    /// A decoder with nothing but token embeddings around its blocks.
    pub(crate) fn new(tokens: Param<Tensor<2>>, blocks: Vec<Block>, context: usize) -> Self {
        Self {
            tokens,
            positions: None,
            pad: None,
            segments: None,
            input_norm: None,
            blocks,
            final_norm: None,
            rope: None,
            context,
            causal: true,
            stray_window: None,
        }
    }

    /// The number of blocks.
    pub fn layers(&self) -> usize {
        self.blocks.len()
    }

    /// The width of the residual stream.
    pub fn width(&self) -> usize {
        self.tokens.dims()[1]
    }

    /// The number of neurons in each MLP.
    pub fn neurons(&self) -> usize {
        self.blocks[0].mlp.down.weight.dims()[1]
    }

    /// The parameter of each block's MLP output matrix.
    pub fn mlp_outputs(&self) -> Vec<ParamId> {
        self.blocks.iter().map(|block| block.mlp.down.weight.id).collect()
    }

    /// The number of token embeddings.
    pub fn vocabulary(&self) -> usize {
        self.tokens.dims()[0]
    }

    /// The most tokens that a sequence may have.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Whether a sequence of `length` tokens gives the same result if a prefix of it is run first, into a cache.
    /// Under dynamic rope scaling a long one does not, since its length changes the positions of all its tokens.
    pub fn can_share_prefix(&self, length: usize) -> bool {
        self.stray_window.is_none_or(|window| length <= window)
            && self.rope.as_ref().is_none_or(|rope| rope.stretched(length).is_none())
    }

    /// Where the weights are.
    pub fn device(&self) -> Device {
        self.tokens.device()
    }

    /// Checks that the model can take a sequence. `index` goes into the error.
    pub fn check(&self, index: usize, ids: &[u32]) -> Result<(), Error> {
        self.check_after(index, ids, 0)
    }

    fn check_after(&self, index: usize, ids: &[u32], cached: usize) -> Result<(), Error> {
        let (tokens, context, vocabulary) = (cached + ids.len(), self.context, self.vocabulary());
        let fault = match ids.iter().find(|&&id| id as usize >= vocabulary) {
            Some(&id) => TextFault::UnknownToken { id, vocabulary },
            None if ids.is_empty() => TextFault::Empty,
            None if tokens > context => TextFault::TooLong { tokens, context },
            None => match self.stray_window.filter(|&window| cached > 0 && tokens > window) {
                Some(window) => TextFault::PastStrayWindow { window },
                None => return Ok(()),
            },
        };
        Err(Error::Text { index, fault })
    }

    /// Runs a batch, and gives the activations `[tokens, width]` at the pass's stop site.
    pub fn forward(&self, batch: &Batch, pass: Pass) -> Result<Tensor<2>, Error> {
        let Pass { hooks, cache, start, stop, last_only } = pass;
        for site in hooks.iter().flat_map(|hooks| hooks.sites()) {
            self.order(site)?;
        }
        let start_site = start.as_ref().map_or(Site::Embeddings, |(site, _)| *site);
        let (from, to) = (self.order(start_site)?, self.order(stop.unwrap_or(Site::Final))?);
        if !matches!(start_site, Site::Embeddings | Site::Residual(_)) || to < from {
            return Err(Error::Pass(format!(
                "a pass cannot start from {start_site:?} and stop at {:?}",
                stop.unwrap_or(Site::Final)
            )));
        }
        if last_only && (stop.is_some() || from.0 == self.layers()) {
            return Err(Error::Pass(
                "a pass for the last tokens must run the last block, and cannot stop early".into(),
            ));
        }
        let shape = [batch.ids().len(), self.width()];
        if let Some((_, x)) = start.as_ref().filter(|(_, x)| x.dims() != shape) {
            return Err(Error::Pass(format!("the activations to start from have shape {:?}, not {shape:?}", x.dims())));
        }
        let mut batch = batch.clone();
        if let Some(cache) = &cache {
            if !self.causal {
                return Err(Error::Pass("an encoder cannot use a cache".into()));
            }
            let blocks = from.0..self.layers().min(to.0 + usize::from(to.1 > 1));
            batch.cached = cache.lengths(blocks, batch.lengths().len(), self.key_width())?;
        }
        for (index, range) in batch.ranges().enumerate() {
            self.check_after(index, &batch.ids()[range], batch.cached[index])?;
        }
        self.require_memory(batch.ids().len(), cache.is_some())?;
        let narrow_at = last_only.then(|| self.layers() - 1);
        match self.run(start, &mut Run { batch, hooks, cache, stop, narrow_at }) {
            Ok(x) => Ok(x),
            Err(Exit::Stopped(x)) => Ok(*x),
            Err(Exit::Failed(error)) => Err(error),
        }
    }

    /// Refuses a pass whose activations cannot fit. One block's are alive at a time, and any cache's throughout.
    fn require_memory(&self, tokens: usize, has_cache: bool) -> Result<(), Error> {
        /// The stream, its norm, the queries, keys and values before and after rotation, and what attention adds.
        const STREAM_COPIES: usize = 8;
        /// The gate, the other projection, and their product.
        const NEURON_COPIES: usize = 3;
        let cached = if has_cache { 2 * self.layers() * self.key_width() } else { 0 };
        let per_token = STREAM_COPIES * self.width() + NEURON_COPIES * self.neurons() + cached;
        let what = || format!("running {tokens} tokens at once");
        Ok(memory::require(&self.device(), tokens.saturating_mul(per_token), what)?)
    }

    /// A site's block and its step within the block, which sort in the order of execution.
    fn order(&self, site: Site) -> Result<(usize, u8), Error> {
        let layers = self.layers();
        match site {
            Site::Embeddings => Ok((0, 0)),
            Site::Residual(layer) if layer <= layers => Ok((layer, 1)),
            Site::AttentionOutput(layer) if layer < layers => Ok((layer, 2)),
            Site::MlpActivations(layer) if layer < layers => Ok((layer, 3)),
            Site::MlpOutput(layer) if layer < layers => Ok((layer, 4)),
            Site::Final => Ok((layers, 2)),
            _ => Err(Error::Pass(format!("there is no site {site:?} in a model of {layers} blocks"))),
        }
    }

    fn key_width(&self) -> usize {
        self.blocks[0].attention.projections.get(1).map_or(self.width(), |keys| keys.weight.dims()[0])
    }

    fn run(&self, start: Option<(Site, Tensor<2>)>, run: &mut Run) -> Result<Tensor<2>, Exit> {
        let (first, mut x) = match start {
            Some((Site::Residual(layer), x)) => (layer, x),
            Some((_, x)) => (0, self.enter(x, run)?),
            None => {
                let x = select_rows(self.tokens.val(), run.batch.ids().iter().map(|&id| id as usize));
                (0, self.enter(x, run)?)
            }
        };
        let sequences = run.batch.position_ranges().map(|positions| (positions.clone(), positions.end));
        let rotation = self.rope.as_ref().map(|rope| rope.rotation(sequences, &self.device()));
        let shared = Shared { rotation, causal: self.causal };
        for (layer, block) in self.blocks.iter().enumerate().skip(first) {
            x = block.forward(run.visit(Site::Residual(layer), x)?, layer, &shared, run)?;
        }
        let x = run.visit(Site::Residual(self.layers()), x)?;
        run.visit(Site::Final, self.final_norm.iter().fold(x, |x, norm| norm.forward(x)))
    }

    /// Each token's row of the position embeddings.
    fn position_rows(&self, batch: &Batch) -> Vec<usize> {
        let Some(pad) = self.pad else { return batch.positions() };
        let mut rows = Vec::new();
        for range in batch.ranges() {
            let mut last = pad;
            for &id in &batch.ids()[range] {
                let is_pad = id as usize == pad;
                last += usize::from(!is_pad);
                rows.push(if is_pad { pad } else { last });
            }
        }
        rows
    }

    /// From token embeddings to the stream before the first block.
    fn enter(&self, embeddings: Tensor<2>, run: &mut Run) -> Result<Tensor<2>, Exit> {
        let mut x = run.visit(Site::Embeddings, embeddings)?;
        if let Some(segments) = &self.segments {
            x = x + segments.val().narrow(0, 0, 1);
        }
        if let Some(table) = &self.positions {
            x = x + select_rows(table.val(), self.position_rows(&run.batch));
        }
        Ok(self.input_norm.iter().fold(x, |x, norm| norm.forward(x)))
    }
}
