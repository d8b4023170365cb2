use std::ops::Range;
use std::sync::{Arc, OnceLock};

use burn::tensor::Tensor;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::attention_padded::Padded;
use super::cap::{cap_slopes, cap_values};
use super::{Kernel, apply, multiply, simd};
use crate::device;
use crate::host::{Matrix, is_plain_cpu, select_rows};

/// One sequence of a packed batch. Its queries are its last tokens; earlier keys come from a cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// Rows of the query matrix; at least 1.
    pub queries: usize,
    /// Rows of the key and value matrices; at least `queries`.
    pub keys: usize,
}

/// Scaled dot-product attention over sequences that are packed one after another, without padding.
#[derive(Debug, Clone)]
pub struct Attention {
    pub(super) spans: Arc<[Span]>,
    /// For each span, its rows of the keys and values, if they are not simply packed.
    pub(super) key_rows: Option<Arc<[Arc<Vec<usize>>]>>,
    pub(super) head_dim: usize,
    pub(super) scale: f32,
    pub(super) cap: Option<f32>,
    pub(super) causal: bool,
    window: Option<usize>,
    /// On a GPU, about the most bytes of scores that are held at once.
    pub(super) scratch_bytes: usize,
    /// A layout for the plain form that other layers share. It is made when the first of them runs.
    padded: Option<Arc<OnceLock<Padded>>>,
}

/// Queries scored at once. Small blocks skip most of what a causal mask hides, and keep the scores in the cache.
const BLOCK: usize = 64;

/// Some consecutive queries of one sequence, with the keys that any of them sees.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) queries: Range<usize>,
    pub(super) keys: Range<usize>,
    /// For each query, the part of `keys` that it sees, counted from the first of them.
    pub(super) visible: Vec<Range<usize>>,
}

impl Attention {
    /// Every token sees its whole sequence, and scores are divided by the square root of `head_dim`.
    pub fn new(spans: &[Span], head_dim: usize) -> Self {
        let scale = (head_dim as f32).sqrt().recip();
        Self {
            spans: spans.into(),
            key_rows: None,
            head_dim,
            scale,
            cap: None,
            causal: false,
            window: None,
            scratch_bytes: 64 << 20,
            padded: None,
        }
    }

    /// Gives each span the rows of the keys and values that are its own, in order. Spans may share rows, as sequences
    /// with a common prefix do, and a row may be in none.
    #[must_use]
    pub fn key_rows(mut self, rows: impl IntoIterator<Item = Arc<Vec<usize>>>) -> Self {
        self.key_rows = Some(rows.into_iter().collect());
        self
    }

    crate::setters!(scale: f32, causal: bool, scratch_bytes: usize);

    /// In causal attention, limits each token to this many keys, its own included.
    #[must_use]
    pub fn window(self, window: Option<usize>) -> Self {
        Self { window, ..self }
    }

    /// Puts a [`soft_cap`](super::soft_cap) on the scaled scores.
    #[must_use]
    pub fn cap(self, cap: Option<f32>) -> Self {
        Self { cap, ..self }
    }

    /// Takes its masks and indices from one of the `recent` attentions of the same batch and model, if that has the same.
    /// On a GPU they are then built once for all layers. Call it after every other setter.
    #[must_use]
    pub fn sharing_layout(mut self, recent: &mut Vec<Self>) -> Self {
        /// A model has layers with a window and layers without.
        const KEPT: usize = 2;
        let is_alike = |other: &&Self| {
            (&self.spans, &self.key_rows, self.causal, self.window)
                == (&other.spans, &other.key_rows, other.causal, other.window)
        };
        if let Some(alike) = recent.iter().find(is_alike) {
            return Self { padded: alike.padded.clone(), ..self };
        }
        self.padded = Some(Arc::default());
        recent.insert(0, self.clone());
        recent.truncate(KEPT);
        self
    }

