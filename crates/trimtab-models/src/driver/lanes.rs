//! One pass over the model. Its batches, the lanes, all go through a block before any enters the next, so that a block
//! which is not in memory is read once.

use std::ops::Range;
use std::sync::mpsc::sync_channel;

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::kernels::{Attention, Rotation, Span};

use super::Room;
use crate::hooks::Exit;
use crate::layers::{Arithmetic, Block, Flow, Mixture, SelfAttention, Tensors, Watcher, project_parts};
use crate::{Batch, Error, Hooks, KvCache, Site, Transformer};

pub(crate) struct Lane {
    pub(crate) batch: Batch,
    /// Without this or a `branch`, it starts from its token ids.
    pub(crate) start: Option<(Site, Tensor<2>)>,
    pub(crate) branch: Option<Branch>,
    /// Set for a lane that only leads to branches: it has no hooks and no output, and ends before this block.
    pub(crate) trunk_until: Option<usize>,
    pub(crate) cache: Option<KvCache>,
    /// The rising rows that are wanted, if not all are. The others are dropped before the last MLP.
    pub(crate) kept: Option<Vec<usize>>,
    /// On a GPU, the attentions of its latest blocks, whose masks the next may use.
    pub(crate) attentions: Vec<Attention>,
}

/// A start from copies of another lane's stream.
#[derive(Clone, Copy)]
pub(crate) struct Branch {
    pub(crate) trunk: usize,
    pub(crate) layer: usize,
}

impl Lane {
    pub(crate) fn new(batch: Batch) -> Self {
        Self { batch, start: None, branch: None, trunk_until: None, cache: None, kept: None, attentions: Vec::new() }
    }

    fn first_block(&self) -> usize {
        match (&self.start, self.branch) {
            (Some((Site::Residual(layer), _)), _) => *layer,
            (_, branch) => branch.map_or(0, |branch| branch.layer),
        }
    }
}

/// How far a lane has come.
#[allow(clippy::large_enum_variant, reason = "there is one for each batch")]
enum State {
    Waiting,
    /// With a rotation for each of the model's ropes.
    Running(Tensor<2>, Vec<Rotation>),
    Done(Tensor<2>),
}

/// What all lanes of a pass share.
struct Course<'a, 'h> {
    body: &'a Transformer,
    hooks: Option<&'a mut Hooks<'h>>,
    stop: Site,
    mlp_tokens: usize,
    /// `None` on the CPU.
    scratch_bytes: Option<u64>,
}

/// One lane in one block.
struct Plain<'c, 'a, 'h> {
    course: &'c mut Course<'a, 'h>,
    lane: &'c mut Lane,
    rotations: &'c [Rotation],
    layer: usize,
}

impl Transformer {
    /// Gives the activations of each lane that is no trunk at `stop`. `advance` hears of each lane that has left a block.
    pub(crate) fn run_lanes(
        &self,
        lanes: &mut [Lane],
        hooks: Option<&mut Hooks>,
        stop: Option<Site>,
        room: Room,
        advance: &mut dyn FnMut(f64) -> Result<(), Error>,
    ) -> Result<Vec<Tensor<2>>, Error> {
        let stop = stop.unwrap_or(Site::Final);
        if matches!(stop, Site::ExpertActivations(..) | Site::ExpertProduct(..)) {
            return Err(Error::Pass("a pass cannot stop within an expert, which sees only some tokens".into()));
        }
        let (last, step) = self.order(stop)?;
        let first = lanes.iter().map(Lane::first_block).min().unwrap_or(0);
        let layers = first..self.layers().min(last + usize::from(step > 1));
        let mut course =
            Course { body: self, hooks, stop, mlp_tokens: room.batch_tokens, scratch_bytes: self.budget().scratch() };
        let mut states: Vec<_> = lanes.iter().map(|_| State::Waiting).collect();
        course.start_lanes(lanes, &mut states, first)?;
        self.each_block(layers.clone(), room.reads_ahead, |layer, block| {
            let count = lanes.len();
            for (index, (lane, state)) in lanes.iter_mut().zip(&mut states).enumerate() {
                *state = match std::mem::replace(state, State::Waiting) {
                    State::Running(x, rotations) if lane.trunk_until.is_none_or(|end| layer < end) => {
                        advance(((layer - first) * count + index) as f64 / (layers.len() * count) as f64)?;
                        let left =
                            block.forward(&mut Plain { course: &mut course, lane, rotations: &rotations, layer }, x);
                        settle(left.and_then(|x| course.arrive(lane, layer + 1, x)), rotations)?
                    }
                    state => state,
                };
            }
            course.start_lanes(lanes, &mut states, layer + 1)
        })?;
        let outputs = lanes.iter_mut().zip(states).filter(|(lane, _)| lane.trunk_until.is_none());
        let output = |(lane, state): (&mut Lane, State)| match state {
            State::Done(x) => lane.kept.take().into_iter().fold(x, select_rows),
            _ => unreachable!("every lane reaches the stop"),
        };
        Ok(outputs.map(output).collect())
    }

