use burn::module::ParamId;
use serde::{Deserialize, Serialize};
use trimtab_core::checkpoint::Dtype;
use trimtab_models::{CausalLm, LoadOptions, Outline, Placement};

use crate::config::{at_least, pattern};
use crate::{Config, Error, Method};

/// The settings of unlearning a text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TextConfig {
    /// Default [`Method::Margin`].
    pub method: Method,
    /// Adam's learning rate. The margin method uses it only to mend the retain set. Default 2e-4.
    pub lr: f64,
    /// As [`Config::rho`]. Default 1.
    pub rho: f64,
    /// As [`Config::gamma`]. Default 2.
    pub gamma: f64,
    /// The most steps. Default `None`: 60 for each batch of up to four forget pieces.
    pub steps: Option<usize>,
    /// A regular expression that picks the tensors to train by their names in the checkpoint. Default `None`: each
    /// block's MLP output matrix, or in a mixture each expert's.
    pub train: Option<String>,
    /// The goal: the most recall on the forget set. Default 0.05.
    pub max_recall: f64,
    /// The goal: how many times its perplexity must rise. Default 3.
    pub min_forget_ratio: f64,
    /// The guard: how far perplexity on the retain set may rise, in percent. Default 25.
    pub max_retain_increase: f64,
    /// The guard: how far perplexity on the test prose may rise, in percent. Default 10.
    pub max_perplexity_increase: f64,
    /// As [`AuditConfig::relearn_steps`]. Default 5.
    pub relearn_steps: usize,
    /// The float type of the written checkpoint. Default [`Dtype::F32`], as small updates do not survive bf16.
    pub dtype: Dtype,
    /// The seed of the order of retain texts and anchors. Default 0.
    pub seed: u64,
}

impl Default for TextConfig {
    fn default() -> Self {
        Self {
            method: Method::Margin,
            lr: 2e-4,
            rho: 1.0,
            gamma: 2.0,
            steps: None,
            train: None,
            max_recall: 0.05,
            min_forget_ratio: 3.0,
            max_retain_increase: 25.0,
            max_perplexity_increase: 10.0,
            relearn_steps: AuditConfig::default().relearn_steps,
            dtype: Dtype::F32,
            seed: 0,
        }
    }
}

impl TextConfig {
    trimtab_core::setters!(
        method: Method,
        lr: f64,
        rho: f64,
        gamma: f64,
        steps: usize,
        train: String,
        max_recall: f64,
        min_forget_ratio: f64,
        max_retain_increase: f64,
        max_perplexity_increase: f64,
        relearn_steps: usize,
        dtype: Dtype,
        seed: u64,
    );

    /// Checks the settings that do not depend on the model.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        self.stepping(1).check()?;
        if !(0.0..=1.0).contains(&self.max_recall) {
            return Err(Error::setting("max_recall", "from 0 to 1", self.max_recall));
        }
        at_least("min_forget_ratio", self.min_forget_ratio, 1.0)?;
        at_least("max_retain_increase", self.max_retain_increase, 0.0)?;
        at_least("max_perplexity_increase", self.max_perplexity_increase, 0.0)
    }

    /// The settings of the steps, for a forget set of so many batches.
    pub(super) fn stepping(&self, batches: usize) -> Config {
        let Self { method, lr, rho, gamma, .. } = *self;
        let (steps, train) = (self.steps.unwrap_or(60 * batches), self.train.clone());
        Config { method, lr, rho, gamma, steps, train, ..Config::default() }
    }
}

/// The settings of an audit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditConfig {
    /// The steps of fine-tuning that test how easily the text comes back; 0 skips them. Default 5.
    pub relearn_steps: usize,
    /// The tensors that they train, as in [`TextConfig::train`].
    pub train: Option<String>,
    /// Recorded in the report. Nothing in an audit is random. Default 0.
    pub seed: u64,
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self { relearn_steps: 5, train: None, seed: 0 }
    }
}

impl AuditConfig {
    trimtab_core::setters!(relearn_steps: usize, train: String, seed: u64);

    /// Checks the settings that do not depend on the model.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        pattern(self.train.as_deref()).map(drop)
    }
}

/// Training holds at least a trained copy of each weight, its gradient, and Adam's two moments.
pub(super) const TRAINING_COPIES: usize = 4;

/// `options` for a model that will be trained: it is resident, with the memory set aside that gradients need.
/// [`Outline::require_memory`] says beforehand whether they can be met. Tensors that `train` picks are counted only once
/// the model is loaded.
pub fn load_options(options: LoadOptions, model: &Outline, train: Option<&str>) -> LoadOptions {
    let trained = if train.is_none() { model.layers * model.width * model.neurons } else { 0 };
    let reserve = options.reserve + 4 * (TRAINING_COPIES * trained) as u64 + model.gradient_bytes();
    options.placement(Placement::Resident).reserve(reserve)
}

/// The parameters that `train` picks: at least one, and no more than there is memory to train.
pub(super) fn selected(model: &CausalLm, train: Option<&str>) -> Result<Vec<ParamId>, Error> {
    let ids = matching(model, train)?;
    model.require_training_memory(&ids, TRAINING_COPIES)?;
    Ok(ids)
}

pub(super) fn matching(model: &CausalLm, train: Option<&str>) -> Result<Vec<ParamId>, Error> {
    let usual = model.body().mlp_outputs();
    let Some(pattern) = pattern(train)? else { return Ok(usual) };
    let ids: Vec<_> =
        model.tensor_names().into_iter().filter(|(_, name)| pattern.is_match(name)).map(|(id, _)| id).collect();
    if ids.is_empty() {
        let expected =
            format!("a match for the name of a weight, such as `{}`", model.tensor_name(usual[0]).unwrap_or_default());
        return Err(Error::setting("train", expected, format!("`{pattern}`")));
    }
    Ok(ids)
}
