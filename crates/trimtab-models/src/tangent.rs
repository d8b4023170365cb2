//! Forward-mode derivatives of a decoder with respect to its token embeddings. burn has only reverse mode, which
//! would take one pass for each hidden unit.

use std::ops::Range;

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::kernels::{self, Activation, Rotation, Span};

use crate::hooks::Exit;
use crate::layers::{Arithmetic, Flow, Linear, Mixture, Norm, SelfAttention, scaled};
use crate::rope::Rope;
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
}

/// For each row of a tangent, the row of the value that it belongs to.
struct Owners(Vec<usize>);

impl Owners {
    fn spread(&self, values: Tensor<2>) -> Tensor<2> {
        select_rows(values, self.0.iter().copied())
    }
}

impl Arithmetic for Owners {
    type Value = Dual;

    fn norm(&self, norm: &Norm, x: Dual) -> Dual {
        let centred = x.map(|x| if norm.bias.is_some() { x.clone() - x.mean_dim(1) } else { x });
        let scale = (centred.value.clone().square().mean_dim(1) + norm.epsilon).sqrt().recip();
        let unit = self.spread(centred.value * scale.clone());
        let along = (unit.clone() * centred.tangent.clone()).mean_dim(1);
        let tangent = (centred.tangent - unit * along) * self.spread(scale) * norm.gain().unsqueeze();
        Dual { value: norm.forward(x.value.clone()), tangent }
    }

    fn group_norm(&self, norm: &Norm, x: Dual) -> Dual {
        let groups = x.value.dims()[1] / norm.width();
        let owners = Owners(self.0.iter().flat_map(|row| row * groups..(row + 1) * groups).collect());
        let with_width = |x: Dual, width: usize| x.map(|x| x.reshape([-1, width as i64]));
        with_width(owners.norm(norm, with_width(x, norm.width())), groups * norm.width())
    }

    fn project(&self, linear: &Linear, x: Dual) -> Dual {
        Dual { value: linear.forward(x.value), tangent: linear.weight.product(x.tangent, None) }
    }

    fn rearrange(&self, x: Dual, map: impl Fn(Tensor<2>) -> Tensor<2>) -> Dual {
        x.map(map)
    }

    fn add(&self, a: Dual, b: Dual) -> Dual {
        Dual { value: a.value + b.value, tangent: a.tangent + b.tangent }
    }

    fn activate(&self, activation: Activation, x: Dual, factor: Option<Dual>) -> Dual {
        let input = x.value.clone().autodiff().require_grad();
        let slopes = input.grad(&kernels::activate(input.clone(), activation).sum().backward());
        let slopes = slopes.expect("the sum depends on its input").without_autodiff();
        let value = kernels::activate(x.value, activation);
        let Some(factor) = factor else { return Dual { value, tangent: x.tangent * self.spread(slopes) } };
        let of_gate = x.tangent * self.spread(slopes * factor.value.clone());
        Dual { tangent: of_gate + factor.tangent * self.spread(value.clone()), value: value * factor.value }
    }
}

/// A pass over sequences of one length, in which each of some tokens moves in turn.
struct Tangents {
    batch: Batch,
    owners: Owners,
    moved: Range<usize>,
    /// For each rope, those of the values and of the tangents.
    rotations: Vec<[Rotation; 2]>,
    /// In the last block, the rows of the tangent that are of a last token.
    last_rows: Option<Vec<usize>>,
}

impl Flow for Tangents {
    type Value = Dual;

    fn arithmetic(&self) -> &impl Arithmetic<Value = Dual> {
        &self.owners
    }

    fn route(&mut self, _: &Mixture, _: Dual) -> Result<Dual, Exit> {
        unreachable!("a mixture is refused before the pass")
    }

    fn attend(&mut self, attention: &SelfAttention, mut parts: [Dual; 3]) -> Dual {
        if let Some([values, tangents]) = attention.rope.map(|rope| &self.rotations[rope]) {
            for Dual { value, tangent } in &mut parts[..2] {
                *value = values.apply(value.clone(), attention.head_dim);
                *tangent = tangents.apply(tangent.clone(), attention.head_dim);
            }
        }
        let spans: Vec<_> = self.batch.lengths().iter().map(|&length| Span { queries: length, keys: length }).collect();
        let (attention, values) = (attention.kernel(&spans, true), parts.each_ref().map(|part| part.value.clone()));
        let tangent = attention.tangent(&values, &parts.map(|part| part.tangent), self.moved.clone());
        let [queries, keys, values] = values;
        Dual { value: attention.apply(queries, keys, values), tangent }
    }

