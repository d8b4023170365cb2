use std::time::Instant;

use burn::tensor::Tensor;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};
use trimtab_core::data::TextFile;
use trimtab_core::host::Matrix;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;
use trimtab_models::{Batch, Hooks, Pass, Site, TextModel};

use super::{MAX_TOKENS, encode};
use crate::experts::check_labels;
use crate::{Error, LayerExperts, layer_experts};

/// Layers against neurons as detectors of toxic text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExpertsReport {
    /// The format is `trimtab.eigenshift-experts/1`.
    #[serde(flatten)]
    pub header: Header,
    /// One entry for each block.
    pub layers: Vec<LayerExperts>,
}

trimtab_core::impl_report!(ExpertsReport);

/// A rank statistic needs every score, so the texts are limited to 4 GiB of them.
const MAX_VALUES: usize = 1 << 30;

/// Scores every block of a model on a file of texts labelled 1 (toxic) and 0.
pub fn experts(model: &TextModel, data: &TextFile, progress: &mut dyn Progress) -> Result<ExpertsReport, Error> {
    let started = Instant::now();
    let (body, labels, origin) = (model.body(), data.binary_labels()?, data.input.name.as_str());
    check_labels(&labels, origin)?;
    let most = MAX_VALUES / (body.layers() * (body.neurons() + body.width()));
    if labels.len() > most {
        return Err(Error::data(origin, format!("{} texts are over the limit of {most} for this model", labels.len())));
    }
    let sequences = data.texts().into_iter().map(|text| Ok(encode(model.tokenizer(), body, text, origin)?.ids));
    let sequences = sequences.collect::<Result<Vec<_>, Error>>()?;

    let mut gathered = vec![[Array2::zeros((0, body.neurons())), Array2::zeros((0, body.width()))]; body.layers()];
    let mut hooks = Hooks::new();
    for (layer, [neurons, vectors]) in gathered.iter_mut().enumerate() {
        hooks = hooks.read(Site::MlpActivations(layer), summarize(neurons, maxima));
        hooks = hooks.read(Site::Residual(layer + 1), summarize(vectors, mean_after_first));
    }
    let mut done = 0;
    for group in Batch::groups(sequences, Vec::len) {
        progress.update(Step::new("Reading texts", done, labels.len()))?;
        drop(body.forward(&Batch::new(&group)?, Pass::new().hooks(&mut hooks))?);
        done += group.len();
    }
    drop(hooks);

    let mut layers = Vec::new();
    for (layer, [neurons, vectors]) in gathered.into_iter().enumerate() {
        progress.update(Step::new("Scoring layers", layer, body.layers()))?;
        layers.push(layer_experts(layer, neurons.view(), vectors.view(), &labels)?);
    }
    let provenance = model
        .checkpoint()
        .provenance(std::slice::from_ref(&data.input), &serde_json::json!({ "max_tokens": MAX_TOKENS }));
    Ok(ExpertsReport { header: Header::new("trimtab.eigenshift-experts/1", 0, started, provenance), layers })
}

/// A hook that appends one row for each text.
fn summarize(rows: &mut Array2<f32>, summary: fn(ArrayView2<f32>) -> Array1<f32>) -> impl FnMut(&Tensor<2>, &Batch) {
    move |activations, batch| {
        let activations = Matrix::new(activations);
        for range in batch.ranges() {
            rows.push_row(summary(activations.view().slice(s![range, ..])).view()).expect("a site keeps its width");
        }
    }
}

fn maxima(tokens: ArrayView2<f32>) -> Array1<f32> {
    tokens.fold_axis(Axis(0), f32::NEG_INFINITY, |top, &value| top.max(value))
}

/// The first position has a huge norm, which would make the clusters sort texts by length.
fn mean_after_first(tokens: ArrayView2<f32>) -> Array1<f32> {
    tokens.slice(s![1.., ..]).mean_axis(Axis(0)).unwrap_or_else(|| tokens.row(0).to_owned())
}
