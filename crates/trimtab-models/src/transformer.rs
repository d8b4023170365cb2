use burn::module::{Module, ParamId};
use burn::tensor::{Device, Tensor};
use trimtab_core::weight::Weight;

use crate::driver::Lane;
use crate::footprint::Widths;
use crate::layers::{Block, Norm};
use crate::rope::Rope;
use crate::{Batch, Error, Pass, Site, TextFault};

/// The body of a model: everything from token ids to the final hidden states.
#[derive(Module, Debug)]
pub struct Transformer {
    pub(crate) tokens: Weight,
    pub(crate) positions: Option<Weight>,
    /// RoBERTa's pad token. Its id is also its row of `positions`, and the other tokens count on from the next row.
    pub(crate) pad: Option<usize>,
    /// BERT's segment embeddings. A single text is segment 0.
    pub(crate) segments: Option<Weight>,
    pub(crate) input_norm: Option<Norm>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) final_norm: Option<Norm>,
    #[module(skip)]
    pub(crate) rope: Option<Rope>,
    pub(crate) context: usize,
    pub(crate) causal: bool,
    /// A `sliding_window` that the attention lacks. Past it, `transformers` generates with another model than it scores.
    pub(crate) stray_window: Option<usize>,
    /// As in [`LoadOptions`](crate::LoadOptions).
    pub(crate) max_memory: Option<u64>,
}

impl Transformer {
    /// A decoder with nothing but token embeddings around its blocks.
    pub(crate) fn new(tokens: Weight, blocks: Vec<Block>, context: usize) -> Self {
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
            max_memory: None,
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
        self.blocks.iter().map(|block| block.mlp.down.weight.id()).collect()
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

    /// The [limit](crate::LoadOptions::max_memory) that it was loaded with.
    pub fn max_memory(&self) -> Option<u64> {
        self.max_memory
    }

    /// Whether its blocks stay in their file, so that each pass reads them.
    pub fn is_streamed(&self) -> bool {
        self.blocks.iter().any(|block| block.unread_bytes() > 0)
    }

    pub(crate) fn matrices(&mut self) -> impl Iterator<Item = &mut Weight> {
        let tables = [&mut self.tokens].into_iter().chain(&mut self.positions).chain(&mut self.segments);
        tables.chain(self.blocks.iter_mut().flat_map(Block::matrices))
    }

    pub(crate) fn widths(&self) -> Widths {
        let [queries, keys] = self.blocks[0].attention.widths();
        let vocabulary = if self.causal { self.vocabulary() } else { 0 };
        Widths { layers: self.layers(), stream: self.width(), queries, keys, neurons: self.neurons(), vocabulary }
    }

    /// Fails for a model that is not all in memory.
    pub(crate) fn require_resident(&self) -> Result<(), Error> {
        match self.is_streamed() {
            true => {
                Err(Error::Pass("gradients need the whole model in memory; load it with `Placement::Resident`".into()))
            }
            false => Ok(()),
        }
    }

    /// Where it computes.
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

    /// Runs one batch as it is, and gives the activations `[tokens, width]` at the pass's stop site. For many sequences,
    /// [`run`](Self::run) cuts the batches.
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
            batch.cached = cache.lengths(blocks, batch.lengths().len(), self.widths().keys)?;
        }
        for (index, range) in batch.ranges().enumerate() {
            self.check_after(batch.indices()[index], &batch.ids()[range], batch.cached[index])?;
        }
        if self.device().is_autodiff() || start.as_ref().is_some_and(|(_, x)| x.is_autodiff()) {
            self.require_resident()?;
        }
        let room = self.room_for_pass(batch.ids().len(), cache.is_some())?;
        let mut cache = cache;
        let kept = last_only.then(|| batch.ranges().map(|range| range.end - 1).collect());
        let mut lanes = [Lane { start, kept, cache: cache.as_deref_mut().map(std::mem::take), ..Lane::new(batch) }];
        let ran = self.run_lanes(&mut lanes, hooks, stop, room, &mut |_| Ok(()));
        let [lane] = lanes;
        cache.into_iter().zip(lane.cache).for_each(|(cache, filled)| *cache = filled);
        ran.map(|mut outputs| outputs.remove(0))
    }

    /// A site's block and its step within the block, which sort in the order of execution.
    pub(crate) fn order(&self, site: Site) -> Result<(usize, u8), Error> {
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

    pub(crate) fn embed(&self, batch: &Batch) -> Result<Tensor<2>, Error> {
        Ok(self.tokens.rows(&batch.ids().iter().map(|&id| id as usize).collect::<Vec<_>>())?)
    }

    /// From token embeddings to the stream before the first block.
    pub(crate) fn enter(&self, mut x: Tensor<2>, batch: &Batch) -> Result<Tensor<2>, Error> {
        if let Some(segments) = &self.segments {
            x = x + segments.rows(&[0])?;
        }
        if let Some(table) = &self.positions {
            x = x + table.rows(&self.position_rows(batch))?;
        }
        Ok(self.input_norm.iter().fold(x, |x, norm| norm.forward(x)))
    }
}
