use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::data::TextSource;
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;

use crate::{CausalLm, Error, GenerateConfig, Generation, Hooks};

/// What a model wrote after some prompts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GenerateReport {
    /// The format is `trimtab.generate/1`.
    #[serde(flatten)]
    pub header: Header,
    /// In the order of the prompts.
    pub outputs: Vec<Output>,
}

trimtab_core::impl_report!(GenerateReport);

/// One prompt and its continuation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// The prompt, without any chat template.
    pub prompt: String,
    /// The new text and its tokens.
    #[serde(flatten)]
    pub generation: Generation,
}

/// Continues each prompt, as [`CausalLm::generate`] does, and records the model, the file and the settings.
///
/// # Errors
/// A prompt that leaves no room for its new tokens is refused before any is run.
pub fn generate(
    model: &CausalLm,
    source: &(impl TextSource + ?Sized),
    config: &GenerateConfig,
    hooks: &mut Hooks,
    progress: &mut dyn Progress,
) -> Result<GenerateReport, Error> {
    let started = Instant::now();
    let prompts = source.texts();
    let generations = model.generate(&prompts, config, hooks, progress).map_err(|error| error.located(source))?;
    let outputs = prompts.into_iter().zip(generations);
    let outputs = outputs.map(|(prompt, generation)| Output { prompt: prompt.into(), generation }).collect();
    let provenance = model.checkpoint().provenance(&source.inputs(), config);
    let header = Header::new("trimtab.generate/1", config.seed, started, provenance);
    Ok(GenerateReport { header: header.with_warnings(model.decoding_warning()), outputs })
}