    /// Attends with `queries` `[n, heads * head_dim]` to `keys` and `values` `[m, key_heads * head_dim]`.
    /// Each key head serves `heads / key_heads` consecutive query heads.
    pub fn apply(&self, queries: Tensor<2>, keys: Tensor<2>, values: Tensor<2>) -> Tensor<2> {
        let total = |count: fn(&Span) -> usize| self.spans.iter().map(count).sum::<usize>();
        let ([n, width], [m, key_width]) = (queries.dims(), keys.dims());
        assert!(self.spans.iter().all(|span| (1..=span.keys).contains(&span.queries)), "each query has a key");
        let has_keys = match &self.key_rows {
            Some(rows) => rows.iter().map(|rows| rows.len()).eq(self.spans.iter().map(|span| span.keys)),
            None => m == total(|span| span.keys),
        };
        assert!(n == total(|span| span.queries) && has_keys, "the spans cover the rows");
        assert!(
            keys.dims() == values.dims() && width % key_width == 0 && key_width % self.head_dim == 0,
            "whole heads"
        );
        if !device::is_cpu(&queries.device()) {
            return self.plain([queries, keys, values]);
        }
        // The fused gradient cannot read rows where they lie.
        if let Some(rows) = self.key_rows.as_ref().filter(|_| ![&queries, &keys, &values].into_iter().all(is_plain_cpu))
        {
            let [keys, values] =
                [keys, values].map(|x| select_rows(x, rows.iter().flat_map(|rows| rows.iter().copied())));
            return apply(&Self { key_rows: None, padded: None, ..self.clone() }, [queries, keys, values]);
        }
        apply(self, [queries, keys, values])
    }

    /// The keys of `span` that its query number `query` sees.
    pub(super) fn visible(&self, span: Span, query: usize) -> Range<usize> {
        if !self.causal {
            return 0..span.keys;
        }
        let end = span.keys - span.queries + query + 1;
        self.window.map_or(0, |window| end.saturating_sub(window))..end
    }

    /// The queries in blocks of at most `size`. Keys are counted as if each span had its own.
    pub(super) fn blocks(&self, size: usize) -> Vec<Block> {
        let (mut blocks, mut first_query, mut first_key) = (Vec::new(), 0, 0);
        for &span in self.spans.iter() {
            for start in (0..span.queries).step_by(size) {
                let end = span.queries.min(start + size);
                let (low, high) = (self.visible(span, start).start, self.visible(span, end - 1).end);
                let visible = (start..end).map(|query| self.visible(span, query));
                blocks.push(Block {
                    queries: first_query + start..first_query + end,
                    keys: first_key + low..first_key + high,
                    visible: visible.map(|keys| keys.start - low..keys.end - low).collect(),
                });
            }
            first_query += span.queries;
            first_key += span.keys;
        }
        blocks
    }

    /// The columns of each query head and of the key head that serves it.
    pub(super) fn heads(&self, width: usize, key_width: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let columns = |head: usize| head * self.head_dim..(head + 1) * self.head_dim;
        (0..width / self.head_dim).map(move |head| (columns(head), columns(head / (width / key_width))))
    }

    /// Fills `weights` with the attention weights of one block and head.
    pub(super) fn weigh(
        &self,
        block: &Block,
        queries: ArrayView2<f32>,
        keys: ArrayView2<f32>,
        weights: &mut Array2<f32>,
    ) {
        multiply(weights.view_mut(), false, queries, keys.t());
        for (mut row, visible) in weights.rows_mut().into_iter().zip(&block.visible) {
            self.to_weights(row.as_slice_mut().expect("rows are contiguous"), visible.clone());
        }
    }

    /// Turns one query's products with some keys into its attention weights.
    pub(super) fn to_weights(&self, products: &mut [f32], visible: Range<usize>) {
        products[..visible.start].fill(0.0);
        products[visible.end..].fill(0.0);
        products[visible.clone()].iter_mut().for_each(|product| *product *= self.scale);
        if let Some(cap) = self.cap {
            cap_values(cap, &mut products[visible.clone()]);
        }
        simd::softmax(&mut products[visible]);
    }