    /// Hands `visit` each of some blocks in memory. Another thread reads the next one meanwhile, if it `reads_ahead`.
    fn each_block(
        &self,
        layers: Range<usize>,
        reads_ahead: bool,
        mut visit: impl FnMut(usize, &Block) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut blocks = layers.clone().zip(&self.blocks[layers.clone()]);
        if !self.is_streamed() {
            return blocks.try_for_each(|(layer, block)| visit(layer, block));
        }
        if !reads_ahead {
            return blocks.try_for_each(|(layer, block)| visit(layer, &block.loaded()?));
        }
        // With no room in the channel, at most two blocks exist at once.
        let (sender, receiver) = sync_channel(0);
        std::thread::scope(|scope| {
            scope.spawn(move || blocks.all(|(_, block)| sender.send(block.loaded()).is_ok()));
            layers.zip(receiver).try_for_each(|(layer, block)| visit(layer, &block?))
        })
    }
}

fn settle(result: Result<Tensor<2>, Exit>, rotations: Vec<Rotation>) -> Result<State, Error> {
    match result {
        Ok(x) => Ok(State::Running(x, rotations)),
        Err(Exit::Stopped(x)) => Ok(State::Done(*x)),
        Err(Exit::Failed(error)) => Err(error),
    }
}

impl Course<'_, '_> {
    /// Starts the lanes whose first block is `layer`.
    fn start_lanes(&mut self, lanes: &mut [Lane], states: &mut [State], layer: usize) -> Result<(), Error> {
        for (index, lane) in lanes.iter_mut().enumerate() {
            if !matches!(states[index], State::Waiting) || lane.first_block() != layer {
                continue;
            }
            let x = match (lane.start.take(), lane.branch.map(|branch| &states[branch.trunk])) {
                (Some((Site::Residual(_), x)), _) => Ok(x),
                (Some((_, embeddings)), _) => self.enter(lane, embeddings),
                (None, Some(State::Running(x, _))) => {
                    Ok(Tensor::cat(vec![x.clone(); lane.batch.ids().len() / x.dims()[0]], 0))
                }
                (None, Some(_)) => unreachable!("a trunk runs as far as its branches"),
                (None, None) => self.enter(lane, self.body.embed(&lane.batch)?),
            };
            let sequences = || lane.batch.position_ranges().map(|positions| (positions.clone(), positions.end));
            let rotations =
                self.body.ropes.iter().map(|rope| rope.rotation(sequences(), &self.body.device())).collect();
            states[index] = settle(x.and_then(|x| self.arrive(lane, layer, x)), rotations)?;
        }
        Ok(())
    }

    fn enter(&mut self, lane: &Lane, embeddings: Tensor<2>) -> Result<Tensor<2>, Exit> {
        self.body.enter(self.visit(lane, Site::Embeddings, embeddings)?, &lane.batch).map_err(Exit::Failed)
    }

    /// Brings the stream to a block, or past the last one to the end.
    fn arrive(&mut self, lane: &Lane, layer: usize, x: Tensor<2>) -> Result<Tensor<2>, Exit> {
        let x = self.visit(lane, Site::Residual(layer), x)?;
        if layer < self.body.layers() || lane.trunk_until.is_some() {
            return Ok(x);
        }
        self.visit(lane, Site::Final, self.body.final_norm.iter().fold(x, |x, norm| norm.forward(x)))
    }

    fn visit(&mut self, lane: &Lane, site: Site, mut x: Tensor<2>) -> Result<Tensor<2>, Exit> {
        if lane.trunk_until.is_some() {
            return Ok(x);
        }
        if let Some(hooks) = &mut self.hooks {
            x = hooks.run(site, x, &lane.batch).map_err(Exit::Failed)?;
        }
        if self.stop == site { Err(Exit::Stopped(Box::new(x))) } else { Ok(x) }
    }
}

