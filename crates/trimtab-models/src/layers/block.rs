use burn::module::Module;
use trimtab_core::weight::Weight;

use super::{Arithmetic, Flow, Linear, Mixture, Mlp, Norm, SelfAttention, scaled};
use crate::Site;
use crate::hooks::Exit;

/// The norms around one branch of a block.
#[derive(Module, Debug)]
pub(crate) struct Norms {
    /// On the branch's input.
    pub(crate) before: Option<Norm>,
    /// On its output, before that joins the stream: a post-norm.
    pub(crate) after: Option<Norm>,
    /// On the stream once the output has joined it, as in BERT.
    pub(crate) of_sum: Option<Norm>,
}

impl Norms {
    pub(crate) const NONE: Self = Self { before: None, after: None, of_sum: None };

    pub(crate) fn before(norm: Norm) -> Self {
        Self { before: Some(norm), ..Self::NONE }
    }
}

fn normed<F: Flow>(flow: &F, norm: &Option<Norm>, x: F::Value) -> F::Value {
    norm.iter().fold(x, |x, norm| flow.arithmetic().norm(norm, x))
}

/// What a block's MLP reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wiring {
    /// The stream with the attention's output.
    Serial,
    /// The block's input, as the attention does.
    Parallel,
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each block")]
pub(crate) enum FeedForward {
    Dense(Mlp),
    Routed(Mixture),
}

#[derive(Module, Debug)]
pub(crate) struct Block {
    pub(crate) attention_norms: Norms,
    pub(crate) attention: SelfAttention,
    pub(crate) mlp_norms: Norms,
    pub(crate) mlp: FeedForward,
    #[module(skip)]
    pub(crate) wiring: Wiring,
    /// What each branch's output is multiplied by.
    pub(crate) branch_scale: f32,
}

/// A layer whose output is added to the stream, and the post-norm that it passes on the way.
pub(crate) struct Writer<'a> {
    pub(crate) linear: &'a mut Linear,
    pub(crate) norm: Option<&'a Norm>,
}

impl Block {
    pub(crate) fn new([attention_norms, mlp_norms]: [Norms; 2], attention: SelfAttention, mlp: FeedForward) -> Self {
        Self { attention_norms, attention, mlp_norms, mlp, wiring: Wiring::Serial, branch_scale: 1.0 }
    }

    pub(crate) fn forward<F: Flow>(&self, flow: &mut F, x: F::Value) -> Result<F::Value, Exit> {
        let input = normed(flow, &self.attention_norms.before, x.clone());
        let attended = self.attention.forward(flow, input);
        let stream = self.join(flow, &self.attention_norms, Site::AttentionOutput, attended, x.clone())?;
        let [stream, input] = match self.wiring {
            Wiring::Serial => {
                drop(x);
                let [stream] = flow.narrow([stream]);
                [stream.clone(), stream]
            }
            Wiring::Parallel => flow.narrow([stream, x]),
        };
        let input = normed(flow, &self.mlp_norms.before, input);
        let output = flow.by_tokens(input, |flow, x| self.feed_forward(flow, x))?;
        self.join(flow, &self.mlp_norms, Site::MlpOutput, output, stream)
    }

    fn feed_forward<F: Flow>(&self, flow: &mut F, x: F::Value) -> Result<F::Value, Exit> {
        match &self.mlp {
            FeedForward::Dense(mlp) => {
                let activations = mlp.activations(flow.arithmetic(), x);
                let activations = flow.visit(Site::MlpActivations, activations)?;
                let product = flow.arithmetic().project(&mlp.down, activations);
                flow.visit(Site::MlpProduct, product)
            }
            FeedForward::Routed(mixture) => flow.route(mixture, x),
        }
    }

    /// Adds a branch's output to the stream. Hooks see it as it is added.
    fn join<F: Flow>(
        &self,
        flow: &mut F,
        norms: &Norms,
        site: fn(usize) -> Site,
        output: F::Value,
        stream: F::Value,
    ) -> Result<F::Value, Exit> {
        let output = normed(flow, &norms.after, output);
        let output = flow.arithmetic().rearrange(output, |x| scaled(x, self.branch_scale));
        let output = flow.visit(site, output)?;
        Ok(normed(flow, &norms.of_sum, flow.arithmetic().add(output, stream)))
    }

    pub(crate) fn mixture(&self) -> Option<&Mixture> {
        match &self.mlp {
            FeedForward::Dense(_) => None,
            FeedForward::Routed(mixture) => Some(mixture),
        }
    }

    /// Its one MLP, or all its experts.
    pub(crate) fn mlps(&self) -> Vec<&Mlp> {
        match &self.mlp {
            FeedForward::Dense(mlp) => vec![mlp],
            FeedForward::Routed(mixture) => mixture.mlps().collect(),
        }
    }

    pub(crate) fn neurons(&self) -> usize {
        self.mlps().into_iter().map(Mlp::neurons).sum()
    }

    /// The neurons of a plain MLP that would need as much memory for each token.
    pub(crate) fn working_neurons(&self) -> usize {
        let Some(mixture) = self.mixture() else { return self.neurons() };
        let [width, neurons] = mixture.experts[0].down.weight.dims();
        let shared = mixture.shared.as_ref().map_or(0, |shared| shared.mlp.neurons());
        mixture.per_token * (neurons + width.div_ceil(2)) + shared
    }

    pub(crate) fn writers(&mut self) -> Vec<Writer<'_>> {
        let of_attention = Writer { linear: &mut self.attention.output, norm: self.attention_norms.after.as_ref() };
        let norm = self.mlp_norms.after.as_ref();
        let of_mlps = self.mlp.parts_mut().0.into_iter().map(|mlp| Writer { linear: &mut mlp.down, norm });
        [of_attention].into_iter().chain(of_mlps).collect()
    }

    pub(crate) fn matrices(&mut self) -> impl Iterator<Item = &mut Weight> {
        let (attention, (mlps, routers)) = (&mut self.attention, self.mlp.parts_mut());
        let attention = attention.projections.iter_mut().chain([&mut attention.output]);
        attention.chain(routers).chain(mlps.into_iter().flat_map(Mlp::linears_mut)).map(|linear| &mut linear.weight)
    }

    /// The bytes that [`loaded`](Self::loaded) would read.
    pub(crate) fn unread_bytes(&self) -> u64 {
        let attention = self.attention.projections.iter().chain([&self.attention.output]);
        let router = self.mixture().map(|mixture| &mixture.router);
        let mlps = self.mlps().into_iter().flat_map(Mlp::linears);
        let unread = attention.chain(router).chain(mlps).filter(|linear| !linear.weight.is_resident());
        unread.map(|linear| linear.weight.bytes()).sum()
    }

    /// This block with all its matrices in memory.
    pub(crate) fn loaded(&self) -> Result<Self, trimtab_core::Error> {
        let mut block = self.clone();
        block.matrices().try_for_each(|matrix| matrix.loaded().map(|loaded| *matrix = loaded))?;
        Ok(block)
    }
}

impl FeedForward {
    /// Its MLPs, and the layers that weigh them.
    fn parts_mut(&mut self) -> (Vec<&mut Mlp>, Vec<&mut Linear>) {
        match self {
            Self::Dense(mlp) => (vec![mlp], Vec::new()),
            Self::Routed(mixture) => mixture.parts_mut(),
        }
    }
}
