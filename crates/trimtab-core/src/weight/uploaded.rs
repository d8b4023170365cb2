//! A matrix on a GPU, in the type of its products, and split by rows so that each part fits a buffer.

use std::ops::Range;

use burn::tensor::{DType, Tensor};

use crate::host::{joined, select_rows};

#[derive(Debug, Clone)]
pub(super) struct Uploaded(pub(super) Vec<Tensor<2>>);

fn widened(tensor: Tensor<2>) -> Tensor<2> {
    tensor.cast(DType::F32)
}

impl Uploaded {
    /// Each part with its rows of the whole.
    fn parts(&self) -> impl Iterator<Item = (Range<usize>, Tensor<2>)> {
        self.0.iter().scan(0, |end, part| {
            let first = std::mem::replace(end, *end + part.dims()[0]);
            Some((first..*end, part.clone()))
        })
    }

    pub(super) fn narrow(&self, rows: Range<usize>) -> Self {
        let overlap = |(own, part): (Range<usize>, Tensor<2>)| {
            let (start, end) = (own.start.max(rows.start), own.end.min(rows.end));
            (start < end).then(|| part.narrow(0, start - own.start, end - start))
        };
        Self(self.parts().filter_map(overlap).collect())
    }

    pub(super) fn widened(&self) -> Tensor<2> {
        joined(self.0.iter().cloned().map(widened).collect(), 0)
    }

    pub(super) fn select(&self, rows: &[usize]) -> Tensor<2> {
        let (mut found, mut places, mut count) = (Vec::new(), vec![None; rows.len()], 0);
        for (own, part) in self.parts() {
            let mut chosen = Vec::new();
            for (place, row) in places.iter_mut().zip(rows).filter(|(_, row)| own.contains(row)) {
                *place = Some(count + chosen.len());
                chosen.push(row - own.start);
            }
            count += chosen.len();
            found.extend((!chosen.is_empty()).then(|| widened(select_rows(part, chosen))));
        }
        assert_eq!(count, rows.len(), "rows of the matrix");
        if found.len() == 1 {
            found.remove(0)
        } else {
            select_rows(Tensor::cat(found, 0), places.into_iter().flatten())
        }
    }

    /// `x selfᵀ + bias`. The sums are taken in f32, and then rounded to the type of the operands.
    pub(super) fn product(&self, x: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<2> {
        let multiply = |part: &Tensor<2>| {
            // Gradients are too small for f16.
            let part = if x.is_autodiff() && part.dtype() == DType::F16 { widened(part.clone()) } else { part.clone() };
            widened(x.clone().cast(part.dtype()).matmul(part.transpose()))
        };
        let product = joined(self.0.iter().map(multiply).collect(), 1);
        bias.into_iter().fold(product, |product, bias| product + bias.unsqueeze())
    }
}
