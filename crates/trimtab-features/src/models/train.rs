//! Training a small autoencoder for one block, and writing it as `sae-lens` does.

use std::time::Instant;

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::TextSource;
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, Outline};

use super::host_budget;
use super::windows::{Reading, Windows, origin};
use crate::sae::{CONFIG_FILE, WEIGHTS_FILE};
use crate::{Coder, Error, FitConfig, Measured, Measures, Point, Sae, fit};

/// The last of each so many windows is held out.
const HELD_OUT_EVERY: usize = 10;
const TOKENS_AT_ONCE: usize = 512;

/// The settings of [`train`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TrainConfig {
    /// The layer and the window.
    pub reading: Reading,
    /// The features. Default `None`: as many as the block has neurons.
    pub width: Option<usize>,
    /// The optimisation.
    pub fit: FitConfig,
    /// The first windows that have this many counted tokens are used, and their outputs held in memory. Default 262,144.
    pub tokens: usize,
    /// The goal: the least share of the held-out variance to explain. Default 0.3.
    pub min_explained: f64,
}

impl Default for TrainConfig {
    fn default() -> Self {
        Self {
            reading: Reading::default(),
            width: None,
            fit: FitConfig::default(),
            tokens: 262_144,
            min_explained: 0.3,
        }
    }
}

impl TrainConfig {
    trimtab_core::setters!(reading: Reading, width: usize, fit: FitConfig, tokens: usize, min_explained: f64);

    /// Checks the settings against a model, whose weights need not be loaded.
    ///
    /// # Errors
    /// A setting is out of range, or does not suit the model.
    pub fn check(&self, model: &Outline) -> Result<(), Error> {
        self.reading.resolve(model, &[])?;
        if self.min_explained.is_nan() || self.min_explained > 1.0 {
            return Err(Error::setting("min_explained", "at most 1", self.min_explained));
        }
        if self.tokens == 0 {
            return Err(Error::setting("tokens", "at least 1", 0));
        }
        self.fit.check(self.width.unwrap_or(model.neurons))
    }
}

/// Whether an autoencoder is worth keeping.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TrainStatus {
    /// It met the goal, and so can be written.
    Written,
    /// It explains too little, or training diverged.
    BelowGoal,
}

/// How training went. The figures are of the held-out tokens, and `None` if it diverged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrainReport {
    /// The format is `trimtab.features-train/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Whether it met the goal.
    pub status: TrainStatus,
    /// The block, from 0.
    pub layer: usize,
    /// The tokens that it was trained on.
    pub tokens: usize,
    /// Its features.
    pub width: usize,
    /// The most of them at one token.
    pub k: usize,
    /// The tokens of every tenth window.
    pub held_out_tokens: usize,
    /// As in [`Measured`].
    pub explained_variance: Option<f64>,
    /// Likewise.
    pub l0: Option<f64>,
    /// Likewise.
    pub alive: Option<f64>,
    /// The training loss at up to 100 steps.
    pub history: Vec<Point>,
}

trimtab_core::impl_report!(TrainReport, goal_met: |report| report.status == TrainStatus::Written);

/// The result of [`train`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Trained {
    /// `None` if training diverged.
    pub sae: Option<Sae>,
    /// How it went.
    pub report: TrainReport,
    held_out: Array2<f32>,
    source: Checkpoint,
    window: usize,
    min_explained: f64,
}

impl Trained {
    /// If the goal is met, writes the autoencoder for `sae-lens`, loads it again and measures that. The folder names the
    /// model only if that is from the hub, so it can be published.
    ///
    /// # Errors
    /// The destination may not be replaced, or a write fails. A missed goal is a status in the report.
    pub fn write(mut self, destination: &Destination) -> Result<TrainReport, Error> {
        let Some(sae) = self.sae.take().filter(|_| self.report.status == TrainStatus::Written) else {
            return Ok(self.report);
        };
        let (config, tensors) = sae.files(self.source.commit().map(|_| self.source.name()), self.window);
        let staged = self.source.stage_companion((CONFIG_FILE, &config), (WEIGHTS_FILE, &tensors), destination)?;
        drop((sae, tensors));
        self.sae = Some(Sae::load(staged.folder())?);
        self.measure()?;
        if self.report.status == TrainStatus::Written {
            staged.commit(&self.report)?;
        }
        Ok(self.report)
    }

