use std::collections::BTreeMap;
use std::ops::Range;

use burn::tensor::Tensor;

use crate::Error;
use crate::batch::ranges;

/// The keys and values of tokens that a decoder has seen, so that it can continue without running them again.
///
/// A cache belongs to one model and one set of hooks: both shape what it holds. Clones share their tensors.
#[derive(Debug, Clone, Default)]
pub struct KvCache {
    layers: BTreeMap<usize, Layer>,
}

#[derive(Debug, Clone)]
struct Layer {
    /// Keys and values, packed like a batch.
    tensors: [Tensor<2>; 2],
    /// For each sequence, the rows that it has in `tensors`.
    held: Vec<usize>,
    /// For each sequence, the tokens that it has had. Under a sliding window that is more than are held.
    seen: Vec<usize>,
}

fn rows(tensor: &Tensor<2>, range: Range<usize>) -> Tensor<2> {
    tensor.clone().narrow(0, range.start, range.len())
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The cache of the chosen sequences. Repeating one shares a prefix among several continuations.
    pub fn select(&self, sequences: &[usize]) -> Result<Self, Error> {
        let select = |(&index, layer): (&usize, &Layer)| {
            let ranges: Vec<_> = ranges(&layer.held).collect();
            if sequences.is_empty() || sequences.iter().any(|&sequence| sequence >= ranges.len()) {
                return Err(Error::Pass(format!(
                    "cannot select {sequences:?} from a cache of {} sequences",
                    ranges.len()
                )));
            }
            let pick = |tensor| Tensor::cat(sequences.iter().map(|&s| rows(tensor, ranges[s].clone())).collect(), 0);
            let chosen = |counts: &[usize]| sequences.iter().map(|&sequence| counts[sequence]).collect();
            let tensors = layer.tensors.each_ref().map(pick);
            Ok((index, Layer { tensors, held: chosen(&layer.held), seen: chosen(&layer.seen) }))
        };
        Ok(Self { layers: self.layers.iter().map(select).collect::<Result<_, _>>()? })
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
        if seen.any(|lengths| lengths != first) || self.layers.values().any(|layer| layer.tensors[0].dims()[1] != width)
        {
            return Err(Error::Pass("the cache was filled by another model, or by a pass over other blocks".into()));
        }
        Ok(first.clone())
    }

    /// Appends each sequence's new keys and values, and drops the old ones that no new token sees through `window`.
    /// Gives all that the layer then holds, and how many rows of it each sequence has.
    pub(crate) fn extend(
        &mut self,
        layer: usize,
        new: [Tensor<2>; 2],
        lengths: &[usize],
        window: Option<usize>,
    ) -> ([Tensor<2>; 2], &[usize]) {
        let extended = match self.layers.remove(&layer) {
            None => Layer { tensors: new, held: lengths.into(), seen: lengths.into() },
            Some(old) => old.extended(&new, lengths, window),
        };
        let layer = self.layers.entry(layer).or_insert(extended);
        (layer.tensors.clone(), &layer.held)
    }
}

impl Layer {
    fn extended(&self, new: &[Tensor<2>; 2], lengths: &[usize], window: Option<usize>) -> Self {
        let visible = |range: Range<usize>| range.end - range.len().min(window.unwrap_or(usize::MAX))..range.end;
        let kept: Vec<_> = ranges(&self.held).map(visible).collect();
        let join = |old: &Tensor<2>, new: &Tensor<2>| {
            let pairs = kept.iter().zip(ranges(lengths));
            Tensor::cat(pairs.flat_map(|(kept, added)| [rows(old, kept.clone()), rows(new, added)]).collect(), 0)
        };
        Self {
            tensors: [join(&self.tensors[0], &new[0]), join(&self.tensors[1], &new[1])],
            held: kept.iter().zip(lengths).map(|(kept, added)| kept.len() + added).collect(),
            seen: self.seen.iter().zip(lengths).map(|(seen, added)| seen + added).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_a_window_the_cache_stops_growing_and_positions_go_on() {
        let new = |rows| [(); 2].map(|()| Tensor::zeros([rows, 4], &trimtab_core::device::cpu()));
        let mut cache = KvCache::new();
        cache.extend(0, new(23), &[20, 3], Some(8));
        for _ in 0..100 {
            cache.extend(0, new(2), &[1, 1], Some(8));
        }
        assert_eq!(cache.layers[&0].tensors[0].dims(), [18, 4]);
        assert_eq!(cache.lengths(0..1, 2, 4).unwrap(), [120, 103]);
    }
}
