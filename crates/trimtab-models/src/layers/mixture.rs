//! Routed experts. Each token goes to the few that its router scores highest, and each expert runs once, on its own
//! tokens. Gradients flow through the experts' weights in the sum, and not through the choice.

use burn::module::Module;
use burn::tensor::{Tensor, activation};
use rayon::prelude::*;
use trimtab_core::host::{download, indices, select_rows};
use trimtab_core::kernels::{add_weighted_rows, log_sum_exp};
use trimtab_core::ndarray::ArrayView2;

use super::{Linear, Mlp, Tensors};
use crate::{Error, Site};

#[derive(Module, Debug)]
pub(crate) struct Mixture {
    pub(crate) router: Linear,
    pub(crate) experts: Vec<Mlp>,
    /// How many of them each token goes to.
    pub(crate) per_token: usize,
    /// Whether the softmax is over the chosen experts alone, so that their weights sum to 1.
    pub(crate) renormalises: bool,
    pub(crate) shared: Option<SharedExpert>,
}

/// An expert that takes every token, and whose weight is the sigmoid of its own `gate`.
#[derive(Module, Debug)]
pub(crate) struct SharedExpert {
    pub(crate) mlp: Mlp,
    pub(crate) gate: Linear,
}

/// Is given a kind of site, an expert's number, its rows of the input and its values there, and gives those to go on with.
pub(crate) type Watcher<'a> =
    dyn FnMut(fn(usize, usize) -> Site, usize, &[usize], Tensor<2>) -> Result<Tensor<2>, Error> + 'a;

/// The tokens of one expert.
struct Share<'a> {
    number: usize,
    mlp: &'a Mlp,
    /// Rising.
    rows: Vec<usize>,
    /// `[rows, 1]`.
    weights: Tensor<2>,
}

impl Share<'_> {
    fn activations(&self, x: &Tensor<2>) -> Tensor<2> {
        let has_all = self.rows.len() == x.dims()[0];
        let own = if has_all { x.clone() } else { select_rows(x.clone(), self.rows.iter().copied()) };
        self.mlp.activations(&Tensors, own)
    }
}

/// For each row in turn, the columns of its `count` largest values. A tie goes to the lower column.
fn largest(scores: ArrayView2<f32>, count: usize) -> Vec<usize> {
    let mut chosen = Vec::with_capacity(scores.nrows() * count);
    let mut order = Vec::from_iter(0..scores.ncols());
    for row in scores.rows() {
        order.select_nth_unstable_by(count - 1, |&a, &b| row[b].total_cmp(&row[a]).then(a.cmp(&b)));
        order[..count].sort_unstable();
        chosen.extend(&order[..count]);
    }
    chosen
}

impl Mixture {
    /// The routed experts, and then any shared one.
    pub(crate) fn mlps(&self) -> impl Iterator<Item = &Mlp> {
        self.experts.iter().chain(self.shared.iter().map(|shared| &shared.mlp))
    }

    /// The same, and beside them the layers that weigh them.
    pub(super) fn parts_mut(&mut self) -> (Vec<&mut Mlp>, Vec<&mut Linear>) {
        let (shared, gate) = self.shared.as_mut().map(|shared| (&mut shared.mlp, &mut shared.gate)).unzip();
        (self.experts.iter_mut().chain(shared).collect(), [&mut self.router].into_iter().chain(gate).collect())
    }

    /// The experts that have any token. The host makes the choice, so on a GPU this waits for the router.
    fn shares(&self, x: &Tensor<2>) -> Result<Vec<Share<'_>>, Error> {
        let (tokens, scores) = (x.dims()[0], self.router.forward(x.clone()));
        let chosen = largest(download(&scores)?.view(), self.per_token);
        let cells =
            chosen.iter().enumerate().map(|(place, expert)| place / self.per_token * self.experts.len() + expert);
        let own_scores = scores.clone().flatten::<1>(0, 1).select(0, indices(cells, &x.device()));
        let own_scores = own_scores.reshape([tokens, self.per_token]);
        let total = log_sum_exp(if self.renormalises { own_scores.clone() } else { scores });
        let weights = (own_scores - total).exp().reshape([chosen.len(), 1]);

        let mut places = Vec::from_iter(0..chosen.len());
        places.sort_by_key(|&place| chosen[place]);
        let weights = select_rows(weights, places.iter().copied());
        let (mut shares, mut first) = (Vec::new(), 0);
        for own in places.chunk_by(|&a, &b| chosen[a] == chosen[b]) {
            let number = chosen[own[0]];
            let rows = own.iter().map(|place| place / self.per_token).collect();
            shares.push(Share {
                number,
                mlp: &self.experts[number],
                rows,
                weights: weights.clone().narrow(0, first, own.len()),
            });
            first += own.len();
        }
        shares.extend(self.shared.iter().map(|SharedExpert { mlp, gate }| Share {
            number: self.experts.len(),
            mlp,
            rows: (0..tokens).collect(),
            weights: activation::sigmoid(gate.forward(x.clone())),
        }));
        Ok(shares)
    }

    pub(crate) fn forward(&self, x: Tensor<2>, mut watcher: Option<&mut Watcher>) -> Result<Tensor<2>, Error> {
        let shares = self.shares(&x)?;
        let side_by_side = watcher.is_none() && Tensors::shares_out(&x, &self.experts[0].inputs[0]);
        let mut outputs = Vec::new();
        if side_by_side {
            let output = |share: &Share| share.mlp.down.forward(share.activations(&x));
            outputs = shares.par_iter().with_max_len(1).map(output).collect();
        }
        // The experts are summed in one order, so a token's result depends neither on the threads nor on other tokens.
        let (mut sum, mut outputs) = (Tensor::zeros(x.dims(), &x.device()), outputs.into_iter());
        for share in shares {
            let output = match (outputs.next(), &mut watcher) {
                (Some(output), _) => output,
                (None, Some(watch)) => {
                    let activations = watch(Site::ExpertActivations, share.number, &share.rows, share.activations(&x))?;
                    watch(Site::ExpertProduct, share.number, &share.rows, share.mlp.down.forward(activations))?
                }
                (None, None) => share.mlp.down.forward(share.activations(&x)),
            };
            sum = add_weighted_rows(sum, &share.rows, output, share.weights);
        }
        Ok(sum)
    }

    /// The neurons of all experts side by side, times their routing weights, and 0 where a token goes elsewhere.
    pub(crate) fn all_activations(&self, x: &Tensor<2>) -> Result<Tensor<2>, Error> {
        let mut parts: Vec<_> =
            self.mlps().map(|mlp| Tensor::zeros([x.dims()[0], mlp.neurons()], &x.device())).collect();
        for share in self.shares(x)? {
            let activations = share.activations(x);
            parts[share.number] =
                add_weighted_rows(parts[share.number].clone(), &share.rows, activations, share.weights);
        }
        Ok(Tensor::cat(parts, 1))
    }
}

#[cfg(test)]
mod tests {
    use trimtab_core::ndarray::array;

    #[test]
    fn the_highest_scores_are_chosen_and_a_tie_goes_to_the_lower_expert() {
        let scores = array![[0.1, 3.0, -1.0, 2.0], [1.0, 1.0, 1.0, 1.0], [5.0, -2.0, 0.0, 0.0]];
        assert_eq!(super::largest(scores.view(), 2), [1, 3, 0, 1, 0, 2]);
    }
}
