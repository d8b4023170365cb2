//! A module's trainable weights, or a gradient of them, as one vector.

use std::collections::BTreeMap;

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamGroup, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::Tensor;
use trimtab_core::device;
use trimtab_core::host::Matrix;

use crate::losses::constant;

/// Each parameter's part as a plain `[1, n]`. One that is absent is zero.
#[derive(Clone, Default)]
pub(crate) struct Vector(BTreeMap<usize, Tensor<2>>);

/// What is done with each parameter. A closure cannot be generic over the rank.
enum Visit<'a> {
    Read(&'a mut Vector),
    TakeGradient(&'a mut GradientsParams, &'a mut Vector),
    GiveGradient(&'a mut Vector, &'a mut GradientsParams),
}

/// Parameters are known by their place in the module, since ids are random and would reorder sums.
struct Visitor<'a>(usize, Visit<'a>);

fn flat<const D: usize>(tensor: Tensor<D>) -> Tensor<2> {
    tensor.without_autodiff().reshape([1, -1])
}

impl ModuleVisitor for Visitor<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0 += 1;
        let place = self.0;
        match &mut self.1 {
            Visit::Read(vector) => vector.0.extend(param.is_require_grad().then(|| (place, flat(param.val())))),
            Visit::TakeGradient(gradients, vector) => {
                vector.0.extend(gradients.remove::<D>(param.id).map(|gradient| (place, flat(gradient))));
            }
            Visit::GiveGradient(vector, gradients) => {
                if let Some(part) = vector.0.remove(&place) {
                    gradients.register::<D>(param.id, part.reshape(param.dims()));
                }
            }
        }
    }
}

struct Writer(usize, Vector);

impl ModuleMapper for Writer {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.0 += 1;
        let Some(part) = self.1.0.remove(&self.0) else { return param };
        param.map(|old| {
            let new = constant(part.reshape(old.dims()), &old);
            if old.is_require_grad() { new.require_grad() } else { new }
        })
    }
}

impl Vector {
    pub(crate) fn weights(model: &impl Module) -> Self {
        let mut vector = Self::default();
        model.visit(&mut Visitor(0, Visit::Read(&mut vector)));
        vector
    }

    /// The gradient of a scalar. It is empty if the scalar does not depend on the trainable weights.
    pub(crate) fn gradient(loss: &Tensor<1>, model: &impl Module) -> Self {
        let mut vector = Self::default();
        if loss.is_autodiff() && loss.is_tracked() {
            let mut gradients = GradientsParams::from_grads(loss.backward(), model);
            model.visit(&mut Visitor(0, Visit::TakeGradient(&mut gradients, &mut vector)));
        }
        vector
    }

    pub(crate) fn into_gradients(mut self, model: &impl Module) -> GradientsParams {
        let mut gradients = GradientsParams::new();
        model.visit(&mut Visitor(0, Visit::GiveGradient(&mut self, &mut gradients)));
        gradients
    }

    /// A copy of `model` with these weights.
    pub(crate) fn into_model<M: Module>(self, model: &M) -> M {
        model.clone().map(&mut Writer(0, self))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Summed in f64, but on a GPU each parameter's part in f32.
    pub(crate) fn dot(&self, other: &Self) -> f64 {
        const LANES: usize = 8;
        let pairs: Vec<_> = self.0.iter().flat_map(|(place, a)| Some((a, other.0.get(place)?))).collect();
        if pairs.iter().any(|(a, _)| !device::is_cpu(&a.device())) {
            let sums = pairs.into_iter().map(|(a, b)| (a.clone() * b.clone()).sum_dim(1)).collect();
            return Matrix::new(&Tensor::cat(sums, 0)).view().mapv(f64::from).sum();
        }
        let part = |a: &Tensor<2>, b: &Tensor<2>| {
            let (a, b) = (Matrix::new(a), Matrix::new(b));
            let [a, b] = [&a, &b].map(|part| part.view().to_slice().expect("one contiguous row"));
            // Separate sums let the loop vectorise.
            let mut sums = [0.0; LANES];
            for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
                sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum += f64::from(a) * f64::from(b));
            }
            sums.iter().sum::<f64>()
        };
        pairs.into_iter().map(|(a, b)| part(a, b)).sum()
    }

    pub(crate) fn scaled(self, scale: f64) -> Self {
        Self(self.0.into_iter().map(|(place, part)| (place, if scale == 1.0 { part } else { part * scale })).collect())
    }

    /// Replaces the part of the parameter that has this place among [`parameters`].
    #[cfg(feature = "models")]
    pub(crate) fn map_part(&mut self, place: usize, change: impl FnOnce(Tensor<2>) -> Tensor<2>) {
        let key = place + 1;
        if let Some(part) = self.0.remove(&key) {
            self.0.insert(key, change(part));
        }
    }

    pub(crate) fn plus(mut self, other: Self) -> Self {
        for (place, part) in other.0 {
            let sum = match self.0.remove(&place) {
                Some(own) => own + part,
                None => part,
            };
            self.0.insert(place, sum);
        }
        self
    }
}

/// Each parameter's id, dotted path, and whether it is trainable.
pub(crate) fn parameters(model: &impl Module) -> Vec<(ParamId, String, bool)> {
    #[derive(Default)]
    struct Lister(Vec<String>, Vec<(ParamId, String, bool)>);

    impl ModuleVisitor for Lister {
        fn enter_module(&mut self, name: &str, _: &str) {
            self.0.push(name.into());
        }

        fn exit_module(&mut self, _: &str, _: &str) {
            self.0.pop();
        }

        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.1.push((param.id, self.0.join("."), param.is_require_grad()));
        }
    }

    let mut lister = Lister::default();
    model.visit(&mut lister);
    lister.1
}

/// A copy in which only `ids` get gradients, with dropout and running statistics off.
pub(crate) fn trainable<M: Module>(model: &M, ids: Vec<ParamId>) -> M {
    model.clone().freeze().set_require_grad_group(ParamGroup::from_ids(ids), true).train()
}