    fn measure(&mut self) -> Result<(), Error> {
        let measured = match self.sae.as_ref().map(|sae| measured_on(&self.held_out, sae)).transpose() {
            Err(Error::NonFinite) => None,
            measured => measured?,
        };
        let report = &mut self.report;
        report.explained_variance = measured.map(|measured| measured.explained_variance);
        report.l0 = measured.map(|measured| measured.l0);
        report.alive = measured.map(|measured| measured.alive);
        let is_met = report.explained_variance.is_some_and(|explained| explained >= self.min_explained);
        report.status = if is_met { TrainStatus::Written } else { TrainStatus::BelowGoal };
        Ok(())
    }
}

fn measured_on(outputs: &Array2<f32>, sae: &Sae) -> Result<Measured, Error> {
    let mut measures = Measures::new(sae.width(), outputs.ncols());
    outputs.axis_chunks_iter(Axis(0), TOKENS_AT_ONCE).for_each(|some| measures.update(some, &sae.apply(some)));
    measures.result()
}

/// Trains a TopK autoencoder on a block's MLP output, and measures it on windows that it never saw.
///
/// ```no_run
/// use trimtab_features::trimtab_core::data::{Column, TextFile};
/// use trimtab_features::trimtab_models::{CausalLm, LoadOptions};
/// use trimtab_features::{Silent, TrainConfig, train};
///
/// let model = CausalLm::load("distilbert/distilgpt2", LoadOptions::default())?;
/// let corpus = TextFile::read("corpus.txt".as_ref(), Column::Text)?;
/// let trained = train(&model, &corpus, &TrainConfig::default(), &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A setting or an autoencoder does not suit the model, the texts are too few, or memory runs short.
pub fn train(
    model: &CausalLm,
    source: &(impl TextSource + ?Sized),
    config: &TrainConfig,
    progress: &mut dyn Progress,
) -> Result<Trained, Error> {
    let started = Instant::now();
    config.check(model.outline())?;
    let (layer, window) = config.reading.resolve(model.outline(), &[])?;
    let windows = Windows::cut(model, source, window, config.tokens)?;
    if windows.all.len() < HELD_OUT_EVERY {
        let advice = "give more text, raise the setting `tokens`, or lower the setting `window`";
        let cause = format!("training needs {HELD_OUT_EVERY} windows, but there are {}; {advice}", windows.all.len());
        return Err(Error::data(origin(source), cause));
    }
    let (body, width) = (model.body(), config.width.unwrap_or(model.outline().neurons));
    let needed = (4 * (windows.counted() * body.width()) as u64).saturating_add(config.fit.bytes(width, body.width()));
    host_budget(body).require(needed, || format!("training {width} features on {} tokens", windows.counted()))?;

    let side = |window: usize| usize::from(window % HELD_OUT_EVERY == HELD_OUT_EVERY - 1);
    let mut counts = [0; 2];
    windows.all.iter().enumerate().for_each(|(place, window)| counts[side(place)] += window.counted());
    let mut outputs = counts.map(|count| Array2::zeros((count, body.width())));
    let mut filled = [0; 2];
    windows.read(body, layer, None, ("Reading the layer", progress), |tokens| {
        for (output, &(window, _)) in tokens.output.rows().into_iter().zip(&tokens.places) {
            outputs[side(window)].row_mut(filled[side(window)]).assign(&output);
            filled[side(window)] += 1;
        }
    })?;
    let [training, held_out] = outputs;
    let (mut sae, history) = fit(training.view(), width, &config.fit, progress)?;
    sae.iter_mut().for_each(|sae| sae.layer = Some(layer));

    let settings =
        TrainConfig { reading: Reading::default().layer(layer).window(window), width: Some(width), ..config.clone() };
    let provenance = model.checkpoint().provenance(&source.inputs(), &settings);
    let report = TrainReport {
        header: Header::new("trimtab.features-train/1", config.fit.seed, started, provenance),
        status: TrainStatus::BelowGoal,
        layer,
        tokens: counts[0],
        width,
        k: config.fit.k,
        held_out_tokens: counts[1],
        explained_variance: None,
        l0: None,
        alive: None,
        history,
    };
    let mut trained = Trained {
        sae,
        report,
        held_out,
        source: model.checkpoint().clone(),
        window,
        min_explained: config.min_explained,
    };
    trained.measure()?;
    Ok(trained)
}
