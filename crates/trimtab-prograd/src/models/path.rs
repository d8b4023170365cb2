//! Integrals of a decoder's gradient along the straight path from the baseline to a text's token embeddings.
//!
//! The baseline is the embedding of token 0 at every position, as in the paper.

use std::ops::Range;

use burn::tensor::Tensor;
use ndarray::{Array2, Axis, s};
use trimtab_core::host::Matrix;
use trimtab_core::linalg::symmetric_eigen;
use trimtab_models::{Batch, CausalLm, Pass, Site};

use crate::Error;

/// Gauss-Legendre nodes and weights on [0, 1], from the eigenvectors of the Jacobi matrix (Golub and Welsch).
pub(super) fn gauss_legendre(steps: usize) -> Result<Vec<(f64, f64)>, Error> {
    let entry = |(i, j): (usize, usize)| {
        if i.abs_diff(j) == 1 { (4.0 - (i.max(j) as f64).powi(-2)).sqrt().recip() } else { 0.0 }
    };
    let eigen = symmetric_eigen(Array2::from_shape_fn((steps, steps), entry).view())?;
    Ok((0..steps).rev().map(|node| ((eigen.values[node] + 1.0) / 2.0, eigen.vectors[[node, 0]].powi(2))).collect())
}

pub(super) struct Path<'a> {
    model: &'a CausalLm,
    ids: &'a [u32],
    nodes: &'a [(f64, f64)],
    /// The start of the path and its whole length, `[tokens, width]`.
    baseline: Tensor<2>,
    direction: Tensor<2>,
}

impl<'a> Path<'a> {
    pub(super) fn new(model: &'a CausalLm, ids: &'a [u32], nodes: &'a [(f64, f64)]) -> Result<Self, Error> {
        let embed = |ids: &[u32]| model.body().forward(&Batch::new(&[ids])?, Pass::new().stop_at(Site::Embeddings));
        let baseline = embed(&vec![0; ids.len()])?;
        Ok(Self { model, ids, nodes, direction: embed(ids)? - baseline.clone(), baseline })
    }

    /// The embeddings at some nodes, one sequence after another.
    fn at(&self, nodes: &[(f64, f64)]) -> Tensor<2> {
        Tensor::cat(nodes.iter().map(|node| self.baseline.clone() + self.direction.clone() * node.0).collect(), 0)
    }

    /// `[tokens, width]`, whose product with a row of the head gives those tokens' attributions for its logit.
    /// `tick` is called for each pass, with the share that is done.
    pub(super) fn features(
        &self,
        tokens: Range<usize>,
        tick: &mut dyn FnMut(f64) -> Result<(), Error>,
    ) -> Result<Array2<f32>, Error> {
        let mut sums = Array2::<f64>::zeros((tokens.len(), self.model.body().width()));
        let (count, embeddings) = (self.nodes.len(), |nodes: Range<usize>| self.at(&self.nodes[nodes]));
        self.model.body().each_derivative(
            count,
            embeddings,
            &self.direction,
            tokens.clone(),
            |nodes, moved, slopes| {
                let places = moved.start - tokens.start..moved.end - tokens.start;
                let (slopes, mut sums) =
                    (Matrix::new(&self.model.head().inputs(slopes)), sums.slice_mut(s![places.clone(), ..]));
                for (slopes, node) in
                    slopes.view().axis_chunks_iter(Axis(0), moved.len()).zip(&self.nodes[nodes.clone()])
                {
                    sums.zip_mut_with(&slopes, |sum, &slope| *sum += node.1 * f64::from(slope));
                }
                tick((places.start * count + moved.len() * nodes.end) as f64 / (tokens.len() * count) as f64)
            },
        )?;
        Ok(sums.mapv(|sum| sum as f32))
    }

    /// Every position's attribution for the logit of `answer`, by ordinary backward passes.
    pub(super) fn attributions(
        &self,
        answer: u32,
        tick: &mut dyn FnMut(f64) -> Result<(), Error>,
    ) -> Result<Vec<f64>, Error> {
        let (head, direction) = (self.model.head(), Matrix::new(&self.direction));
        let (mut sums, mut done) = (vec![0.0; self.ids.len()], 0);
        for nodes in self.model.body().gradient_groups(self.nodes.iter().copied(), |_| self.ids.len()) {
            tick(done as f64 / self.nodes.len() as f64)?;
            done += nodes.len();
            let (batch, inputs) =
                (Batch::new(&vec![self.ids; nodes.len()])?, self.at(&nodes).autodiff().require_grad());
            let hidden = self.model.body().forward(&batch, Pass::new().start_from(Site::Embeddings, inputs.clone()))?;
            let logits = head.logits_of(batch.last(hidden), &[answer as usize])?;
            let gradients =
                Matrix::new(&inputs.grad(&logits.sum().backward()).expect("a logit depends on the embeddings"));
            for (gradients, node) in gradients.view().axis_chunks_iter(Axis(0), self.ids.len()).zip(nodes) {
                for (token, sum) in sums.iter_mut().enumerate() {
                    *sum += node.1 * crate::maps::dot(gradients.row(token), direction.view().row(token));
                }
            }
        }
        Ok(sums)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn n_nodes_integrate_polynomials_of_degree_below_2n_exactly() {
        for steps in [1, 2, 25, 200] {
            let nodes = super::gauss_legendre(steps).unwrap();
            for degree in 0..2 * steps as i32 {
                let integral: f64 = nodes.iter().map(|(node, weight)| weight * node.powi(degree)).sum();
                assert!((integral * f64::from(degree + 1) - 1.0).abs() < 1e-10, "{steps} {degree}");
            }
        }
    }
}
