//! What a caller asks of the driver, and what it gets back.

use std::ops::Range;

use burn::tensor::Tensor;
use trimtab_core::head::{Head, Prediction};
use trimtab_core::host::select_rows;

use crate::{Error, Hooks, Site};

/// Tokens to run, and the positions whose activations are wanted.
#[derive(Debug, Clone)]
pub struct Sequence {
    pub(super) index: usize,
    pub(super) ids: Vec<u32>,
    pub(super) wanted: Vec<usize>,
    pub(super) targets: Vec<u32>,
    /// Where the second text of a pair begins, for a model that tells the two apart.
    pub(crate) second_from: Option<usize>,
}

impl Sequence {
    /// A sequence with all its positions wanted. `index` says which of the job's items it is, or is a part of. It names
    /// the sequence in errors, in hooks and in the result, and should not fall from one sequence to the next.
    pub fn new(index: usize, ids: impl Into<Vec<u32>>) -> Self {
        let ids = ids.into();
        Self { index, wanted: (0..ids.len()).collect(), ids, targets: Vec::new(), second_from: None }
    }

    /// Wants only these positions, in order. With none, the sequence is not run.
    #[must_use]
    pub fn at(self, wanted: impl IntoIterator<Item = usize>) -> Self {
        Self { wanted: wanted.into_iter().collect(), ..self }
    }

    /// Wants only the last position.
    #[must_use]
    pub fn last(self) -> Self {
        let last = self.ids.len().checked_sub(1);
        self.at(last)
    }

    /// Gives each wanted position the token that it should predict.
    #[must_use]
    pub fn with_targets(self, targets: impl Into<Vec<u32>>) -> Self {
        Self { targets: targets.into(), ..self }
    }

    /// The sequence that predicts the last `count` of `ids`, which must have a token before those.
    ///
    /// # Panics
    /// If they have not.
    pub fn predicting(index: usize, ids: &[u32], count: usize) -> Self {
        let (first, inputs) = (ids.len() - count, &ids[..ids.len() - 1]);
        assert!(first > 0, "the first token cannot be predicted");
        Self::new(index, inputs).at(first - 1..inputs.len()).with_targets(&ids[first..])
    }
}

/// The options of [`Transformer::run`](crate::Transformer::run).
#[derive(Debug)]
#[must_use]
pub struct Job<'a, 'h> {
    pub(super) stage: &'a str,
    pub(super) items: usize,
    pub(super) hooks: Option<&'a mut Hooks<'h>>,
    pub(super) stop: Option<Site>,
    pub(super) shares: Option<bool>,
    pub(super) variants: Vec<usize>,
    pub(crate) keeps_cache: bool,
    /// Whether unwanted tokens are dropped before the last MLP.
    pub(crate) narrows: bool,
}

impl<'a, 'h> Job<'a, 'h> {
    /// A job on so many `items`, whose progress is shown as `stage`.
    pub fn new(stage: &'a str, items: usize) -> Self {
        Self {
            stage,
            items,
            hooks: None,
            stop: None,
            shares: None,
            variants: vec![0],
            keeps_cache: false,
            narrows: true,
        }
    }

    /// Runs these hooks. They may see the batches in any order, and from the last block's MLP on only the wanted tokens.
    pub fn hooks(mut self, hooks: &'a mut Hooks<'h>) -> Self {
        self.hooks = Some(hooks);
        self
    }

    /// Gives the activations at `site`, and not at [`Site::Final`].
    pub fn stop_at(mut self, site: Site) -> Self {
        self.stop = Some(site);
        self
    }

    /// Whether a prefix that sequences share is run once. By default it is unless there are hooks, which might treat
    /// those sequences differently.
    pub fn share_prefixes(mut self, shares: bool) -> Self {
        self.shares = Some(shares);
        self
    }

    /// Runs every sequence once for each of some variants, which hooks tell apart by [`Batch::variants`](crate::Batch::variants).
    /// Each is given as the first block at whose input the hooks may act on it. The blocks before that are run once for
    /// all variants, without hooks. With 0, the hooks see the embeddings too.
    pub fn variants(mut self, first_blocks: impl IntoIterator<Item = usize>) -> Self {
        self.variants = first_blocks.into_iter().collect();
        self
    }
}

/// The wanted activations of some sequences.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct States {
    /// `[states, width]`. Positions that follow the same tokens may share a row.
    pub hidden: Tensor<2>,
    /// For each wanted position of each item in turn, its row.
    pub rows: Vec<usize>,
    /// Likewise its target, if the sequences have those.
    pub targets: Vec<u32>,
    /// The sequences. Those of one variant come in their order.
    pub items: Vec<Item>,
}

/// One sequence, under one variant.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// As it was given.
    pub index: usize,
    /// Its place among the job's variants.
    pub variant: usize,
    /// Its part of [`States::rows`].
    pub places: Range<usize>,
}

impl States {
    /// The activations with one row for each of [`rows`](Self::rows).
    pub fn in_order(&self) -> Tensor<2> {
        let is_in_order = self.rows.iter().copied().eq(0..self.hidden.dims()[0]);
        if is_in_order { self.hidden.clone() } else { select_rows(self.hidden.clone(), self.rows.iter().copied()) }
    }

    /// How `head` predicts each target.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    ///
    /// # Panics
    /// If there is not one target for each wanted position.
    pub fn predict(&self, head: &Head) -> Result<Vec<Prediction>, Error> {
        Ok(head.predict(&self.hidden, &self.rows, &self.targets)?)
    }
}
