//! The texts that fire a feature most, and the tokens that it promotes.

use std::ops::Range;
use std::time::Instant;

use ndarray::{ArrayView1, Axis};
use serde::{Deserialize, Serialize};
use trimtab_core::data::TextSource;
use trimtab_core::host::{self, download};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, Outline, Tokenizer};

use super::windows::{Reading, Windows};
use super::{neurons_of, other_model_warning};
use crate::{Coder, Error, Sae};

/// The tokens on either side of a peak.
const REACH: usize = 8;

/// The settings of [`show`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ShowConfig {
    /// The layer and the window.
    pub reading: Reading,
    /// The neurons or features to show, from 0. There must be one.
    pub feature: Vec<usize>,
    /// How many texts and tokens each gets. Default 10.
    pub top: usize,
}

impl Default for ShowConfig {
    fn default() -> Self {
        Self { reading: Reading::default(), feature: Vec::new(), top: 10 }
    }
}

impl ShowConfig {
    trimtab_core::setters!(reading: Reading, feature: &[usize], top: usize);

    /// Checks the settings and any autoencoder against a model, whose weights need not be loaded.
    ///
    /// # Errors
    /// A setting is out of range, or does not suit the model.
    pub fn check(&self, model: &Outline, sae: Option<&Sae>) -> Result<(), Error> {
        self.reading.resolve(model, sae.map(std::slice::from_ref).unwrap_or_default())?;
        if self.top == 0 {
            return Err(Error::setting("top", "at least 1", 0));
        }
        self.check_features(sae.map_or(model.neurons, Sae::width))
    }

    fn check_features(&self, width: usize) -> Result<(), Error> {
        let expected = format!("from 0 to {}", width - 1);
        match self.feature.iter().max() {
            None => Err(Error::setting("feature", expected, "not given")),
            Some(&highest) if highest >= width => Err(Error::setting("feature", expected, highest)),
            Some(_) => Ok(()),
        }
    }
}

/// One token near a peak.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shade {
    /// Its text.
    pub text: String,
    /// The feature's value there; 0 at the first token of a window.
    pub activation: f32,
}

/// Where a feature peaks in one text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Context {
    /// The text's place, from 0.
    pub item: usize,
    /// The token's place in the whole text, from 0.
    pub position: usize,
    /// The feature's value there.
    pub activation: f32,
    /// The 8 tokens before it.
    pub before: String,
    /// The token.
    pub token: String,
    /// The 8 tokens after it.
    pub after: String,
    /// All those, each with its value. Tokens that share a character are one, with the highest of their values.
    pub shades: Vec<Shade>,
}

/// What a feature adds to one token's logit, if every later block is ignored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effect {
    /// The token's id.
    pub id: u32,
    /// Its text.
    pub token: String,
    /// For each unit of the feature, up to the final norm's divisor.
    pub weight: f32,
}

/// One neuron or feature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Feature {
    /// Its number.
    pub feature: usize,
    /// The share of counted tokens at which it is above 0.
    pub density: f64,
    /// The texts with the highest peaks above 0, the highest first.
    pub contexts: Vec<Context>,
    /// The tokens that it raises most, the strongest first.
    pub promotes: Vec<Effect>,
    /// Those that it lowers most.
    pub suppresses: Vec<Effect>,
}

/// The result of [`show`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShowReport {
    /// The format is `trimtab.features-show/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The block, from 0.
    pub layer: usize,
    /// The counted tokens.
    pub tokens: usize,
    /// In the order that was asked.
    pub features: Vec<Feature>,
}

trimtab_core::impl_report!(ShowReport);

struct Peak {
    item: usize,
    position: usize,
    activation: f32,
    /// The places around it, and the values there.
    span: Range<usize>,
    values: Vec<f32>,
}

/// One feature's highest peaks so far.
#[derive(Default)]
struct Tracker {
    fired: usize,
    peaks: Vec<Peak>,
    /// The text that is being read, and the value at each of its tokens.
    item: usize,
    values: Vec<f32>,
}

impl Tracker {
    /// Texts come in order.
    fn add(&mut self, (item, length): (usize, usize), position: usize, value: f32, top: usize) {
        if item != self.item || self.values.is_empty() {
            self.end_text(top);
            self.item = item;
            self.values.resize(length, 0.0);
        }
        self.values[position] = value;
        self.fired += usize::from(value > 0.0);
    }

    fn end_text(&mut self, top: usize) {
        let highest = self.values.iter().copied().enumerate().min_by(|a, b| b.1.total_cmp(&a.1));
        if let Some((position, activation)) = highest.filter(|(_, activation)| *activation > 0.0) {
            let span = position.saturating_sub(REACH)..self.values.len().min(position + REACH + 1);
            let peak = Peak { item: self.item, position, activation, values: self.values[span.clone()].into(), span };
            self.peaks.insert(self.peaks.partition_point(|other| other.activation >= activation), peak);
            self.peaks.truncate(top);
        }
        self.values.clear();
    }
}

