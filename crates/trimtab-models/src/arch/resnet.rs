//! timm's and torchvision's ResNets, which share their tensor names. Depths and widths are read from the tensors.

use trimtab_core::weight::Layout;

use crate::Error;
use crate::config::Config;
use crate::convolution::{BatchNorm, Convolution, Convolutional, CropMode, Preparation, Residual};
use crate::plan::Parts;
use crate::weights::Weights;

pub(crate) const HEAD: [&str; 2] = ["fc.weight", "fc.bias"];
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

/// Labels, sizes that the tensors give, notes on the weights, and the larger size that timm uses only when asked to.
const WITHOUT_EFFECT: &str = "num_classes num_features label_names label_descriptions labels label_offset tag url file \
    hf_hub_id source architecture custom_load fixed_input_size min_input_size test_input_size test_crop_pct pool_size \
    test_pool_size first_conv classifier license description origin_url paper_name paper_ids notes";

pub(super) fn is_timm(config: &Config) -> bool {
    config.get("model_type").is_none() && config.get("architecture").is_some()
}

/// A timm config must name a ResNet: other variants can have the same tensors, and yet other strides, pooling or norms.
fn check_variant(config: &Config) -> Result<(), Error> {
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
    Ok(())
}

/// Without a config, this is torchvision's usual preparation for ImageNet.
fn preparation(config: &Config) -> Result<Preparation, Error> {
    let usual_interpolation = if is_timm(config) { "bicubic" } else { "bilinear" };
    let section = config.section("pretrained_cfg")?;
    let config = section.as_ref().unwrap_or(config);
    config.without_effect(WITHOUT_EFFECT);
    config.require("hf_hub_filename", "model.safetensors")?;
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
    let mode = match config.text("crop_mode", Some("center"))? {
        "center" => CropMode::Center,
        "squash" => CropMode::Squash,
        "border" => CropMode::Border,
        _ => return Err(config.fault("crop_mode", "center, squash or border")),
    };
    let bicubic = match config.text("interpolation", Some(usual_interpolation))? {
        "bicubic" => true,
        "bilinear" => false,
        _ => return Err(config.fault("interpolation", "bicubic or bilinear")),
    };
    Ok(Preparation { size: [height as usize, width as usize], mean, std, crop, mode, bicubic })
}

pub(crate) fn declare(config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
    if is_timm(config) {
        check_variant(config)?;
    }
    config.without_effect(WITHOUT_EFFECT);
    let preparation = preparation(config)?;
    let stem = convolution(weights, ["conv1", "bn1"], [3, size(weights, "conv1", 0)], 7, 2);
    let (mut blocks, mut width) = (Vec::new(), stem.outputs());
    for stage in 1..=4 {
        let depth = (1..).find(|index| weights.shape(&format!("layer{stage}.{index}.conv1.weight")).is_none());
        for index in 0..depth.expect("a checkpoint has only so many tensors") {
            let stride = if stage > 1 && index == 0 { 2 } else { 1 };
            let block = block(weights, &format!("layer{stage}.{index}"), width, stride);
            width = block.path.last().map_or(width, Convolution::outputs);
            blocks.push(block);
        }
    }
    let head = weights.linear("fc", [width, size(weights, "fc", 0)], true, Layout::OutIn);
    Ok(Parts::ResNet(Convolutional { stem, blocks, head, preparation }))
}

/// One size of a layer's weight, or 1 where reading it will then fail.
fn size(weights: &Weights, layer: &str, axis: usize) -> usize {
    weights.shape(&format!("{layer}.weight")).and_then(|shape| shape.get(axis)).map_or(1, |&size| size.max(1))
}

fn convolution(
    weights: &mut Weights,
    [name, norm]: [&str; 2],
    [inputs, outputs]: [usize; 2],
    kernel: usize,
    stride: usize,
) -> Convolution {
    let each = size(weights, name, 1);
    let grouped = kernel == 3 && inputs.is_multiple_of(each) && outputs.is_multiple_of(inputs / each);
    let groups = if grouped { inputs / each } else { 1 };
    let weight = weights.param(&format!("{name}.weight"), [outputs, inputs / groups, kernel, kernel]);
    let mut part = |part: &str| weights.param(&format!("{norm}.{part}"), [outputs]);
    let norm = BatchNorm {
        weight: part("weight"),
        bias: part("bias"),
        mean: part("running_mean"),
        variance: part("running_var"),
    };
    Convolution { weight, norm, stride, groups }
}

fn block(weights: &mut Weights, name: &str, inputs: usize, stride: usize) -> Residual {
    let bottleneck = weights.shape(&format!("{name}.conv3.weight")).is_some();
    let layers: &[_] = if bottleneck { &[(1, 1), (3, stride), (1, 1)] } else { &[(3, stride), (3, 1)] };
    let (mut path, mut width) = (Vec::new(), inputs);
    for (number, &(kernel, stride)) in (1..).zip(layers) {
        let [layer, norm] = ["conv", "bn"].map(|part| format!("{name}.{part}{number}"));
        let outputs = size(weights, &layer, 0);
        path.push(convolution(weights, [&layer, &norm], [width, outputs], kernel, stride));
        width = outputs;
    }
    let [layer, norm] = [0, 1].map(|part| format!("{name}.downsample.{part}"));
    let shortcut =
        (stride > 1 || width != inputs).then(|| convolution(weights, [&layer, &norm], [inputs, width], 1, stride));
    Residual { path, shortcut }
}
