use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{AdamConfig, ModuleOptimizer, SgdConfig};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::Error;

/// What a step minimises.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Method {
    /// The retain loss at the nearby weights where the forget loss is highest.
    #[default]
    Uam,
    /// The retain loss.
    Finetune,
    /// Minus the forget loss.
    Neggrad,
    /// The retain loss, minus `alpha` times the forget loss.
    NeggradPlus,
    /// `-(2/β) mean ln σ(-β (ln p - ln p_source))` over forget examples, plus `alpha` times the retain loss.
    Npo,
    /// For language models only: how far the forget tokens' logits stand above the rest. The steps take no optimizer,
    /// and are shaped to spare the texts that are kept.
    Margin,
}

/// The settings of [`train`](crate::train). The defaults suit a small classifier with [`sgd`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Default [`Method::Uam`].
    pub method: Method,
    /// The learning rate. Default 0.05.
    pub lr: f64,
    /// The most steps, over which `rho` falls to 0 along a cosine. Default 200.
    pub steps: usize,
    /// UAM: how far the weights are moved up the forget gradient `g`. It decides everything; see
    /// [`search_rho`](crate::search_rho). Default 1.
    pub rho: f64,
    /// UAM: how much of the step's part along `g` is taken out; 1 removes it, and 2 reflects it. Default 1.
    pub gamma: f64,
    /// UAM: the move is `rho g / |g|^power`; 1 or 2. Default 1.
    pub power: u8,
    /// The weight of the second term. Default `None`: 0.2 for NegGrad+, and 1 for NPO.
    pub alpha: Option<f64>,
    /// NPO: `β`. Default 0.1.
    pub beta: f64,
    /// A regular expression that picks the weights to train by their paths, such as `head.weight`. Default `None`:
    /// all that are not frozen.
    pub train: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            method: Method::Uam,
            lr: 0.05,
            steps: 200,
            rho: 1.0,
            gamma: 1.0,
            power: 1,
            alpha: None,
            beta: 0.1,
            train: None,
        }
    }
}

pub(crate) fn at_least(name: &'static str, value: f64, least: f64) -> Result<(), Error> {
    if value >= least && value.is_finite() {
        Ok(())
    } else {
        Err(Error::setting(name, format!("finite and at least {least}"), value))
    }
}

pub(crate) fn pattern(train: Option<&str>) -> Result<Option<Regex>, Error> {
    let compile = |text| {
        Regex::new(text).map_err(|error| Error::setting("train", "a regular expression", format!("not one: {error}")))
    };
    train.map(compile).transpose()
}

impl Config {
    trimtab_core::setters!(method: Method, lr: f64, steps: usize, rho: f64, gamma: f64, power: u8, alpha: f64, beta: f64, train: String);

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        for (name, value) in [("lr", self.lr), ("beta", self.beta), ("steps", self.steps as f64)] {
            if !(value > 0.0 && value.is_finite()) {
                return Err(Error::setting(name, "finite and above 0", value));
            }
        }
        for (name, value) in [("rho", self.rho), ("gamma", self.gamma), ("alpha", self.alpha.unwrap_or(0.0))] {
            at_least(name, value, 0.0)?;
        }
        if !matches!(self.power, 1 | 2) {
            return Err(Error::setting("power", "1 or 2", self.power));
        }
        pattern(self.train.as_deref()).map(drop)
    }
}

/// SGD with momentum 0.9 and weight decay 5e-4, as PyTorch runs it. burn's own default dampens the momentum.
pub fn sgd() -> ModuleOptimizer {
    let momentum = MomentumConfig::new().with_dampening(0.0);
    SgdConfig::new().with_momentum(Some(momentum)).with_weight_decay(Some(WeightDecayConfig::new(5e-4))).init()
}

/// Adam with PyTorch's defaults. burn's own has a larger epsilon, which slows small gradients.
pub fn adam() -> ModuleOptimizer {
    AdamConfig::new().with_epsilon(1e-8).init()
}
