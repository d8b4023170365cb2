//! Packing sequences into batches, with each prefix that they share held once.

use std::collections::HashMap;
use std::iter::Peekable;
use std::sync::Arc;

use super::Sequence;
use crate::batch::Sharing;
use crate::{Batch, Error, Transformer};

/// Attending to a shared token costs about this much less than running one.
const SHARED_TOKENS_PER_TOKEN: usize = 32;

/// Some consecutive sequences of a job, as one batch.
pub(super) struct Part {
    pub(super) batch: Batch,
    /// The rising rows that any sequence wants.
    pub(super) kept: Vec<usize>,
    pub(super) members: Vec<Member>,
}

pub(super) struct Member {
    pub(super) index: usize,
    /// For each of its wanted positions, a place in the part's `kept`.
    pub(super) places: Vec<usize>,
    pub(super) targets: Vec<u32>,
}

/// The tokens of a part so far, as a tree: each row follows one other, or begins a sequence.
#[derive(Default)]
struct Tree {
    next: HashMap<(Option<usize>, u32), usize>,
    ids: Vec<u32>,
    lengths: Vec<usize>,
    sharing: Sharing,
}

impl Tree {
    /// The rows of the longest start of `ids` that it has.
    fn prefix(&self, ids: &[u32]) -> Vec<usize> {
        let follow = |last: &mut Option<usize>, &id| {
            *last = self.next.get(&(*last, id)).copied();
            *last
        };
        ids.iter().scan(None, follow).collect()
    }

    /// Adds the rest of a sequence after the `rows` of its prefix, and gives all its rows.
    fn add(&mut self, index: usize, ids: &[u32], mut rows: Vec<usize>, can_share: bool) -> Arc<Vec<usize>> {
        let rest = &ids[rows.len()..];
        if !rest.is_empty() {
            self.lengths.push(rest.len());
            self.sharing.owners.push(self.sharing.wholes.len());
        }
        for &id in rest {
            if can_share {
                self.next.insert((rows.last().copied(), id), self.ids.len());
            }
            rows.push(self.ids.len());
            self.ids.push(id);
        }
        let rows = Arc::new(rows);
        self.sharing.wholes.push((index, rows.clone()));
        rows
    }
}

impl Transformer {
    /// Takes sequences until about `tokens` are to be run, and at least one. Each must have a wanted position.
    pub(super) fn next_part(
        &self,
        sequences: &mut Peekable<impl Iterator<Item = Sequence>>,
        tokens: usize,
        shares: bool,
    ) -> Result<Option<Part>, Error> {
        let (mut tree, mut members) = (Tree::default(), Vec::<Member>::new());
        let mut second_rows = Vec::new();
        let (mut cost, mut longest_shared) = (0, 0);
        while let Some(Sequence { index, ids, wanted, .. }) = sequences.peek() {
            self.check(*index, ids)?;
            let last = wanted[wanted.len() - 1];
            if last >= ids.len() || !wanted.is_sorted() {
                return Err(Error::Pass(format!(
                    "the wanted positions of sequence {index} must not fall, and must lie within it"
                )));
            }
            // In a decoder, later tokens cannot affect a wanted one, unless the length sets the positions.
            let is_causal = self.causal && self.can_share_prefix(ids.len());
            let ids = if is_causal { &ids[..=last] } else { ids };
            let prefix = if shares && is_causal { tree.prefix(ids) } else { Vec::new() };
            // A long prefix is on top of the limit, or each part would hold little else.
            longest_shared = longest_shared.max(prefix.len());
            cost += ids.len() - prefix.len() + prefix.len().div_ceil(SHARED_TOKENS_PER_TOKEN);
            if cost > tokens + longest_shared && !members.is_empty() {
                break;
            }
            let rows = tree.add(*index, ids, prefix, shares && is_causal);
            let Sequence { index, wanted, targets, second_from, .. } =
                sequences.next().expect("it was there to peek at");
            second_rows.extend(second_from.iter().flat_map(|&first| &rows[first..]));
            members.push(Member {
                index,
                places: wanted.into_iter().map(|position| rows[position]).collect(),
                targets,
            });
        }
        let mut kept: Vec<_> = members.iter().flat_map(|member| member.places.iter().copied()).collect();
        kept.sort_unstable();
        kept.dedup();
        for place in members.iter_mut().flat_map(|member| &mut member.places) {
            *place = kept.binary_search(place).expect("a wanted row is kept");
        }
        Ok((!members.is_empty()).then(|| Part {
            batch: Batch::shared(tree.ids, tree.lengths, tree.sharing).with_second_rows(second_rows),
            kept,
            members,
        }))
    }
}
