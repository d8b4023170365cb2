//! Forward-mode derivatives of a decoder with respect to its token embeddings. burn has only reverse mode, which
//! would take one pass for each hidden unit.

use std::ops::Range;

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::kernels::{self, Activation, Rotation, Span};

use crate::layers::{Flow, Linear, Norm, SelfAttention};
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

    fn norm(&self, norm: &Norm, x: &Dual) -> Dual {
        let centred = x.map(|x| if norm.bias.is_some() { x.clone() - x.mean_dim(1) } else { x });
        let scale = (centred.value.clone().square().mean_dim(1) + norm.epsilon).sqrt().recip();
        let unit = self.spread(centred.value * scale.clone());
        let along = (unit.clone() * centred.tangent.clone()).mean_dim(1);
        let tangent = (centred.tangent - unit * along) * self.spread(scale) * norm.weight.val().unsqueeze();
        Dual { value: norm.forward(x.value.clone()), tangent }
    }
}

/// A pass over sequences of one length, in which each of some tokens moves in turn.
struct Tangents {
    batch: Batch,
    owners: Owners,
    moved: Range<usize>,
    /// For the values and for the tangents.
    rotations: Option<[Rotation; 2]>,
    /// In the last block, the rows of the tangent that are of a last token.
    last_rows: Option<Vec<usize>>,
}

impl Flow for Tangents {
    type Value = Dual;

    fn norm(&self, norm: &Norm, x: Dual) -> Dual {
        self.owners.norm(norm, &x)
    }

    fn head_norm(&self, norm: &Norm, x: Dual, head_dim: usize) -> Dual {
        let heads = x.value.dims()[1] / head_dim;
        let owners = Owners(self.owners.0.iter().flat_map(|row| row * heads..(row + 1) * heads).collect());
        let with_width = |x: &Dual, width: usize| x.map(|x| x.reshape([-1, width as i64]));
        with_width(&owners.norm(norm, &with_width(&x, head_dim)), heads * head_dim)
    }

    fn project(&self, linear: &Linear, x: Dual) -> Dual {
        Dual { value: linear.forward(x.value), tangent: linear.weight.product(x.tangent, None) }
    }

    fn columns(&self, x: &Dual, columns: Range<usize>) -> Dual {
        x.map(|x| x.narrow(1, columns.start, columns.len()))
    }

    fn add(&self, a: Dual, b: Dual) -> Dual {
        Dual { value: a.value + b.value, tangent: a.tangent + b.tangent }
    }

    fn activate(&self, activation: Activation, x: Dual, factor: Option<Dual>) -> Dual {
        let input = x.value.clone().autodiff().require_grad();
        let slopes = input.grad(&kernels::activate(input.clone(), activation).sum().backward());
        let slopes = slopes.expect("the sum depends on its input").without_autodiff();
        let value = kernels::activate(x.value, activation);
        let Some(factor) = factor else { return Dual { value, tangent: x.tangent * self.owners.spread(slopes) } };
        let of_gate = x.tangent * self.owners.spread(slopes * factor.value.clone());
        Dual { tangent: of_gate + factor.tangent * self.owners.spread(value.clone()), value: value * factor.value }
    }

    fn attend(&mut self, attention: &SelfAttention, mut parts: [Dual; 3]) -> Dual {
        if let Some([values, tangents]) = &self.rotations {
            for part in &mut parts[..2] {
                *part = Dual { value: values.apply(part.value.clone()), tangent: tangents.apply(part.tangent.clone()) };
            }
        }
        let spans: Vec<_> = self.batch.lengths().iter().map(|&length| Span { queries: length, keys: length }).collect();
        let (attention, values) = (attention.kernel(&spans, true), parts.each_ref().map(|part| part.value.clone()));
        let tangent = attention.tangent(&values, &parts.map(|part| part.tangent), self.moved.clone());
        let [queries, keys, values] = values;
        Dual { value: attention.apply(queries, keys, values), tangent }
    }

    fn narrow(&mut self, x: Dual) -> Dual {
        let Some(rows) = self.last_rows.take() else { return x };
        self.owners = Owners((0..rows.len()).map(|row| row / self.moved.len()).collect());
        Dual { value: self.batch.last(x.value), tangent: select_rows(x.tangent, rows) }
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
        let padded = Tensor::cat(vec![directions, Tensor::zeros([1, width], &self.device())], 0);
        let tangent =
            select_rows(padded, places().map(|(_, start, token)| if token == start { token } else { length }));
        let positions = [batch.positions(), places().map(|(.., token)| token).collect()];
        let rotation =
            |rope: &crate::rope::Rope| positions.map(|positions| rope.rotation([(positions, length)], &self.device()));
        let last_rows = places().enumerate().filter(|(_, (.., token))| token + 1 == length).map(|(row, _)| row);
        let mut last_rows = Some(last_rows.collect());
        let rotations = self.rope.as_ref().map(rotation);
        let mut flow = Tangents { batch: batch.clone(), owners, moved: moved.clone(), rotations, last_rows: None };
        let mut x = Dual { value, tangent };
        for (layer, block) in self.blocks.iter().enumerate() {
            flow.last_rows = last_rows.take_if(|_| layer + 1 == self.layers());
            let Ok(next) = block.forward(&mut flow, x) else { unreachable!("nothing stops this pass") };
            x = next;
        }
        Ok(self.final_norm.iter().fold(x, |x, norm| flow.norm(norm, x)).tangent)
    }

    /// [`derivatives`](Self::derivatives) for any number of `sequences`, in passes of a size that fits. `embeddings` gives
    /// those of some sequences. `take` gets some sequences, some of the moved tokens, and their derivatives.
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
