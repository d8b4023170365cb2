use burn::module::{Module, ParamId};
use burn::tensor::{Device, Tensor};
use trimtab_core::weight::Weight;

use crate::driver::Lane;
use crate::footprint::Widths;
use crate::layers::{Block, Norm, scaled};
use crate::rope::Rope;
use crate::{Batch, Error, Pass, Site, TextFault};

/// The body of a model: everything from token ids to the final hidden states.
#[derive(Module, Debug)]
pub struct Transformer {
    pub(crate) tokens: Weight,
    /// What the token embeddings are multiplied by as they are looked up, as in Gemma.
    pub(crate) lookup_scale: f32,
    /// What they are multiplied by after [`Site::Embeddings`], as in Granite.
    pub(crate) input_scale: f32,
    pub(crate) positions: Option<Weight>,
    /// RoBERTa's pad token. Its id is also its row of `positions`, and the other tokens count on from the next row.
    pub(crate) pad: Option<usize>,
    /// BERT's segment embeddings. The second text of a pair is segment 1, and all else is segment 0.
    pub(crate) segments: Option<Weight>,
    pub(crate) input_norm: Option<Norm>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) final_norm: Option<Norm>,
    #[module(skip)]
    pub(crate) ropes: Vec<Rope>,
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
            lookup_scale: 1.0,
            input_scale: 1.0,
            positions: None,
            pad: None,
            segments: None,
            input_norm: None,
            blocks,
            final_norm: None,
            ropes: Vec::new(),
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

    /// The number of neurons in each MLP. In a mixture, the most that one block has in all its experts.
    pub fn neurons(&self) -> usize {
        self.blocks.iter().map(Block::neurons).max().unwrap_or(0)
    }

    /// In a mixture, the number of routed experts that each token goes to.
    pub fn experts_per_token(&self) -> Option<usize> {
        self.blocks.iter().find_map(Block::mixture).map(|mixture| mixture.per_token)
    }

    /// The parameter of each block's MLP output matrix, and in a mixture that of each expert's.
    pub fn mlp_outputs(&self) -> Vec<ParamId> {
        self.mlp_output_sites().into_iter().map(|(id, _)| id).collect()
    }

    /// The same, each with the site of its input.
    pub fn mlp_output_sites(&self) -> Vec<(ParamId, Site)> {
        let mut sites = Vec::new();
        for (layer, block) in self.blocks.iter().enumerate() {
            let site = |expert| match block.mixture() {
                Some(_) => Site::ExpertActivations(layer, expert),
                None => Site::MlpActivations(layer),
            };
            sites
                .extend(block.mlps().into_iter().enumerate().map(|(expert, mlp)| (mlp.down.weight.id(), site(expert))));
        }
        sites
    }

    /// Whether a norm stands between a branch's last matrix and the stream, as in Gemma 2 and 3 and in OLMo 2.
    pub fn has_post_norms(&self) -> bool {
        self.blocks.iter().any(|block| block.attention_norms.after.is_some() || block.mlp_norms.after.is_some())
    }

    pub(crate) fn has_capped_scores(&self) -> bool {
        self.blocks.iter().any(|block| block.attention.cap.is_some())
    }

    /// Everything besides tensors that bears on its results, in a form that can be compared.
    pub(crate) fn settings(&self) -> String {
        let of_block = |block: &Block| {
            let attention = &block.attention;
            let routing = block.mixture().map(|mixture| (mixture.per_token, mixture.renormalises));
            let of_attention = (attention.head_dim, attention.scale, attention.cap, attention.window, attention.rope);
            (of_attention, block.mlps()[0].activation, routing, block.wiring, block.branch_scale)
        };
        let blocks: Vec<_> = self.blocks.iter().map(of_block).collect();
        let ropes: Vec<_> = self.ropes.iter().map(|rope| (&rope.frequencies, rope.scale, rope.dynamic)).collect();
        let epsilon = self.final_norm.as_ref().map(|norm| norm.epsilon);
        format!("{:?}", (blocks, ropes, epsilon, self.lookup_scale, self.input_scale))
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
    pub(crate) fn can_share_prefix(&self, length: usize) -> bool {
        self.stray_window.is_none_or(|window| length <= window)
            && self.ropes.iter().all(|rope| rope.stretched(length).is_none())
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
        let neurons = self.blocks.iter().map(Block::working_neurons).max().unwrap_or(0);
        Widths {
            layers: self.layers(),
            stream: self.width(),
            queries,
            keys,
            neurons,
            all_neurons: self.neurons(),
            vocabulary,
        }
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
    ///
    /// # Errors
    /// The sequence is empty or past the context, or has a token that the model lacks.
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
    ///
    /// # Errors
    /// A sequence or an option does not suit the model, or the model cannot be run.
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
        let experts = |layer: usize| self.blocks[layer].mixture().map_or(0, |_| self.blocks[layer].mlps().len());
        match site {
            Site::Embeddings => Ok((0, 0)),
            Site::Residual(layer) if layer <= layers => Ok((layer, 1)),
            Site::AttentionOutput(layer) if layer < layers => Ok((layer, 2)),
            Site::MlpActivations(layer) if layer < layers => Ok((layer, 3)),
            Site::MlpProduct(layer) if layer < layers => match experts(layer) {
                0 => Ok((layer, 3)),
                _ => Err(Error::Pass(format!("there is no site {site:?}, since that block is a mixture of experts"))),
            },
            Site::ExpertActivations(layer, expert) | Site::ExpertProduct(layer, expert)
                if layer < layers && expert < experts(layer) =>
            {
                Ok((layer, 3))
            }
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
        let rows: Vec<_> = batch.ids().iter().map(|&id| id as usize).collect();
        Ok(scaled(self.tokens.rows(&rows)?, self.lookup_scale))
    }

    /// From token embeddings to the stream before the first block.
    pub(crate) fn enter(&self, x: Tensor<2>, batch: &Batch) -> Result<Tensor<2>, Error> {
        let mut x = scaled(x, self.input_scale);
        if let Some(segments) = &self.segments {
            let mut rows = vec![0; if batch.second_rows.is_empty() { 1 } else { batch.ids().len() }];
            batch.second_rows.iter().for_each(|&row| rows[row] = 1);
            x = x + segments.rows(&rows)?;
        }
        if let Some(table) = &self.positions {
            x = x + table.rows(&self.position_rows(batch))?;
        }
        Ok(self.input_norm.iter().fold(x, |x, norm| norm.forward(x)))
    }
}
