//! A model's parameters: an architecture declares them, and the loader fills them from a checkpoint's tensors.

use std::collections::HashMap;

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::tensor::{Device, Tensor};
use rayon::prelude::*;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::device;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::weight::{Layout, Weight};

use crate::Error;
use crate::layers::{Linear, Norm};

/// The tensor behind a parameter.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub(crate) id: ParamId,
    pub(crate) name: String,
    /// That of a [`Weight`]. Any other parameter is a tensor, as it is stored.
    pub(crate) layout: Option<Layout>,
    pub(crate) values: usize,
    pub(crate) role: Role,
}

/// What a parameter is, as far as adapters care.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Embedding,
    Projection,
    /// That of a projection.
    Bias,
    /// Any part of a router or of a routed expert.
    Routed,
    Other,
}

/// What the names of a body's tensors begin with.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Prefix {
    pub(crate) stored: &'static str,
    /// In a model that `transformers` has loaded.
    pub(crate) in_memory: &'static str,
}

/// Declares parameters, which have a shape and no values yet.
pub(crate) struct Weights<'a> {
    /// `None` while the weights files have not been fetched.
    stored: Option<&'a Checkpoint>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) prefix: Prefix,
    /// Parts of the names of tensors that belong to the checkpoint, and that a model for text does not load.
    pub(crate) passed_over: &'static [&'static str],
}

impl<'a> Weights<'a> {
    pub(crate) fn new(stored: Option<&'a Checkpoint>) -> Self {
        Self { stored, origins: Vec::new(), prefix: Prefix::default(), passed_over: &[] }
    }

    /// The shape of a stored tensor.
    pub(crate) fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.stored?.shape(name)
    }

    /// The first of `prefixes` that the checkpoint uses. One saved from the bare body, such as the original GPT-2, uses
    /// none. The list starts with the one that `transformers` has in memory.
    pub(crate) fn prefix(&mut self, prefixes: &[&'static str]) -> &'static str {
        let is_used =
            |prefix: &&str| self.stored.is_some_and(|stored| stored.names().any(|name| name.starts_with(prefix)));
        self.prefix = Prefix { stored: prefixes.iter().copied().find(is_used).unwrap_or(""), in_memory: prefixes[0] };
        self.prefix.stored
    }

    /// Gives all that `declare` declares one role.
    pub(crate) fn in_role<T>(&mut self, role: Role, declare: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.origins.len();
        let declared = declare(self);
        self.origins[first..].iter_mut().for_each(|origin| origin.role = role);
        declared
    }

    pub(crate) fn param<const D: usize>(&mut self, name: &str, shape: [usize; D]) -> Param<Tensor<D>> {
        let (id, values) = (ParamId::new(), shape.iter().product());
        self.origins.push(Origin { id, name: name.into(), layout: None, values, role: Role::Other });
        let unread = |_: &Device, _| unreachable!("a parameter is filled before it is read");
        Param::uninitialized(id, unread, device::cpu(), true, shape.into())
    }

    pub(crate) fn matrix(&mut self, name: &str, shape: [usize; 2], layout: Layout) -> Weight {
        let (weight, values) = (Weight::declared(shape), shape[0] * shape[1]);
        self.origins.push(Origin {
            id: weight.id(),
            name: name.into(),
            layout: Some(layout),
            values,
            role: Role::Projection,
        });
        weight
    }

    pub(crate) fn table(&mut self, name: &str, rows: usize, width: usize) -> Weight {
        self.in_role(Role::Embedding, |weights| weights.matrix(&format!("{name}.weight"), [rows, width], Layout::OutIn))
    }

    pub(crate) fn linear(&mut self, name: &str, [inputs, outputs]: [usize; 2], bias: bool, layout: Layout) -> Linear {
        Linear {
            weight: self.matrix(&format!("{name}.weight"), [outputs, inputs], layout),
            bias: bias.then(|| self.in_role(Role::Bias, |weights| weights.param(&format!("{name}.bias"), [outputs]))),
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
            adds_one: false,
        }
    }

    pub(crate) fn rms_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Norm {
        Norm { weight: self.param(&format!("{name}.weight"), [width]), bias: None, epsilon, adds_one: false }
    }
}

/// Reads matrices into memory, on all threads.
pub(crate) fn load_matrices(mut matrices: Vec<&mut Weight>, progress: &mut dyn Progress) -> Result<(), Error> {
    let total = matrices.iter().map(|matrix| matrix.bytes() as usize).sum();
    let (mut done, device) = (0, matrices.first().map(|matrix| matrix.device()));
    for some in matrices.chunks_mut(16 * rayon::current_num_threads()) {
        progress.update(Step::new("Loading", done, total))?;
        // All results are collected first, so that the error is the same on any threads.
        let loaded: Vec<_> = some.par_iter().with_max_len(1).map(|matrix| matrix.loaded()).collect();
        for (matrix, loaded) in some.iter_mut().zip(loaded) {
            **matrix = loaded?;
            done += matrix.bytes() as usize;
        }
    }
    // A GPU says only now whether it had the room.
    device
        .map_or(Ok(()), |device| device.sync())
        .map_err(|error| trimtab_core::Error::device_failed(&error.to_string()).into())
}

/// Reads the parameters of `declared` that are plain tensors. Also gives their names, in the order in which burn's
/// visitors reach them.
pub(crate) fn fill<M: Module>(
    declared: M,
    origins: &HashMap<ParamId, Origin>,
    checkpoint: &Checkpoint,
    device: &Device,
) -> Result<(M, Vec<String>), Error> {
    let mut filler = Filler { checkpoint, device, origins, read: Ok(Vec::new()) };
    let filled = declared.map(&mut filler);
    Ok((filled, filler.read?))
}

struct Filler<'a> {
    checkpoint: &'a Checkpoint,
    device: &'a Device,
    origins: &'a HashMap<ParamId, Origin>,
    /// The names so far, or the first error, after which nothing more is read.
    read: Result<Vec<String>, trimtab_core::Error>,
}

impl ModuleMapper for Filler<'_> {
    fn map_float<const D: usize>(&mut self, declared: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let (Ok(read), name) = (&mut self.read, &self.origins[&declared.id].name) else { return declared };
        read.push(name.clone());
        match self.checkpoint.tensor(name, declared.lazy_shape().dims(), self.device) {
            Ok(tensor) => Param::initialized(declared.id, tensor).set_require_grad(true),
            Err(error) => {
                self.read = Err(error);
                declared
            }
        }
    }
}
