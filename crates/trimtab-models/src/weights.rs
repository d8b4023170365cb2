//! A model's parameters: an architecture declares them, and the loader fills them from a checkpoint's tensors.

use std::collections::HashMap;

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::{DType, Device, Tensor, TensorData};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::ndarray::ArrayD;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::{device, memory};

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

/// The number of values in a tensor, or 0 if it is no weight.
pub(crate) fn size(checkpoint: &Checkpoint, name: &str) -> usize {
    checkpoint.shape(name).filter(|_| checkpoint.is_float(name)).map_or(0, |shape| shape.iter().product())
}

/// The number of values in the tensors of `origins`, if they and `extra` more fit in memory.
pub(crate) fn require_memory(
    checkpoint: &Checkpoint,
    origins: &[Origin],
    device: &Device,
    extra: usize,
) -> Result<usize, Error> {
    let total = origins.iter().map(|origin| size(checkpoint, &origin.name)).fold(0, usize::saturating_add);
    let what = || format!("{} `{}`", if extra > 0 { "editing" } else { "loading" }, checkpoint.name());
    memory::require(device, total.saturating_add(extra), what)?;
    Ok(total)
}

/// Declares parameters, which have a shape and no values yet.
pub(crate) struct Weights<'a> {
    /// `None` while the weights files have not been fetched.
    stored: Option<&'a Checkpoint>,
    pub(crate) origins: Vec<Origin>,
    /// What the names of the body's tensors may begin with.
    pub(crate) optional_prefix: &'static str,
}

impl<'a> Weights<'a> {
    pub(crate) fn new(stored: Option<&'a Checkpoint>) -> Self {
        Self { stored, origins: Vec::new(), optional_prefix: "" }
    }

    /// The shape of a stored tensor.
    pub(crate) fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.stored?.shape(name)
    }

    /// `prefix` if the checkpoint uses it. One saved from the bare body, such as the original GPT-2, does not.
    pub(crate) fn prefix(&mut self, prefix: &'static str) -> &'static str {
        self.optional_prefix = prefix;
        if self.stored.is_some_and(|stored| stored.names().any(|name| name.starts_with(prefix))) { prefix } else { "" }
    }

    pub(crate) fn param<const D: usize>(&mut self, name: &str, shape: [usize; D]) -> Param<Tensor<D>> {
        self.declare(name, shape, Layout::OutIn)
    }

    fn declare<const D: usize>(&mut self, name: &str, shape: [usize; D], layout: Layout) -> Param<Tensor<D>> {
        let id = ParamId::new();
        self.origins.push(Origin { id, name: name.into(), layout });
        let unread = |_: &Device, _| unreachable!("a parameter is filled before it is read");
        Param::uninitialized(id, unread, device::cpu(), true, shape.into())
    }

    pub(crate) fn table(&mut self, name: &str, rows: usize, width: usize) -> Param<Tensor<2>> {
        self.param(&format!("{name}.weight"), [rows, width])
    }

    pub(crate) fn linear(&mut self, name: &str, [inputs, outputs]: [usize; 2], bias: bool, layout: Layout) -> Linear {
        Linear {
            weight: self.declare(&format!("{name}.weight"), [outputs, inputs], layout),
            bias: bias.then(|| self.param(&format!("{name}.bias"), [outputs])),
        }
    }

    pub(crate) fn layer_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Norm {
        // The original BERT files keep TensorFlow's names.
        let is_old = self.shape(&format!("{name}.gamma")).is_some();
        let [weight, bias] = if is_old { ["gamma", "beta"] } else { ["weight", "bias"] };
        Norm {
            weight: self.param(&format!("{name}.{weight}"), [width]),
            bias: Some(self.param(&format!("{name}.{bias}"), [width])),
            epsilon,
        }
    }

    pub(crate) fn rms_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Norm {
        Norm { weight: self.param(&format!("{name}.weight"), [width]), bias: None, epsilon }
    }
}

/// Reads every parameter of `declared`. Also gives their origins, in the order in which burn's visitors reach them.
pub(crate) fn fill<M: Module>(
    declared: M,
    origins: &[Origin],
    checkpoint: &Checkpoint,
    device: &Device,
    progress: &mut dyn Progress,
) -> Result<(M, Vec<Origin>), Error> {
    let mut filler = Filler {
        checkpoint,
        device,
        progress,
        unread: origins.iter().map(|origin| (origin.id, origin)).collect(),
        read: Ok(Vec::new()),
        loaded: 0,
        total: require_memory(checkpoint, origins, device, 0)?,
    };
    let filled = declared.map(&mut filler);
    Ok((filled, filler.read?))
}

struct Filler<'a> {
    checkpoint: &'a Checkpoint,
    device: &'a Device,
    progress: &'a mut dyn Progress,
    unread: HashMap<ParamId, &'a Origin>,
    /// The origins so far, or the first error, after which nothing more is read.
    read: Result<Vec<Origin>, Error>,
    loaded: usize,
    total: usize,
}

impl Filler<'_> {
    fn tensor<const D: usize>(&mut self, origin: &Origin, shape: [usize; D]) -> Result<Tensor<D>, Error> {
        self.progress.update(Step::new("Loading", self.loaded, self.total))?;
        let values = match origin.layout {
            Layout::OutIn => self.checkpoint.weight(&origin.name, &shape)?,
            Layout::InOut => transposed(&self.checkpoint.weight(&origin.name, &[shape[1], shape[0]])?),
        };
        self.loaded += values.len();
        let data = TensorData::new(values.into_raw_vec_and_offset().0, shape);
        let tensor = Tensor::from_data(data, (self.device, DType::F32));
        // A GPU reports a failed allocation only when a result is read, and then as a panic unless it is asked.
        let is_cpu = self.device.clone().without_autodiff() == device::cpu();
        if !is_cpu && tensor.clone().flatten::<1>(0, D - 1).narrow(0, 0, 1).try_into_data().is_err() {
            let bytes = size_of::<f32>() * shape.iter().product::<usize>();
            return Err(Error::DeviceMemory { model: self.checkpoint.name().into(), name: origin.name.clone(), bytes });
        }
        Ok(tensor)
    }
}

impl ModuleMapper for Filler<'_> {
    fn map_float<const D: usize>(&mut self, declared: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let origin = self.unread.remove(&declared.id).expect("every parameter was declared");
        if self.read.is_err() {
            return declared;
        }
        match self.tensor(origin, declared.lazy_shape().dims()) {
            Ok(tensor) => {
                let param = Param::from_tensor(tensor);
                self.read.iter_mut().for_each(|read| read.push(Origin { id: param.id, ..origin.clone() }));
                param
            }
            Err(error) => {
                self.read = Err(error);
                declared
            }
        }
    }
}

pub(crate) fn transposed(matrix: &ArrayD<f32>) -> ArrayD<f32> {
    trimtab_core::linalg::transpose(matrix.view().into_dimensionality().expect("a matrix")).into_dyn()
}
