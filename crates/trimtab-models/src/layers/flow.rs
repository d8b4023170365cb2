//! What a block is written in. Plain activations are one kind of value, and those with their derivatives another.

use burn::tensor::Tensor;
use rayon::prelude::*;
use trimtab_core::device;
use trimtab_core::kernels::{self, Activation};

use super::{Linear, Mixture, Norm, SelfAttention};
use crate::Site;
use crate::hooks::Exit;

/// A smaller matrix is not worth handing to another thread.
const SHARED_WEIGHTS: usize = 1 << 16;

/// The operations that take each token by itself.
pub(crate) trait Arithmetic {
    type Value: Clone;

    fn norm(&self, norm: &Norm, x: Self::Value) -> Self::Value;

    /// The same for each group of columns that is as wide as the norm.
    fn group_norm(&self, norm: &Norm, x: Self::Value) -> Self::Value;

    fn project(&self, linear: &Linear, x: Self::Value) -> Self::Value;

    /// Several projections of one input.
    fn project_each(&self, linears: &[Linear], x: Self::Value) -> Vec<Self::Value> {
        linears.iter().map(|linear| self.project(linear, x.clone())).collect()
    }

    /// Applies a linear map without weights, such as taking some columns or scaling.
    fn rearrange(&self, x: Self::Value, map: impl Fn(Tensor<2>) -> Tensor<2>) -> Self::Value;

    fn add(&self, a: Self::Value, b: Self::Value) -> Self::Value;

    /// The activation of `x`, times `factor` if there is one.
    fn activate(&self, activation: Activation, x: Self::Value, factor: Option<Self::Value>) -> Self::Value;
}

/// The rest of one block of a pass, which knows its sequences and its hooks.
pub(crate) trait Flow {
    type Value: Clone;

    fn arithmetic(&self) -> &impl Arithmetic<Value = Self::Value>;

    /// Gives the queries and keys their positions, and mixes the values.
    fn attend(&mut self, attention: &SelfAttention, parts: [Self::Value; 3]) -> Self::Value;

    /// Sends each token through its experts.
    fn route(&mut self, mixture: &Mixture, x: Self::Value) -> Result<Self::Value, Exit>;

    /// Passes a site of the current block.
    fn visit(&mut self, _site: fn(usize) -> Site, x: Self::Value) -> Result<Self::Value, Exit> {
        Ok(x)
    }

    /// Called once no token of this block bears on another any more. In the last block it drops the unwanted ones.
    fn narrow<const N: usize>(&mut self, values: [Self::Value; N]) -> [Self::Value; N];

    /// Does `work` that takes each token by itself, and so may be given a few at a time.
    fn by_tokens(
        &mut self,
        x: Self::Value,
        work: impl Fn(&mut Self, Self::Value) -> Result<Self::Value, Exit>,
    ) -> Result<Self::Value, Exit> {
        work(self, x)
    }
}

/// The arithmetic of plain activations.
pub(crate) struct Tensors;

impl Tensors {
    /// Whether products of `x` with matrices like this one should run side by side, which keeps all threads busy to
    /// their common end.
    pub(super) fn shares_out(x: &Tensor<2>, linear: &Linear) -> bool {
        let is_large = x.dims()[1] * linear.weight.dims()[0] >= SHARED_WEIGHTS;
        is_large && device::is_cpu(&x.device()) && !x.is_autodiff()
    }
}

impl Arithmetic for Tensors {
    type Value = Tensor<2>;

    fn norm(&self, norm: &Norm, x: Tensor<2>) -> Tensor<2> {
        norm.forward(x)
    }

    fn group_norm(&self, norm: &Norm, x: Tensor<2>) -> Tensor<2> {
        let [tokens, width] = x.dims();
        norm.forward(x.reshape([tokens * width / norm.width(), norm.width()])).reshape([tokens, width])
    }

    fn project(&self, linear: &Linear, x: Tensor<2>) -> Tensor<2> {
        linear.forward(x)
    }

    fn project_each(&self, linears: &[Linear], x: Tensor<2>) -> Vec<Tensor<2>> {
        if linears.len() > 1 && Self::shares_out(&x, &linears[0]) {
            return linears.par_iter().map(|linear| linear.forward(x.clone())).collect();
        }
        linears.iter().map(|linear| linear.forward(x.clone())).collect()
    }

    fn rearrange(&self, x: Tensor<2>, map: impl Fn(Tensor<2>) -> Tensor<2>) -> Tensor<2> {
        map(x)
    }

    fn add(&self, a: Tensor<2>, b: Tensor<2>) -> Tensor<2> {
        a + b
    }

    fn activate(&self, activation: Activation, x: Tensor<2>, factor: Option<Tensor<2>>) -> Tensor<2> {
        match factor {
            Some(factor) => kernels::gated(x, factor, activation),
            None => kernels::activate(x, activation),
        }
    }
}
