//! Sums over the rows of a head, which take one tile into memory at a time.

use burn::tensor::Tensor;
use ndarray::{Array1, Array2, ArrayView1, Axis};

use super::Head;
use crate::host::{self, Matrix};
use crate::progress::{Progress, Step};
use crate::weight::Weight;
use crate::{Error, device, linalg};

impl Head {
    /// The mean of its rows.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn mean_row(&self) -> Result<Array1<f64>, Error> {
        let [vocabulary, _] = self.dims();
        Ok(Weight::weighted_rows(&[(&self.weight, Array1::ones(vocabulary).view())])?.remove(0) / vocabulary as f64)
    }

    /// The sum over its rows `w` of `(w - centre)(w - centre)ᵀ`.
    ///
    /// Tiles are multiplied in f32, and on the CPU summed in f64. Rows are centred first, since subtracting `n centre centreᵀ`
    /// afterwards would cancel most digits when the centre is long.
    ///
    /// # Errors
    /// Weights that are not in memory cannot be read, or the device fails.
    pub fn gram(&self, centre: Option<ArrayView1<f64>>, progress: &mut dyn Progress) -> Result<Array2<f64>, Error> {
        let [vocabulary, width] = self.dims();
        let centre = centre.map(|centre| centre.mapv(|value| value as f32).insert_axis(Axis(0)));
        let blocks = self.weight.row_blocks().map(|block| {
            let (first, rows) = block?;
            progress.update(Step::new("Decomposing", first, vocabulary))?;
            Ok::<_, Error>(rows)
        });
        if !device::is_cpu(&self.device()) {
            let centre = host::tensor(centre.unwrap_or_else(|| Array2::zeros((1, width))), &self.device());
            let mut sum = Tensor::zeros([width, width], &self.device());
            for rows in blocks {
                let rows = rows? - centre.clone();
                sum = sum + rows.clone().transpose().matmul(rows);
            }
            return Ok(host::download(&sum)?.view().mapv(f64::from));
        }
        let mut sum = Array2::zeros((width, width));
        for rows in blocks {
            let rows = Matrix::new(&rows?);
            let part = match &centre {
                Some(centre) => linalg::cross_product((&rows.view() - centre).view()),
                None => linalg::cross_product(rows.view()),
            };
            sum.zip_mut_with(&part, |sum, &part| *sum += f64::from(part));
        }
        Ok(sum)
    }
}
