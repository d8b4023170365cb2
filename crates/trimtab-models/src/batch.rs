use std::ops::Range;
use std::sync::Arc;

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
    indices: Vec<usize>,
    variants: Vec<usize>,
    sharing: Option<Sharing>,
    /// The rising rows that are of the second text of a pair.
    pub(crate) second_rows: Vec<usize>,
}

/// Sequences whose common prefixes are run once. Each of the batch's own is then the part of one that no earlier one has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Sharing {
    /// For each whole sequence, its index and the rows of all its tokens.
    pub(crate) wholes: Vec<(usize, Arc<Vec<usize>>)>,
    /// For each of the batch's sequences, the whole one that it ends.
    pub(crate) owners: Vec<usize>,
}

/// Where a token of a sequence lies in a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The sequence, as in [`Batch::indices`].
    pub index: usize,
    /// The token's position in it.
    pub position: usize,
    /// Its row of the activations.
    pub row: usize,
}

impl Batch {
    /// A batch of one or more sequences, none of them empty.
    ///
    /// # Errors
    /// There is no sequence, or one is empty.
    pub fn new(sequences: &[impl AsRef<[u32]>]) -> Result<Self, Error> {
        let lengths: Vec<_> = sequences.iter().map(|sequence| sequence.as_ref().len()).collect();
        if let Some(index) = lengths.iter().position(|&length| length == 0) {
            return Err(Error::Text { index, fault: TextFault::Empty });
        }
        if lengths.is_empty() {
            return Err(Error::Pass("a batch needs at least one sequence".into()));
        }
        let ids = sequences.iter().flat_map(AsRef::as_ref).copied().collect();
        let zeros = vec![0; lengths.len()];
        let indices = (0..lengths.len()).collect();
        Ok(Self {
            ids,
            lengths,
            cached: zeros.clone(),
            indices,
            variants: zeros,
            sharing: None,
            second_rows: Vec::new(),
        })
    }

    /// A batch of the distinct tokens `ids`, of which each of `sharing`'s owners brings its one of `lengths`.
    pub(crate) fn shared(ids: Vec<u32>, lengths: Vec<usize>, sharing: Sharing) -> Self {
        let owners = || sharing.owners.iter().map(|&owner| &sharing.wholes[owner]);
        let cached: Vec<_> = owners().zip(&lengths).map(|((_, rows), length)| rows.len() - length).collect();
        let (indices, variants) = (owners().map(|(index, _)| *index).collect(), vec![0; lengths.len()]);
        let shares = sharing.wholes.len() > lengths.len() || cached.iter().any(|&cached| cached > 0);
        Self { ids, lengths, cached, indices, variants, sharing: shares.then_some(sharing), second_rows: Vec::new() }
    }

    pub(crate) fn with_indices(self, indices: Vec<usize>) -> Self {
        Self { indices, ..self }
    }

    pub(crate) fn with_second_rows(self, second_rows: Vec<usize>) -> Self {
        Self { second_rows, ..self }
    }

    /// One copy for each of some variants, one after another.
    pub(crate) fn for_variants(&self, variants: Range<usize>) -> Self {
        let copies = variants.len();
        let repeated = |sharing: &Sharing| {
            let mut all = Sharing::default();
            for copy in 0..copies {
                let moved = |rows: &[usize]| Arc::new(rows.iter().map(|row| copy * self.ids.len() + row).collect());
                all.owners.extend(sharing.owners.iter().map(|owner| all.wholes.len() + owner));
                all.wholes.extend(sharing.wholes.iter().map(|(index, rows)| (*index, moved(rows))));
            }
            all
        };
        Self {
            ids: self.ids.repeat(copies),
            lengths: self.lengths.repeat(copies),
            cached: self.cached.repeat(copies),
            indices: self.indices.repeat(copies),
            variants: variants.flat_map(|variant| vec![variant; self.lengths.len()]).collect(),
            sharing: self.sharing.as_ref().map(repeated),
            second_rows: (0..copies)
                .flat_map(|copy| self.second_rows.iter().map(move |row| copy * self.ids.len() + row))
                .collect(),
        }
    }

    /// A batch from rows padded on either side, and a mask that is true on real tokens.
    ///
    /// # Errors
    /// The mask does not fit the rows, or a row has no real token.
    pub fn from_padded(ids: &[impl AsRef<[u32]>], mask: &[impl AsRef<[bool]>]) -> Result<Self, Error> {
        if !ids.iter().map(|row| row.as_ref().len()).eq(mask.iter().map(|row| row.as_ref().len())) {
            return Err(Error::Pass("the mask must have the shape of the ids".into()));
        }
        let real =
            |ids: &[u32], mask: &[bool]| ids.iter().zip(mask).filter_map(|(&id, &real)| real.then_some(id)).collect();
        Self::new(&ids.iter().zip(mask).map(|(ids, mask)| real(ids.as_ref(), mask.as_ref())).collect::<Vec<Vec<_>>>())
    }

    /// Every token.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The length of each sequence.
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// Which of a call's sequences each of these is, or is a part of. A model cuts and orders its batches as it sees fit,
    /// so a hook that treats sequences differently must go by this. A shared prefix has the index of its first sequence.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    /// Which of a job's [variants](crate::Job::variants) each sequence is run under.
    pub fn variants(&self) -> &[usize] {
        &self.variants
    }

    /// Every token of every sequence. A token of a shared prefix comes once for each sequence that has it.
    pub fn places(&self) -> Vec<Place> {
        let Some(sharing) = &self.sharing else {
            let positions = self.indices.iter().zip(self.position_ranges());
            let tokens = positions.flat_map(|(&index, positions)| positions.map(move |position| (index, position)));
            return tokens.enumerate().map(|(row, (index, position))| Place { index, position, row }).collect();
        };
        let places = sharing.wholes.iter().map(|(index, rows)| (*index, rows.iter().enumerate()));
        places.flat_map(|(index, rows)| rows.map(move |(position, &row)| Place { index, position, row })).collect()
    }

    /// The rows of each whole sequence.
    pub(crate) fn whole_rows(&self) -> Vec<Arc<Vec<usize>>> {
        match &self.sharing {
            Some(sharing) => sharing.wholes.iter().map(|(_, rows)| rows.clone()).collect(),
            None => self.ranges().map(|rows| Arc::new(rows.collect())).collect(),
        }
    }

    /// The rows whose keys each sequence attends to, if some are another's.
    pub(crate) fn key_rows(&self) -> Option<Vec<Arc<Vec<usize>>>> {
        let Sharing { wholes, owners } = self.sharing.as_ref()?;
        Some(owners.iter().map(|&owner| wholes[owner].1.clone()).collect())
    }

    /// The rows that each sequence takes in a matrix of activations.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.lengths.iter().scan(0, |start, length| {
            *start += length;
            Some(*start - length..*start)
        })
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

    /// The batch of the tokens in some rows, each a sequence at its own position.
    pub(crate) fn only(&self, rows: &[usize]) -> Self {
        let owners: Vec<_> = self.lengths.iter().enumerate().flat_map(|(owner, &length)| vec![owner; length]).collect();
        let of_owners = |values: &[usize]| rows.iter().map(|&row| values[owners[row]]).collect();
        let positions = self.positions();
        Self {
            ids: rows.iter().map(|&row| self.ids[row]).collect(),
            lengths: vec![1; rows.len()],
            cached: rows.iter().map(|&row| positions[row]).collect(),
            indices: of_owners(&self.indices),
            variants: of_owners(&self.variants),
            sharing: None,
            second_rows: Vec::new(),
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
