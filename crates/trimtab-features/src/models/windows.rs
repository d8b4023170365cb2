//! Cutting texts into windows, and reading one block at their tokens.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};
use trimtab_core::data::TextSource;
use trimtab_core::host::{download, download_all};
use trimtab_core::progress::Progress;
use trimtab_models::{CausalLm, Job, Kind, MlpReadout, Outline, Sequence, Site, Transformer};

use crate::{Error, Sae};

const USUAL_WINDOW: usize = 128;

/// Where a model is read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Reading {
    /// The block, from 0. Default `None`: that of the autoencoders, or else the middle one.
    pub layer: Option<usize>,
    /// Texts are cut into windows of this many tokens, each run alone. Default `None`: 128, or the context if that is less.
    pub window: Option<usize>,
}

impl Reading {
    trimtab_core::setters!(layer: usize, window: usize);

    /// The layer and the window for a model, which the autoencoders must fit.
    pub(super) fn resolve(&self, model: &Outline, saes: &[Sae]) -> Result<(usize, usize), Error> {
        model.require(&[Kind::Decoder])?;
        let stated = saes.iter().find_map(|sae| Some((sae, sae.layer()?))).filter(|_| self.layer.is_none());
        let layer = self.layer.or(stated.map(|(_, layer)| layer)).unwrap_or(model.layers / 2);
        if layer >= model.layers {
            return Err(match stated {
                Some((sae, _)) => {
                    Error::data(sae.name(), format!("it is of layer {layer}, but the model has {}", model.layers))
                }
                None => Error::setting("layer", format!("from 0 to {}", model.layers - 1), layer),
            });
        }
        for sae in saes {
            if let Some(own) = sae.layer().filter(|&own| own != layer) {
                return Err(Error::data(sae.name(), format!("it is of layer {own}, but the run's is {layer}")));
            }
            if let Some(own) = Some(sae.directions().ncols()).filter(|&own| own != model.width) {
                return Err(Error::data(
                    sae.name(),
                    format!("its `d_in` is {own}, but the model's width is {}", model.width),
                ));
            }
        }
        let window = self.window.unwrap_or(USUAL_WINDOW.min(model.context));
        if !(2..=model.context).contains(&window) {
            return Err(Error::setting(
                "window",
                format!("from 2 to the model's context of {}", model.context),
                window,
            ));
        }
        Ok((layer, window))
    }
}

/// Consecutive tokens of one text. The first is an attention sink, whose huge activation is never measured or replaced.
/// The others are *counted*.
#[derive(Debug, Clone)]
pub(super) struct Window {
    pub(super) text: usize,
    pub(super) places: Range<usize>,
}

impl Window {
    pub(super) fn counted(&self) -> usize {
        self.places.len() - 1
    }
}

pub(super) struct Windows {
    /// Each text's tokens.
    pub(super) texts: Vec<Vec<u32>>,
    pub(super) all: Vec<Window>,
}

/// Some counted tokens at one block.
pub(super) struct Tokens<'a> {
    /// `[tokens, neurons]`, with no columns unless they were asked for.
    pub(super) neurons: ArrayView2<'a, f32>,
    pub(super) output: ArrayView2<'a, f32>,
    /// Each one's window, and its place in its text.
    pub(super) places: Vec<(usize, usize)>,
}

impl Windows {
    /// Whole windows, in order, until they have `most` counted tokens.
    pub(super) fn cut(
        model: &CausalLm,
        source: &(impl TextSource + ?Sized),
        size: usize,
        most: usize,
    ) -> Result<Self, Error> {
        let mut windows = Self { texts: Vec::new(), all: Vec::new() };
        let mut counted = 0;
        for (text, words) in source.texts().into_iter().enumerate() {
            let ids = model.tokenizer().encode(words)?;
            for start in (0..ids.len().saturating_sub(1)).step_by(size) {
                if counted >= most {
                    break;
                }
                let window = Window { text, places: start..ids.len().min(start + size) };
                model.body().check(text, &ids[window.places.clone()]).map_err(|error| error.located(source))?;
                counted += window.counted();
                windows.all.push(window);
            }
            windows.texts.push(ids);
            if counted >= most {
                break;
            }
        }
        if counted == 0 {
            return Err(Error::data(origin(source), "no text has a counted token, which is one after its first"));
        }
        Ok(windows)
    }

    pub(super) fn counted(&self) -> usize {
        self.all.iter().map(Window::counted).sum()
    }

    pub(super) fn ids(&self, window: &Window) -> &[u32] {
        &self.texts[window.text][window.places.clone()]
    }

    /// Hands `take` every counted token in order, some at a time. With a `readout`, their neurons come too.
    pub(super) fn read(
        &self,
        body: &Transformer,
        layer: usize,
        readout: Option<&MlpReadout>,
        (stage, progress): (&str, &mut dyn Progress),
        mut take: impl FnMut(Tokens),
    ) -> Result<(), Error> {
        let sequence =
            |(index, window): (usize, &Window)| Sequence::new(index, self.ids(window)).at(1..window.places.len());
        let site = if readout.is_some() { Site::MlpActivations(layer) } else { Site::MlpOutput(layer) };
        let job = Job::new(stage, self.all.len()).stop_at(site);
        body.run(self.all.iter().enumerate().map(sequence), job, progress, |states| {
            let places_of = |index: usize| self.all[index].places.clone().skip(1).map(move |place| (index, place));
            let places = states.items.iter().flat_map(|item| places_of(item.index)).collect();
            let hidden = states.in_order();
            match readout {
                Some(readout) => {
                    let both = download_all([&hidden, &readout.project(hidden.clone())])?;
                    take(Tokens { neurons: both[0].view(), output: both[1].view(), places });
                }
                None => {
                    let (output, none) = (download(&hidden)?, Array2::zeros((hidden.dims()[0], 0)));
                    take(Tokens { neurons: none.view(), output: output.view(), places });
                }
            }
            Ok(())
        })
    }
}

pub(super) fn origin(source: &(impl TextSource + ?Sized)) -> String {
    source.file().map_or("the texts".into(), |file| file.input.name.clone())
}
