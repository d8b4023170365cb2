//! Forward-mode derivatives of a decoder with respect to its token embeddings. burn has only reverse mode, which
//! would take one pass for each hidden unit.

use std::ops::Range;

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::kernels::{self, Rotation, Span};

use crate::layers::{Linear, Mlp, Norm, SelfAttention};
use crate::{Batch, Error, Pass, Site, Transformer};

/// Activations, and their derivatives in several directions.
#[derive(Clone)]
struct Dual {
    value: Tensor<2>,
    tangent: Tensor<2>,
}

impl Dual {
    fn map(&self, linear: impl Fn(Tensor<2>) -> Tensor<2>) -> Self {
        Self { value: linear(self.value.clone()), tangent: linear(self.tangent.clone()) }
    }

    fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, tangent: self.tangent + other.tangent }
    }

    fn project(&self, layer: &Linear) -> Self {
        Self {
            value: layer.forward(self.value.clone()),
            tangent: kernels::linear(self.tangent.clone(), layer.weight.val(), None),
        }
    }
}

/// For each row of a tangent, the row of the value that it belongs to.
struct Owners(Vec<usize>);

impl Owners {
    fn spread(&self, values: Tensor<2>) -> Tensor<2> {
        select_rows(values, self.0.iter().copied())
    }

    fn norm(&self, norm: &Norm, x: &Dual) -> Dual {
        let centred = x.map(|x| if norm.bias.is_some() { x.clone() - x.mean_dim(1) } else { x });
        let scale = (centred.value.clone().square().mean_dim(1) + norm.epsilon).sqrt().recip();
        let unit = self.spread(centred.value * scale.clone());
        let along = (unit.clone() * centred.tangent.clone()).mean_dim(1);
        let tangent = (centred.tangent - unit * along) * self.spread(scale) * norm.weight.val().unsqueeze();
        Dual { value: norm.forward(x.value.clone()), tangent }
    }

    /// The same for each head.
    fn head_norm(&self, norm: &Norm, x: &Dual, head_dim: usize) -> Dual {
        let heads = x.value.dims()[1] / head_dim;
        let owners = Self(self.0.iter().flat_map(|row| row * heads..(row + 1) * heads).collect());
        let with_width = |x: &Dual, width: usize| x.map(|x| x.reshape([-1, width as i64]));
        with_width(&owners.norm(norm, &with_width(x, head_dim)), heads * head_dim)
    }

    fn mlp(&self, mlp: &Mlp, x: &Dual) -> Dual {
        let activate = |x: Dual| {
            let input = x.value.clone().autodiff().require_grad();
            let slopes = input.grad(&kernels::activate(input.clone(), mlp.activation).sum().backward());
            let slopes = slopes.expect("the sum depends on its input").without_autodiff();
            Dual { value: kernels::activate(x.value, mlp.activation), tangent: x.tangent * self.spread(slopes) }
        };
        let up = x.project(&mlp.up);
        let neurons = match mlp.gate.as_ref().map(|gate| activate(x.project(gate))) {
            Some(gate) => Dual {
                tangent: gate.tangent * self.spread(up.value.clone()) + up.tangent * self.spread(gate.value.clone()),
                value: gate.value * up.value,
            },
            None => activate(up),
        };
        neurons.project(&mlp.down)
    }
}

/// What the blocks of one pass share.
struct Layout {
    spans: Vec<Span>,
    moved: Range<usize>,
    /// For the values and for the tangents.
    rotations: Option<[Rotation; 2]>,
}

impl Layout {
    /// Attention up to its output projection.
    fn mix(&self, layer: &SelfAttention, x: &Dual, owners: &Owners) -> Dual {
        let mut parts: Vec<_> = layer.projections.iter().map(|projection| x.project(projection)).collect();
        if let [joined] = &parts[..] {
            let width = joined.value.dims()[1] / 3;
            parts = (0..3).map(|part| joined.map(|x| x.narrow(1, part * width, width))).collect();
        }
        for (part, norm) in parts.iter_mut().zip(&layer.head_norms) {
            *part = owners.head_norm(norm, part, layer.head_dim);
        }
        if let Some([values, tangents]) = &self.rotations {
            for part in &mut parts[..2] {
                *part = Dual { value: values.apply(part.value.clone()), tangent: tangents.apply(part.tangent.clone()) };
            }
        }
        let attention = layer.kernel(&self.spans, true);
        let values = std::array::from_fn(|part| parts[part].value.clone());
        let tangent =
            attention.tangent(&values, &std::array::from_fn(|part| parts[part].tangent.clone()), self.moved.clone());
        let [queries, keys, values] = values;
        Dual { value: attention.apply(queries, keys, values), tangent }
    }
}

impl Transformer {
    /// The derivative of a decoder's last final hidden state, as one token's embedding moves.
    ///
    /// `embeddings` `[sequences × length, width]` are those of sequences of one length, as at [`Site::Embeddings`].
    /// Each token `t` of `moved` in turn moves along row `t` of `directions` `[length, width]`. The result is
    /// `[sequences × moved, width]`.
    pub fn derivatives(
        &self,
        embeddings: Tensor<2>,
        directions: Tensor<2>,
        moved: Range<usize>,
    ) -> Result<Tensor<2>, Error> {
        let ([rows, _], [length, width]) = (embeddings.dims(), directions.dims());
        if !self.causal || moved.is_empty() || moved.end > length || rows % length != 0 || width != self.width() {
            return Err(Error::Pass(
                "derivatives need a decoder, whole sequences, and a direction for each token".into(),
            ));
        }
        let batch = Batch::new(&vec![vec![0; length]; rows / length])?;
        let value =
            self.forward(&batch, Pass::new().start_from(Site::Embeddings, embeddings).stop_at(Site::Residual(0)))?;
        // Nothing before a moved token changes, so its tangent has rows only from that token on.
        let places = || {
            batch.ranges().flat_map(|range| {
                moved.clone().flat_map(move |start| (start..length).map(move |token| (range.start, start, token)))
            })
        };
        let mut owners = Owners(places().map(|(first, _, token)| first + token).collect());
        let padded = Tensor::cat(vec![directions, Tensor::zeros([1, width], &self.device())], 0);
        let tangent =
            select_rows(padded, places().map(|(_, start, token)| if token == start { token } else { length }));
        let positions = [batch.positions(), places().map(|(.., token)| token).collect()];
        let layout = Layout {
            spans: vec![Span { queries: length, keys: length }; rows / length],
            moved: moved.clone(),
            rotations: self
                .rope
                .as_ref()
                .map(|rope| positions.map(|positions| rope.rotation([(positions, length)], &self.device()))),
        };
        let mut x = Dual { value, tangent };
        for (layer, block) in self.blocks.iter().enumerate() {
            let mut mixed = layout.mix(&block.attention, &owners.norm(&block.attention_norm, &x), &owners);
            if layer + 1 == self.layers() {
                // From here on, no other token bears on the last.
                let last: Vec<_> =
                    places().enumerate().filter(|(_, (.., token))| token + 1 == length).map(|(row, _)| row).collect();
                [x, mixed] = [x, mixed].map(|x| Dual {
                    value: batch.last(x.value),
                    tangent: select_rows(x.tangent, last.iter().copied()),
                });
                owners = Owners((0..last.len()).map(|row| row / moved.len()).collect());
            }
            x = mixed.project(&block.attention.output).plus(x);
            x = owners.mlp(&block.mlp, &owners.norm(&block.mlp_norm, &x)).plus(x);
        }
        Ok(self.final_norm.iter().fold(x, |x, norm| owners.norm(norm, &x)).tangent)
    }
}
