//! The margin method. A token's margin is its logit less the log-sum-exp of the others. With `g` the gradient of the
//! mean margin of some forget tokens:
//!
//! ```text
//! d = g (I - QᵀQ)        for each MLP's or expert's output matrix; d = g for any other weight
//! θ ← θ - d / (g·d)
//! ```
//!
//! The rows of `Q` span that matrix's inputs on the texts that are kept, so its outputs there hardly move. The step
//! lowers the mean margin by about 1. Unlike cross-entropy, a margin has a gradient where the model is certain.

use std::cell::RefCell;

use burn::module::{Module, ParamId};
use burn::tensor::Tensor;
use trimtab_core::host;
use trimtab_core::kernels::linear;
use trimtab_core::linalg::soft_basis;
use trimtab_core::ndarray::{Array2, Axis};
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{CausalLm, Hooks, Job, Sequence, Site};

use super::sets::{Piece, sample};
use super::texts::Pieces;
use crate::vector::{Vector, parameters};
use crate::{Error, Record};

/// The most kept tokens that `Q` spans. It is also held to half the inputs' width, so that a step has room.
const KEPT_TOKENS: usize = 2048;
/// The source's own recitals get at most this share of them.
const RECITALS_SHARE: f64 = 1.0 / 3.0;
/// Directions in which the kept inputs, of length 1, have a squared sum below this are left free.
const RIDGE: f64 = 0.01;

/// `Q` for each trained MLP output matrix.
pub(super) struct Shield(Vec<(ParamId, Tensor<2>)>);

impl Shield {
    pub(super) fn new(
        source: &CausalLm,
        trained: &[ParamId],
        pieces: &Pieces,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let body = source.body();
        let tokens = KEPT_TOKENS.min(body.neurons() / 2 / body.experts_per_token().unwrap_or(1));
        let for_recitals = if pieces.retain.is_some() { (RECITALS_SHARE * tokens as f64) as usize } else { tokens };
        let mut kept = sample(pieces.recitals.as_deref().unwrap_or_default(), for_recitals);
        let left = tokens - kept.iter().map(|piece| piece.ids.len()).sum::<usize>();
        kept.extend(sample(pieces.retain.as_deref().unwrap_or_default(), left));

        let shielded = body.mlp_output_sites().into_iter().filter(|(id, _)| trained.contains(id) && !kept.is_empty());
        let (ids, sites): (Vec<_>, Vec<_>) = shielded.unzip();
        let mut bases = Vec::new();
        for (id, inputs) in ids.into_iter().zip(mlp_inputs(source, &sites, &kept, progress)?) {
            progress.update(Step::new("Shielding", bases.len(), sites.len()))?;
            // An expert may get no kept token, or more than its share.
            let Some(inputs) = inputs else { continue };
            let count = inputs.nrows().min(inputs.ncols().div_ceil(2));
            let mut rows = inputs.select(Axis(0), &Vec::from_iter((0..count).map(|row| row * inputs.nrows() / count)));
            for mut row in rows.rows_mut() {
                let length = row.dot(&row).sqrt().max(f32::MIN_POSITIVE);
                row /= length;
            }
            bases.push((id, host::tensor(soft_basis(rows, RIDGE)?, &body.device())));
        }
        Ok(Self(bases))
    }

    /// The model after one step, given the mean margin and its gradient; or `None` if anything is not finite.
    pub(super) fn step(&self, model: &CausalLm, (margin, gradient): (f64, Vector)) -> Option<(CausalLm, Record)> {
        let mut direction = gradient.clone();
        for (place, (id, ..)) in parameters(model).into_iter().enumerate() {
            if let Some((_, basis)) = self.0.iter().find(|(shielded, _)| *shielded == id) {
                direction.map_part(place, |part| {
                    let matrix = part.reshape([-1, basis.dims()[1] as i64]);
                    let along = linear(linear(matrix.clone(), basis.clone(), None), basis.clone().transpose(), None);
                    (matrix - along).reshape([1, -1])
                });
            }
        }
        let slope = gradient.dot(&direction);
        let weights = direction.scaled(-1.0 / slope).plus(Vector::weights(model));
        let record =
            Record { forget_loss: Some(margin), forget_gradient_norm: Some(slope.sqrt()), ..Record::default() };
        [margin, slope.sqrt(), weights.dot(&weights)]
            .iter()
            .all(|value| value.is_finite())
            .then(|| (weights.into_model(model), record))
    }
}

/// The activations at each of some rising `sites`, for each position that predicts a token and reaches the site.
fn mlp_inputs(
    source: &CausalLm,
    sites: &[Site],
    pieces: &[Piece],
    progress: &mut dyn Progress,
) -> Result<Vec<Option<Array2<f32>>>, Error> {
    let source = source.valid();
    let mut inputs = vec![None; sites.len()];
    let stop = match sites.last() {
        None => return Ok(inputs),
        Some(&Site::ExpertActivations(block, _)) => Site::MlpOutput(block),
        Some(&last) => last,
    };
    let waiting = &RefCell::new(Vec::new());
    let mut hooks = sites.iter().enumerate().fold(Hooks::new(), |hooks, (place, &site)| {
        hooks.read(site, move |x, _| waiting.borrow_mut().push((place, x.clone())))
    });
    let sequences =
        pieces.iter().enumerate().map(|(index, piece)| Sequence::new(index, &piece.ids[..piece.ids.len() - 1]));
    let job = Job::new("Shielding", pieces.len()).hooks(&mut hooks).stop_at(stop);
    source.body().run(sequences, job, progress, |_| {
        let (places, tensors): (Vec<_>, Vec<_>) = waiting.take().into_iter().unzip();
        for (place, rows) in places.into_iter().zip(host::download_all(&tensors)?) {
            let all = inputs[place].get_or_insert_with(|| Array2::zeros((0, rows.view().ncols())));
            all.append(Axis(0), rows.view()).expect("a site has one width");
        }
        Ok::<_, Error>(())
    })?;
    Ok(inputs)
}
