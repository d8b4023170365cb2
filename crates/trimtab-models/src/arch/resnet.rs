//! timm's and torchvision's ResNets, which share their tensor names. Depths and widths are read from the tensors.

use std::collections::BTreeSet;

use burn::tensor::{DType, Device, Tensor, TensorData};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::ndarray::{ArrayD, Axis};
use trimtab_core::progress::{Progress, Step};

use crate::Error;
use crate::config::Config;
use crate::convolution::{Convolution, Preparation, Residual};

pub(crate) const HEAD: [&str; 2] = ["fc.weight", "fc.bias"];
const EPSILON: f32 = 1e-5;
const MAX_SIDE: usize = 4096;
/// The arguments of timm's constructor that change only shapes or training.
const HARMLESS_ARGUMENTS: [&str; 9] = [
    "block",
    "layers",
    "channels",
    "num_classes",
    "in_chans",
    "cardinality",
    "base_width",
    "drop_rate",
    "drop_path_rate",
];

/// Whether a config is timm's. If so, it must name a ResNet: other variants can have the same tensors, and yet
/// other strides, pooling or norms.
pub(crate) fn is_timm(config: &Config) -> Result<bool, Error> {
    if config.get("model_type").is_some() || config.get("architecture").is_none() {
        return Ok(false);
    }
    let name = config.text("architecture", None)?;
    let kind: String = name.split('.').next().unwrap_or(name).chars().filter(|c| !c.is_ascii_digit()).collect();
    if !["resnet", "tv_resnet", "wide_resnet_", "resnext_xd"].contains(&kind.as_str()) {
        return Err(Error::Unsupported {
            path: config.path.clone(),
            found: name.into(),
            supported: "timm's resnet, wide_resnet and resnext".into(),
        });
    }
    config.require("global_pool", "avg")?;
    let arguments = config.get("model_args").and_then(|arguments| arguments.as_object());
    if arguments.is_some_and(|arguments| arguments.keys().any(|key| !HARMLESS_ARGUMENTS.contains(&key.as_str()))) {
        return Err(config.fault("model_args", &format!("limited to {}", HARMLESS_ARGUMENTS.join(", "))));
    }
    Ok(true)
}

/// Without a config, this is torchvision's usual preparation for ImageNet.
pub(crate) fn preparation(config: &Config) -> Result<Preparation, Error> {
    let section = config.section("pretrained_cfg")?;
    let config = section.as_ref().unwrap_or(config);
    let triple = |key: &str, default: [f64; 3], expected: &str, valid: fn([f64; 3]) -> bool| {
        let found = config.get(key).map_or(Some(default), |value| serde_json::from_value(value.clone()).ok());
        found.filter(|&values| valid(values)).ok_or_else(|| config.fault(key, expected))
    };
    let [_, height, width] =
        triple("input_size", [3.0, 224.0, 224.0], "[3, height, width], with sides up to 4096", |size| {
            size[0] == 3.0 && size.iter().all(|side| side.fract() == 0.0 && (1.0..=MAX_SIDE as f64).contains(side))
        })?;
    let mean = triple("mean", [0.485, 0.456, 0.406], "three numbers", |mean| mean.iter().all(|x| x.abs() < 1e6))?;
    let std = triple("std", [0.229, 0.224, 0.225], "three numbers above 0", |std| {
        std.iter().all(|x| (1e-6..1e6).contains(x))
    })?;
    let crop = config.positive("crop_pct", Some(0.875))?;
    if !(0.25..=2.0).contains(&crop) {
        return Err(config.fault("crop_pct", "from 0.25 to 2"));
    }
    Ok(Preparation {
        size: [height as usize, width as usize],
        mean: mean.map(|x| x as f32),
        std: std.map(|x| x as f32),
        crop: crop.min(1.0),
        bicubic: config.text("interpolation", Some("bilinear"))? == "bicubic",
    })
}

pub(crate) struct Layers {
    pub(crate) stem: Convolution,
    pub(crate) blocks: Vec<Residual>,
    pub(crate) weight: Tensor<2>,
    pub(crate) bias: Tensor<1>,
}

struct Reader<'a> {
    checkpoint: &'a Checkpoint,
    device: &'a Device,
    unread: BTreeSet<&'a str>,
}