impl Plain<'_, '_, '_> {
    /// Whether a hook or the stop lies within this block's MLP or its experts.
    fn is_mlp_watched(&self) -> bool {
        self.is_watched(|site| match site {
            Site::MlpActivations(layer) | Site::MlpProduct(layer) => layer == self.layer,
            Site::ExpertActivations(layer, _) | Site::ExpertProduct(layer, _) => layer == self.layer,
            _ => false,
        })
    }

    fn is_watched(&self, is_wanted: impl Fn(Site) -> bool) -> bool {
        let mut sites = self.course.hooks.iter().flat_map(|hooks| hooks.sites()).chain([self.course.stop]);
        self.lane.trunk_until.is_none() && sites.any(is_wanted)
    }
}

impl Flow for Plain<'_, '_, '_> {
    type Value = Tensor<2>;

    fn arithmetic(&self) -> &impl Arithmetic<Value = Tensor<2>> {
        &Tensors
    }

    fn attend(&mut self, attention: &SelfAttention, [mut queries, mut keys, values]: [Tensor<2>; 3]) -> Tensor<2> {
        if let Some(rope) = attention.rope {
            [queries, keys] = [queries, keys].map(|x| self.rotations[rope].apply(x, attention.head_dim));
        }
        let batch = &self.lane.batch;
        let ([keys, values], rows) = match &mut self.lane.cache {
            Some(cache) => cache.extend(self.layer, [keys, values], batch, attention.window),
            None => ([keys, values], batch.key_rows()),
        };
        let key_count = |index: usize| rows.as_ref().map(|rows| rows[index].len());
        let span = |(index, &queries)| Span { queries, keys: key_count(index).unwrap_or(queries) };
        let spans: Vec<_> = batch.lengths().iter().enumerate().map(span).collect();
        let kernel = attention.kernel(&spans, self.course.body.causal);
        let mut kernel = rows.into_iter().fold(kernel, |kernel, rows| kernel.key_rows(rows));
        if let Some(bytes) = self.course.scratch_bytes {
            kernel = kernel.scratch_bytes(bytes as usize).sharing_layout(&mut self.lane.attentions);
        }
        kernel.apply(queries, keys, values)
    }

    fn route(&mut self, mixture: &Mixture, x: Tensor<2>) -> Result<Tensor<2>, Exit> {
        if self.is_watched(|site| site == Site::MlpActivations(self.layer)) {
            let activations = mixture.all_activations(&x).map_err(Exit::Failed)?;
            let outputs: Vec<_> = mixture.mlps().map(|mlp| &mlp.down).collect();
            return Ok(project_parts(&outputs, self.visit(Site::MlpActivations, activations)?));
        }
        let is_watched = self.is_mlp_watched();
        let (layer, batch) = (self.layer, &self.lane.batch);
        let mut watch = self.course.hooks.as_mut().filter(|_| is_watched).map(|hooks| {
            move |site: fn(usize, usize) -> Site, expert, rows: &[usize], x| {
                hooks.run(site(layer, expert), x, &batch.only(rows))
            }
        });
        mixture.forward(x, watch.as_mut().map(|watch| watch as &mut Watcher)).map_err(Exit::Failed)
    }

    fn visit(&mut self, site: fn(usize) -> Site, x: Tensor<2>) -> Result<Tensor<2>, Exit> {
        self.course.visit(self.lane, site(self.layer), x)
    }

    fn narrow<const N: usize>(&mut self, values: [Tensor<2>; N]) -> [Tensor<2>; N] {
        let Some(rows) = self.lane.kept.take_if(|_| self.layer + 1 == self.course.body.layers()) else { return values };
        self.lane.batch = self.lane.batch.only(&rows);
        values.map(|x| select_rows(x, rows.iter().copied()))
    }

    fn by_tokens(
        &mut self,
        x: Tensor<2>,
        work: impl Fn(&mut Self, Tensor<2>) -> Result<Tensor<2>, Exit>,
    ) -> Result<Tensor<2>, Exit> {
        let parts = x.dims()[0].div_ceil(self.course.mlp_tokens);
        if parts == 1 || self.is_mlp_watched() || x.is_autodiff() {
            return work(self, x);
        }
        Ok(Tensor::cat(x.chunk(parts, 0).into_iter().map(|x| work(self, x)).collect::<Result<_, _>>()?, 0))
    }
}
