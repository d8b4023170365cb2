//! Attention in plain burn operations, which need rectangles. Blocks of queries of like size are padded into groups, each
//! of a bounded size, so that one long sequence among many short ones costs no more than it does alone.

use burn::tensor::{Bool, Device, Int, Tensor, activation};

use super::attention::{Attention, Block};
use super::cap::plain_cap;
use crate::host::indices;

/// The most queries in a block. Smaller blocks skip more of what a causal mask hides.
const LARGEST_BLOCK: usize = 512;

/// Where the rows of a batch go. It lies on the device.
#[derive(Debug)]
pub(super) struct Padded {
    groups: Vec<Group>,
    /// For each query, its row among the outputs of all groups.
    outputs: Tensor<1, Int>,
}

/// Some blocks, each padded by repeating its last query and its last key.
#[derive(Debug)]
pub(super) struct Group {
    /// The blocks, and the queries and keys of each.
    shape: [usize; 3],
    query_rows: Tensor<1, Int>,
    key_rows: Tensor<1, Int>,
    /// `[blocks, 1, queries, keys]`.
    hidden: Tensor<4, Bool>,
}

impl Padded {
    pub(super) fn new(attention: &Attention, queries: &Tensor<2>, keys: &Tensor<2>) -> Self {
        let (heads, key_width) = (queries.dims()[1] / attention.head_dim, keys.dims()[1]);
        let (device, most_values) = (queries.device().without_autodiff(), attention.scratch_bytes / size_of::<f32>());
        let longest = attention.spans.iter().map(|span| span.keys).max().unwrap_or(1);
        let mut blocks = attention.blocks((most_values / (heads * longest)).clamp(1, LARGEST_BLOCK));
        blocks.sort_by_key(|block| std::cmp::Reverse((block.queries.len().next_power_of_two(), block.keys.len())));
        let own_rows: Option<Vec<usize>> =
            attention.key_rows.as_ref().map(|rows| rows.iter().flat_map(|rows| rows.iter().copied()).collect());
        let key_row = |key: usize| own_rows.as_ref().map_or(key, |rows| rows[key]);

        let (mut groups, mut outputs, mut first_output) = (Vec::new(), vec![0; queries.dims()[0]], 0);
        for mut alike in
            blocks.chunk_by(|a, b| a.queries.len().next_power_of_two() == b.queries.len().next_power_of_two())
        {
            let queries = alike.iter().map(|block| block.queries.len()).max().unwrap_or(1);
            while let Some(first) = alike.first() {
                let each = (heads * queries).max(key_width) * first.keys.len();
                let members = alike.split_off(..(most_values / each).clamp(1, alike.len())).expect("a part of it");
                for block in members {
                    block.queries.clone().zip(first_output..).for_each(|(query, output)| outputs[query] = output);
                    first_output += queries;
                }
                groups.push(Group::new(members, key_row, queries, &device));
            }
        }
        Self { groups, outputs: indices(outputs, &device) }
    }

    pub(super) fn attend(&self, attention: &Attention, inputs: [Tensor<2>; 3]) -> Tensor<2> {
        let attend = |group: &Group| {
            let [queries, keys, values] = group.by_heads(attention, group.rows_of(inputs.clone()));
            let scores = queries.matmul(keys.swap_dims(2, 3)) * attention.scale;
            let weights = group.weights(attention.cap.into_iter().fold(scores, plain_cap));
            group.by_tokens(weights.matmul(values))
        };
        Tensor::cat(self.groups.iter().map(attend).collect(), 0).select(0, self.outputs.clone())
    }
}

impl Group {
    /// The first of `blocks` has the most keys, and none has more than `queries`.
    pub(super) fn new(blocks: &[Block], key_row: impl Fn(usize) -> usize, queries: usize, device: &Device) -> Self {
        let [count, keys] = [blocks.len(), blocks[0].keys.len()];
        let padded = |length: usize, to: usize| (0..to).map(move |place| place.min(length - 1));
        let each_query = |value: fn(&Block, usize) -> usize| {
            let values = blocks
                .iter()
                .flat_map(|block| padded(block.queries.len(), queries).map(move |query| value(block, query)));
            indices(values, device)
        };
        let key_rows =
            blocks.iter().flat_map(|block| padded(block.keys.len(), keys).map(|key| key_row(block.keys.start + key)));
        let shape = [count, 1, queries, keys];
        let bound = |value| each_query(value).reshape([count, 1, queries, 1]).expand(shape);
        let places = Tensor::<1, Int>::arange(0..keys as i64, device).reshape([1, 1, 1, keys]).expand(shape);
        let too_early = places.clone().lower(bound(|block, query| block.visible[query].start));
        Self {
            shape: [count, queries, keys],
            query_rows: each_query(|block, query| block.queries.start + query),
            key_rows: indices(key_rows, device),
            hidden: too_early.bool_or(places.greater_equal(bound(|block, query| block.visible[query].end))),
        }
    }

    /// Its padded rows of the queries, keys and values.
    pub(super) fn rows_of(&self, [queries, keys, values]: [Tensor<2>; 3]) -> [Tensor<2>; 3] {
        let [keys, values] = [keys, values].map(|x| x.select(0, self.key_rows.clone()));
        [queries.select(0, self.query_rows.clone()), keys, values]
    }

    /// Those as `[blocks, key heads, rows, head_dim]`. The query heads that a key head serves come one after another.
    pub(super) fn by_heads(&self, attention: &Attention, rows: [Tensor<2>; 3]) -> [Tensor<4>; 3] {
        let (blocks, head_dim) = (self.shape[0], attention.head_dim);
        let key_heads = rows[1].dims()[1] / head_dim;
        rows.map(|x| {
            let (tokens, heads) = (x.dims()[0] / blocks, x.dims()[1] / head_dim);
            let x = x.reshape([blocks, tokens, heads, head_dim]).swap_dims(1, 2);
            if heads == key_heads { x } else { x.reshape([blocks, key_heads, heads / key_heads * tokens, head_dim]) }
        })
    }

    /// The reverse, for the queries.
    pub(super) fn by_tokens(&self, x: Tensor<4>) -> Tensor<2> {
        let ([blocks, queries, _], [_, key_heads, rows, head_dim]) = (self.shape, x.dims());
        let heads = key_heads * rows / queries;
        x.reshape([blocks, heads, queries, head_dim]).swap_dims(1, 2).reshape([blocks * queries, heads * head_dim])
    }

    /// The softmax of each query's scores over the keys that it sees.
    pub(super) fn weights(&self, scores: Tensor<4>) -> Tensor<4> {
        let ([blocks, queries, keys], given) = (self.shape, scores.dims());
        let shape = [blocks, given[1] * given[2] / queries, queries, keys];
        activation::softmax(scores.reshape(shape).mask_fill(self.hidden.clone().expand(shape), f32::MIN), 3)
            .reshape(given)
    }
}
