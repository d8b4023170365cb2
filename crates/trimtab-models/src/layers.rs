//! The one transformer block that every architecture configures.

use burn::module::{Module, Param};
use burn::tensor::Tensor;
use trimtab_core::kernels::{self, Activation, Attention, Rotation, Span};

use crate::Site;
use crate::hooks::{Exit, Run};

#[derive(Module, Debug)]
pub(crate) struct Linear {
    /// `[out, in]`.
    pub(crate) weight: Param<Tensor<2>>,
    pub(crate) bias: Option<Param<Tensor<1>>>,
}

impl Linear {
    pub(crate) fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        kernels::linear(x, self.weight.val(), self.bias.as_ref().map(Param::val))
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

    fn forward(&self, x: Tensor<2>, layer: usize, shared: &Shared, run: &mut Run) -> Tensor<2> {
        let mut parts: Vec<_> = self.projections.iter().map(|projection| projection.forward(x.clone())).collect();
        if parts.len() == 1 {
            parts = parts.remove(0).chunk(3, 1);
        }
        for (part, norm) in parts.iter_mut().zip(&self.head_norms) {
            let [tokens, width] = part.dims();
            let heads = [tokens * width / self.head_dim, self.head_dim];
            *part = norm.forward(part.clone().reshape(heads)).reshape([tokens, width]);
        }
        let [mut queries, mut keys, values] = parts.try_into().expect("queries, keys and values");
        if let Some(rotation) = &shared.rotation {
            (queries, keys) = (rotation.apply(queries), rotation.apply(keys));
        }
        let lengths = run.batch.lengths();
        let ([keys, values], key_counts) = match &mut run.cache {
            Some(cache) => cache.extend(layer, [keys, values], lengths, self.window),
            None => ([keys, values], lengths),
        };
        let spans: Vec<_> = lengths.iter().zip(key_counts).map(|(&queries, &keys)| Span { queries, keys }).collect();
        self.output.forward(self.kernel(&spans, shared.causal).apply(queries, keys, values))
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
    fn neurons(&self, x: Tensor<2>) -> Tensor<2> {
        match &self.gate {
            Some(gate) => kernels::activate(gate.forward(x.clone()), self.activation) * self.up.forward(x),
            None => kernels::activate(self.up.forward(x), self.activation),
        }
    }
}

/// What the blocks of one pass share.
pub(crate) struct Shared {
    pub(crate) rotation: Option<Rotation>,
    pub(crate) causal: bool,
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
    pub(crate) fn forward(
        &self,
        x: Tensor<2>,
        layer: usize,
        shared: &Shared,
        run: &mut Run,
    ) -> Result<Tensor<2>, Exit> {
        let before = |norm: &Norm, x: &Tensor<2>| if self.post_norm { x.clone() } else { norm.forward(x.clone()) };
        let after = |norm: &Norm, x: Tensor<2>| if self.post_norm { norm.forward(x) } else { x };

        let attended = self.attention.forward(before(&self.attention_norm, &x), layer, shared, run);
        let mut x = after(&self.attention_norm, run.visit(Site::AttentionOutput(layer), attended)? + x);
        if run.narrow_at == Some(layer) {
            (x, run.batch) = (run.batch.last(x), run.batch.last_tokens());
        }

        let neurons = run.visit(Site::MlpActivations(layer), self.mlp.neurons(before(&self.mlp_norm, &x)))?;
        Ok(after(&self.mlp_norm, run.visit(Site::MlpOutput(layer), self.mlp.down.forward(neurons))? + x))
    }
}
