use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use burn::tensor::Tensor;
use trimtab_core::host::{assign_rows, select_rows};

use crate::{Batch, Error};

/// The keys and values of tokens that a decoder has seen, so that it can continue without running them again.
///
/// A cache belongs to one model and one set of hooks: both shape what it holds. New tokens are written in place, and
/// sequences share the rows of a common prefix. Clones share their tensors until one of them is extended.
#[derive(Debug, Clone, Default)]
pub struct KvCache {
    layers: BTreeMap<usize, Layer>,
    /// The rows that a layer gets when it next has to grow.
    reserved: usize,
}

/// The rows of one sequence's tokens, in order. Under a sliding window they are only the latest.
pub(crate) type Rows = Arc<Vec<usize>>;

#[derive(Debug, Clone)]
struct Layer {
    /// Keys and values. A row holds any token of any sequence.
    pools: Vec<Tensor<2>>,
    sequences: Vec<Rows>,
    /// For each sequence, the tokens that it has had.
    seen: Vec<usize>,
    /// For each row, the sequences that have it.
    users: Vec<u32>,
    /// The rows without users. The last is taken first.
    free: Vec<usize>,
    window: Option<usize>,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The cache of the chosen sequences. Repeating one shares a prefix among several continuations.
    ///
    /// # Errors
    /// A sequence is not in the cache.
    pub fn select(&self, sequences: &[usize]) -> Result<Self, Error> {
        let misfits = |layer: &&Layer| sequences.iter().max().is_none_or(|&last| last >= layer.seen.len());
        if let Some(layer) = self.layers.values().find(misfits) {
            let count = layer.seen.len();
            return Err(Error::Pass(format!("cannot select {sequences:?} from a cache of {count} sequences")));
        }
        let mut chosen = self.clone();
        chosen.retain(sequences);
        Ok(chosen)
    }

    /// Keeps only these sequences, which may be none. The rows of the others become free.
    pub(crate) fn retain(&mut self, sequences: &[usize]) {
        for layer in self.layers.values_mut() {
            layer.sequences = sequences.iter().map(|&sequence| layer.sequences[sequence].clone()).collect();
            layer.seen = sequences.iter().map(|&sequence| layer.seen[sequence]).collect();
            layer.count_users();
        }
    }

    /// The rows in use, and the rows in all, of the fullest layer.
    pub(crate) fn rows(&self) -> [usize; 2] {
        let fullest = self.layers.values().min_by_key(|layer| layer.free.len());
        fullest.map_or([0, 0], |layer| [layer.users.len() - layer.free.len(), layer.users.len()])
    }

    /// Says how many rows will be needed, so that they are allocated once.
    pub(crate) fn reserve(&mut self, rows: usize) {
        self.reserved = rows;
    }

    /// The tokens seen by each of `sequences`, which must be the same in all `layers`, at the given key width.
    pub(crate) fn lengths(&self, layers: Range<usize>, sequences: usize, width: usize) -> Result<Vec<usize>, Error> {
        let empty = vec![0; sequences];
        let mut seen = layers.map(|layer| self.layers.get(&layer).map_or(&empty, |layer| &layer.seen));
        let first = seen.next().unwrap_or(&empty);
        if first.len() != sequences {
            return Err(Error::Pass(format!(
                "the cache holds {} sequences, but the batch has {sequences}",
                first.len()
            )));
        }
        if seen.any(|lengths| lengths != first) || self.layers.values().any(|layer| layer.pools[0].dims()[1] != width) {
            return Err(Error::Pass("the cache was filled by another model, or by a pass over other blocks".into()));
        }
        Ok(first.clone())
    }

    /// Adds a batch's keys and values, and frees the old ones that no new token sees through `window`. Gives the tensors
    /// to attend to, and each sequence's rows of them unless those are the batch's own.
    pub(crate) fn extend(
        &mut self,
        layer: usize,
        new: [Tensor<2>; 2],
        batch: &Batch,
        window: Option<usize>,
    ) -> ([Tensor<2>; 2], Option<Vec<Rows>>) {
        let Some(layer) = self.layers.get_mut(&layer) else {
            self.layers.insert(layer, Layer::new(new.clone(), batch.whole_rows(), window));
            return (new, batch.key_rows());
        };
        layer.evict();
        let mut rows = layer.store(new, self.reserved).into_iter();
        for ((sequence, seen), &length) in layer.sequences.iter_mut().zip(&mut layer.seen).zip(batch.lengths()) {
            Arc::make_mut(sequence).extend(rows.by_ref().take(length).inspect(|&row| layer.users[row] = 1));
            *seen += length;
        }
        ([0, 1].map(|pool| layer.pools[pool].clone()), Some(layer.sequences.clone()))
    }

