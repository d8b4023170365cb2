//! Forward-mode derivatives of causal attention.

use std::ops::Range;

use burn::tensor::Tensor;
use ndarray::{Array2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::attention::{Attention, Block};
use super::attention_padded::Group;
use super::multiply;
use crate::device;
use crate::host::{self, Matrix, select_rows};

impl Attention {
    /// How the output of [`apply`](Self::apply) moves when its `inputs` move along `tangents`.
    ///
    /// The sequences are causal, of one length, and have no cache or cap. Each has one tangent for each of `starts`. That
    /// tangent is zero before its start, so it has rows only from there on. Rows are by sequence, start and token.
    pub fn tangent(&self, inputs: &[Tensor<2>; 3], tangents: &[Tensor<2>; 3], starts: Range<usize>) -> Tensor<2> {
        let (span, device) = (self.spans[0], inputs[0].device());
        assert!(
            self.causal && span.queries == span.keys && self.spans.iter().all(|other| *other == span),
            "like sequences"
        );
        assert!(self.cap.is_none(), "scores without a cap");
        if !device::is_cpu(&device) {
            return self.plain_tangent(inputs, tangents, starts);
        }
        let (length, inputs, tangents) =
            (span.keys, inputs.each_ref().map(Matrix::new), tangents.each_ref().map(Matrix::new));
        let rows: usize = starts.clone().map(|start| length - start).sum();
        let block = Block {
            queries: 0..length,
            keys: 0..length,
            visible: (0..length).map(|query| self.visible(span, query)).collect(),
        };
        let run = |(sequence, mut out): (usize, ArrayViewMut2<f32>)| {
            let [q, k, v] =
                inputs.each_ref().map(|x| x.view().slice_move(s![sequence * length..(sequence + 1) * length, ..]));
            let [dq, dk, dv] =
                tangents.each_ref().map(|x| x.view().slice_move(s![sequence * rows..(sequence + 1) * rows, ..]));
            let (mut weights, mut moved) = (Array2::zeros((length, length)), Array2::zeros((rows, length)));
            for (head, key_head) in self.heads(q.ncols(), k.ncols()) {
                let [q, dq] = [q, dq].map(|x| x.slice_move(s![.., head.clone()]));
                let [k, dk, v, dv] = [k, dk, v, dv].map(|x| x.slice_move(s![.., key_head.clone()]));
                let (mut out, mut first) = (out.slice_mut(s![.., head]), 0);
                self.weigh(&block, q, k, &mut weights);
                multiply(moved.view_mut(), false, dq, k.t());
                for start in starts.clone() {
                    let own = s![first..first + length - start, ..];
                    let (mut scores, weights) = (moved.slice_mut(own), weights.slice(s![start.., ..]));
                    multiply(scores.slice_mut(s![.., start..]), true, q.slice(s![start.., ..]), dk.slice(own).t());
                    self.through_softmax(scores, weights);
                    multiply(out.slice_mut(own), false, weights.slice(s![.., start..]), dv.slice(own));
                    first += length - start;
                }
                multiply(out, true, moved.view(), v);
            }
        };
        let mut out = Array2::zeros(tangents[0].view().dim());
        out.axis_chunks_iter_mut(Axis(0), rows).enumerate().collect::<Vec<_>>().into_par_iter().for_each(run);
        host::tensor(out, &device)
    }

    /// The same in plain operations. Each tangent is filled up with zeros, and meets a copy of its sequence.
    fn plain_tangent(&self, inputs: &[Tensor<2>; 3], tangents: &[Tensor<2>; 3], starts: Range<usize>) -> Tensor<2> {
        let (length, device) = (self.spans[0].keys, inputs[0].device());
        let copies = self.blocks(length).into_iter().flat_map(|block| vec![block; starts.len()]).collect::<Vec<_>>();
        let group = Group::new(&copies, |key| key, length, &device);
        let (zero_row, mut given, mut filled) = (tangents[0].dims()[0], Vec::new(), Vec::new());
        for start in starts.cycle().take(copies.len()) {
            filled.extend(std::iter::repeat_n(zero_row, start));
            for _ in start..length {
                filled.push(given.len());
                given.push(filled.len() - 1);
            }
        }
        let fill = |x: Tensor<2>| {
            let zeros = Tensor::zeros([1, x.dims()[1]], &device);
            select_rows(Tensor::cat(vec![x, zeros], 0), filled.iter().copied())
        };
        let [q, k, v] = group.by_heads(self, group.rows_of(inputs.clone()));
        let [dq, dk, dv] = group.by_heads(self, tangents.clone().map(fill));
        let weights = group.weights(q.clone().matmul(k.clone().swap_dims(2, 3)) * self.scale);
        let scores = (dq.matmul(k.swap_dims(2, 3)) + q.matmul(dk.swap_dims(2, 3))) * self.scale;
        let moved = weights.clone() * (scores.clone() - (weights.clone() * scores).sum_dim(3));
        select_rows(group.by_tokens(moved.matmul(v) + weights.matmul(dv)), given)
    }
}
