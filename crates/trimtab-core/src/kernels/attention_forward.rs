//! Attention on the CPU, reading each key where it lies. A query's result has the same bits however its keys came
//! there: in its own pass, in a shared prefix, or from a cache.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::attention::Attention;
use super::product::strips::{Steps, interleave, stack};
use super::product::tiles::Job;
use super::product::{STRIP, prefetch, rows_mut};
use super::row;

/// The most queries that one thread takes through a key head.
const SHARE_QUERIES: usize = 256;
/// About the rows of scores that are held at once. Few skip most of what a causal mask hides.
const SCORE_ROWS: usize = 48;
/// Below this many products of a query and a key, one thread is quicker.
const SHARED_WORK: usize = 1 << 15;

/// Some queries of one span, in all the heads that one key head serves.
struct Share<'a> {
    span: usize,
    /// Counted within the span.
    queries: Range<usize>,
    /// The span's first row of the queries, and of keys that are simply packed.
    first_query: usize,
    first_key: usize,
    key_head: usize,
    out: ArrayViewMut2<'a, f32>,
}

/// A thread's buffers.
struct Scratch {
    keys: Steps,
    values: Steps,
    scores: Vec<f32>,
}

impl Attention {
    pub(super) fn attend(&self, inputs: [ArrayView2<f32>; 3]) -> Array2<f32> {
        let [queries, keys, _] = inputs;
        let group_width = queries.ncols() / keys.ncols() * self.head_dim;
        let mut out = Array2::zeros(queries.dim());
        let (mut shares, mut rest) = (Vec::new(), out.view_mut());
        let (mut first_query, mut first_key, mut work) = (0, 0, 0);
        for (index, span) in self.spans.iter().enumerate() {
            for start in (0..span.queries).step_by(SHARE_QUERIES) {
                let own = start..span.queries.min(start + SHARE_QUERIES);
                let mut rows;
                (rows, rest) = rest.split_at(Axis(0), own.len());
                for key_head in 0..keys.ncols() / self.head_dim {
                    let out;
                    (out, rows) = rows.split_at(Axis(1), group_width);
                    shares.push(Share { span: index, queries: own.clone(), first_query, first_key, key_head, out });
                }
            }
            first_query += span.queries;
            first_key += span.keys;
            work += span.queries * span.keys * queries.ncols();
        }
        let scratch = || Scratch { keys: Steps::zeros(0), values: Steps::zeros(0), scores: Vec::new() };
        if work < SHARED_WORK || rayon::current_num_threads() == 1 {
            let scratch = &mut scratch();
            shares.into_iter().for_each(|share| self.attend_share(share, inputs, scratch));
        } else {
            shares.into_par_iter().for_each_init(scratch, |scratch, share| self.attend_share(share, inputs, scratch));
        }
        out
    }

    fn attend_share(&self, share: Share, [queries, keys, values]: [ArrayView2<f32>; 3], scratch: &mut Scratch) {
        let (span, head_dim, group_width) = (self.spans[share.span], self.head_dim, share.out.ncols());
        let seen_by =
            |queries: &Range<usize>| self.visible(span, queries.start).start..self.visible(span, queries.end - 1).end;
        let seen = seen_by(&share.queries);
        let key_row = |key: usize| self.key_rows.as_ref().map_or(share.first_key + key, |rows| rows[share.span][key]);
        let head = share.key_head * head_dim..(share.key_head + 1) * head_dim;
        let [keys, values] =
            [keys, values].map(|x| Vec::from_iter(seen.clone().map(|key| &row(&x, key_row(key))[head.clone()])));
        // The rows of a cache lie far apart, where the processor would not look for them by itself.
        keys.iter().chain(&values).for_each(|row| prefetch(row));
        scratch.pack(&keys, &values, head_dim);

        let group = group_width / head_dim;
        let block = SCORE_ROWS.div_ceil(group);
        for (start, outs) in share.queries.clone().step_by(block).zip(rows_mut(share.out).chunks_mut(block)) {
            let own = start..start + outs.len();
            let wanted = seen_by(&own);
            // Counted from the first key that was packed, and from the start of a strip.
            let columns = (wanted.start - seen.start) / STRIP * STRIP..wanted.end - seen.start;
            let heads_of = |query| {
                row(&queries, share.first_query + query)[share.key_head * group_width..][..group_width].chunks(head_dim)
            };
            let xs: Vec<_> = own.clone().flat_map(heads_of).collect();
            scratch.scores.resize(scratch.scores.len().max(xs.len() * columns.len()), 0.0);
            let mut scores: Vec<_> = scratch.scores.chunks_mut(columns.len()).take(xs.len()).collect();
            let strips = &scratch.keys[columns.start / STRIP * head_dim..];
            Job { xs: &xs, strips, steps: head_dim, outs: &mut scores, adds: false }.run_in_f32();

            for (query, heads) in own.zip(scores.chunks_mut(group)) {
                let (visible, first) = (self.visible(span, query), seen.start + columns.start);
                heads.iter_mut().for_each(|head| self.to_weights(head, visible.start - first..visible.end - first));
            }
            let weights: Vec<&[f32]> = scores.into_iter().map(|weights| &*weights).collect();
            for (index, first) in (0..head_dim).step_by(STRIP).enumerate() {
                let heads = outs.iter_mut().flat_map(|out| out.chunks_mut(head_dim));
                let mut outs: Vec<_> = heads.map(|head| &mut head[first..head_dim.min(first + STRIP)]).collect();
                let strips = &scratch.values[index * seen.len()..][columns.clone()];
                Job { xs: &weights, strips, steps: columns.len(), outs: &mut outs, adds: false }.run_in_f32();
            }
        }
    }
}

impl Scratch {
    /// Puts one head's keys into strips with a key for each output, and its values with a key for each step.
    fn pack(&mut self, keys: &[&[f32]], values: &[&[f32]], head_dim: usize) {
        let needed = [keys.len().div_ceil(STRIP) * head_dim, head_dim.div_ceil(STRIP) * values.len()];
        for (steps, needed) in [&mut self.keys, &mut self.values].into_iter().zip(needed) {
            if steps.len() < needed {
                *steps = Steps::zeros(needed.next_multiple_of(STRIP));
            }
        }
        for (strip, keys) in self.keys.chunks_mut(head_dim).zip(keys.chunks(STRIP)) {
            interleave(&keys.iter().map(|key| bytemuck::cast_slice(key)).collect::<Vec<_>>(), strip);
        }
        for (strip, first) in self.values.chunks_mut(values.len()).zip((0..head_dim).step_by(STRIP)) {
            stack(values.iter().map(|value| &value[first..head_dim.min(first + STRIP)]), strip);
        }
    }
}
