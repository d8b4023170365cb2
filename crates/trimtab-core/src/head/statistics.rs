//! Sums over the rows of a head, which take one tile into memory at a time.

use ndarray::{Array1, Array2, ArrayView1};

use super::Head;
use crate::progress::{Progress, Step};
use crate::{Error, linalg};

impl Head {
    /// The mean of its rows.
    pub fn mean_row(&self) -> Result<Array1<f64>, Error> {
        let [vocabulary, _] = self.dims();
        Ok(self.weight.weighted_rows(Array1::ones(vocabulary).view())? / vocabulary as f64)
    }

    /// The sum over its rows `w` of `(w - centre)(w - centre)ᵀ`.
    ///
    /// Tiles are multiplied in f32 and summed in f64. Rows are centred first, since subtracting `n centre centreᵀ`
    /// afterwards would cancel most digits when the centre is long.
    pub fn gram(&self, centre: Option<ArrayView1<f64>>, progress: &mut dyn Progress) -> Result<Array2<f64>, Error> {
        let [vocabulary, width] = self.dims();
        let centre = centre.map(|centre| centre.mapv(|value| value as f32));
        let mut sum = Array2::zeros((width, width));
        for block in self.weight.row_blocks() {
            let (first, rows) = block?;
            progress.update(Step::new("Decomposing", first, vocabulary))?;
            let part = match &centre {
                Some(centre) => linalg::cross_product((&rows.view() - centre).view()),
                None => linalg::cross_product(rows.view()),
            };
            sum.zip_mut_with(&part, |sum, &part| *sum += f64::from(part));
        }
        Ok(sum)
    }
}
