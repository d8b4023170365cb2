//! A weight as a burn module. burn knows only tensors, so values that are held otherwise are widened for it, and stay so
//! only if that is needed.

use burn::module::{Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Device, Tensor};

use super::{Role, Values, Weight};
use crate::host::{self, Matrix};
use crate::{Error, device};

impl Weight {
    pub(super) fn param(&self, tensor: Tensor<2>) -> Param<Tensor<2>> {
        Param::initialized(self.id, tensor).set_require_grad(self.role == Role::Trainable)
    }

    /// burn's traits cannot return the error of a file.
    pub(super) fn whole(&self) -> Tensor<2> {
        self.tensor().unwrap_or_else(|error| panic!("a weight that is not in memory could not be read: {error}"))
    }

    /// Its one parameter, with the changes added in.
    fn as_param(&self) -> Param<Tensor<2>> {
        match &self.values {
            Values::Tensor(param) if self.changes.is_empty() => param.clone(),
            Values::Tensor(param) => param.clone().map(|old| self.whole().set_require_grad(old.is_require_grad())),
            _ => self.param(self.whole()),
        }
    }

    fn with_param(self, param: Param<Tensor<2>>) -> Self {
        Self {
            id: param.id,
            shape: param.lazy_shape().dims(),
            values: Values::Tensor(param),
            changes: Vec::new(),
            ..self
        }
    }

    fn with_tensor(self, change: impl FnOnce(Param<Tensor<2>>) -> Param<Tensor<2>>) -> Self {
        let param = change(self.as_param());
        self.with_param(param)
    }

    fn is_hidden(&self) -> bool {
        self.role == Role::Constant || (self.source.is_none() && !self.is_resident())
    }

    /// This matrix in f32 with gradients. If its values were rounded for the products, they are read again.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn trained(&self) -> Result<Self, Error> {
        let source = self.source.as_ref().filter(|source| source.held() != source.stored);
        let param = match source.filter(|_| !matches!(self.values, Values::Tensor(_))) {
            Some(source) => self.param(host::tensor(self.changed(source.exact()?), &self.device())),
            None => self.loaded()?.as_param(),
        };
        Ok(Self { role: Role::Trainable, ..self.clone() }.with_param(param.set_require_grad(true).train()))
    }

    /// This matrix as a constant of a model in training: it stays as it is held, and visitors and mappers pass it by
    /// until [`Module::valid`].
    #[must_use]
    pub fn constant(&self) -> Self {
        let mut constant = Self { role: Role::Constant, ..self.clone() };
        if let Values::Tensor(param) = constant.values {
            constant.values = Values::Tensor(param.set_require_grad(false).train());
        }
        constant
    }
}

impl Module for Weight {
    fn collect_devices(&self, mut devices: Devices) -> Devices {
        if !devices.contains(&self.device()) {
            devices.push(self.device());
        }
        devices
    }

    fn fork(self, device: &Device) -> Self {
        if self.is_held_on(device) && self.device() == *device {
            self
        } else {
            self.with_tensor(|param| param.fork(device))
        }
    }

    fn to_device(self, device: &Device) -> Self {
        if self.is_held_on(device) && self.device() == *device {
            return self;
        }
        self.with_tensor(|param| param.to_device(device))
    }

    fn train(self) -> Self {
        let stays =
            self.role == Role::Constant || (self.role == Role::Frozen && !matches!(self.values, Values::Tensor(_)));
        if stays { self } else { self.with_tensor(Module::train) }
    }

    fn valid(&self) -> Self {
        let role = if self.role == Role::Constant { Role::Frozen } else { self.role };
        let values = match &self.values {
            Values::Tensor(param) => Values::Tensor(param.valid()),
            values => values.clone(),
        };
        Self { values, role, ..self.clone() }
    }

    fn materialize(self) -> Self {
        if matches!(self.values, Values::Tensor(_)) { self.with_tensor(Module::materialize) } else { self }
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        if self.is_hidden() {
            return;
        }
        if matches!(self.values, Values::Tensor(_)) {
            return self.as_param().visit(visitor);
        }
        // Most visitors want only the id or the shape.
        let (weight, is_trainable) = (self.clone(), self.role == Role::Trainable);
        let widen = move |_: &Device, _| weight.whole();
        Param::uninitialized(self.id, widen, self.device(), is_trainable, self.shape.into()).visit(visitor);
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        if self.is_hidden() {
            return self;
        }
        let given = self.as_param();
        let mapped = Module::map(given.clone(), mapper);
        if matches!(self.values, Values::Tensor(_)) || !is_same_tensor(&given.val(), &mapped.val()) {
            return self.with_param(mapped);
        }
        let role = if mapped.clone().train().is_require_grad() { Role::Trainable } else { Role::Frozen };
        Self { id: mapped.id, role, ..self }
    }
}

/// Whether `b` is still `a`, without autodiff: the same view of one buffer in main memory, or equal values on a GPU.
fn is_same_tensor(a: &Tensor<2>, b: &Tensor<2>) -> bool {
    if b.is_autodiff() || (a.dims(), a.device(), a.dtype()) != (b.dims(), b.device(), b.dtype()) {
        return false;
    }
    if !device::is_cpu(&a.device()) {
        return Matrix::new(&a.clone().not_equal(b.clone()).float().sum().unsqueeze()).view()[[0, 0]] == 0.0;
    }
    let (ours, theirs) = (Matrix::new(a), Matrix::new(b));
    ours.view().as_ptr() == theirs.view().as_ptr() && ours.view().strides() == theirs.view().strides()
}

impl ModuleDisplayDefault for Weight {
    fn content(&self, content: Content) -> Option<Content> {
        content.add_formatted(&format!("Weight {:?}", self.shape)).optional()
    }
}

impl ModuleDisplay for Weight {}
