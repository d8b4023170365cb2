use burn::module::Module;
use burn::tensor::Tensor;
use trimtab_core::kernels::{Attention, Span};

use super::{Arithmetic, Flow, Linear, Norm};

/// Where the queries, keys and values lie in the output of a single projection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fusion {
    /// All queries, then all keys, then all values.
    Stacked,
    /// A query, a key and a value for each head in turn, as in GPT-NeoX.
    Interleaved,
}

#[derive(Module, Debug)]
pub(crate) struct SelfAttention {
    /// The query, key and value projections, or one that holds the three.
    pub(crate) projections: Vec<Linear>,
    #[module(skip)]
    pub(crate) fusion: Fusion,
    /// None, or norms for the queries and the keys. Each is as wide as a head, or as all of them.
    pub(crate) norms: Vec<Norm>,
    pub(crate) output: Linear,
    pub(crate) head_dim: usize,
    pub(crate) scale: f32,
    /// A soft cap on the scaled scores.
    pub(crate) cap: Option<f32>,
    pub(crate) window: Option<usize>,
    /// Which of the model's ropes gives it positions.
    pub(crate) rope: Option<usize>,
}

impl SelfAttention {
    /// Attention with the usual scale, over the whole context, without rotary positions.
    pub(crate) fn new(projections: Vec<Linear>, output: Linear, head_dim: usize) -> Self {
        Self {
            projections,
            fusion: Fusion::Stacked,
            norms: Vec::new(),
            output,
            head_dim,
            scale: (head_dim as f32).sqrt().recip(),
            cap: None,
            window: None,
            rope: None,
        }
    }

    /// The widths of the queries and of the keys.
    pub(crate) fn widths(&self) -> [usize; 2] {
        let queries = self.output.weight.dims()[1];
        let all: usize = self.projections.iter().map(|linear| linear.weight.dims()[0]).sum();
        [queries, (all - queries) / 2]
    }

    /// The queries, keys or values, counted from 0, in the output of a single projection.
    fn part_of(&self, fused: Tensor<2>, part: usize) -> Tensor<2> {
        let ([tokens, _], [queries, keys]) = (fused.dims(), self.widths());
        match self.fusion {
            Fusion::Stacked if part == 0 => fused.narrow(1, 0, queries),
            Fusion::Stacked => fused.narrow(1, queries + (part - 1) * keys, keys),
            Fusion::Interleaved => {
                let by_heads = fused.reshape([tokens * queries / self.head_dim, 3 * self.head_dim]);
                by_heads.narrow(1, part * self.head_dim, self.head_dim).reshape([tokens, queries])
            }
        }
    }

    pub(super) fn forward<F: Flow>(&self, flow: &mut F, x: F::Value) -> F::Value {
        let parts = self.parts(flow.arithmetic(), x);
        let mixed = flow.attend(self, parts);
        flow.arithmetic().project(&self.output, mixed)
    }

    fn parts<A: Arithmetic>(&self, arithmetic: &A, x: A::Value) -> [A::Value; 3] {
        let mut parts = arithmetic.project_each(&self.projections, x);
        if let [fused] = &parts[..] {
            parts = (0..3).map(|part| arithmetic.rearrange(fused.clone(), |x| self.part_of(x, part))).collect();
        }
        for (part, norm) in parts.iter_mut().zip(&self.norms) {
            *part = arithmetic.group_norm(norm, part.clone());
        }
        let Ok(parts) = parts.try_into() else { unreachable!("there are queries, keys and values") };
        parts
    }

    pub(crate) fn kernel(&self, spans: &[Span], causal: bool) -> Attention {
        Attention::new(spans, self.head_dim).causal(causal).scale(self.scale).cap(self.cap).window(self.window)
    }
}