impl Peak {
    fn context(&self, ids: &[u32], tokenizer: &Tokenizer) -> Result<Context, Error> {
        let text = |places: Range<usize>| {
            tokenizer.decode_after(&ids[places.start.saturating_sub(REACH)..places.start], &ids[places])
        };
        let (mut shades, mut start, mut activation) = (Vec::new(), self.span.start, f32::NEG_INFINITY);
        for (place, &value) in self.span.clone().zip(&self.values) {
            activation = activation.max(value);
            let text = text(start..place + 1)?;
            if !text.ends_with(char::REPLACEMENT_CHARACTER) || place + 1 == self.span.end {
                shades.push(Shade { text, activation });
                (start, activation) = (place + 1, f32::NEG_INFINITY);
            }
        }
        let token = text(self.position..self.position + 1)?;
        Ok(Context {
            item: self.item,
            position: self.position,
            activation: self.activation,
            before: text(self.span.start..self.position)?,
            token: if token.is_empty() { tokenizer.token(ids[self.position])? } else { token },
            after: text(self.position + 1..self.span.end)?,
            shades,
        })
    }
}

/// The `top` tokens whose logit, times `sign`, is highest.
fn effects(logits: ArrayView1<f32>, sign: f32, top: usize, tokenizer: &Tokenizer) -> Result<Vec<Effect>, Error> {
    let mut ranked: Vec<_> = (0..).zip(logits.iter().copied()).collect();
    ranked.sort_by(|a, b| (sign * b.1).total_cmp(&(sign * a.1)));
    ranked.into_iter().take(top).map(|(id, weight)| Ok(Effect { id, token: tokenizer.token(id)?, weight })).collect()
}

/// Shows some features of `sae`, or without one some of the block's neurons.
///
/// # Errors
/// A setting or an autoencoder does not suit the model, the texts are too few, or memory runs short.
pub fn show(
    model: &CausalLm,
    source: &(impl TextSource + ?Sized),
    sae: Option<&Sae>,
    config: &ShowConfig,
    progress: &mut dyn Progress,
) -> Result<ShowReport, Error> {
    let started = Instant::now();
    config.check(model.outline(), sae)?;
    let (layer, window) = config.reading.resolve(model.outline(), sae.map(std::slice::from_ref).unwrap_or_default())?;
    let (readout, directions) = match sae {
        Some(sae) => (None, sae.directions().select(Axis(0), &config.feature)),
        None => {
            let readout = model.body().mlp_readout(layer)?;
            let directions = neurons_of(&readout, false)?.directions();
            // The blocks of a mixture may differ in size.
            config.check_features(directions.nrows())?;
            (Some(readout), directions.select(Axis(0), &config.feature))
        }
    };
    let windows = Windows::cut(model, source, window, usize::MAX)?;
    let mut trackers: Vec<_> = config.feature.iter().map(|_| Tracker::default()).collect();
    let mut is_finite = true;
    windows.read(model.body(), layer, readout.as_ref(), ("Reading the layer", progress), |tokens| {
        let codes = sae.map(|sae| sae.apply(tokens.output).codes);
        is_finite &= tokens.output.iter().all(|value| value.is_finite());
        for (token, &(window, position)) in tokens.places.iter().enumerate() {
            let item = windows.all[window].text;
            for (tracker, &feature) in trackers.iter_mut().zip(&config.feature) {
                let value =
                    codes.as_ref().map_or_else(|| tokens.neurons[[token, feature]], |codes| codes.get(token, feature));
                is_finite &= value.is_finite();
                tracker.add((item, windows.texts[item].len()), position, value, config.top);
            }
        }
    })?;
    if !is_finite {
        return Err(Error::NonFinite);
    }

    let (tokenizer, tokens) = (model.tokenizer(), windows.counted());
    let mut features = Vec::new();
    for ((mut tracker, &feature), direction) in trackers.into_iter().zip(&config.feature).zip(directions.rows()) {
        tracker.end_text(config.top);
        let direction = host::tensor(direction.to_owned().insert_axis(Axis(0)), &model.body().device());
        let logits = download(&model.direct_logits(direction)?)?;
        let contexts = tracker.peaks.iter().map(|peak| peak.context(&windows.texts[peak.item], tokenizer));
        features.push(Feature {
            feature,
            density: tracker.fired as f64 / tokens as f64,
            contexts: contexts.collect::<Result<_, _>>()?,
            promotes: effects(logits.view().row(0), 1.0, config.top, tokenizer)?,
            suppresses: effects(logits.view().row(0), -1.0, config.top, tokenizer)?,
        });
    }
    let inputs = [&source.inputs()[..], sae.map(Sae::inputs).unwrap_or_default()].concat();
    let mut settings =
        serde_json::json!(ShowConfig { reading: Reading::default().layer(layer).window(window), ..config.clone() });
    settings["sae"] = sae.map(Sae::name).into();
    let header = Header::new("trimtab.features-show/1", 0, started, model.checkpoint().provenance(&inputs, &settings));
    Ok(ShowReport {
        header: header.with_warnings(sae.and_then(|sae| other_model_warning(sae, model))),
        layer,
        tokens,
        features,
    })
}
