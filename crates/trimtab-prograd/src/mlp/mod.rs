//! Multilayer perceptrons, named as PyTorch's `nn.Sequential` names them.

mod activation;
mod fit;
mod rows;

use std::collections::BTreeSet;
use std::path::Path;

use burn::module::Param;
use burn::nn::Linear;
use burn::tensor::Device;
use ndarray::{Array1, Array2, Axis};
use safetensors::tensor::TensorView;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::host::{self, Matrix};

use crate::Error;

pub use activation::Activation;
pub use fit::{edit, fit};

/// One linear layer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Layer {
    /// `[outputs, inputs]`, as in PyTorch.
    pub weight: Array2<f32>,
    /// `[outputs]`.
    pub bias: Option<Array1<f32>>,
}

impl Layer {
    /// A layer from a weight `[outputs, inputs]`.
    pub fn new(weight: Array2<f32>, bias: Option<Array1<f32>>) -> Self {
        Self { weight, bias }
    }

    /// The layer as burn's module.
    pub fn to_linear(&self, device: &Device) -> Linear {
        let bias = |bias: &Array1<f32>| host::tensor(bias.clone().insert_axis(Axis(0)), device).squeeze_dim(0);
        let weight = Param::from_tensor(host::tensor(self.weight.t().to_owned(), device));
        Linear { weight, bias: self.bias.as_ref().map(bias).map(Param::from_tensor) }
    }

    fn values(&self) -> impl Iterator<Item = &f32> {
        self.weight.iter().chain(self.bias.iter().flatten())
    }

    pub(crate) fn check(&self, origin: &str) -> Result<(), Error> {
        let cause = match self.bias.as_ref().map(Array1::len) {
            _ if self.weight.is_empty() => "the weight is empty".into(),
            Some(length) if length != self.weight.nrows() => {
                format!("there are {length} biases for {} outputs", self.weight.nrows())
            }
            _ if !self.values().all(|value| value.is_finite()) => "a weight is not finite".into(),
            _ => return Ok(()),
        };
        Err(Error::data(origin, cause))
    }
}

impl From<&Linear> for Layer {
    fn from(linear: &Linear) -> Self {
        let bias = linear.bias.as_ref().map(|bias| Matrix::new(&bias.val().unsqueeze()).view().row(0).to_owned());
        Self { weight: Matrix::new(&linear.weight.val()).view().t().as_standard_layout().into_owned(), bias }
    }
}

/// Linear layers with one activation after each but the last.
#[derive(Debug, Clone)]
pub struct Mlp {
    pub(crate) layers: Vec<Layer>,
    pub(crate) activation: Activation,
    /// The number in each layer's name, and what stands before the numbers.
    pub(crate) numbers: Vec<usize>,
    prefix: String,
    /// The file that holds exactly these weights.
    pub(crate) source: Option<Checkpoint>,
}

impl Mlp {
    /// A network whose layers are numbered 0, 2, 4 and so on, as they would be between activations.
    pub fn new(layers: Vec<Layer>, activation: Activation) -> Result<Self, Error> {
        let numbers = (0..layers.len()).map(|index| 2 * index).collect();
        Self { layers, activation, numbers, prefix: String::new(), source: None }.checked("the network")
    }

    /// Reads a safetensors file, or a folder with `model.safetensors`, of tensors `0.weight`, `0.bias`, `2.weight`
    /// and so on. Biases are optional, and all names may share a prefix such as `net.`.
    pub fn load(path: impl AsRef<Path>, activation: Activation) -> Result<Self, Error> {
        Self::from_checkpoint(&Checkpoint::open_weights(path)?, activation)
    }

