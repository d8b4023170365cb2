//! The driver. Given all of a job's sequences, it cuts the batches, shares prefixes, orders the blocks and shows the
//! progress. Only the model knows its device, its memory, and whether its weights are resident.

mod job;
mod lanes;
mod parts;
mod room;

use std::ops::Range;
use std::rc::Rc;

use burn::tensor::Tensor;
use trimtab_core::host::{joined, select_rows};
use trimtab_core::progress::{Progress, Step};

use crate::{Error, KvCache, Site, Transformer};
use lanes::Branch;
use parts::Part;

pub use job::{Item, Job, Sequence, States};
pub(crate) use lanes::Lane;
pub(crate) use room::{DecodingRoom, Room};

/// The steps of progress for each item and variant. A pass over a large model takes long, so it shows its blocks.
const STEPS: usize = 100;

/// One batch of a pass: a part, copied for each of some variants that start at the same block.
struct Unit {
    part: Rc<Part>,
    variants: Range<usize>,
}

impl Unit {
    fn tokens(&self) -> usize {
        self.part.batch.ids().len() * self.variants.len()
    }

    /// The steps of progress before it, and after it.
    fn steps(&self, variants: usize) -> [usize; 2] {
        let (first, last) = (self.part.members[0].index, self.part.members[self.part.members.len() - 1].index);
        let items = last.saturating_sub(first) + 1;
        [self.variants.start, self.variants.end].map(|done| STEPS * (first * variants + items * done))
    }
}

impl Transformer {
    /// Runs any number of sequences, and hands `take` their wanted activations, some at a time. Memory does not grow
    /// with their number, and on the CPU a sequence's result does not depend on the others.
    ///
    /// ```no_run
    /// use trimtab_models::trimtab_core::{device, progress::Silent};
    /// use trimtab_models::{CausalLm, Error, Job, Sequence, Site};
    ///
    /// let model = CausalLm::load("distilbert/distilgpt2", &device::cpu())?;
    /// let texts = [model.tokenizer().encode("The sea is")?, model.tokenizer().encode("The sky is")?];
    /// let sequences = texts.iter().enumerate().map(|(index, ids)| Sequence::new(index, &ids[..]).last());
    /// let job = Job::new("Reading", texts.len()).stop_at(Site::Residual(3));
    /// model.body().run(sequences, job, &mut Silent, |states| {
    ///     println!("{:?}", states.in_order().dims());
    ///     Ok::<_, Error>(())
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// A sequence that the model cannot take is an error when its turn comes. [`check`](Self::check) finds that earlier.
    pub fn run<E: From<Error>>(
        &self,
        sequences: impl IntoIterator<Item = Sequence>,
        job: Job,
        progress: &mut dyn Progress,
        mut take: impl FnMut(States) -> Result<(), E>,
    ) -> Result<(), E> {
        self.drive(sequences, job, progress, |states, _| take(states))
    }

