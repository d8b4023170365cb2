//! Turns a checkpoint's tensors into parameters, and remembers where each came from.

use burn::module::{Param, ParamId};
use burn::tensor::{DType, Device, Tensor, TensorData};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::memory;
use trimtab_core::ndarray::ArrayD;
use trimtab_core::progress::{Progress, Step};

use crate::Error;
use crate::layers::{Linear, Norm};

/// How an architecture stores the matrix of a linear layer. In memory it is always `[out, in]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    OutIn,
    InOut,
}

/// The tensor behind a parameter.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub(crate) id: ParamId,
    pub(crate) name: String,
    pub(crate) layout: Layout,
}

pub(crate) struct Weights<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) origins: Vec<Origin>,
    device: &'a Device,
    progress: &'a mut dyn Progress,
    loaded: usize,
    total: usize,
}

/// The number of values in a tensor, or 0 if it is no weight.
pub(crate) fn size(checkpoint: &Checkpoint, name: &str) -> usize {
    checkpoint.shape(name).filter(|_| checkpoint.is_float(name)).map_or(0, |shape| shape.iter().product())
}

/// The number of a checkpoint's weights, if they and `extra` more values fit in memory.
pub(crate) fn require_memory(checkpoint: &Checkpoint, device: &Device, extra: usize) -> Result<usize, Error> {
    let total = checkpoint.names().map(|name| size(checkpoint, name)).fold(0, usize::saturating_add);
    let what = || format!("{} `{}`", if extra > 0 { "editing" } else { "loading" }, checkpoint.name());
    memory::require(device, total.saturating_add(extra), what)?;
    Ok(total)
}

impl<'a> Weights<'a> {
    pub(crate) fn new(
        checkpoint: &'a Checkpoint,
        device: &'a Device,
        progress: &'a mut dyn Progress,
    ) -> Result<Self, Error> {
        let total = require_memory(checkpoint, device, 0)?;
        Ok(Self { checkpoint, origins: Vec::new(), device, progress, loaded: 0, total })
    }

    /// `prefix` if the checkpoint uses it. One saved from the bare body, such as the original GPT-2, does not.
    pub(crate) fn prefix(&self, prefix: &'static str) -> &'static str {
        if self.checkpoint.names().any(|name| name.starts_with(prefix)) { prefix } else { "" }
    }

    fn param<const D: usize>(
        &mut self,
        name: &str,
        shape: [usize; D],
        layout: Layout,
    ) -> Result<Param<Tensor<D>>, Error> {
        self.progress.update(Step::new("Loading", self.loaded, self.total))?;
        let values = match layout {
            Layout::OutIn => self.checkpoint.weight(name, &shape)?,
            Layout::InOut => transposed(&self.checkpoint.weight(name, &[shape[1], shape[0]])?),
        };
        self.loaded += values.len();
        let data = TensorData::new(values.into_raw_vec_and_offset().0, shape);
        let tensor = Tensor::from_data(data, (self.device, DType::F32));
        // A GPU reports a failed allocation only when a result is read, and then as a panic unless it is asked.
        let is_cpu = self.device.clone().without_autodiff() == trimtab_core::device::cpu();
        if !is_cpu && tensor.clone().flatten::<1>(0, D - 1).narrow(0, 0, 1).try_into_data().is_err() {
            let (model, bytes) = (self.checkpoint.name().into(), 4 * shape.iter().product::<usize>());
            return Err(Error::DeviceMemory { model, name: name.into(), bytes });
        }
        let param = Param::from_tensor(tensor);
        self.origins.push(Origin { id: param.id, name: name.into(), layout });
        Ok(param)
    }

    pub(crate) fn table(&mut self, name: &str, rows: usize, width: usize) -> Result<Param<Tensor<2>>, Error> {
        self.param(&format!("{name}.weight"), [rows, width], Layout::OutIn)
    }

    pub(crate) fn linear(
        &mut self,
        name: &str,
        [inputs, outputs]: [usize; 2],
        bias: bool,
        layout: Layout,
    ) -> Result<Linear, Error> {
        Ok(Linear {
            weight: self.param(&format!("{name}.weight"), [outputs, inputs], layout)?,
            bias: bias.then(|| self.param(&format!("{name}.bias"), [outputs], Layout::OutIn)).transpose()?,
        })
    }

    pub(crate) fn layer_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Result<Norm, Error> {
        // The original BERT files keep TensorFlow's names.
        let old = self.checkpoint.shape(&format!("{name}.gamma")).is_some();
        let [weight, bias] = if old { ["gamma", "beta"] } else { ["weight", "bias"] };
        Ok(Norm {
            weight: self.param(&format!("{name}.{weight}"), [width], Layout::OutIn)?,
            bias: Some(self.param(&format!("{name}.{bias}"), [width], Layout::OutIn)?),
            epsilon,
        })
    }

    pub(crate) fn rms_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Result<Norm, Error> {
        Ok(Norm { weight: self.param(&format!("{name}.weight"), [width], Layout::OutIn)?, bias: None, epsilon })
    }
}

pub(crate) fn transposed(matrix: &ArrayD<f32>) -> ArrayD<f32> {
    trimtab_core::linalg::transpose(matrix.view().into_dimensionality().expect("a matrix")).into_dyn()
}
