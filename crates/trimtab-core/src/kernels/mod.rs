//! The operations of a transformer, on matrices with one row for each token, and two for images.
//!
//! Each has three parts: a fused SIMD form for f32 tensors on the CPU, the gradient of that form, and a form in
//! plain burn operations. Other devices run the plain form, and the tests compare the fused one with it.
//!
//! Like burn's own operations, these panic on shapes that do not fit.

mod activation;
mod attention;
mod attention_forward;
mod attention_padded;
mod attention_tangent;
mod cap;
mod images;
mod linear;
mod mix;
mod norm;
mod product;
mod reduce;
mod rope;
mod simd;
#[cfg(test)]
mod tests;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::{Autodiff, Flex};
use burn::tensor::{DType, Tensor};
use rayon::prelude::*;

use crate::device::rehearsal;
use crate::host::Matrix;

pub use activation::{Activation, activate, gated};
pub use attention::{Attention, Span};
pub use cap::soft_cap;
pub use images::{convolve, max_pool};
pub use linear::linear;
pub use mix::add_weighted_rows;
pub use norm::{layer_norm, rms_norm};
pub use reduce::{log_sum_exp, swept_log_sum_exp};
pub use rope::Rotation;

pub(crate) use linear::stored_linear;
pub(crate) use product::{Packed, STRIP, Unfilled, multiply};
pub(crate) use simd::{largest, log_sum_exp as log_sum_exp_of};

/// An operation on `N` matrices.
trait Kernel<const N: usize>: Clone + std::fmt::Debug + Send + 'static {
    fn plain(&self, inputs: [Tensor<2>; N]) -> Tensor<2>;

    fn forward(&self, inputs: [Matrix; N]) -> Matrix;

    /// The gradient of each input, given that of the output. One that is not `wanted` may be left out.
    fn backward(&self, inputs: [Matrix; N], gradient: Matrix, wanted: [bool; N]) -> [Option<Matrix>; N];
}

/// Runs the fused form where it applies and the plain form elsewhere.
fn apply<const N: usize>(kernel: &impl Kernel<N>, mut inputs: [Tensor<2>; N]) -> Tensor<2> {
    let is_unfit = |input: &Tensor<2>| input.dtype() != DType::F32 || input.shape().num_elements() == 0;
    if inputs.iter().any(is_unfit) || rehearsal::is_on() {
        return kernel.plain(inputs);
    }
    if !inputs.iter().any(Tensor::is_autodiff) {
        let Some(primitives) = all(inputs.clone().map(|input| input.try_into_primitive::<Flex>().ok())) else {
            return kernel.plain(inputs);
        };
        // With the last other handle gone, a kernel can work in place.
        drop(inputs);
        return Tensor::from_primitive::<Flex>(kernel.forward(primitives.map(Matrix::from_flex)).into_flex());
    }
    inputs = inputs.map(|input| if input.is_autodiff() { input } else { input.autodiff() });
    let Some(primitives) = all(inputs.clone().map(|input| input.try_into_primitive::<Autodiff<Flex>>().ok())) else {
        return kernel.plain(inputs);
    };
    drop(inputs);
    let nodes = primitives.each_ref().map(|input| input.node());
    let matrices = primitives.map(|input| Matrix::from_flex(input.into_primitive()));
    let output = match Fused(kernel.clone()).prepare::<NoCheckpointing>(nodes).compute_bound().stateful() {
        OpsKind::Tracked(step) => step.finish(matrices.clone(), kernel.forward(matrices).into_flex()),
        OpsKind::UnTracked(step) => step.finish(kernel.forward(matrices).into_flex()),
    };
    Tensor::from_primitive::<Autodiff<Flex>>(output)
}

fn all<T, const N: usize>(items: [Option<T>; N]) -> Option<[T; N]> {
    items.iter().all(Option::is_some).then(|| items.map(|item| item.expect("checked")))
}

/// A kernel as a node of burn's autodiff graph.
#[derive(Debug)]
struct Fused<K>(K);

impl<K: Kernel<N>, const N: usize> Backward<Flex, N> for Fused<K> {
    type State = [Matrix; N];

    fn backward(self, ops: Ops<Self::State, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = Matrix::from_flex(gradients.consume::<Flex>(&ops.node));
        let wanted = ops.parents.each_ref().map(Option::is_some);
        for (parent, gradient) in ops.parents.into_iter().zip(self.0.backward(ops.state, gradient, wanted)) {
            if let Some(parent) = parent {
                gradients.register::<Flex>(parent.id, gradient.expect("a wanted gradient").into_flex());
            }
        }
    }
}

/// Calls `work` with the index and values of each row, on several threads if there are enough values.
fn for_each_row(values: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    if values.len() >= 1 << 14 && rayon::current_num_threads() > 1 {
        values.par_chunks_mut(width).enumerate().with_min_len(4).for_each(|(index, row)| work(index, row));
    } else {
        values.chunks_mut(width).enumerate().for_each(|(index, row)| work(index, row));
    }
}

/// One row of a [`Matrix`]'s view.
fn row<'a>(view: &ndarray::ArrayView2<'a, f32>, index: usize) -> &'a [f32] {
    (*view).index_axis_move(ndarray::Axis(0), index).to_slice().expect("rows are contiguous")
}
