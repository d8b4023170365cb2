//! One scorecard for the neurons, the strongest few of them, each autoencoder, and the neurons of an untrained model.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::data::TextSource;
use trimtab_core::memory::release_freed;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, LoadOptions, MlpReadout, Outline, Transformer};

use super::losses::{Replacement, losses};
use super::windows::{Reading, Windows};
use super::{host_budget, neurons_of, other_model_warning};
use crate::{Coder, Error, Measured, Measures, Overlap, Probe, Probes, Sae, nearest_cosines};

/// A block whose removal costs less loss than this has none to recover.
const LEAST_LOSS: f64 = 0.001;

/// The settings of [`compare`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The layer and the window.
    pub reading: Reading,
    /// The neurons that `top_neurons` keeps at each token. Default 10.
    pub top_neurons: usize,
    /// Whether each neuron is measured by the length of what it writes. Default false.
    pub normalize: bool,
    /// The losses are measured on the first windows that have this many counted tokens, and with 0 not at all. Default 4,096.
    pub loss_tokens: usize,
    /// The seed of the control. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { reading: Reading::default(), top_neurons: 10, normalize: false, loss_tokens: 4096, seed: 0 }
    }
}

impl Config {
    trimtab_core::setters!(reading: Reading, top_neurons: usize, normalize: bool, loss_tokens: usize, seed: u64);

    /// Checks the settings and the autoencoders against a model, whose weights need not be loaded.
    ///
    /// # Errors
    /// A setting is out of range, or does not suit the model.
    pub fn check(&self, model: &Outline, saes: &[Sae]) -> Result<(), Error> {
        self.reading.resolve(model, saes)?;
        if !(1..=model.neurons).contains(&self.top_neurons) {
            return Err(Error::setting("top_neurons", format!("from 1 to {}", model.neurons), self.top_neurons));
        }
        Ok(())
    }
}

/// How one coder did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scorecard {
    /// `neurons`, `top_neurons`, an autoencoder's name, or `control`.
    pub name: String,
    /// Its features.
    pub width: usize,
    /// How sparse it is, and how well it rebuilds.
    #[serde(flatten)]
    pub measured: Measured,
    /// The model's loss with what it rebuilds in place of the block's output. The control has none.
    pub loss: Option<f64>,
    /// The share that it saves of the loss that zeros there would add; `None` if they add under 0.001.
    pub loss_recovered: Option<f64>,
    /// How well 1, 2 and 5 of its features tell the texts' labels.
    pub probes: Option<Vec<Probe>>,
    /// For an autoencoder, how near its features lie to neurons.
    pub overlap: Option<Overlap>,
}

/// The result of [`compare`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CompareReport {
    /// The format is `trimtab.features-compare/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The block, from 0.
    pub layer: usize,
    /// The counted tokens.
    pub tokens: usize,
    /// The texts without one.
    pub skipped: usize,
    /// The model's own loss, in nats a token.
    pub loss_clean: Option<f64>,
    /// That with zeros in place of the block's output.
    pub loss_zero: Option<f64>,
    /// Why there are no probes, if there are none.
    pub no_probes: Option<String>,
    /// The neurons, the strongest neurons, each autoencoder, and the control.
    pub coders: Vec<Scorecard>,
}

trimtab_core::impl_report!(CompareReport);

/// The texts, and where they are read.
struct Survey {
    windows: Windows,
    layer: usize,
    /// Each text's label, or `None` for one that takes no part in probes.
    labels: Vec<Option<bool>>,
}

impl Survey {
    /// Scores some coders from one pass.
    fn score(
        &self,
        (body, readout): (&Transformer, &MlpReadout),
        coders: &[(&str, &dyn Coder)],
        progress: (&str, &mut dyn Progress),
    ) -> Result<Vec<Scorecard>, Error> {
        let features: usize = coders.iter().map(|(_, coder)| coder.width()).sum();
        host_budget(body)
            .require(4 * (features * Probes::texts_kept(&self.labels)) as u64, || "probing this many texts".into())?;
        let start = |(_, coder): &(&str, &dyn Coder)| {
            (Measures::new(coder.width(), body.width()), Probes::new(&self.labels, coder.width()))
        };
        let mut sums: Vec<_> = coders.iter().map(start).collect();
        self.windows.read(body, self.layer, Some(readout), progress, |tokens| {
            let texts: Vec<_> = tokens.places.iter().map(|(window, _)| self.windows.all[*window].text).collect();
            for ((_, coder), (measures, probes)) in coders.iter().zip(&mut sums) {
                let coded = coder.code(tokens.neurons, tokens.output);
                measures.update(tokens.output, &coded);
                probes.iter_mut().for_each(|probes| probes.update(&coded.codes, &texts));
            }
        })?;
        let card = |((name, coder), (measures, probes)): (&(&str, &dyn Coder), (Measures, Option<Probes>))| {
            Ok(Scorecard {
                name: name.to_string(),
                width: coder.width(),
                measured: measures.result()?,
                loss: None,
                loss_recovered: None,
                probes: probes.map(|probes| probes.fit()).transpose()?,
                overlap: None,
            })
        };
        coders.iter().zip(sums).map(card).collect()
    }
}

