//! Three classifiers of 8 × 8 images, which `parity_classifiers.py` trains and judges in PyTorch.
//!
//! The folder has `weights.bin`, with every tensor in the order of the fields, and `forget.bin`, `retain.bin` and
//! `unseen.bin`, with rows of 64 pixels and a class. All are f32. The result is `unlearned.bin`.

use std::path::Path;

use anyhow::{Result, bail};
use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::tensor::activation::{relu, softmax};
use burn::tensor::{Device, Tensor, TensorData};
use trimtab_core::{device, progress::Silent};
use trimtab_unlearn::{ClassifierConfig, Examples, unlearn_classifier};

const PIXELS: usize = 64;
const CLASSES: usize = 10;
/// The transformer's width. Its tokens are the image's rows.
const WIDTH: usize = 32;

#[derive(Module, Debug)]
struct Perceptron {
    hidden: Linear,
    head: Linear,
}

#[derive(Module, Debug)]
struct Convolutional {
    blocks: Vec<(Conv2d, BatchNorm)>,
    head: Linear,
}

#[derive(Module, Debug)]
struct Block {
    first_norm: LayerNorm,
    qkv: Linear,
    mix: Linear,
    second_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

#[derive(Module, Debug)]
struct Transformer {
    embed: Linear,
    positions: Param<Tensor<3>>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Perceptron {
    fn new(device: &Device) -> Self {
        Self { hidden: linear(PIXELS, 128, device), head: linear(128, CLASSES, device) }
    }

    fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.head.forward(relu(self.hidden.forward(x)))
    }
}

impl Convolutional {
    fn new(device: &Device) -> Self {
        let block = |[from, to]: [usize; 2]| {
            (Conv2dConfig::new([from, to], [3, 3]).init(device), BatchNormConfig::new(to).init(device))
        };
        Self { blocks: vec![block([1, 16]), block([16, 32])], head: linear(32 * 4 * 4, CLASSES, device) }
    }

    fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        let maps =
            self.blocks.iter().fold(x.reshape([-1, 1, 8, 8]), |x, (conv, norm)| relu(norm.forward(conv.forward(x))));
        self.head.forward(maps.flatten(1, 3))
    }
}

impl Transformer {
    fn new(device: &Device) -> Self {
        let norm = || LayerNormConfig::new(WIDTH).init(device);
        let block = || Block {
            first_norm: norm(),
            qkv: linear(WIDTH, 3 * WIDTH, device),
            mix: linear(WIDTH, WIDTH, device),
            second_norm: norm(),
            up: linear(WIDTH, 2 * WIDTH, device),
            down: linear(2 * WIDTH, WIDTH, device),
        };
        Self {
            embed: linear(8, WIDTH, device),
            positions: Param::from_tensor(Tensor::zeros([1, 8, WIDTH], device)),
            blocks: vec![block(), block()],
            norm: norm(),
            head: linear(WIDTH, CLASSES, device),
        }
    }

    fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        let mut x = self.embed.forward(x.reshape([-1, 8, 8])) + self.positions.val();
        for block in &self.blocks {
            let qkv = block.qkv.forward(block.first_norm.forward(x.clone()));
            let [query, key, value] = [0, 1, 2].map(|part| qkv.clone().narrow(2, part * WIDTH, WIDTH));
            let attention = softmax(query.matmul(key.transpose()) / (WIDTH as f32).sqrt(), 2);
            x = x + block.mix.forward(attention.matmul(value));
            x = x.clone() + block.down.forward(relu(block.up.forward(block.second_norm.forward(x))));
        }
        self.head.forward(self.norm.forward(x).mean_dim(1).squeeze_dim(1))
    }
}

fn linear(inputs: usize, outputs: usize, device: &Device) -> Linear {
    LinearConfig::new(inputs, outputs).init(device)
}

/// The values of a module's tensors in a row.
struct Flat(Vec<f32>);

impl ModuleMapper for Flat {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|old| {
            let values: Vec<_> = self.0.drain(..old.dims().iter().product::<usize>()).collect();
            Tensor::from_data(TensorData::new(values, old.dims()), &old.device())
                .set_require_grad(old.is_require_grad())
        })
    }
}

impl ModuleVisitor for Flat {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0.extend(param.val().into_data().iter::<f32>());
    }
}

fn unlearn<M: Module>(blank: M, forward: fn(&M, Tensor<2>) -> Tensor<2>, device: &Device, folder: &Path) -> Result<()> {
    let read = |name: &str| -> Result<Vec<f32>> {
        Ok(std::fs::read(folder.join(name))?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    };
    let examples = |name: &str| -> Result<Vec<(Vec<f32>, u32)>> {
        Ok(read(name)?.chunks(PIXELS + 1).map(|row| (row[..PIXELS].into(), row[PIXELS] as u32)).collect())
    };
    let (forget, retain, unseen) = (examples("forget.bin")?, examples("retain.bin")?, examples("unseen.bin")?);
    let source = blank.map(&mut Flat(read("weights.bin")?));
    let logits = |model: &M, images: &[&Vec<f32>]| {
        let pixels: Vec<f32> = images.iter().copied().flatten().copied().collect();
        forward(model, Tensor::from_data(TensorData::new(pixels, [images.len(), PIXELS]), device))
    };
    let examples = Examples::new(&forget, &retain, &unseen);
    let found = unlearn_classifier(&source, logits, &examples, &ClassifierConfig::default(), &mut Silent)?;
    let mut weights = Flat(Vec::new());
    found.model.as_ref().unwrap_or(&source).visit(&mut weights);
    std::fs::write(folder.join("unlearned.bin"), weights.0.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())?;
    println!("{}", serde_json::to_string(&found.report)?);
    Ok(())
}

pub fn run(architecture: &str, folder: &Path) -> Result<()> {
    let device = &device::cpu().autodiff();
    match architecture {
        "mlp" => unlearn(Perceptron::new(device), Perceptron::forward, device, folder),
        "cnn" => unlearn(Convolutional::new(device), Convolutional::forward, device, folder),
        "transformer" => unlearn(Transformer::new(device), Transformer::forward, device, folder),
        _ => bail!("unknown architecture {architecture}"),
    }
}
