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
    lengths: Vec<usize>,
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
            let ranges: Vec<_> = ranges(&layer.lengths).collect();
            if sequences.is_empty() || sequences.iter().any(|&sequence| sequence >= ranges.len()) {
                return Err(Error::Pass(format!(
                    "cannot select {sequences:?} from a cache of {} sequences",
                    ranges.len()
                )));
            }
            let pick = |tensor| Tensor::cat(sequences.iter().map(|&s| rows(tensor, ranges[s].clone())).collect(), 0);
            let lengths = sequences.iter().map(|&sequence| layer.lengths[sequence]).collect();
            Ok((index, Layer { tensors: layer.tensors.each_ref().map(pick), lengths }))
        };
        Ok(Self { layers: self.layers.iter().map(select).collect::<Result<_, _>>()? })
    }

    /// The tokens held for each of `sequences`, which must be the same in all `layers`, at the given key width.
    pub(crate) fn lengths(&self, layers: Range<usize>, sequences: usize, width: usize) -> Result<Vec<usize>, Error> {
        let empty = vec![0; sequences];
        let mut held = layers.map(|layer| self.layers.get(&layer).map_or(&empty, |layer| &layer.lengths));
        let first = held.next().unwrap_or(&empty);
        if first.len() != sequences {
            return Err(Error::Pass(format!(
                "the cache holds {} sequences, but the batch has {sequences}",
                first.len()
            )));
        }
        if held.any(|lengths| lengths != first) || self.layers.values().any(|layer| layer.tensors[0].dims()[1] != width)
        {
            return Err(Error::Pass("the cache was filled by another model, or by a pass over other blocks".into()));
        }
        Ok(first.clone())
    }

    /// Appends each sequence's new keys and values, and gives all that the layer then holds.
    pub(crate) fn extend(&mut self, layer: usize, new: [Tensor<2>; 2], lengths: &[usize]) -> [Tensor<2>; 2] {
        let extended = match self.layers.remove(&layer) {
            None => Layer { tensors: new, lengths: lengths.into() },
            Some(old) => {
                let join = |i: usize| {
                    let pairs = ranges(&old.lengths).zip(ranges(lengths));
                    Tensor::cat(pairs.flat_map(|(a, b)| [rows(&old.tensors[i], a), rows(&new[i], b)]).collect(), 0)
                };
                Layer {
                    tensors: [join(0), join(1)],
                    lengths: old.lengths.iter().zip(lengths).map(|(a, b)| a + b).collect(),
                }
            }
        };
        self.layers.entry(layer).or_insert(extended).tensors.clone()
    }
}