/// The labels that probes can use, or why there are none.
fn labels_for(source: &(impl TextSource + ?Sized), windows: &Windows) -> Result<Vec<Option<bool>>, String> {
    let file = source.file().filter(|file| file.items.iter().any(|item| item.label.is_some()));
    let labels = file.ok_or("the texts have no labels")?.binary_labels().map_err(|error| error.to_string())?;
    let labels: Vec<_> =
        labels.into_iter().zip(&windows.texts).map(|(label, ids)| (ids.len() > 1).then_some(label)).collect();
    match Probes::texts_kept(&labels) {
        0 => Err("a label has fewer than 10 texts".into()),
        _ => Ok(labels),
    }
}

/// Scores a block's neurons and some autoencoders on the same texts. A file whose texts all have a label of 0 or 1 gets
/// probes too. The model is dropped before the untrained control is made.
///
/// ```no_run
/// use trimtab_features::trimtab_models::{CausalLm, LoadOptions};
/// use trimtab_features::{Config, Sae, Silent, compare};
///
/// let model = CausalLm::load("distilbert/distilgpt2", LoadOptions::default())?;
/// let texts = ["The river rises in the hills.", "Stir the flour into the butter."];
/// let report = compare(model, &texts, &[Sae::load("sae")?], &Config::default(), &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A setting or an autoencoder does not suit the model, the texts are too few, or memory runs short.
pub fn compare(
    model: CausalLm,
    source: &(impl TextSource + ?Sized),
    saes: &[Sae],
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<CompareReport, Error> {
    let started = Instant::now();
    config.check(model.outline(), saes)?;
    let (layer, window) = config.reading.resolve(model.outline(), saes)?;
    let windows = Windows::cut(&model, source, window, usize::MAX)?;
    let labels = labels_for(source, &windows);
    let survey = Survey { labels: labels.clone().unwrap_or_else(|_| vec![None; windows.texts.len()]), windows, layer };

    let readout = model.body().mlp_readout(layer)?;
    let neurons = neurons_of(&readout, config.normalize)?;
    let top = neurons.clone().top(config.top_neurons);
    let mut coders: Vec<(&str, &dyn Coder)> = vec![("neurons", &neurons), ("top_neurons", &top)];
    coders.extend(saes.iter().map(|sae| (sae.name(), sae as &dyn Coder)));
    let mut cards = survey.score((model.body(), &readout), &coders, ("Reading the layer", progress))?;
    let mut baselines = None;
    if config.loss_tokens > 0 {
        // The neurons rebuild the output itself, so their loss is the model's own.
        let rebuilt = coders[1..].iter().map(|(_, coder)| Replacement::Rebuilt(*coder));
        let replacements: Vec<_> = [Replacement::Zeros, Replacement::Nothing].into_iter().chain(rebuilt).collect();
        let losses = losses(&model, &survey.windows, layer, config.loss_tokens, &replacements, progress)?;
        let (zero, clean) = *baselines.insert((losses[0], losses[1]));
        for (card, &loss) in cards.iter_mut().zip(&losses[1..]) {
            card.loss = Some(loss);
            card.loss_recovered = (zero - clean >= LEAST_LOSS).then(|| (zero - loss) / (zero - clean));
        }
    }

    let mut warnings: Vec<_> = saes.iter().flat_map(|sae| other_model_warning(sae, &model)).collect();
    let checkpoint = model.checkpoint().clone();
    let mut options = LoadOptions::from(&model.body().device());
    options.max_memory = model.body().max_memory();
    drop((model, readout));
    release_freed();
    let control = Transformer::untrained(&checkpoint, layer + 1, config.seed, options)?;
    let readout = control.mlp_readout(layer)?;
    let untrained = neurons_of(&readout, config.normalize)?;
    cards.extend(survey.score((&control, &readout), &[("control", &untrained)], ("Reading the control", progress))?);

    for (sae, card) in saes.iter().zip(&mut cards[2..]) {
        let [real, chance] =
            [&neurons, &untrained].map(|neurons| nearest_cosines(sae.directions(), neurons.directions()));
        card.overlap = Some(Overlap::new(&real, &chance));
        if card.measured.explained_variance < 0.0 {
            warnings.push(format!(
                "{} has a negative explained variance, which suggests that it is of another model",
                sae.name()
            ));
        }
    }
    let inputs = [source.inputs(), saes.iter().flat_map(Sae::inputs).cloned().collect()].concat();
    let settings = json!(Config { reading: Reading::default().layer(layer).window(window), ..config.clone() });
    let header =
        Header::new("trimtab.features-compare/1", config.seed, started, checkpoint.provenance(&inputs, &settings));
    Ok(CompareReport {
        header: header.with_warnings(warnings),
        layer,
        tokens: survey.windows.counted(),
        skipped: survey.windows.texts.iter().filter(|ids| ids.len() < 2).count(),
        loss_clean: baselines.map(|(_, clean)| clean),
        loss_zero: baselines.map(|(zero, _)| zero),
        no_probes: labels.err(),
        coders: cards,
    })
}