    /// Adds the sequences of another cache after its own.
    pub(crate) fn append(&mut self, other: Self) {
        for (index, mut theirs) in other.layers {
            theirs.evict();
            let Some(ours) = self.layers.get_mut(&index) else {
                self.layers.insert(index, theirs);
                continue;
            };
            let used: Vec<_> = (0..theirs.users.len()).filter(|&row| theirs.users[row] > 0).collect();
            let new = [0, 1].map(|pool| select_rows(theirs.pools[pool].clone(), used.iter().copied()));
            let mut moved = vec![0; theirs.users.len()];
            for (&old, row) in used.iter().zip(ours.store(new, self.reserved)) {
                (moved[old], ours.users[row]) = (row, theirs.users[old]);
            }
            ours.sequences
                .extend(theirs.sequences.iter().map(|rows| Arc::new(rows.iter().map(|&row| moved[row]).collect())));
            ours.seen.extend(theirs.seen);
        }
    }
}

impl Layer {
    fn new(pools: [Tensor<2>; 2], sequences: Vec<Rows>, window: Option<usize>) -> Self {
        let (seen, users) = (sequences.iter().map(|rows| rows.len()).collect(), vec![0; pools[0].dims()[0]]);
        let mut layer = Self { pools: pools.into(), sequences, seen, users, free: Vec::new(), window };
        layer.count_users();
        layer
    }

    fn count_users(&mut self) {
        self.users.fill(0);
        self.sequences.iter().flat_map(|rows| rows.iter()).for_each(|&row| self.users[row] += 1);
        self.free = (0..self.users.len()).rev().filter(|&row| self.users[row] == 0).collect();
    }

    /// Drops the rows that lie outside the window of each sequence's next token.
    fn evict(&mut self) {
        let Some(window) = self.window else { return };
        for rows in self.sequences.iter_mut().filter(|rows| rows.len() >= window) {
            let unseen = rows.len() + 1 - window;
            for row in Arc::make_mut(rows).drain(..unseen) {
                self.users[row] -= 1;
                self.free.extend((self.users[row] == 0).then_some(row));
            }
        }
    }

    /// Writes keys and values to free rows, and gives those.
    fn store(&mut self, new: [Tensor<2>; 2], reserved: usize) -> Vec<usize> {
        let (count, size) = (new[0].dims()[0], self.users.len());
        // A gradient cannot flow through rows that are written over.
        if new[0].is_autodiff() || self.pools[0].is_autodiff() {
            let tracked = |tensor: Tensor<2>| if tensor.is_autodiff() { tensor } else { tensor.autodiff() };
            let joined =
                self.pools.drain(..).zip(new).map(|(old, new)| Tensor::cat(vec![tracked(old), tracked(new)], 0));
            self.pools = joined.collect();
            self.users.resize(size + count, 0);
            return (size..size + count).collect();
        }
        if let Some(missing @ 1..) = count.checked_sub(self.free.len()) {
            self.grow(if reserved >= size + missing { reserved } else { (size + missing).max(2 * size) });
        }
        let rows: Vec<_> = self.free.drain(self.free.len() - count..).rev().collect();
        self.pools = self.pools.drain(..).zip(new).map(|(pool, new)| assign_rows(pool, &rows, new)).collect();
        rows
    }

    fn grow(&mut self, size: usize) {
        let old_rows = Vec::from_iter(0..self.users.len());
        for pool in &mut self.pools {
            *pool = assign_rows(Tensor::zeros([size, pool.dims()[1]], &pool.device()), &old_rows, pool.clone());
        }
        // Rows that have never been written are taken last, as until then they take no memory.
        self.free.splice(..0, (old_rows.len()..size).rev());
        self.users.resize(size, 0);
    }
}

#[cfg(test)]
mod tests {
    use trimtab_core::host::Matrix;

    use super::*;

    fn extend(cache: &mut KvCache, lengths: &[usize], window: Option<usize>) {
        let batch = Batch::new(&lengths.iter().map(|&length| vec![0; length]).collect::<Vec<_>>()).unwrap();
        let new = [(); 2].map(|()| Tensor::zeros([batch.ids().len(), 4], &trimtab_core::device::cpu()));
        cache.extend(0, new, &batch, window);
    }

    #[test]
    fn under_a_window_the_cache_stops_growing_and_positions_go_on() {
        let mut cache = KvCache::new();
        extend(&mut cache, &[20, 3], Some(8));
        (0..100).for_each(|_| extend(&mut cache, &[1, 1], Some(8)));
        assert_eq!(cache.rows(), [16, 23]);
        assert_eq!(cache.lengths(0..1, 2, 4).unwrap(), [120, 103]);
    }

    #[test]
    fn a_prefix_is_held_once_and_new_tokens_are_written_in_place() {
        let mut cache = KvCache::new();
        extend(&mut cache, &[50], None);
        cache = cache.select(&[0; 4]).unwrap();
        cache.reserve(90);
        let address = |cache: &KvCache| Matrix::new(&cache.layers[&0].pools[0]).view().as_ptr();
        let addresses: Vec<_> = (0..10).map(|_| (extend(&mut cache, &[1; 4], None), address(&cache)).1).collect();
        assert_eq!((cache.rows(), addresses[0]), ([90, 90], addresses[9]));
        cache.retain(&[2]);
        assert_eq!(cache.rows(), [60, 90]);
    }
}
