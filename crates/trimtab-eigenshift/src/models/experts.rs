use std::cell::RefCell;
use std::time::Instant;

use burn::tensor::Tensor;
use ndarray::Array2;
use serde::{Deserialize, Serialize};
use trimtab_core::data::TextFile;
use trimtab_core::host::download_all;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;
use trimtab_core::{device, memory::Budget};
use trimtab_models::{Batch, Hooks, Job, Sequence, Site, TextModel};

use super::{check_part, part_tokens};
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
///
/// # Errors
/// The file cannot be read, a label has too few texts, or the model cannot be run.
pub fn experts(model: &TextModel, data: &TextFile, progress: &mut dyn Progress) -> Result<ExpertsReport, Error> {
    let started = Instant::now();
    let (body, labels, origin) = (model.body(), data.binary_labels()?, data.input.name.as_str());
    check_labels(&labels, origin)?;
    if body.experts_per_token().is_some() {
        let cause = "this is a mixture of experts, whose blocks have no one row of neurons that could be scored";
        return Err(Error::data(model.checkpoint().name(), cause));
    }
    let most = MAX_VALUES / (body.layers() * (body.neurons() + body.width()));
    if labels.len() > most {
        return Err(Error::data(origin, format!("{} texts are over the limit of {most} for this model", labels.len())));
    }
    // Scoring a layer takes three more copies of its vectors, in f64.
    let per_text = body.layers() * (body.neurons() + body.width()) + 6 * body.width();
    let budget = Budget::new(&device::cpu(), body.max_memory().filter(|_| device::is_cpu(&body.device())));
    budget.require(4 * (labels.len() * per_text) as u64, || format!("the activations of the texts in {origin}"))?;

    let mut parts = Vec::new();
    for (text, words) in data.texts().into_iter().enumerate() {
        let encoded = model.tokenizer().encode_parts(words, part_tokens(body))?;
        let averaged: usize = encoded.iter().map(|ids| averaged_tokens(ids.len())).sum();
        for ids in encoded {
            check_part(body, &ids, origin)?;
            parts.push(Part { text, ids, weight: 1.0 / averaged as f32 });
        }
    }

    let empty = || {
        let maxima = Array2::from_elem((labels.len(), body.neurons()), f32::NEG_INFINITY);
        [maxima, Array2::zeros((labels.len(), body.width()))]
    };
    let mut gathered: Vec<_> = std::iter::repeat_with(empty).take(body.layers()).collect();
    let summaries = RefCell::new(Vec::new());
    let mut hooks = Hooks::new();
    for layer in 0..body.layers() {
        hooks = hooks.read(Site::MlpActivations(layer), summarize(&summaries, layer, Summary::Maxima));
        hooks = hooks.read(Site::Residual(layer + 1), summarize(&summaries, layer, Summary::Sums));
    }
    let sequences = parts.iter().enumerate().map(|(index, part)| Sequence::new(index, &part.ids[..]));
    body.run(sequences, Job::new("Reading texts", parts.len()).hooks(&mut hooks), progress, |_| {
        let summaries = summaries.take();
        for (found, rows) in summaries.iter().zip(download_all(summaries.iter().map(|found| &found.rows))?) {
            let [maxima, means] = &mut gathered[found.layer];
            for (part, row) in found.parts.iter().map(|&index| &parts[index]).zip(rows.view().rows()) {
                match found.kind {
                    Summary::Maxima => {
                        maxima.row_mut(part.text).zip_mut_with(&row, |top, &value| *top = top.max(value))
                    }
                    Summary::Sums => means.row_mut(part.text).scaled_add(part.weight, &row),
                }
            }
        }
        Ok::<_, Error>(())
    })?;

    let mut layers = Vec::new();
    for (layer, [neurons, vectors]) in gathered.into_iter().enumerate() {
        progress.update(Step::new("Scoring layers", layer, body.layers()))?;
        layers.push(layer_experts(layer, neurons.view(), vectors.view(), &labels)?);
    }
    let provenance = model
        .checkpoint()
        .provenance(std::slice::from_ref(&data.input), &serde_json::json!({ "max_tokens": part_tokens(body) }));
    Ok(ExpertsReport { header: Header::new("trimtab.eigenshift-experts/1", 0, started, provenance), layers })
}

/// As much of a text as is run at once.
struct Part {
    text: usize,
    ids: Vec<u32>,
    /// The weight of each of its tokens in the text's mean.
    weight: f32,
}

/// What is kept of a part's tokens.
#[derive(Clone, Copy)]
enum Summary {
    Maxima,
    /// Over its [`averaged_tokens`].
    Sums,
}

/// One row for each of some parts, still on the device.
struct Summarized {
    layer: usize,
    kind: Summary,
    parts: Vec<usize>,
    rows: Tensor<2>,
}

/// A hook that summarises each part.
fn summarize(summaries: &RefCell<Vec<Summarized>>, layer: usize, kind: Summary) -> impl FnMut(&Tensor<2>, &Batch) {
    move |activations, batch| {
        let last = |end: usize, count: usize| activations.clone().narrow(0, end - count, count);
        let rows = batch.ranges().map(|tokens| match kind {
            Summary::Maxima => last(tokens.end, tokens.len()).max_dim(0),
            Summary::Sums => last(tokens.end, averaged_tokens(tokens.len())).sum_dim(0),
        });
        let rows = Tensor::cat(rows.collect(), 0);
        summaries.borrow_mut().push(Summarized { layer, kind, parts: batch.indices().into(), rows });
    }
}

/// The first position has a huge norm, which would make the clusters sort texts by length. It counts only when alone.
fn averaged_tokens(tokens: usize) -> usize {
    tokens.saturating_sub(1).max(1)
}
