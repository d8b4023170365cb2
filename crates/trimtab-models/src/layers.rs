//! The one transformer block that every architecture configures.

use std::ops::Range;

use burn::module::{Module, Param};
use burn::tensor::Tensor;
use trimtab_core::kernels::{self, Activation, Attention, Span};
use trimtab_core::weight::Weight;

use crate::Site;
use crate::hooks::Exit;

/// The arithmetic that a block is written in. Plain activations are one kind, and those with their derivatives another.
pub(crate) trait Flow {
    type Value: Clone;

    fn norm(&self, norm: &Norm, x: Self::Value) -> Self::Value;

    /// The same within each head.
    fn head_norm(&self, norm: &Norm, x: Self::Value, head_dim: usize) -> Self::Value;

    fn project(&self, linear: &Linear, x: Self::Value) -> Self::Value;

    /// Several projections of one input.
    fn project_each(&self, linears: &[&Linear], x: Self::Value) -> Vec<Self::Value> {
        linears.iter().map(|linear| self.project(linear, x.clone())).collect()
    }

    fn columns(&self, x: &Self::Value, columns: Range<usize>) -> Self::Value;

    fn add(&self, a: Self::Value, b: Self::Value) -> Self::Value;

    /// The activation of `x`, times `factor` if there is one.
    fn activate(&self, activation: Activation, x: Self::Value, factor: Option<Self::Value>) -> Self::Value;

    /// Gives the queries and keys their positions, and mixes the values.
    fn attend(&mut self, attention: &SelfAttention, parts: [Self::Value; 3]) -> Self::Value;

    /// Passes a site of the current block.
    fn visit(&mut self, _site: fn(usize) -> Site, x: Self::Value) -> Result<Self::Value, Exit> {
        Ok(x)
    }

    /// Called once no token of this block bears on another any more. In the last block it drops the unwanted ones.
    fn narrow(&mut self, x: Self::Value) -> Self::Value;

    /// Does `work` that takes each token by itself, and so may be given a few at a time.
    fn by_tokens(
        &mut self,
        x: Self::Value,
        work: impl Fn(&mut Self, Self::Value) -> Result<Self::Value, Exit>,
    ) -> Result<Self::Value, Exit> {
        work(self, x)
    }
}

#[derive(Module, Debug)]
pub(crate) struct Linear {
    pub(crate) weight: Weight,
    pub(crate) bias: Option<Param<Tensor<1>>>,
}

impl Linear {
    pub(crate) fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.weight.product(x, self.bias.as_ref().map(Param::val))
    }
}

/// Layer norm if it has a bias, and RMS norm if not.
#[derive(Module, Debug)]
pub(crate) struct Norm {
    pub(crate) weight: Param<Tensor<1>>,
    pub(crate) bias: Option<Param<Tensor<1>>>,
    pub(crate) epsilon: f64,
}

impl Norm {
    pub(crate) fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        match &self.bias {
            Some(bias) => kernels::layer_norm(x, self.weight.val(), bias.val(), self.epsilon),
            None => kernels::rms_norm(x, self.weight.val(), self.epsilon),
        }
    }
}

#[derive(Module, Debug)]
pub(crate) struct ClassifierHead {
    pub(crate) pooler: Linear,
    pub(crate) output: Linear,
    /// Whether ReLU stands between the two, and not tanh.
    pub(crate) relu: bool,
}

#[derive(Module, Debug)]
pub(crate) struct SelfAttention {
    /// The query, key and value projections, or one that holds the three side by side.
    pub(crate) projections: Vec<Linear>,
    /// None, or norms for each head's queries and keys.
    pub(crate) head_norms: Vec<Norm>,
    pub(crate) output: Linear,
    pub(crate) head_dim: usize,
    pub(crate) scale: f32,
    pub(crate) window: Option<usize>,
}

impl SelfAttention {
    /// Attention with the usual scale, over the whole context.
    pub(crate) fn new(projections: Vec<Linear>, output: Linear, head_dim: usize) -> Self {
        Self {
            projections,
            head_norms: Vec::new(),
            output,
            head_dim,
            scale: (head_dim as f32).sqrt().recip(),
            window: None,
        }
    }

    /// The widths of the queries and of the keys.
    pub(crate) fn widths(&self) -> [usize; 2] {
        let queries = self.output.weight.dims()[1];
        [queries, self.projections.get(1).map_or(queries, |keys| keys.weight.dims()[0])]
    }

