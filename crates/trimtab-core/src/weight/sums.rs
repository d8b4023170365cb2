//! Products of a weight with vectors. They are in f64 on the CPU, and in f32 on a GPU, whatever the type of its operands.

use burn::tensor::Tensor;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

use super::Weight;
use crate::host::{self, Matrix};
use crate::{Error, device};

impl Weight {
    fn upload(&self, values: ArrayView2<f64>) -> Tensor<2> {
        host::tensor(values.mapv(|value| value as f32), &self.device().without_autodiff())
    }

    /// Each row's product with each of `vectors` `[k, inputs]`: `[outputs, k]`.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn project(&self, vectors: ArrayView2<f64>) -> Result<Array2<f64>, Error> {
        if !device::is_cpu(&self.device()) {
            let vectors = self.upload(vectors.t());
            let products = self.row_blocks().map(|block| Ok(block?.1.matmul(vectors.clone())));
            return Ok(host::download(&Tensor::cat(products.collect::<Result<_, Error>>()?, 0))?
                .view()
                .mapv(f64::from));
        }
        let mut products = Vec::new();
        for block in self.row_blocks() {
            let rows = Matrix::new(&block?.1);
            let of_row = |index: usize| vectors.dot(&rows.view().row(index).mapv(f64::from)).to_vec();
            products.par_extend((0..rows.view().nrows()).into_par_iter().with_min_len(64).flat_map_iter(of_row));
        }
        Ok(Array2::from_shape_vec((self.dims()[0], vectors.nrows()), products).expect("a product for each pair"))
    }

    /// For each of some matrices on one device, the sum of its rows, each times its one of the weights that come with it.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn weighted_rows(matrices: &[(&Self, ArrayView1<f64>)]) -> Result<Vec<Array1<f64>>, Error> {
        if matrices.iter().all(|(matrix, _)| device::is_cpu(&matrix.device())) {
            return matrices.iter().map(|(matrix, weights)| matrix.weighted_rows_on_host(weights.view())).collect();
        }
        let sum = |(matrix, weights): &(&Self, ArrayView1<f64>)| {
            let weights = matrix.upload(weights.insert_axis(Axis(0)));
            matrix.row_blocks().try_fold(Tensor::zeros([1, matrix.dims()[1]], &weights.device()), |sum, block| {
                block.map(|(first, rows)| sum + weights.clone().narrow(1, first, rows.dims()[0]).matmul(rows))
            })
        };
        let sums = host::download_all(&matrices.iter().map(sum).collect::<Result<Vec<_>, _>>()?)?;
        Ok(sums.iter().map(|sum| sum.view().row(0).mapv(f64::from)).collect())
    }

    fn weighted_rows_on_host(&self, weights: ArrayView1<f64>) -> Result<Array1<f64>, Error> {
        let mut sum = Array1::zeros(self.dims()[1]);
        for block in self.row_blocks() {
            let (first, rows) = block?;
            for (index, row) in (first..).zip(Matrix::new(&rows).view().axis_iter(Axis(0))) {
                let weight = weights[index];
                sum.zip_mut_with(&row, |sum, &value| *sum += weight * f64::from(value));
            }
        }
        Ok(sum)
    }
}