    /// [`run`](Self::run), which also gives the caches of the batches in order if the job keeps them.
    pub(crate) fn drive<E: From<Error>>(
        &self,
        sequences: impl IntoIterator<Item = Sequence>,
        mut job: Job,
        progress: &mut dyn Progress,
        mut take: impl FnMut(States, Vec<KvCache>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_job(&job)?;
        let (mut room, widths) = (self.room(), self.widths());
        let width = if matches!(job.stop, Some(Site::MlpActivations(_))) { widths.all_neurons } else { widths.stream };
        let token_bytes = 4 * width as u64 + if job.keeps_cache { widths.cache_bytes() } else { 0 };
        let gains_from_batches = self.is_streamed() || job.variants.len() > 1;
        let shares = job.shares.unwrap_or(job.hooks.is_none());
        let mut sequences = sequences.into_iter().filter(|sequence| !sequence.wanted.is_empty()).peekable();
        let (mut units, mut tokens) = (Vec::new(), 0);
        while let Some(part) = self.next_part(&mut sequences, room.batch_tokens, shares)? {
            for unit in units_of(Rc::new(part), &job.variants, room.batch_tokens) {
                let is_full = (tokens + unit.tokens()) as u64 * token_bytes > room.pass_bytes;
                if !units.is_empty() && (is_full || !gains_from_batches) {
                    let (states, caches) = self.pass(&std::mem::take(&mut units), &mut job, progress)?;
                    take(states, caches)?;
                    // The caller may have kept some of the memory.
                    (room, tokens) = (self.room(), 0);
                }
                tokens += unit.tokens();
                units.push(unit);
            }
        }
        if !units.is_empty() {
            let (states, caches) = self.pass(&units, &mut job, progress)?;
            take(states, caches)?;
        }
        Ok(())
    }

    fn check_job(&self, job: &Job) -> Result<(), Error> {
        job.hooks.iter().flat_map(|hooks| hooks.sites()).try_for_each(|site| self.order(site).map(drop))?;
        let stop = self.order(job.stop.unwrap_or(Site::Final))?;
        match job.variants.iter().find(|&&layer| layer > 0 && (layer >= self.layers() || (layer, 1) > stop)) {
            Some(layer) => {
                Err(Error::Pass(format!("a variant cannot start at block {layer}, which the job does not reach")))
            }
            None => Ok(()),
        }
    }

    fn pass(
        &self,
        units: &[Unit],
        job: &mut Job,
        progress: &mut dyn Progress,
    ) -> Result<(States, Vec<KvCache>), Error> {
        let largest = units.iter().map(Unit::tokens).max().unwrap_or(0);
        let room = self.room_for_pass(largest, job.keeps_cache)?;
        let mut lanes = lanes_of(units, job);
        let wanted: Vec<_> = lanes.iter_mut().map(|lane| lane.kept.take_if(|_| !job.narrows)).collect();

        let (variants, stage) = (job.variants.len(), job.stage);
        let (first, last) = (units[0].steps(variants)[0], units[units.len() - 1].steps(variants)[1]);
        let total = last.max(STEPS * job.items * variants);
        let advance = &mut |share: f64| {
            Ok(progress.update(Step::new(
                stage,
                first + (share * last.saturating_sub(first) as f64) as usize,
                total,
            ))?)
        };
        advance(0.0)?;
        let outputs = self.run_lanes(&mut lanes, job.hooks.as_deref_mut(), job.stop, room, advance)?;
        let outputs = outputs.into_iter().zip(wanted).map(|(x, rows)| rows.into_iter().fold(x, select_rows));
        Ok((states_of(units, outputs.collect()), lanes.into_iter().flat_map(|lane| lane.cache).collect()))
    }
}

/// Cuts a part's variants into batches of about `tokens`.
fn units_of(part: Rc<Part>, first_blocks: &[usize], tokens: usize) -> Vec<Unit> {
    let copies = (tokens / part.batch.ids().len()).max(1);
    let (mut units, mut first) = (Vec::new(), 0);
    for alike in first_blocks.chunk_by(|a, b| a == b).flat_map(|alike| alike.chunks(copies)) {
        units.push(Unit { part: part.clone(), variants: first..first + alike.len() });
        first += alike.len();
    }
    units
}

/// A lane for each unit, and before those of a part its trunk, if any of them starts after the first block.
fn lanes_of(units: &[Unit], job: &Job) -> Vec<Lane> {
    let first_block = |unit: &Unit| job.variants[unit.variants.start];
    let mut lanes = Vec::new();
    for units in units.chunk_by(|a, b| Rc::ptr_eq(&a.part, &b.part)) {
        let (Part { batch, kept, .. }, trunk) = (&*units[0].part, lanes.len());
        if let Some(end @ 1..) = units.iter().map(first_block).max() {
            lanes.push(Lane { trunk_until: Some(end), ..Lane::new(batch.clone()) });
        }
        for unit in units {
            let rows = batch.ids().len();
            let copies = (0..unit.variants.len()).flat_map(|copy| kept.iter().map(move |row| copy * rows + row));
            lanes.push(Lane {
                branch: Some(Branch { trunk, layer: first_block(unit) }).filter(|branch| branch.layer > 0),
                cache: job.keeps_cache.then(KvCache::new),
                kept: (kept.len() < rows).then(|| copies.collect()),
                ..Lane::new(batch.for_variants(unit.variants.clone()))
            });
        }
    }
    lanes
}

fn states_of(units: &[Unit], outputs: Vec<Tensor<2>>) -> States {
    let hidden = joined(outputs, 0);
    let mut states = States { hidden, rows: Vec::new(), targets: Vec::new(), items: Vec::new() };
    let mut first_row = 0;
    for Unit { part, variants } in units {
        for variant in variants.clone() {
            for member in &part.members {
                let start = states.rows.len();
                states.rows.extend(member.places.iter().map(|place| first_row + place));
                states.targets.extend(&member.targets);
                states.items.push(Item { index: member.index, variant, places: start..states.rows.len() });
            }
            first_row += part.kept.len();
        }
    }
    states
}