    fn forward<F: Flow>(&self, flow: &mut F, x: F::Value) -> F::Value {
        let mut parts = flow.project_each(&self.projections.iter().collect::<Vec<_>>(), x);
        if let [joined] = &parts[..] {
            let [width, _] = self.widths();
            parts = (0..3).map(|part| flow.columns(joined, part * width..(part + 1) * width)).collect();
        }
        for (part, norm) in parts.iter_mut().zip(&self.head_norms) {
            *part = flow.head_norm(norm, part.clone(), self.head_dim);
        }
        let Ok(parts) = parts.try_into() else { unreachable!("there are queries, keys and values") };
        let mixed = flow.attend(self, parts);
        flow.project(&self.output, mixed)
    }

    pub(crate) fn kernel(&self, spans: &[Span], causal: bool) -> Attention {
        Attention::new(spans, self.head_dim).causal(causal).scale(self.scale).window(self.window)
    }
}

#[derive(Module, Debug)]
pub(crate) struct Mlp {
    pub(crate) gate: Option<Linear>,
    pub(crate) up: Linear,
    pub(crate) down: Linear,
    #[module(skip)]
    pub(crate) activation: Activation,
}

impl Mlp {
    fn forward<F: Flow>(&self, flow: &mut F, x: F::Value) -> Result<F::Value, Exit> {
        let mut parts = flow.project_each(&self.gate.iter().chain([&self.up]).collect::<Vec<_>>(), x).into_iter();
        let neurons = flow.activate(self.activation, parts.next().expect("an MLP has an input layer"), parts.next());
        let neurons = flow.visit(Site::MlpActivations, neurons)?;
        Ok(flow.project(&self.down, neurons))
    }
}

#[derive(Module, Debug)]
pub(crate) struct Block {
    pub(crate) attention_norm: Norm,
    pub(crate) attention: SelfAttention,
    pub(crate) mlp_norm: Norm,
    pub(crate) mlp: Mlp,
    /// Whether the norms act on the stream after each sum (BERT), and not on each branch's input.
    pub(crate) post_norm: bool,
}

impl Block {
    pub(crate) fn forward<F: Flow>(&self, flow: &mut F, x: F::Value) -> Result<F::Value, Exit> {
        let before = |flow: &F, norm, x: &F::Value| if self.post_norm { x.clone() } else { flow.norm(norm, x.clone()) };
        let after = |flow: &F, norm, x| if self.post_norm { flow.norm(norm, x) } else { x };

        let attended = self.attention.forward(flow, before(flow, &self.attention_norm, &x));
        let attended = flow.visit(Site::AttentionOutput, attended)?;
        let x = flow.narrow(after(flow, &self.attention_norm, flow.add(attended, x)));

        let output = flow.by_tokens(before(flow, &self.mlp_norm, &x), |flow, x| self.mlp.forward(flow, x))?;
        let output = flow.visit(Site::MlpOutput, output)?;
        Ok(after(flow, &self.mlp_norm, flow.add(output, x)))
    }

    /// The layers whose outputs are added to the stream.
    pub(crate) fn writers(&mut self) -> [&mut Linear; 2] {
        [&mut self.attention.output, &mut self.mlp.down]
    }

    pub(crate) fn matrices(&mut self) -> impl Iterator<Item = &mut Weight> {
        let (attention, mlp) = (&mut self.attention, &mut self.mlp);
        let attention = attention.projections.iter_mut().chain([&mut attention.output]);
        attention.chain(&mut mlp.gate).chain([&mut mlp.up, &mut mlp.down]).map(|linear| &mut linear.weight)
    }

    /// The bytes that [`loaded`](Self::loaded) would read.
    pub(crate) fn unread_bytes(&self) -> u64 {
        let (attention, mlp) = (&self.attention, &self.mlp);
        let layers = attention.projections.iter().chain(&mlp.gate).chain([&attention.output, &mlp.up, &mlp.down]);
        layers.filter(|linear| !linear.weight.is_resident()).map(|linear| linear.weight.bytes()).sum()
    }

    /// This block with all its matrices in memory.
    pub(crate) fn loaded(&self) -> Result<Self, trimtab_core::Error> {
        let mut block = self.clone();
        block.matrices().try_for_each(|matrix| matrix.loaded().map(|loaded| *matrix = loaded))?;
        Ok(block)
    }
}
