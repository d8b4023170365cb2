//! Sliding windows.

use crate::Error;
use crate::config::{Config, MAX_TOKENS};

const KEY: &str = "sliding_window";

/// The config's window. A null turns it off, and an absent key means `default`.
pub(super) fn size(config: &Config, default: Option<usize>) -> Result<Option<usize>, Error> {
    let is_on = config.get(KEY).is_some() || (default.is_some() && !config.is_null(KEY));
    is_on.then(|| config.integer(KEY, default, 1..=MAX_TOKENS)).transpose()
}

/// The same if `use_sliding_window` switches it on.
pub(super) fn if_used(config: &Config, default: Option<usize>) -> Result<Option<usize>, Error> {
    if config.flag("use_sliding_window", false)? { size(config, default) } else { Ok(None) }
}

/// The window of a decoder whose attention has none. `transformers` still cuts its cache to that length.
pub(super) fn stray(config: &Config) -> Result<Option<usize>, Error> {
    size(config, None)
}

/// Whether each layer has the window: as `layer_types` says, and without that key as `usually` does.
pub(super) fn layers_with(config: &Config, layers: usize, usually: impl Fn(usize) -> bool) -> Result<Vec<bool>, Error> {
    const KINDS: &str = "full_attention or sliding_attention for each layer";
    let has_window = |kind: &serde_json::Value| match kind.as_str()? {
        "full_attention" => Some(false),
        "sliding_attention" => Some(true),
        _ => None,
    };
    match config.list("layer_types", KINDS, has_window)? {
        Some(listed) if listed.len() == layers => Ok(listed),
        Some(_) => Err(config.fault("layer_types", &format!("a list of {KINDS}"))),
        None => Ok((0..layers).map(usually).collect()),
    }
}

/// Each layer's window, if the model has one.
pub(super) fn by_layer(
    config: &Config,
    layers: usize,
    window: Option<usize>,
    usually: impl Fn(usize) -> bool,
) -> Result<Vec<Option<usize>>, Error> {
    if window.is_none() {
        return Ok(vec![None; layers]);
    }
    Ok(layers_with(config, layers, usually)?.into_iter().map(|has| window.filter(|_| has)).collect())
}
