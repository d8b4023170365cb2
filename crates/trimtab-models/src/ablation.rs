//! Taking a direction `u` out of all that writes to the residual stream.
//!
//! A matrix `W` with a bias `b` becomes `W - t (vᵀW) / (t·v)`, and the same for `b`, so that `v` reads 0 from its output.
//! Most write straight to the stream, and then `t = v = u`. Behind a post-norm with gain `g`, the write is free of `u`
//! exactly when `v = g ⊙ u` reads 0.

use burn::tensor::Tensor;
use trimtab_core::host::{self, download_all};
use trimtab_core::ndarray::{Array1, ArrayView1, Axis};
use trimtab_core::weight::{LowRank, Weight};

use crate::layers::{Block, Writer};
use crate::{CausalLm, Error};

/// `t = u / g` would move the write along `u` alone, but grows without bound where a gain is near 0. This share of the
/// median squared gain damps those coordinates.
const GAIN_RIDGE: f64 = 0.1;

/// The edit of one writer.
struct Removal {
    /// `v`.
    reader: Array1<f64>,
    /// `-t / (t·v)`.
    step: Array1<f64>,
}

impl Removal {
    /// `None` if the gain is 0 wherever `unit` is not, so that nothing is written along it.
    fn new(unit: ArrayView1<f64>, gain: Option<Array1<f64>>) -> Option<Self> {
        let Some(gain) = gain else { return Some(Self { reader: unit.to_owned(), step: -&unit }) };
        let (reader, squares) = (&gain * &unit, gain.pow2());
        let lower_median = *squares.to_vec().select_nth_unstable_by((gain.len() - 1) / 2, f64::total_cmp).1;
        let mut step = reader.clone();
        step.zip_mut_with(&squares, |step, &square| {
            *step = if square > 0.0 { *step / (square + GAIN_RIDGE * lower_median) } else { 0.0 };
        });
        let along = step.dot(&reader);
        (along > 0.0).then(|| Self { step: step / -along, reader })
    }
}

/// The change `left rightᵀ`.
fn rank_one(left: &Array1<f64>, right: &Array1<f64>) -> LowRank {
    let narrowed = |values: &Array1<f64>, axis| values.mapv(|value| value as f32).insert_axis(Axis(axis));
    LowRank::new(narrowed(left, 1), narrowed(right, 0))
}

/// Each vector that is there in f64, with one download.
fn on_host(vectors: Vec<Option<Tensor<1>>>) -> Result<Vec<Option<Array1<f64>>>, Error> {
    let rows: Vec<Tensor<2>> = vectors.iter().flatten().map(|vector| vector.clone().unsqueeze()).collect();
    let mut rows = download_all(&rows)?.into_iter().map(|row| row.view().row(0).mapv(f64::from));
    Ok(vectors.into_iter().map(|vector| vector.and_then(|_| rows.next())).collect())
}

fn remove_from(writers: Vec<Writer>, unit: ArrayView1<f64>) -> Result<(), Error> {
    let gains = on_host(writers.iter().map(|writer| writer.norm.map(|norm| norm.gain())).collect())?;
    let removals =
        writers.into_iter().zip(gains).flat_map(|(writer, gain)| Some((writer.linear, Removal::new(unit, gain)?)));
    let removals: Vec<_> = removals.collect();
    let biases = on_host(removals.iter().map(|(linear, _)| linear.bias.as_ref().map(|bias| bias.val())).collect())?;
    let readings: Vec<_> = removals.iter().map(|(linear, removal)| (&linear.weight, removal.reader.view())).collect();
    let readings = Weight::weighted_rows(&readings)?;
    for (((linear, Removal { reader, step }), reading), bias) in removals.into_iter().zip(readings).zip(biases) {
        linear.weight = linear.weight.clone().with_change(rank_one(&step, &reading));
        linear.bias = linear.bias.take().zip(bias).map(|(param, bias)| {
            let new = (&bias + &step * reader.dot(&bias)).mapv(|value| value as f32).insert_axis(Axis(0));
            param.map(|old| {
                host::tensor(new, &old.device()).reshape(old.dims()).detach().set_require_grad(old.is_require_grad())
            })
        });
    }
    Ok(())
}

impl CausalLm {
    /// This model with a direction taken out of everything that writes to the residual stream: the token and position
    /// embeddings, and the weights and biases of the output projections of each block's attention, MLP and experts. A
    /// tied head is untied, and is not edited.
    ///
    /// Behind [post-norms](crate::Transformer::has_post_norms) the stream is free of the direction too, but the norm
    /// rescales what is left. The result then differs from that of hooks which project the direction out.
    ///
    /// # Errors
    /// `unit` must be of length 1, and as wide as the stream.
    pub fn without_direction(&self, unit: ArrayView1<f64>) -> Result<Self, Error> {
        if unit.len() != self.body.width() || (unit.dot(&unit) - 1.0).abs() > 1e-4 {
            return Err(Error::Pass("the direction must be of length 1, and as wide as the stream".into()));
        }
        let mut edited = self.untied();
        let body = &mut edited.body;
        for table in [&mut body.tokens].into_iter().chain(&mut body.positions) {
            let along = table.project(unit.insert_axis(Axis(0)))?.remove_axis(Axis(1));
            *table = table.clone().with_change(rank_one(&along, &-&unit));
        }
        remove_from(body.blocks.iter_mut().flat_map(Block::writers).collect(), unit)?;
        Ok(edited)
    }
}

#[cfg(test)]
mod tests {
    use trimtab_core::ndarray::array;

    use super::Removal;

    #[test]
    fn behind_a_norm_the_step_is_damped_by_the_lower_median_and_skips_gains_of_zero() {
        let unit = array![0.5, 0.5, 0.5, 0.5];
        let Removal { reader, step } = Removal::new(unit.view(), Some(array![0.0, 1.0, 2.0, -3.0])).unwrap();
        // The squares are 0, 1, 4 and 9, so the ridge is 0.1.
        let t = array![0.0, 0.5 / 1.1, 1.0 / 4.1, -1.5 / 9.1];
        assert_eq!(reader, array![0.0, 0.5, 1.0, -1.5]);
        trimtab_fixtures::assert_close(step, &t / -t.dot(&reader), 1e-12);
        assert!(Removal::new(array![1.0, 0.0].view(), Some(array![0.0, 2.0])).is_none());
    }
}
