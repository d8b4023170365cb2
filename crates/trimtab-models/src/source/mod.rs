//! From a folder or a hub id to a checkpoint.

mod environment;
#[cfg(feature = "hub")]
mod hub;
mod place;
mod repository;

use trimtab_core::checkpoint::{Checkpoint, files, read_json, tokenizer_folder};
use trimtab_core::progress::Progress;

use crate::adapter::{self, AdapterConfig};
use crate::config::Config;
use crate::plan::{Plan, standard};
use crate::{Error, LoadOptions, Outline, Tokenizer};
use place::Place;
use serde_json::{Map, Value};

/// Opens a checkpoint of a supported architecture. It is [`Source::find`] and then [`Source::open`].
///
/// # Errors
/// The model cannot be found, or is of an unsupported kind.
pub fn open(model: &str, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
    Source::find(model, progress)?.open(progress)
}

/// A model whose config and tokenizer are at hand, and whose weights may still be on the hub. Whatever those two can
/// rule out is best refused here.
pub struct Source {
    /// What was asked for.
    named: Place,
    adapter: Option<AdapterConfig>,
    /// The checkpoint under an adapter, unless it is beside that.
    base: Option<Place>,
    outline: Outline,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Source").field(&self.named.folder).finish()
    }
}

impl Source {
    /// Finds a model and checks its config.
    ///
    /// `model` is a folder, or else a Hugging Face id, optionally pinned as `ID@REVISION`. Ids use the standard cache
    /// (`HF_HUB_CACHE`, `HF_HOME`). With the `hub` feature, what the cache lacks is downloaded (`HF_ENDPOINT`,
    /// `HF_TOKEN`) unless `HF_HUB_OFFLINE` is set, and a cached copy serves when the hub cannot be reached.
    ///
    /// A LoRA adapter is a model too. Its base is the checkpoint beside it, or else the one that its config names.
    ///
    /// # Errors
    /// The model cannot be found, or is of an unsupported kind.
    pub fn find(model: &str, progress: &mut dyn Progress) -> Result<Self, Error> {
        let mut named = Place::find(model, progress)?;
        // An unsupported config is refused before anything else is fetched.
        if named.is_on_hub() && named.has(files::CONFIG) && !named.has(files::ADAPTER_CONFIG) {
            outline(&named.name, &named, None)?;
        }
        named.fetch_small_files(progress)?;
        let adapter = AdapterConfig::read(&named.folder, &named.name)?;
        let base = match &adapter {
            Some(adapter) if !named.has_model(progress)? => Some(find_base(&named, adapter, progress)?),
            _ => None,
        };
        let outline = outline(&named.name, base.as_ref().unwrap_or(&named), adapter.as_ref())?;
        Ok(Self { named, adapter, base, outline })
    }

    /// Where the whole checkpoint is.
    fn whole(&self) -> &Place {
        self.base.as_ref().unwrap_or(&self.named)
    }

    /// The model's kind and sizes.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Reads the tokenizer and its chat template.
    ///
    /// # Errors
    /// The tokenizer's files are missing, damaged or of an unsupported class.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::read(tokenizer_folder(&self.named.folder, &self.whole().folder), &read_config(self.whole())?)
    }

    /// Fails if the weights are still on the hub, and the config shows that the model could not run with these options.
    /// Weights that are at hand are checked as they are loaded, by their own sizes.
    ///
    /// # Errors
    /// The error says how much is needed, and how much there is.
    pub fn require_memory(&self, options: &LoadOptions) -> Result<(), Error> {
        if !self.whole().is_on_hub() {
            return Ok(());
        }
        // A tokenizer can take a tenth of a gigabyte, which counts against a limit.
        let _held = options.max_memory.and_then(|_| self.tokenizer().ok());
        self.outline.require_memory(options)
    }

    /// Downloads the weights if they are needed and the disk has room, and opens the checkpoint.
    ///
    /// # Errors
    /// The download fails, the disk lacks room, or the weights are damaged.
    pub fn open(self, progress: &mut dyn Progress) -> Result<Checkpoint, Error> {
        self.named.fetch_weights(self.base.is_none(), progress)?;
        self.base.iter().try_for_each(|base| base.fetch_weights(true, progress))?;
        let mut checkpoint = self.whole().named(Checkpoint::open_base(&self.whole().folder)?);
        if let Some(config) = &self.adapter {
            checkpoint = self.named.named(adapter::apply(&checkpoint, &self.named.folder, config)?);
        }
        Ok(standard(&checkpoint)?.0)
    }
}

fn read_config(place: &Place) -> Result<Map<String, Value>, Error> {
    Ok(read_json(&place.folder.join(files::CONFIG))?)
}

fn outline(name: &str, whole: &Place, adapter: Option<&AdapterConfig>) -> Result<Outline, Error> {
    let values = adapter.into_iter().fold(read_config(whole)?, |values, adapter| adapter.model_config(values));
    Ok(Plan::new(name, &Config::new(whole.folder.join(files::CONFIG), &values), None)?.outline)
}

fn find_base(adapter: &Place, config: &AdapterConfig, progress: &mut dyn Progress) -> Result<Place, Error> {
    let fault = |cause: String| {
        let path = adapter.folder.join(files::ADAPTER_CONFIG);
        Error::Config { path, key: "base_model_name_or_path".into(), cause }
    };
    let name =
        config.base.as_ref().ok_or_else(|| fault("must name the base, as no model is beside the adapter".into()))?;
    let mut base = Place::find(name, progress).map_err(|error| match error {
        Error::Unavailable { .. } => fault(format!("names no model at hand: {error}")),
        error => error,
    })?;
    base.fetch_small_files(progress)?;
    if base.has(files::ADAPTER_CONFIG) {
        return Err(fault(format!("must name a whole checkpoint, but `{name}` is an adapter too")));
    }
    Ok(base)
}
