use std::sync::Arc;

use burn::tensor::{IndexingUpdateOp, Tensor};
use ndarray::{Array2, Axis};

use super::{Kernel, apply, row};
use crate::host::{Matrix, indices};

/// Adds each row of `values` `[m, d]`, times its one of `weights` `[m, 1]`, to its one of the distinct `rows` of `sum`.
pub fn add_weighted_rows(sum: Tensor<2>, rows: &[usize], values: Tensor<2>, weights: Tensor<2>) -> Tensor<2> {
    assert!(values.dims() == [rows.len(), sum.dims()[1]] && weights.dims() == [rows.len(), 1], "a row for each place");
    apply(&AddWeightedRows(rows.into()), [sum, values, weights])
}

#[derive(Debug, Clone)]
pub(super) struct AddWeightedRows(pub(super) Arc<[usize]>);

impl Kernel<3> for AddWeightedRows {
    fn plain(&self, [sum, values, weights]: [Tensor<2>; 3]) -> Tensor<2> {
        let added = values * weights;
        let sum = if added.is_autodiff() && !sum.is_autodiff() { sum.autodiff() } else { sum };
        let rows = indices(self.0.iter().copied(), &sum.device());
        sum.select_assign(0, rows, added, IndexingUpdateOp::Add)
    }

    fn forward(&self, [mut sum, values, weights]: [Matrix; 3]) -> Matrix {
        let (values, sums) = (values.view(), sum.values_mut());
        for (index, (&place, weight)) in self.0.iter().zip(weights.view()).enumerate() {
            let sums = &mut sums[place * values.ncols()..][..values.ncols()];
            sums.iter_mut().zip(row(&values, index)).for_each(|(sum, value)| *sum += weight * value);
        }
        sum
    }

    fn backward(&self, [_, values, weights]: [Matrix; 3], gradient: Matrix, _: [bool; 3]) -> [Option<Matrix>; 3] {
        let own = gradient.view().select(Axis(0), &self.0);
        let of_weights =
            Array2::from_shape_fn((own.nrows(), 1), |(index, _)| own.row(index).dot(&values.view().row(index)));
        [Some(gradient), Some((own * weights.view()).into()), Some(of_weights.into())]
    }
}