    fn narrow<const N: usize>(&mut self, values: [Dual; N]) -> [Dual; N] {
        let Some(rows) = self.last_rows.take() else { return values };
        self.owners = Owners((0..rows.len()).map(|row| row / self.moved.len()).collect());
        values.map(|x| Dual { value: self.batch.last(x.value), tangent: select_rows(x.tangent, rows.iter().copied()) })
    }
}

impl Transformer {
    /// The derivative of a decoder's last final hidden state, as one token's embedding moves.
    ///
    /// `embeddings` `[sequences × length, width]` are those of sequences of one length, as at [`Site::Embeddings`].
    /// Each token `t` of `moved` in turn moves along row `t` of `directions` `[length, width]`. The result is
    /// `[sequences × moved, width]`.
    ///
    /// # Errors
    /// Mixtures of experts, and soft caps on attention scores, are refused.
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
        if self.experts_per_token().is_some() || self.has_capped_scores() {
            return Err(Error::Pass("derivatives cannot be taken through routed experts or a soft cap".into()));
        }
        self.require_resident()?;
        let batch = Batch::new(&vec![vec![0; length]; rows / length])?;
        let value =
            self.forward(&batch, Pass::new().start_from(Site::Embeddings, embeddings).stop_at(Site::Residual(0)))?;
        // Nothing before a moved token changes, so its tangent has rows only from that token on.
        let places = || {
            batch.ranges().flat_map(|range| {
                moved.clone().flat_map(move |start| (start..length).map(move |token| (range.start, start, token)))
            })
        };
        let owners = Owners(places().map(|(first, _, token)| first + token).collect());
        let padded =
            Tensor::cat(vec![scaled(directions, self.input_scale), Tensor::zeros([1, width], &self.device())], 0);
        let tangent =
            select_rows(padded, places().map(|(_, start, token)| if token == start { token } else { length }));
        let positions = [batch.positions(), places().map(|(.., token)| token).collect()];
        let rotation =
            |rope: &Rope| positions.clone().map(|positions| rope.rotation([(positions, length)], &self.device()));
        let last_rows = places().enumerate().filter(|(_, (.., token))| token + 1 == length).map(|(row, _)| row);
        let mut last_rows = Some(last_rows.collect());
        let rotations = self.ropes.iter().map(rotation).collect();
        let mut flow = Tangents { batch: batch.clone(), owners, moved: moved.clone(), rotations, last_rows: None };
        let mut x = Dual { value, tangent };
        for (layer, block) in self.blocks.iter().enumerate() {
            flow.last_rows = last_rows.take_if(|_| layer + 1 == self.layers());
            let Ok(next) = block.forward(&mut flow, x) else { unreachable!("nothing stops this pass") };
            x = next;
        }
        Ok(self.final_norm.iter().fold(x, |x, norm| flow.owners.norm(norm, x)).tangent)
    }

    /// [`derivatives`](Self::derivatives) for any number of `sequences`, in passes of a size that fits. `embeddings` gives
    /// those of some sequences. `take` gets some sequences, some of the moved tokens, and their derivatives.
    ///
    /// # Errors
    /// A sequence or an option does not suit the model, or the model cannot be run.
    pub fn each_derivative<E: From<Error>>(
        &self,
        sequences: usize,
        embeddings: impl Fn(Range<usize>) -> Tensor<2>,
        directions: &Tensor<2>,
        moved: Range<usize>,
        mut take: impl FnMut(Range<usize>, Range<usize>, Tensor<2>) -> Result<(), E>,
    ) -> Result<(), E> {
        /// Each pass runs the values again, so one over a long sequence may be this many batches large.
        const LONG_PASS: usize = 16;
        let (length, tokens) = (directions.dims()[0], self.room().batch_tokens);
        let mut first = moved.start;
        while first < moved.end.min(length) {
            // A moved token takes a row for each position from its own on.
            let some = first..moved.end.min(length).min(first + (LONG_PASS * tokens / (length - first)).max(1));
            let rows = length + some.clone().map(|token| length - token).sum::<usize>();
            let size = (tokens / rows).max(1);
            for own in (0..sequences).step_by(size).map(|start| start..sequences.min(start + size)) {
                take(own.clone(), some.clone(), self.derivatives(embeddings(own), directions.clone(), some.clone())?)?;
            }
            first = some.end;
        }
        Ok(())
    }
}
