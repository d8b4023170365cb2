//! The parts of an image model.

use burn::module::{Module, Param};
use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use trimtab_core::kernels::convolve;

use crate::layers::Linear;

/// How pixels become a model's input.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "images"), allow(dead_code))]
pub(crate) struct Preparation {
    /// Height and width.
    pub(crate) size: [usize; 2],
    pub(crate) mean: [f64; 3],
    pub(crate) std: [f64; 3],
    /// The share of the resized image's side that the input takes. Above 1 the image is padded.
    pub(crate) crop: f64,
    pub(crate) mode: CropMode,
    pub(crate) bicubic: bool,
}

/// How an image is resized before its centre is taken: timm's `crop_mode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CropMode {
    /// To cover the frame.
    Center,
    /// To the frame's own proportions.
    Squash,
    /// To fit inside the frame, with a border of the mean colour.
    Border,
}

#[derive(Module, Debug)]
pub(crate) struct BatchNorm {
    pub(crate) weight: Param<Tensor<1>>,
    pub(crate) bias: Param<Tensor<1>>,
    pub(crate) mean: Param<Tensor<1>>,
    pub(crate) variance: Param<Tensor<1>>,
}

/// A convolution and its fixed batch norm.
#[derive(Module, Debug)]
pub(crate) struct Convolution {
    pub(crate) weight: Param<Tensor<4>>,
    pub(crate) norm: BatchNorm,
    pub(crate) stride: usize,
    pub(crate) groups: usize,
}

impl Convolution {
    pub(crate) fn outputs(&self) -> usize {
        self.weight.lazy_shape()[0]
    }

    /// Folds the norm into the filters and its bias, which are all that [`forward`](Self::forward) reads.
    fn fold(&mut self) {
        const EPSILON: f32 = 1e-5;
        let scale = self.norm.weight.val() / (self.norm.variance.val() + EPSILON).sqrt();
        let bias = self.norm.bias.val() - self.norm.mean.val() * scale.clone();
        let weight = self.weight.val() * scale.reshape([self.outputs(), 1, 1, 1]);
        self.weight = Param::from_tensor(weight.detach());
        self.norm.bias = Param::from_tensor(bias.detach());
    }

    pub(crate) fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        convolve(x, self.weight.val(), self.norm.bias.val(), self.stride, self.groups)
    }
}

/// The layers of a ResNet.
#[derive(Module, Debug)]
pub(crate) struct Convolutional {
    pub(crate) stem: Convolution,
    pub(crate) blocks: Vec<Residual>,
    pub(crate) head: Linear,
    #[module(skip)]
    pub(crate) preparation: Preparation,
}

impl Convolutional {
    /// Makes layers that have just been loaded ready to run.
    pub(crate) fn folded(mut self) -> Self {
        let in_blocks = self.blocks.iter_mut().flat_map(|block| block.path.iter_mut().chain(&mut block.shortcut));
        in_blocks.chain([&mut self.stem]).for_each(Convolution::fold);
        self.no_grad()
    }
}

/// A basic or a bottleneck block.
#[derive(Module, Debug)]
pub(crate) struct Residual {
    pub(crate) path: Vec<Convolution>,
    pub(crate) shortcut: Option<Convolution>,
}

impl Residual {
    pub(crate) fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let changed = self.path[1..].iter().fold(self.path[0].forward(x.clone()), |x, next| next.forward(relu(x)));
        relu(changed + self.shortcut.iter().fold(x, |x, shortcut| shortcut.forward(x)))
    }
}
