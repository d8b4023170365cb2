//! Image classifiers.

#[cfg(feature = "images")]
mod picture;

use std::path::Path;

use burn::tensor::activation::relu;
use burn::tensor::module::{conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{Device, Tensor};
use trimtab_core::checkpoint::{CONFIG_FILE, Checkpoint, Patch, WEIGHTS_FILE};
use trimtab_core::kernels;
use trimtab_core::ndarray::{ArrayViewMut1, ArrayViewMut2};
use trimtab_core::progress::{Progress, Silent};

use crate::Error;
use crate::arch::{self, Architecture, resnet};

#[cfg(feature = "images")]
pub use picture::Picture;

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

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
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
    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let changed = self.path[1..].iter().fold(self.path[0].forward(x.clone()), |x, next| next.forward(relu(x)));
        relu(changed + self.shortcut.iter().fold(x, |x, shortcut| shortcut.forward(x)))
    }
}

/// A ResNet in timm's or torchvision's names, with its batch norms fixed. Clones share their weights.
#[derive(Debug, Clone)]
pub struct ResNet {
    stem: Convolution,
    blocks: Vec<Residual>,
    weight: Tensor<2>,
    bias: Tensor<1>,
    preparation: Preparation,
    checkpoint: Checkpoint,
}

impl ResNet {
    /// Like [`open`](crate::open), but also takes weights without a config, as torchvision's are: a safetensors
    /// file, or a folder with only `model.safetensors`.
    pub fn open(model: &str, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
        let path = Path::new(model);
        if path.is_file() || (path.join(WEIGHTS_FILE).exists() && !path.join(CONFIG_FILE).exists()) {
            return Ok(Checkpoint::open_weights(path)?);
        }
        crate::open(model, progress)
    }

    /// Loads a model from a file, a folder or a hub id.
    pub fn load(model: &str, device: &Device) -> Result<Self, Error> {
        Self::from_checkpoint(&Self::open(model, &mut Silent)?, device, &mut Silent)
    }

    /// Loads an opened checkpoint, in f32.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        device: &Device,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let config = arch::config(checkpoint);
        if !resnet::is_timm(&config)? && config.get("model_type").is_some() {
            let found = Architecture::of(&config)?.kind();
            return Err(Error::WrongKind { model: checkpoint.name().into(), found, expected: "ResNet" });
        }
        let preparation = resnet::preparation(&config)?;
        crate::weights::require_memory(checkpoint, device, 0)?;
        let resnet::Layers { stem, blocks, weight, bias } = resnet::load(checkpoint, device, progress)?;
        Ok(Self { stem, blocks, weight, bias, preparation, checkpoint: checkpoint.clone() })
    }

    /// The checkpoint that the model was loaded from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The height and width that the model expects.
    pub fn input_size(&self) -> [usize; 2] {
        self.preparation.size
    }

    /// The classifier's weight `[classes, channels]` and its bias.
    pub fn head(&self) -> (Tensor<2>, Tensor<1>) {
        (self.weight.clone(), self.bias.clone())
    }

    /// The last stage's output `[n, channels, h, w]`, after its ReLU, for normalised images `[n, 3, height, width]`.
    pub fn features(&self, images: Tensor<4>) -> Tensor<4> {
        let pooling = MaxPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([1; 2]);
        self.blocks.iter().fold(relu(max_pool2d(self.stem.forward(images), pooling)), |x, block| block.forward(x))
    }

    /// The logits `[n, classes]` of [`features`](Self::features).
    pub fn logits(&self, features: Tensor<4>) -> Tensor<2> {
        let [images, channels, height, width] = features.dims();
        let pooled = features.reshape([images, channels, height * width]).mean_dim(2).reshape([images, channels]);
        kernels::linear(pooled, self.weight.clone(), Some(self.bias.clone()))
    }

    /// A patch that edits a checkpoint's classifier as it is written.
    pub fn head_patch(
        checkpoint: &Checkpoint,
        weight: impl Fn(ArrayViewMut2<'_, f32>) + Send + Sync + 'static,
        bias: impl Fn(ArrayViewMut1<'_, f32>) + Send + Sync + 'static,
    ) -> Patch {
        Patch::new(checkpoint)
            .map(resnet::HEAD[0], move |values| weight(values.into_dimensionality().expect("a matrix")))
            .map(resnet::HEAD[1], move |values| bias(values.into_dimensionality().expect("a vector")))
    }
}
