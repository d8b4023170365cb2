//! The one transformer block, and the parts that an architecture chooses for it.

mod attention;
mod block;
mod flow;
mod mixture;
mod mlp;

use burn::module::{Module, Param};
use burn::tensor::Tensor;
use trimtab_core::kernels;
use trimtab_core::weight::Weight;

pub(crate) use attention::{Fusion, SelfAttention};
pub(crate) use block::{Block, FeedForward, Norms, Wiring, Writer};
pub(crate) use flow::{Arithmetic, Flow, Tensors};
pub(crate) use mixture::{Mixture, SharedExpert, Watcher};
pub(crate) use mlp::Mlp;

#[derive(Module, Debug)]
pub(crate) struct Linear {
    pub(crate) weight: Weight,
    pub(crate) bias: Option<Param<Tensor<1>>>,
}

impl Linear {
    pub(crate) fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.weight.product(x, self.bias.as_ref().map(Param::val))
    }
}

/// The sum of one or more layers, whose inputs stand side by side in `x`.
pub(crate) fn project_parts(layers: &[&Linear], x: Tensor<2>) -> Tensor<2> {
    let widths = layers.iter().map(|layer| layer.weight.dims()[1]).collect();
    let products = layers.iter().zip(x.split_with_sizes(widths, 1)).map(|(layer, part)| layer.forward(part));
    products.reduce(|sum, product| sum + product).expect("there is a layer")
}

/// Layer norm if it has a bias, and RMS norm if not.
#[derive(Module, Debug)]
pub(crate) struct Norm {
    pub(crate) weight: Param<Tensor<1>>,
    pub(crate) bias: Option<Param<Tensor<1>>>,
    pub(crate) epsilon: f64,
    /// Whether the gain is `1 + weight`, as in Gemma.
    pub(crate) adds_one: bool,
}

impl Norm {
    pub(crate) fn width(&self) -> usize {
        self.weight.lazy_shape()[0]
    }

    pub(crate) fn gain(&self) -> Tensor<1> {
        if self.adds_one { self.weight.val() + 1.0 } else { self.weight.val() }
    }

    pub(crate) fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        match &self.bias {
            Some(bias) => kernels::layer_norm(x, self.gain(), bias.val(), self.epsilon),
            None => kernels::rms_norm(x, self.gain(), self.epsilon),
        }
    }
}

/// `x` times a constant, which is most often 1.
pub(crate) fn scaled(x: Tensor<2>, scale: f32) -> Tensor<2> {
    if scale == 1.0 { x } else { x * scale }
}
