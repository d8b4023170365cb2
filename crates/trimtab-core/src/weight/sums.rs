//! Products of a weight with vectors, in f64.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

use super::Weight;
use crate::Error;

impl Weight {
    /// Each row's product with each of `vectors` `[k, inputs]`, in f64: `[outputs, k]`.
    pub fn project(&self, vectors: ArrayView2<f64>) -> Result<Array2<f64>, Error> {
        let mut products = Vec::new();
        for block in self.row_blocks() {
            let rows = block?.1;
            let of_row = |index: usize| vectors.dot(&rows.view().row(index).mapv(f64::from)).to_vec();
            products.par_extend((0..rows.view().nrows()).into_par_iter().with_min_len(64).flat_map_iter(of_row));
        }
        Ok(Array2::from_shape_vec((self.dims()[0], vectors.nrows()), products).expect("a product for each pair"))
    }

    /// The sum of its rows, each times its one of `weights`, in f64.
    pub fn weighted_rows(&self, weights: ArrayView1<f64>) -> Result<Array1<f64>, Error> {
        let mut sum = Array1::zeros(self.dims()[1]);
        for block in self.row_blocks() {
            let (first, rows) = block?;
            for (index, row) in (first..).zip(rows.view().axis_iter(Axis(0))) {
                let weight = weights[index];
                sum.zip_mut_with(&row, |sum, &value| *sum += weight * f64::from(value));
            }
        }
        Ok(sum)
    }
}
