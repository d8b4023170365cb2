//! A model's output matrix, and every reduction over its vocabulary.
//!
//! The logits are `cap(W h / divisor)`, where most models have no [`soft_cap`] and a divisor of 1. They are computed a part
//! at a time and never held whole. On the CPU, sums over tiles are in f64. On a GPU the reductions run there, and each
//! call downloads its results once. A head that is not in memory is read anew for each call, so give a call all the
//! states that you have.
//!
//! ```
//! use trimtab_core::{device, head::Head, host, ndarray::array};
//!
//! let head = Head::from(host::tensor(array![[0.0], [1.0]], &device::cpu()));
//! let hidden = host::tensor(array![[3.0_f32.ln()]], &device::cpu());
//! let prediction = head.predict(&hidden, &[0], &[1])?[0];
//! assert!(prediction.is_likeliest && (prediction.log_probability.exp() - 0.75).abs() < 1e-6);
//! # Ok::<(), trimtab_core::Error>(())
//! ```

mod logits;
mod rows;
mod statistics;

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use ndarray::{Array2, s};
use rayon::prelude::*;

use crate::host::{self, Matrix, joined};
use crate::kernels::{linear, soft_cap, swept_log_sum_exp};
use crate::weight::{LowRank, Weight};
use crate::{Error, Float, device};

pub use logits::{kl_divergence, log_normalizer, top};

/// The positions that meet a tile of the head at once.
const TILE_POSITIONS: usize = 480;

/// The matrix `[vocabulary, d]` that turns hidden states `[n, d]` into logits. Clones share their values.
///
/// Its calls fail only if its file cannot be read, or a GPU fails. They panic on shapes that do not fit.
#[derive(Debug, Clone)]
pub struct Head {
    weight: Weight,
    divisor: f32,
    cap: Option<f32>,
    logit_bytes: usize,
}

impl From<Weight> for Head {
    fn from(weight: Weight) -> Self {
        Self { weight, divisor: 1.0, cap: None, logit_bytes: Self::LOGIT_BYTES }
    }
}

impl From<Tensor<2>> for Head {
    fn from(tensor: Tensor<2>) -> Self {
        Weight::from(tensor).into()
    }
}

impl From<&Tensor<2>> for Head {
    fn from(tensor: &Tensor<2>) -> Self {
        tensor.clone().into()
    }
}

impl From<&Head> for Head {
    fn from(head: &Head) -> Self {
        head.clone()
    }
}

/// The prediction of one target token.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Prediction {
    /// The natural log of the target's probability; NaN if it is outside the vocabulary.
    pub log_probability: f64,
    /// `ln Σ exp(logit)` at its position.
    pub log_normalizer: f64,
    /// Whether greedy decoding would choose it.
    pub is_likeliest: bool,
}

