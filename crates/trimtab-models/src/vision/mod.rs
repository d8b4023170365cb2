//! Image classifiers.

#[cfg(feature = "images")]
mod fit;
#[cfg(feature = "images")]
mod picture;
#[cfg(feature = "images")]
mod resize;

use std::path::Path;

use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use trimtab_core::checkpoint::{Checkpoint, Patch, files};
use trimtab_core::kernels::max_pool;
use trimtab_core::ndarray::{ArrayViewMut1, ArrayViewMut2};
use trimtab_core::progress::{Progress, Silent};

use crate::arch::resnet;
use crate::convolution::Convolutional;
use crate::plan::{self, Parts};
use crate::{Error, Kind, Source};

#[cfg(feature = "images")]
pub use picture::Picture;

/// A ResNet in timm's or torchvision's names, with its batch norms fixed. Clones share their weights.
#[derive(Debug, Clone)]
pub struct ResNet {
    layers: Convolutional,
    checkpoint: Checkpoint,
}

impl ResNet {
    /// Like [`open`](crate::open), but also takes weights without a config, as torchvision's are: a safetensors
    /// file, or a folder with only `model.safetensors`.
    ///
    /// # Errors
    /// The model cannot be found, or is of an unsupported kind.
    pub fn open(model: &str, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
        let path = Path::new(model);
        if path.is_file() || (path.join(files::WEIGHTS).exists() && !path.join(files::CONFIG).exists()) {
            return Ok(plan::standard(&Checkpoint::open_weights(path)?)?.0);
        }
        let source = Source::find(model, progress)?;
        source.outline().require(&[Kind::ResNet])?;
        source.open(progress)
    }

    /// Loads a model from a file, a folder or a hub id.
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn load(model: &str, device: &Device) -> Result<Self, Error> {
        Self::from_checkpoint(&Self::open(model, &mut Silent)?, device, &mut Silent)
    }

    /// Loads an opened checkpoint, in f32.
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        device: &Device,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let (loaded, ()) = plan::load(checkpoint, Kind::ResNet, &device.into(), progress, |_, _| Ok(()))?;
        let Parts::ResNet(layers) = loaded.parts else { unreachable!("the kind was checked") };
        Ok(Self { layers: layers.folded(), checkpoint: loaded.checkpoint })
    }

    /// The checkpoint that the model was loaded from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The height and width that the model expects.
    pub fn input_size(&self) -> [usize; 2] {
        self.layers.preparation.size
    }

    /// Reads a PNG or JPEG file of up to 256 MiB and 2²⁶ pixels. Its EXIF orientation is applied, and its transparency
    /// is ignored. An image of the model's input size is only divided by 255 and normalised.
    ///
    /// # Errors
    /// The file cannot be read, is past a limit, or is no such image.
    #[cfg(feature = "images")]
    pub fn read_image(&self, path: &Path) -> Result<Picture, Error> {
        Picture::read(path, &self.layers.preparation, &self.layers.head.weight.device())
    }

    /// The classifier's weight `[classes, channels]` and its bias.
    pub fn head(&self) -> (Tensor<2>, Tensor<1>) {
        let head = &self.layers.head;
        (
            head.weight.tensor().expect("a ResNet is in memory"),
            head.bias.as_ref().expect("a ResNet's classifier has a bias").val(),
        )
    }

    /// The last stage's output `[n, channels, h, w]`, after its ReLU, for normalised images `[n, 3, height, width]`.
    pub fn features(&self, images: Tensor<4>) -> Tensor<4> {
        let stem = relu(max_pool(self.layers.stem.forward(images), 3, 2));
        self.layers.blocks.iter().fold(stem, |x, block| block.forward(x))
    }

    /// The logits `[n, classes]` of [`features`](Self::features).
    pub fn logits(&self, features: Tensor<4>) -> Tensor<2> {
        let [images, channels, height, width] = features.dims();
        let pooled = features.reshape([images, channels, height * width]).mean_dim(2).reshape([images, channels]);
        self.layers.head.forward(pooled)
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
