//! Multilayer perceptrons, from a PyTorch state dict or from code.

mod activation;
mod fit;
mod module;
mod names;
mod outputs;
mod rows;

use std::path::Path;

use burn::module::Param;
use burn::nn::Linear;
use burn::tensor::Device;
use ndarray::{Array1, Array2, Axis};
use safetensors::tensor::TensorView;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::host::{self, Matrix};
use trimtab_core::{device, memory};

use crate::Error;
use names::Slot;

pub use activation::Activation;
pub use fit::{edit, fit};
pub use module::fit_module;
pub use outputs::{Drift, HeldOut, OutputChange};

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

/// Linear layers with one kind of activation between them.
#[derive(Debug, Clone)]
pub struct Mlp {
    pub(crate) layers: Vec<Layer>,
    pub(crate) activation: Activation,
    /// Each layer's name and number, and whether the activation follows it.
    pub(crate) slots: Vec<Slot>,
    /// The file that holds exactly these weights.
    pub(crate) source: Option<Checkpoint>,
}

impl Mlp {
    /// A network whose layers count from 0. They are saved as 0, 2, 4 and so on, as in an `nn.Sequential`.
    ///
    /// # Errors
    /// The layers do not fit one another, or a value is not finite.
    pub fn new(layers: Vec<Layer>, activation: Activation) -> Result<Self, Error> {
        let slots = names::between_activations(layers.len());
        Self { layers, activation, slots, source: None }.checked("the network")
    }

    /// Reads a state dict of linear layers: a safetensors file, or a folder with `model.safetensors`. Biases are optional.
    ///
    /// - Names such as `0.weight` and `2.weight`, after any one prefix, are an `nn.Sequential`. Where its numbers have
    ///   gaps, the activations stand in those, so neighbours have none between them.
    /// - Other names, such as `fc1.weight` and `output.weight`, are put into the one order in which their shapes chain,
    ///   with numbers in the names breaking ties. The layers then count from 0, and a report's settings list them.
    ///
    /// # Errors
    /// The tensors cannot be read, or are not those of one chain of linear layers.
    pub fn load(path: impl AsRef<Path>, activation: Activation) -> Result<Self, Error> {
        Self::from_checkpoint(&Checkpoint::open_weights(path)?, activation)
    }

    /// The same from opened weights.
    ///
    /// # Errors
    /// The tensors cannot be read, or are not those of one chain of linear layers.
    pub fn from_checkpoint(source: &Checkpoint, activation: Activation) -> Result<Self, Error> {
        let slots = names::slots(source).map_err(|cause| Error::data(source.name(), cause))?;
        require_memory(source, &slots)?;
        let layer = |slot: &Slot| {
            let [weight, bias] = ["weight", "bias"].map(|part| format!("{}.{part}", slot.name));
            let weight = source.weight(&weight, &slot.shape(source))?.into_dimensionality().expect("a matrix");
            let bias = source.shape(&bias).map(|_| source.weight(&bias, &[weight.nrows()])).transpose()?;
            Ok::<_, Error>(Layer { weight, bias: bias.map(|bias| bias.into_dimensionality().expect("a vector")) })
        };
        let layers = slots.iter().map(layer).collect::<Result<_, _>>()?;
        Self { layers, activation, slots, source: Some(source.clone()) }.checked(source.name())
    }

    /// What follows the layer at `index`, if anything does.
    pub(crate) fn activation_after(&self, index: usize) -> Option<Activation> {
        self.slots[index].is_activated.then_some(self.activation)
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
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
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
        format!("{}.{part}", self.slots[index].name)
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

/// Refuses a network that could be read, but not verified or edited, in the memory that there is.
fn require_memory(source: &Checkpoint, slots: &[Slot]) -> Result<(), Error> {
    /// Each weight is also held transposed, edited, and in f64.
    const VALUES_PER_WEIGHT: usize = 6;
    /// In exact arithmetic, each unit's value and gradient is a large integer.
    const VALUES_PER_UNIT: usize = 48;
    let values = |[outputs, inputs]: [usize; 2]| {
        outputs.saturating_mul(inputs.saturating_mul(VALUES_PER_WEIGHT).saturating_add(VALUES_PER_UNIT))
    };
    let total = slots.iter().map(|slot| values(slot.shape(source))).fold(0, usize::saturating_add);
    Ok(memory::require(&device::cpu(), total, || format!("checking `{}`", source.name()))?)
}