/// `ln(exp(a) + exp(b))`.
fn log_add(a: f64, b: f64) -> f64 {
    if a == f64::NEG_INFINITY { b } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// The rows of `matrix` in even blocks of at most `size`, each with its first row's index.
fn row_blocks(matrix: &Tensor<2>, size: usize) -> impl Iterator<Item = (usize, Tensor<2>)> + use<> {
    let (rows, matrix) = (matrix.dims()[0], matrix.clone().without_autodiff());
    let size = rows.div_ceil(rows.div_ceil(size).max(1)).max(1);
    (0..rows).step_by(size).map(move |start| (start, matrix.clone().narrow(0, start, size.min(rows - start))))
}

fn row(logits: &Matrix, index: usize) -> &[f32] {
    logits.view().index_axis_move(ndarray::Axis(0), index).to_slice().expect("rows are contiguous")
}

impl Head {
    /// About the most bytes of whole rows of logits that are held at once, unless that is set.
    pub const LOGIT_BYTES: usize = 24 << 20;

    crate::setters!(logit_bytes: usize);

    /// This head with its products divided by `divisor`.
    #[must_use]
    pub fn with_divisor(self, divisor: f32) -> Self {
        Self { divisor, ..self }
    }

    /// This head with another [`soft_cap`] on its logits, or with none.
    #[must_use]
    pub fn with_cap(self, cap: Option<f32>) -> Self {
        Self { cap, ..self }
    }

    /// What its products are divided by. To lower a logit by 1, an edit must lower the product by this much.
    pub fn divisor(&self) -> f32 {
        self.divisor
    }

    /// The cap on its logits.
    pub fn cap(&self) -> Option<f32> {
        self.cap
    }

    /// What the cap makes of one logit.
    pub fn capped(&self, logit: f64) -> f64 {
        self.cap.map(f64::from).map_or(logit, |cap| cap * (logit / cap).tanh())
    }

    /// The states whose products with the matrix are the logits before the cap.
    pub fn inputs(&self, hidden: Tensor<2>) -> Tensor<2> {
        if self.divisor == 1.0 { hidden } else { hidden / self.divisor }
    }

    /// `[vocabulary, d]`.
    pub fn dims(&self) -> [usize; 2] {
        self.weight.dims()
    }

    /// Where its products are computed.
    pub fn device(&self) -> Device {
        self.weight.device().without_autodiff()
    }

    /// The matrix.
    pub fn weight(&self) -> &Weight {
        &self.weight
    }

    /// This head plus a change, which stays a pair of factors.
    #[must_use]
    pub fn with_change(self, change: LowRank) -> Self {
        Self { weight: self.weight.with_change(change), ..self }
    }

    fn without_gradients(&self) -> Self {
        Self { weight: self.weight.valid(), ..*self }
    }

    /// All logits `[n, vocabulary]`, with their gradient. Select the wanted rows first.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn logits(&self, hidden: Tensor<2>) -> Result<Tensor<2>, Error> {
        let hidden = self.inputs(hidden);
        if self.weight.is_resident() {
            return Ok(soft_cap(self.weight.product(hidden, None), self.cap));
        }
        let parts = self.weight.tiles().map(|tile| Ok(tile?.1.product(hidden.clone(), None)));
        Ok(soft_cap(joined(parts.collect::<Result<_, Error>>()?, 1), self.cap))
    }

    /// The logits `[n, tokens]` of some tokens alone, with their gradient.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn logits_of(&self, hidden: Tensor<2>, tokens: &[usize]) -> Result<Tensor<2>, Error> {
        Ok(soft_cap(linear(self.operand(hidden), self.weight.rows(tokens)?, None), self.cap))
    }

    /// The logit of each position's own token.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn target_logits(&self, hidden: &Tensor<2>, targets: &[u32]) -> Result<Vec<f32>, Error> {
        let mut logits = Vec::new();
        for (first, hidden) in row_blocks(hidden, TILE_POSITIONS) {
            let tokens: Vec<_> = targets[first..][..hidden.dims()[0]].iter().map(|&token| token as usize).collect();
            let terms = self.operand(hidden) * self.weight.rows(&tokens)?.without_autodiff();
            logits.push(soft_cap(terms.sum_dim(1), self.cap));
        }
        Ok(host::download_all(&logits)?.iter().flat_map(|part| part.view().into_iter().copied()).collect())
    }

    /// The [`inputs`](Self::inputs), as a product with the whole head rounds them.
    fn operand(&self, hidden: Tensor<2>) -> Tensor<2> {
        let hidden = self.inputs(hidden);
        if self.weight.operands() == Float::F32 || hidden.is_autodiff() {
            return hidden;
        }
        hidden.cast(self.weight.operands().tensor_type()).cast(Float::F32.tensor_type())
    }

    /// How each of `targets` is predicted by its one of the `rows` of `hidden`. Targets may share a row.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn predict(&self, hidden: &Tensor<2>, rows: &[usize], targets: &[u32]) -> Result<Vec<Prediction>, Error> {
        assert_eq!(rows.len(), targets.len(), "a row for each target");
        if !device::is_cpu(&self.device()) {
            return self.predict_on_device(hidden, rows, targets);
        }
        let positions = hidden.dims()[0];
        let hidden = &self.inputs(hidden.clone());
        let mut totals = vec![f64::NEG_INFINITY; positions];
        let mut tops = vec![(0, f32::NEG_INFINITY); positions];
        let mut target_logits = vec![f32::NAN; targets.len()];
        for tile in self.without_gradients().weight.tiles() {
            let (first_token, tile) = tile?;
            let tokens = first_token..first_token + tile.dims()[0];
            let in_tile: Vec<_> =
                (0..targets.len()).filter(|&place| tokens.contains(&(targets[place] as usize))).collect();
            for (first, hidden) in row_blocks(hidden, TILE_POSITIONS) {
                let own = first..first + hidden.dims()[0];
                let logits = Matrix::new(&soft_cap(tile.product(hidden, None), self.cap));
                let sums = totals[own.clone()].par_iter_mut().zip(&mut tops[own.clone()]);
                sums.enumerate().with_min_len(16).for_each(|(index, (total, best))| {
                    *total = log_add(*total, log_normalizer(row(&logits, index)).into());
                    let (token, logit) = top(row(&logits, index));
                    if logit > best.1 {
                        *best = (first_token as u32 + token, logit);
                    }
                });
                for &place in in_tile.iter().filter(|&&place| own.contains(&rows[place])) {
                    target_logits[place] = row(&logits, rows[place] - first)[targets[place] as usize - first_token];
                }
            }
        }
        let prediction = |place: usize| Prediction {
            log_probability: f64::from(target_logits[place]) - totals[rows[place]],
            log_normalizer: totals[rows[place]],
            is_likeliest: tops[rows[place]].0 == targets[place],
        };
        Ok((0..targets.len()).map(prediction).collect())
    }

    /// For each position and strength, `ln Σ exp(cap(logit - strength fall))`. The fall is the logits of another head on
    /// states of its own, which describes any edit of low rank. An edit acts before the cap, so neither is capped first.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn sweep(
        &self,
        hidden: &Tensor<2>,
        (fall, fall_states): (&Head, &Tensor<2>),
        strengths: &[f64],
    ) -> Result<Array2<f64>, Error> {
        assert_eq!(self.dims()[0], fall.dims()[0], "one vocabulary");
        let mut totals = Array2::from_elem((hidden.dims()[0], strengths.len()), f64::NEG_INFINITY);
        if !device::is_cpu(&self.device()) {
            let sweep = |(logits, fall)| swept_log_sum_exp(&logits, &fall, strengths, self.cap);
            let [head, fall] = [self, fall].map(|head| head.clone().with_cap(None));
            let parts = head.paired_blocks(hidden, (&fall, fall_states)).map(|pair| pair.map(sweep));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            return Ok(if parts.is_empty() {
                totals
            } else {
                host::download(&joined(parts, 0))?.view().mapv(f64::from)
            });
        }
        let hidden = &self.inputs(hidden.clone());
        let fall_states = &fall.inputs(fall_states.clone());
        for (tile, fall) in self.without_gradients().weight.tiles().zip(fall.without_gradients().weight.tiles()) {
            let (tile, fall) = (tile?.1, fall?.1);
            for ((first, hidden), (_, states)) in
                row_blocks(hidden, TILE_POSITIONS).zip(row_blocks(fall_states, TILE_POSITIONS))
            {
                let parts =
                    swept_log_sum_exp(&tile.product(hidden, None), &fall.product(states, None), strengths, self.cap);
                let mut totals = totals.slice_mut(s![first..first + parts.dims()[0], ..]);
                totals.zip_mut_with(&Matrix::new(&parts).view(), |total, &part| *total = log_add(*total, part.into()));
            }
        }
        Ok(totals)
    }
}
