use std::ops::Range;

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;

use crate::{Error, TextFault};

/// Token sequences of any lengths, packed one after another.
///
/// Activations have one row for each token, in this order. Pads take no part in the computation, so each
/// sequence gives the result that it has alone, up to rounding.
///
/// ```
/// let batch = trimtab_models::Batch::from_padded(&[[0, 0, 7], [4, 5, 6]], &[[false, false, true], [true; 3]])?;
/// assert_eq!(batch.ids(), [7, 4, 5, 6]);
/// assert_eq!(batch.positions(), [0, 0, 1, 2]);
/// # Ok::<(), trimtab_models::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    ids: Vec<u32>,
    lengths: Vec<usize>,
    /// For each sequence, the tokens before it in a cache.
    pub(crate) cached: Vec<usize>,
}

impl Batch {
    /// The most tokens that [`Batch::groups`] puts together.
    pub(crate) const GROUP_TOKENS: usize = 1024;

    /// A batch of one or more sequences, none of them empty.
    pub fn new(sequences: &[impl AsRef<[u32]>]) -> Result<Self, Error> {
        let lengths: Vec<_> = sequences.iter().map(|sequence| sequence.as_ref().len()).collect();
        if let Some(index) = lengths.iter().position(|&length| length == 0) {
            return Err(Error::Text { index, fault: TextFault::Empty });
        }
        if lengths.is_empty() {
            return Err(Error::Pass("a batch needs at least one sequence".into()));
        }
        let ids = sequences.iter().flat_map(AsRef::as_ref).copied().collect();
        Ok(Self { ids, cached: vec![0; lengths.len()], lengths })
    }

    /// A batch from rows padded on either side, and a mask that is true on real tokens.
    pub fn from_padded(ids: &[impl AsRef<[u32]>], mask: &[impl AsRef<[bool]>]) -> Result<Self, Error> {
        if !ids.iter().map(|row| row.as_ref().len()).eq(mask.iter().map(|row| row.as_ref().len())) {
            return Err(Error::Pass("the mask must have the shape of the ids".into()));
        }
        let real =
            |ids: &[u32], mask: &[bool]| ids.iter().zip(mask).filter_map(|(&id, &real)| real.then_some(id)).collect();
        Self::new(&ids.iter().zip(mask).map(|(ids, mask)| real(ids.as_ref(), mask.as_ref())).collect::<Vec<Vec<_>>>())
    }

    /// Cuts a stream of items into groups of a size that runs efficiently in bounded memory. `tokens` gives an
    /// item's length.
    pub fn groups<T>(items: impl IntoIterator<Item = T>, tokens: impl Fn(&T) -> usize) -> impl Iterator<Item = Vec<T>> {
        let mut items = items.into_iter().peekable();
        std::iter::from_fn(move || {
            let mut group = vec![items.next()?];
            let mut total = tokens(&group[0]);
            while let Some(item) = items.next_if(|item| total + tokens(item) <= Self::GROUP_TOKENS) {
                total += tokens(&item);
                group.push(item);
            }
            Some(group)
        })
    }

    /// Every token.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The length of each sequence.
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// The rows that each sequence takes in a matrix of activations.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        ranges(&self.lengths)
    }

    /// Each token's position in its sequence. In a hook, cached tokens are counted too.
    pub fn positions(&self) -> Vec<usize> {
        self.position_ranges().flatten().collect()
    }

    pub(crate) fn position_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.cached.iter().zip(&self.lengths).map(|(&cached, &length)| cached..cached + length)
    }

    /// Each sequence's last row: `[tokens, d]` to `[sequences, d]`.
    pub fn last(&self, activations: Tensor<2>) -> Tensor<2> {
        select_rows(activations, self.ranges().map(|range| range.end - 1))
    }

    /// The batch of each sequence's last token, at its own position.
    pub(crate) fn last_tokens(&self) -> Self {
        Self {
            ids: self.ranges().map(|range| self.ids[range.end - 1]).collect(),
            lengths: vec![1; self.lengths.len()],
            cached: self.cached.iter().zip(&self.lengths).map(|(cached, length)| cached + length - 1).collect(),
        }
    }

    /// Activations in the usual padded form, with zeros on the right: `[tokens, d]` to `[sequences, longest, d]`.
    pub fn padded(&self, activations: Tensor<2>) -> Tensor<3> {
        let [tokens, width] = activations.dims();
        let longest = self.lengths.iter().copied().max().unwrap_or(0);
        let zeros = Tensor::zeros([1, width], &activations.device());
        let rows = self.ranges().flat_map(|range| range.chain(std::iter::repeat(tokens)).take(longest));
        select_rows(Tensor::cat(vec![activations, zeros], 0), rows).reshape([self.lengths.len(), longest, width])
    }
}

/// Consecutive ranges of these lengths, from 0.
pub(crate) fn ranges(lengths: &[usize]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |start, length| {
        *start += length;
        Some(*start - length..*start)
    })
}
