use burn::module::Module;
use trimtab_core::kernels::Activation;

use super::{Arithmetic, Linear};

#[derive(Module, Debug)]
pub(crate) struct Mlp {
    /// One projection; or a gate and then the projection that it multiplies; or those two stacked in one.
    pub(crate) inputs: Vec<Linear>,
    pub(crate) down: Linear,
    #[module(skip)]
    pub(crate) activation: Activation,
}

impl Mlp {
    pub(crate) fn neurons(&self) -> usize {
        self.down.weight.dims()[1]
    }

    /// The input of `down`.
    pub(super) fn activations<A: Arithmetic>(&self, arithmetic: &A, x: A::Value) -> A::Value {
        let (neurons, mut parts) = (self.neurons(), arithmetic.project_each(&self.inputs, x));
        if self.inputs[0].weight.dims()[0] == 2 * neurons {
            let half = |first| arithmetic.rearrange(parts[0].clone(), |x| x.narrow(1, first, neurons));
            parts = vec![half(0), half(neurons)];
        }
        let mut parts = parts.into_iter();
        arithmetic.activate(self.activation, parts.next().expect("an MLP has an input layer"), parts.next())
    }

    pub(super) fn linears(&self) -> impl Iterator<Item = &Linear> {
        self.inputs.iter().chain([&self.down])
    }

    pub(super) fn linears_mut(&mut self) -> impl Iterator<Item = &mut Linear> {
        self.inputs.iter_mut().chain([&mut self.down])
    }
}