    /// Multiplies each gradient of a capped score by the slope of the cap there.
    fn through_cap(&self, gradients: &mut Array2<f32>, queries: ArrayView2<f32>, keys: ArrayView2<f32>) {
        let Some(cap) = self.cap else { return };
        let mut scores = crate::linalg::matmul(queries, keys.t()) * self.scale;
        cap_slopes(cap, scores.as_slice_mut().expect("a new array"));
        *gradients *= &scores;
    }

    /// Multiplies each row by the Jacobian of the scaling and the softmax at its `weights`. That is symmetric, so this
    /// serves gradients and tangents alike.
    pub(super) fn through_softmax(&self, mut rows: ArrayViewMut2<f32>, weights: ArrayView2<f32>) {
        for (mut row, weights) in rows.rows_mut().into_iter().zip(weights.rows()) {
            let mean = row.dot(&weights);
            row.zip_mut_with(&weights, |value, weight| *value = self.scale * weight * (*value - mean));
        }
    }
}

fn part<'a>(matrix: ArrayView2<'a, f32>, rows: &Range<usize>, columns: &Range<usize>) -> ArrayView2<'a, f32> {
    matrix.slice_move(s![rows.clone(), columns.clone()])
}

impl Kernel<3> for Attention {
    fn plain(&self, [queries, keys, values]: [Tensor<2>; 3]) -> Tensor<2> {
        let layout = self.padded.clone().unwrap_or_default();
        layout.get_or_init(|| Padded::new(self, &queries, &keys)).attend(self, [queries, keys, values])
    }

    fn forward(&self, inputs: [Matrix; 3]) -> Matrix {
        self.attend(inputs.each_ref().map(Matrix::view)).into()
    }

    fn backward(&self, inputs: [Matrix; 3], gradient: Matrix, _: [bool; 3]) -> [Option<Matrix>; 3] {
        let inputs = inputs.each_ref().map(Matrix::view);
        let [queries, keys, values] = inputs;
        let [mut of_queries, mut of_keys, mut of_values] = inputs.map(|input| Array2::zeros(input.dim()));
        let (blocks, group_width) = (self.blocks(BLOCK), queries.ncols() / keys.ncols() * self.head_dim);
        let key_heads: Vec<_> = (of_queries.axis_chunks_iter_mut(Axis(1), group_width))
            .zip(of_keys.axis_chunks_iter_mut(Axis(1), self.head_dim))
            .zip(of_values.axis_chunks_iter_mut(Axis(1), self.head_dim))
            .collect();
        key_heads.into_par_iter().enumerate().for_each(|(index, ((mut of_queries, mut of_keys), mut of_values))| {
            let key_head = index * self.head_dim..(index + 1) * self.head_dim;
            for block in &blocks {
                let mut weights = Array2::zeros((block.queries.len(), block.keys.len()));
                let mut of_scores = weights.clone();
                let [keys, values] = [keys, values].map(|x| part(x, &block.keys, &key_head));
                for (own, _) in self.heads(group_width, self.head_dim) {
                    let head = index * group_width + own.start..index * group_width + own.end;
                    let [queries, gradient] = [queries, gradient.view()].map(|x| part(x, &block.queries, &head));
                    // The weights are computed again: keeping them would cost memory quadratic in the length.
                    self.weigh(block, queries, keys, &mut weights);
                    multiply(of_scores.view_mut(), false, gradient, values.t());
                    self.through_softmax(of_scores.view_mut(), weights.view());
                    self.through_cap(&mut of_scores, queries, keys);
                    multiply(of_values.slice_mut(s![block.keys.clone(), ..]), true, weights.t(), gradient);
                    multiply(of_queries.slice_mut(s![block.queries.clone(), own]), true, of_scores.view(), keys);
                    multiply(of_keys.slice_mut(s![block.keys.clone(), ..]), true, of_scores.t(), queries);
                }
            }
        });
        [of_queries, of_keys, of_values].map(|gradient| Some(gradient.into()))
    }
}
