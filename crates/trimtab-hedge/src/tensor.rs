//! Scores that are burn tensors, on any device and of any float type.

use burn::tensor::Tensor;
use rand::Rng;

use crate::{Error, Policy, Table};

fn rows(scores: &Tensor<2>) -> Vec<Vec<f64>> {
    let ([prompts, candidates], data) = (scores.dims(), scores.to_data());
    let mut values = data.iter::<f64>();
    (0..prompts).map(|_| values.by_ref().take(candidates).collect()).collect()
}

impl Policy {
    /// [`choose`](Self::choose) for each row of `scores`, which is `[prompts, candidates]`.
    ///
    /// # Errors
    /// There are no scores or too many, or one is not finite.
    pub fn choose_rows(&self, scores: &Tensor<2>, rng: &mut (impl Rng + ?Sized)) -> Result<Vec<usize>, Error> {
        let choose = |(row, scores): (usize, Vec<f64>)| {
            self.choose(&scores, rng).map_err(|error| Error::data(format!("row {row}"), error))
        };
        rows(scores).into_iter().enumerate().map(choose).collect()
    }
}

impl Table {
    /// A table from two tensors of shape `[prompts, candidates]`. A prompt's id is its row, from 0.
    ///
    /// # Errors
    /// The proxy scores and the true rewards are not as many, or one is out of range.
    pub fn from_tensors(proxy: &Tensor<2>, truth: &Tensor<2>) -> Result<Self, Error> {
        if proxy.dims() != truth.dims() {
            return Err(Error::setting(
                "the shape of truth",
                format!("{:?}", proxy.dims()),
                format!("{:?}", truth.dims()),
            ));
        }
        let pools = rows(proxy).into_iter().zip(rows(truth)).enumerate();
        let mut table = Self::from_prompts(pools.map(|(id, (proxy, truth))| (id, proxy, truth)))?;
        table.prompts.iter_mut().for_each(|prompt| prompt.named = false);
        Ok(table)
    }
}
