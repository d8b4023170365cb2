//! The model's loss with a block's output replaced by what a coder rebuilds.

use std::cell::RefCell;

use ndarray::{Array2, s};
use trimtab_core::burn::tensor::Tensor;
use trimtab_core::host::{self, Matrix};
use trimtab_core::progress::Progress;
use trimtab_models::{Batch, CausalLm, Hooks, Job, Sequence, Site};

use super::windows::{Window, Windows};
use crate::{Coder, Error};

/// What takes the place of the block's output.
pub(super) enum Replacement<'a> {
    Nothing,
    Zeros,
    Rebuilt(&'a dyn Coder),
}

/// Under each replacement, the mean loss of predicting the first `tokens` counted tokens. The blocks before `layer` run
/// once for all of them.
pub(super) fn losses(
    model: &CausalLm,
    windows: &Windows,
    layer: usize,
    tokens: usize,
    replacements: &[Replacement],
    progress: &mut dyn Progress,
) -> Result<Vec<f64>, Error> {
    let mut counted = 0;
    let is_needed = |window: &&Window| {
        let before = counted;
        counted += window.counted();
        before < tokens
    };
    let used: Vec<_> = windows.all.iter().take_while(is_needed).collect();
    let sequence =
        |(index, window): (usize, &&Window)| Sequence::predicting(index, windows.ids(window), window.counted());

    let neurons = RefCell::new(None);
    let mut hooks = Hooks::new()
        .read(Site::MlpActivations(layer), |activations, _| *neurons.borrow_mut() = Some(Matrix::new(activations)))
        .replace(Site::MlpOutput(layer), |output, batch| {
            replaced(&neurons.take().expect("the neurons come before the output"), &output, batch, replacements)
        });
    let job = Job::new("Measuring the loss", used.len()).hooks(&mut hooks).variants(vec![layer; replacements.len()]);
    let (head, mut sums) = (model.head(), vec![0.0; replacements.len()]);
    model.body().run(used.iter().enumerate().map(sequence), job, progress, |states| {
        let predictions = states.predict(&head)?;
        for item in &states.items {
            sums[item.variant] -= predictions[item.places.clone()].iter().map(|one| one.log_probability).sum::<f64>();
        }
        Ok::<_, Error>(())
    })?;
    if !sums.iter().all(|sum| sum.is_finite()) {
        return Err(Error::NonFinite);
    }
    let counted: usize = used.iter().map(|window| window.counted()).sum();
    Ok(sums.into_iter().map(|sum| sum / counted as f64).collect())
}

/// A batch's output, with all but the first token of each window replaced as its variant says.
fn replaced(neurons: &Matrix, output: &Tensor<2>, batch: &Batch, replacements: &[Replacement]) -> Tensor<2> {
    let real = Matrix::new(output);
    let mut result: Array2<f32> = real.view().to_owned();
    for (rows, &variant) in batch.ranges().zip(batch.variants()).filter(|(rows, _)| rows.len() > 1) {
        let counted = s![rows.start + 1..rows.end, ..];
        match replacements[variant] {
            Replacement::Nothing => {}
            Replacement::Zeros => result.slice_mut(counted).fill(0.0),
            Replacement::Rebuilt(coder) => {
                let coded = coder.code(neurons.view().slice(counted), real.view().slice(counted));
                result.slice_mut(counted).assign(&coded.rebuilt);
            }
        }
    }
    host::tensor(result, &output.device())
}
