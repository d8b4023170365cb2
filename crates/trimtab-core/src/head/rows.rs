//! Reductions that take whole rows of logits, for some positions at a time. Each has a form for one row in main memory,
//! and a form in burn's operations for a GPU.

use std::ops::Range;

use burn::tensor::{Tensor, activation};
use rayon::prelude::*;

use super::{Head, Prediction, kl_divergence, row, row_blocks};
use crate::host::{self, Matrix};
use crate::kernels::log_sum_exp;
use crate::{Error, device};

/// The rows of some tensors of `N` columns, with one download.
fn figures<const N: usize>(parts: &[Tensor<2>]) -> Result<Vec<[f64; N]>, Error> {
    let mut figures = Vec::new();
    for part in host::download_all(parts)? {
        figures.extend(part.view().rows().into_iter().map(|row| std::array::from_fn(|column| row[column].into())));
    }
    Ok(figures)
}

impl Head {
    fn rows_at_once(&self) -> usize {
        let bytes = (self.logit_bytes as u64).min(device::largest_buffer(&self.device())) as usize;
        (bytes / (size_of::<f32>() * self.dims()[0])).max(1)
    }

    /// Some positions at a time, with all their logits.
    fn blocks(
        &self,
        hidden: &Tensor<2>,
        size: usize,
    ) -> impl Iterator<Item = Result<(Range<usize>, Tensor<2>), Error>> + use<> {
        let head = self.without_gradients();
        row_blocks(hidden, size).map(move |(first, hidden)| Ok((first..first + hidden.dims()[0], head.logits(hidden)?)))
    }

    /// The same beside the logits of another head, on states of its own.
    pub(super) fn paired_blocks(
        &self,
        hidden: &Tensor<2>,
        (other, other_states): (&Head, &Tensor<2>),
    ) -> impl Iterator<Item = Result<(Tensor<2>, Tensor<2>), Error>> + use<> {
        assert_eq!(hidden.dims()[0], other_states.dims()[0], "as many positions");
        let size = self.rows_at_once().min(other.rows_at_once());
        self.blocks(hidden, size).zip(other.blocks(other_states, size)).map(|(ours, theirs)| Ok((ours?.1, theirs?.1)))
    }

    /// `N` figures for each position. On the CPU, `of_row` gives them from its index and its logits, on all threads. On a
    /// GPU, `of_block` gives them as columns `[n, 1]`, from some positions and their logits `[n, vocabulary]`.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn map_logits<const N: usize>(
        &self,
        hidden: &Tensor<2>,
        of_row: impl Fn(usize, &[f32]) -> [f64; N] + Sync,
        of_block: impl Fn(Range<usize>, Tensor<2>) -> [Tensor<2>; N],
    ) -> Result<Vec<[f64; N]>, Error> {
        let (mut results, mut on_device) = (Vec::new(), Vec::new());
        for block in self.blocks(hidden, self.rows_at_once()) {
            let (positions, logits) = block?;
            if device::is_cpu(&logits.device()) {
                let (logits, first) = (Matrix::new(&logits), positions.start);
                results.par_extend(positions.into_par_iter().map(|index| of_row(index, row(&logits, index - first))));
            } else {
                on_device.push(Tensor::cat(of_block(positions, logits).into(), 1));
            }
        }
        results.extend(figures(&on_device)?);
        Ok(results)
    }

    /// One figure for each position, from its logits here and under another head on states of its own. The two forms are
    /// as in [`map_logits`](Self::map_logits).
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn zip_logits(
        &self,
        hidden: &Tensor<2>,
        other: (&Head, &Tensor<2>),
        of_rows: impl Fn(&[f32], &[f32]) -> f64 + Sync,
        of_blocks: impl Fn(Tensor<2>, Tensor<2>) -> Tensor<2>,
    ) -> Result<Vec<f64>, Error> {
        let (mut results, mut on_device) = (Vec::new(), Vec::new());
        for pair in self.paired_blocks(hidden, other) {
            let (ours, theirs) = pair?;
            if device::is_cpu(&ours.device()) {
                let (positions, ours, theirs) = (0..ours.dims()[0], Matrix::new(&ours), Matrix::new(&theirs));
                results
                    .par_extend(positions.into_par_iter().map(|index| of_rows(row(&ours, index), row(&theirs, index))));
            } else {
                on_device.push(of_blocks(ours, theirs));
            }
        }
        results.extend(figures::<1>(&on_device)?.into_iter().flatten());
        Ok(results)
    }

    /// [`kl_divergence`] at each position, from this head's distribution to that of another on states of its own.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn kl(&self, hidden: &Tensor<2>, other: (&Head, &Tensor<2>)) -> Result<Vec<f64>, Error> {
        let of_blocks = |p: Tensor<2>, q: Tensor<2>| {
            let [p, q] = [p, q].map(|logits| activation::log_softmax(logits, 1));
            // `q - p` sums to 0. With it no term is negative, and the rounding of the normalisers cancels.
            (p.clone().exp() * (p - q.clone() - 1.0) + q.exp()).sum_dim(1)
        };
        let kls = self.zip_logits(hidden, other, |p, q| kl_divergence(p.into(), q.into()), of_blocks)?;
        Ok(kls.into_iter().map(|kl| if kl < 0.0 { 0.0 } else { kl }).collect())
    }

    pub(super) fn predict_on_device(
        &self,
        hidden: &Tensor<2>,
        rows: &[usize],
        targets: &[u32],
    ) -> Result<Vec<Prediction>, Error> {
        let vocabulary = self.dims()[0];
        let (mut order, mut parts) = (Vec::new(), Vec::new());
        for block in self.blocks(hidden, self.rows_at_once()) {
            let (positions, logits) = block?;
            let own: Vec<_> = (0..rows.len()).filter(|&place| positions.contains(&rows[place])).collect();
            if own.is_empty() {
                continue;
            }
            let row = |&place: &usize| rows[place] - positions.start;
            let cell = |place: &usize| row(place) * vocabulary + (targets[*place] as usize).min(vocabulary - 1);
            let of_positions = Tensor::cat(vec![log_sum_exp(logits.clone()), logits.clone().argmax(1).float()], 1);
            let chosen = logits.flatten::<1>(0, 1).select(0, host::indices(own.iter().map(cell), &self.device()));
            parts.push(Tensor::cat(
                vec![chosen.unsqueeze_dim(1), host::select_rows(of_positions, own.iter().map(row))],
                1,
            ));
            order.extend(own);
        }
        assert_eq!(order.len(), rows.len(), "rows of the hidden states");
        let mut found: Vec<_> = order.into_iter().zip(figures(&parts)?).collect();
        found.sort_unstable_by_key(|(place, _)| *place);
        let prediction = |(place, [logit, log_normalizer, likeliest]): (usize, [f64; 3])| Prediction {
            log_probability: if (targets[place] as usize) < vocabulary { logit - log_normalizer } else { f64::NAN },
            log_normalizer,
            is_likeliest: likeliest == f64::from(targets[place]),
        };
        Ok(found.into_iter().map(prediction).collect())
    }
}
