//! The parts of an image model.

use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;

/// How pixels become a model's input.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "images"), allow(dead_code))]
pub(crate) struct Preparation {
    /// Height and width.
    pub(crate) size: [usize; 2],
    pub(crate) mean: [f32; 3],
    pub(crate) std: [f32; 3],
    /// The share of a resized image's shorter side that the crop keeps.
    pub(crate) crop: f64,
    pub(crate) bicubic: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Convolution {
    pub(crate) weight: Tensor<4>,
    pub(crate) bias: Tensor<1>,
    pub(crate) stride: usize,
    pub(crate) groups: usize,
}

impl Convolution {
    pub(crate) fn outputs(&self) -> usize {
        self.weight.dims()[0]
    }

    pub(crate) fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let options = ConvOptions::new([self.stride; 2], [self.weight.dims()[2] / 2; 2], [1; 2], self.groups);
        conv2d(x, self.weight.clone(), Some(self.bias.clone()), options)
    }
}

/// A basic or a bottleneck block.
#[derive(Debug, Clone)]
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