impl Reader<'_> {
    fn values(&mut self, name: &str, shape: &[usize]) -> Result<ArrayD<f32>, Error> {
        self.unread.remove(name);
        Ok(self.checkpoint.weight(name, shape)?)
    }

    fn tensor<const D: usize>(&self, values: ArrayD<f32>) -> Tensor<D> {
        let shape = values.shape().to_vec();
        Tensor::from_data(TensorData::new(values.into_raw_vec_and_offset().0, shape), (self.device, DType::F32))
    }

    /// One size of a tensor, or 1 where reading it will then fail.
    fn size(&self, name: &str, axis: usize) -> usize {
        self.checkpoint.shape(name).and_then(|shape| shape.get(axis)).map_or(1, |&size| size.max(1))
    }

    /// A convolution with its batch norm folded in.
    fn convolution(
        &mut self,
        [name, norm]: [&str; 2],
        inputs: usize,
        kernel: usize,
        stride: usize,
    ) -> Result<Convolution, Error> {
        let name = format!("{name}.weight");
        let (outputs, each) = (self.size(&name, 0), self.size(&name, 1));
        let grouped = kernel == 3 && inputs.is_multiple_of(each) && outputs.is_multiple_of(inputs / each);
        let groups = if grouped { inputs / each } else { 1 };
        let mut weight = self.values(&name, &[outputs, inputs / groups, kernel, kernel])?;
        let mut part = |part: &str| self.values(&format!("{norm}.{part}"), &[outputs]);
        let scale = part("weight")? / (part("running_var")? + EPSILON).sqrt();
        let bias = part("bias")? - part("running_mean")? * &scale;
        weight.axis_iter_mut(Axis(0)).zip(scale).for_each(|(mut filter, scale)| filter *= scale);
        Ok(Convolution { weight: self.tensor(weight), bias: self.tensor(bias), stride, groups })
    }

    fn block(&mut self, name: &str, inputs: usize, stride: usize) -> Result<Residual, Error> {
        let bottleneck = self.checkpoint.shape(&format!("{name}.conv3.weight")).is_some();
        let plan: &[_] = if bottleneck { &[(1, 1), (3, stride), (1, 1)] } else { &[(3, stride), (3, 1)] };
        let (mut path, mut width) = (Vec::<Convolution>::new(), inputs);
        for (number, &(kernel, stride)) in (1..).zip(plan) {
            path.push(self.convolution(
                [&format!("{name}.conv{number}"), &format!("{name}.bn{number}")],
                width,
                kernel,
                stride,
            )?);
            width = path[number - 1].outputs();
        }
        let names = [0, 1].map(|part| format!("{name}.downsample.{part}"));
        let mut shortcut = None;
        if stride > 1 || width != inputs {
            self.values(&format!("{}.weight", names[0]), &[width, inputs, 1, 1])?;
            shortcut = Some(self.convolution([&names[0], &names[1]], inputs, 1, stride)?);
        }
        Ok(Residual { path, shortcut })
    }
}

pub(crate) fn load(checkpoint: &Checkpoint, device: &Device, progress: &mut dyn Progress) -> Result<Layers, Error> {
    let unread: BTreeSet<_> = checkpoint.names().filter(|name| !name.ends_with("num_batches_tracked")).collect();
    let (total, mut reader) = (unread.len(), Reader { checkpoint, device, unread });
    let stem = reader.convolution(["conv1", "bn1"], 3, 7, 2)?;
    let (mut blocks, mut width) = (Vec::new(), stem.outputs());
    for stage in 1..=4 {
        let exists =
            |&index: &usize| index == 0 || checkpoint.shape(&format!("layer{stage}.{index}.conv1.weight")).is_some();
        for index in (0..).take_while(exists) {
            progress.update(Step::new("Loading", total - reader.unread.len(), total))?;
            let block =
                reader.block(&format!("layer{stage}.{index}"), width, if stage > 1 && index == 0 { 2 } else { 1 })?;
            width = block.path.last().map_or(width, Convolution::outputs);
            blocks.push(block);
        }
    }
    let classes = reader.size(HEAD[0], 0);
    let (weight, bias) = (reader.values(HEAD[0], &[classes, width])?, reader.values(HEAD[1], &[classes])?);
    if let Some(name) = reader.unread.first() {
        return Err(trimtab_core::Error::file(
            checkpoint.path(),
            format!("tensor `{name}` is no part of a plain ResNet"),
        )
        .into());
    }
    Ok(Layers { stem, blocks, weight: reader.tensor(weight), bias: reader.tensor(bias) })
}
