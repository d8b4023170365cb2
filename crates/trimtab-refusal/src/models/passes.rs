//! Forward passes over prompts, under several interventions at once, with a shared prefix run once for each.

use burn::tensor::Tensor;
use ndarray::{Array2, Array3, s};
use rayon::prelude::*;
use trimtab_core::host::{Matrix, select_rows};
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{Batch, CausalLm, Hooks, KvCache, Pass, Prefill, Site};

use super::hooks;
use crate::{Activations, Direction, Distribution, Error};

/// About the most tokens in a pass, cached ones included. More would add to the cache and little to the speed.
const PASS_TOKENS: usize = 2048;
/// The most rows of logits that are held at once.
const LOGIT_ROWS: usize = 64;

/// Prompts that run together.
pub(super) struct Group<'a> {
    /// What all of them begin with; may be empty.
    prefix: &'a [u32],
    rests: Vec<&'a [u32]>,
}

/// The input of one block: on the prefix, if there is one, and on the rests.
pub(super) struct Stream([Option<Tensor<2>>; 2]);

/// Cuts prompts into groups whose size bounds the memory of a pass.
pub(super) fn groups<T>(
    items: impl IntoIterator<Item = T>,
    tokens: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Vec<T>> {
    // Short prompts count for more, since each also has a row of logits.
    Batch::groups(items, move |item| tokens(item).max(32))
}

impl<'a> Group<'a> {
    /// One or more prompts, each of which keeps at least its last `keep` tokens out of the prefix.
    pub(super) fn new(model: &CausalLm, prompts: &[&'a [u32]], keep: usize) -> Self {
        let common = |ids: &&[u32]| ids[..ids.len() - keep].iter().zip(prompts[0]).take_while(|(a, b)| a == b).count();
        let can_share = prompts.iter().all(|ids| model.body().can_share_prefix(ids.len()));
        let shared = prompts.iter().map(common).min().filter(|_| can_share).unwrap_or(0);
        Self { prefix: &prompts[0][..shared], rests: prompts.iter().map(|ids| &ids[shared..]).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.rests.len()
    }

    /// How many interventions share a pass.
    pub(super) fn copies(&self) -> usize {
        (PASS_TOKENS / self.rests.iter().map(|rest| self.prefix.len() + rest.len()).sum::<usize>()).max(1)
    }

    /// Runs `copies` copies of the group one after another, from the token ids or from the input of a block.
    pub(super) fn run(
        &self,
        model: &CausalLm,
        copies: usize,
        hooks: &mut Hooks,
        start: Option<(usize, &Stream)>,
    ) -> Result<Prefill, Error> {
        let mut forward = |part: usize, sequences: &[&[u32]], cache: &mut KvCache| {
            let mut pass = Pass::new().hooks(hooks).cache(cache).last_only();
            if let Some((layer, Stream(parts))) = start {
                let x = parts[part].clone().expect("the stream is of this group");
                pass = pass.start_from(Site::Residual(layer), Tensor::cat(vec![x; copies], 0));
            }
            model.body().forward(&Batch::new(&sequences.repeat(copies))?, pass)
        };
        let mut cache = KvCache::new();
        if !self.prefix.is_empty() {
            // Each copy has a prefix of its own, since an intervention changes its keys and values too.
            drop(forward(0, &[self.prefix], &mut cache)?);
            cache = cache.select(&Vec::from_iter((0..copies * self.len()).map(|sequence| sequence / self.len())))?;
        }
        let hidden = forward(1, &self.rests, &mut cache)?;
        Ok(Prefill::new(cache, hidden))
    }

    /// The unedited model's pass, and the inputs of the blocks at `layers`.
    pub(super) fn unedited(&self, model: &CausalLm, layers: &[usize]) -> Result<(Prefill, Vec<Stream>), Error> {
        let mut seen = vec![Vec::new(); layers.len()];
        let mut hooks = layers
            .iter()
            .zip(&mut seen)
            .fold(Hooks::new(), |hooks, (&layer, seen)| hooks.read(Site::Residual(layer), |x, _| seen.push(x.clone())));
        let prefill = self.run(model, 1, &mut hooks, None)?;
        drop(hooks);
        let stream = |mut parts: Vec<_>| {
            let rests = parts.pop();
            Stream([parts.pop(), rests])
        };
        Ok((prefill, seen.into_iter().map(stream).collect()))
    }

    /// The last hidden states `[directions × prompts, width]` under the ablation of each direction.
    pub(super) fn ablated(&self, model: &CausalLm, directions: &[&Direction]) -> Result<Tensor<2>, Error> {
        Ok(self.run(model, directions.len(), &mut hooks::ablating(model, directions), None)?.hidden)
    }

    /// The same under the addition of each. They are of one layer, and `stream` is its unedited input.
    pub(super) fn added(
        &self,
        model: &CausalLm,
        directions: &[&Direction],
        stream: &Stream,
    ) -> Result<Tensor<2>, Error> {
        let (layer, vectors) = (directions[0].layer, directions.iter().map(|direction| direction.vector.clone()));
        let mut hooks = hooks::adding(model, layer, &vectors.collect::<Vec<_>>());
        Ok(self.run(model, directions.len(), &mut hooks, Some((layer, stream)))?.hidden)
    }

    /// Adds the last `positions` tokens and the first token of some prompts to `sums`, given every layer's stream.
    pub(super) fn gather(
        &self,
        streams: &[Stream],
        positions: usize,
        prompts: &[usize],
        sums: &mut Activations,
    ) -> Result<(), Error> {
        let streams: Vec<Vec<_>> =
            streams.iter().map(|parts| parts.0.iter().flatten().map(Matrix::new).collect()).collect();
        let (layers, width) = (streams.len(), streams[0][0].view().ncols());
        let (mut last, mut first) = (Array3::zeros((layers, positions, width)), Array2::zeros((layers, width)));
        let ranges: Vec<_> = Batch::new(&self.rests)?.ranges().collect();
        for rows in prompts.iter().map(|&prompt| &ranges[prompt]) {
            let first_row = if self.prefix.is_empty() { rows.start } else { 0 };
            for (layer, parts) in streams.iter().enumerate() {
                let rests = parts[parts.len() - 1].view();
                last.slice_mut(s![layer, .., ..]).assign(&rests.slice(s![rows.end - positions..rows.end, ..]));
                first.row_mut(layer).assign(&parts[0].view().row(first_row));
            }
            sums.update(last.view(), first.view())?;
        }
        Ok(())
    }
}

/// `read` of each row's index and next-token distribution under `head`.
pub(super) fn read_next<T: Send>(
    head: &Tensor<2>,
    hidden: &Tensor<2>,
    read: impl Fn(usize, Distribution) -> T + Sync,
) -> Vec<T> {
    let block = |(first, hidden): (usize, Tensor<2>)| {
        let logits = Matrix::new(&trimtab_core::kernels::linear(hidden, head.clone(), None));
        let logits = logits.view();
        let row = |row: usize| read(first + row, Distribution::new(logits.row(row)));
        (0..logits.nrows()).into_par_iter().map(row).collect::<Vec<_>>()
    };
    trimtab_core::head::row_blocks(hidden, LOGIT_ROWS).flat_map(block).collect()
}

/// The last hidden state `[prompts, width]` of each of one or more prompts, with a direction ablated if one is given.
pub(super) fn last_hidden(
    model: &CausalLm,
    prompts: &[Vec<u32>],
    ablated: Option<&Direction>,
    progress: &mut dyn Progress,
) -> Result<Tensor<2>, Error> {
    let (mut parts, mut done) = (Vec::new(), 0);
    for group in groups(prompts.iter().map(Vec::as_slice), |ids| ids.len()) {
        progress.update(Step::new("Reading next tokens", done, prompts.len()))?;
        done += group.len();
        let group = Group::new(model, &group, 1);
        parts.push(match ablated {
            Some(direction) => group.ablated(model, &[direction])?,
            None => group.unedited(model, &[])?.0.hidden,
        });
    }
    Ok(Tensor::cat(parts, 0))
}

/// `measure` between two models' logits at each prompt. A model is given as its head and its last hidden states.
pub(super) fn between(
    [p, q]: [(&Tensor<2>, &Tensor<2>); 2],
    measure: impl Fn(ndarray::ArrayView1<f32>, ndarray::ArrayView1<f32>) -> f64,
) -> Vec<f64> {
    let logits = |(head, hidden): (&Tensor<2>, &Tensor<2>), rows| {
        Matrix::new(&trimtab_core::kernels::linear(select_rows(hidden.clone(), rows), head.clone(), None))
    };
    let count = p.1.dims()[0];
    let block = |first: usize| {
        let [p, q] = [p, q].map(|side| logits(side, first..count.min(first + LOGIT_ROWS)));
        p.view().rows().into_iter().zip(q.view().rows()).map(|(p, q)| measure(p, q)).collect::<Vec<_>>()
    };
    (0..count).step_by(LOGIT_ROWS).flat_map(block).collect()
}