    /// The same from opened weights.
    pub fn from_checkpoint(source: &Checkpoint, activation: Activation) -> Result<Self, Error> {
        let (mut numbers, mut prefix) = (BTreeSet::new(), None);
        for name in source.names() {
            let layer = name.strip_suffix(".weight").or(name.strip_suffix(".bias")).unwrap_or_default();
            let (start, digits) = layer.split_at(layer.rfind('.').map_or(0, |dot| dot + 1));
            let number = digits.parse().ok().filter(|number: &usize| number.to_string() == digits);
            let number = number.filter(|_| *prefix.get_or_insert(start) == start);
            let stray = || {
                format!(
                    "tensor `{name}` is no part of an nn.Sequential, whose names are 0.weight, 0.bias, 2.weight and so on"
                )
            };
            numbers.insert(number.ok_or_else(|| Error::data(source.name(), stray()))?);
        }
        let prefix = prefix.unwrap_or_default();
        let layer = |number: &usize| {
            let [weight, bias] = ["weight", "bias"].map(|part| format!("{prefix}{number}.{part}"));
            let shape = source.shape(&weight).unwrap_or(&[1, 1]);
            if shape.len() != 2 {
                return Err(Error::data(
                    source.name(),
                    format!("tensor `{weight}` has shape {shape:?}, so it is no linear layer"),
                ));
            }
            let weight = source.weight(&weight, shape)?.into_dimensionality().expect("a matrix");
            let bias = source.shape(&bias).map(|_| source.weight(&bias, &shape[..1])).transpose()?;
            Ok(Layer { weight, bias: bias.map(|bias| bias.into_dimensionality().expect("a vector")) })
        };
        let layers = numbers.iter().map(layer).collect::<Result<_, _>>()?;
        let numbers = numbers.into_iter().collect();
        Self { layers, activation, numbers, prefix: prefix.into(), source: Some(source.clone()) }.checked(source.name())
    }

    fn checked(self, origin: &str) -> Result<Self, Error> {
        self.activation.check()?;
        let mut width = self.layers.first().ok_or_else(|| Error::data(origin, "there are no layers"))?.weight.ncols();
        for (index, layer) in self.layers.iter().enumerate() {
            let origin = format!("{origin}: `{}`", self.name(index, "weight"));
            layer.check(&origin)?;
            if layer.weight.ncols() != width {
                let cause = format!(
                    "its shape is {:?}, but the layer before has {width} outputs; weights are [out, in]",
                    layer.weight.shape()
                );
                return Err(Error::data(origin, cause));
            }
            width = layer.weight.nrows();
        }
        Ok(self)
    }

    /// Writes a safetensors file that [`load`](Self::load) and PyTorch read.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let stored = |(name, values): (String, ndarray::ArrayD<f32>)| {
            (name, values.shape().to_vec(), values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
        };
        let tensors: Vec<_> = self.tensors().map(stored).collect();
        let views = tensors.iter().map(|(name, shape, bytes)| {
            (
                name,
                TensorView::new(safetensors::Dtype::F32, shape.clone(), bytes).expect("as many bytes as the shape has"),
            )
        });
        let bytes = safetensors::serialize(views, Some([("format".into(), "pt".into())].into()));
        Ok(trimtab_core::output::write_file(
            path.as_ref(),
            &bytes.map_err(|error| Error::data(path.as_ref().display(), error))?,
        )?)
    }

    /// The linear layers, from the first.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    fn name(&self, index: usize, part: &str) -> String {
        format!("{}{}.{part}", self.prefix, self.numbers[index])
    }

    fn tensors(&self) -> impl Iterator<Item = (String, ndarray::ArrayD<f32>)> {
        self.layers.iter().enumerate().flat_map(|(index, layer)| {
            let bias = layer.bias.clone().map(|bias| (self.name(index, "bias"), bias.into_dyn()));
            [(self.name(index, "weight"), layer.weight.clone().into_dyn())].into_iter().chain(bias)
        })
    }

    pub(crate) fn inputs(&self) -> usize {
        self.layers[0].weight.ncols()
    }

    pub(crate) fn outputs(&self) -> usize {
        self.layers[self.layers.len() - 1].weight.nrows()
    }
}
