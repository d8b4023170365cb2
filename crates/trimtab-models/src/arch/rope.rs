//! Rotary frequencies, from every spelling that `transformers` has written.

use std::f64::consts::TAU;

use crate::Error;
use crate::config::{Config, MAX_TOKENS};
use crate::layers::Rope;

impl Rope {
    pub(super) fn read(config: &Config, head_dim: usize, context: usize) -> Result<Self, Error> {
        // Version 4 writes `rope_theta` and `rope_scaling`; version 5 puts both into `rope_parameters`.
        let (old, new) = (config.section("rope_scaling")?, config.section("rope_parameters")?);
        let mut base = 10_000.0;
        for source in [new.as_ref(), Some(config), old.as_ref().or(new.as_ref())].into_iter().flatten() {
            source.require("partial_rotary_factor", 1.0)?;
            base = source.positive("rope_theta", Some(base))?;
        }
        // In f32 like `transformers`, since a last-bit difference grows with the position.
        let plain = (0..head_dim / 2).map(|i| (base as f32).powf((2 * i) as f32 / head_dim as f32).recip());
        let mut rope = Self { frequencies: plain.collect(), scale: 1.0, context };
        let Some(scaling) = old.or(new) else { return Ok(rope) };
        for by_layer in ["full_attention", "sliding_attention"] {
            scaling.require(by_layer, serde_json::Value::Null)?;
        }
        let key = if scaling.get("rope_type").is_some() { "rope_type" } else { "type" };
        let original =
            || scaling.size_or("original_max_position_embeddings", context, MAX_TOKENS).map(|size| size as f64);
        match scaling.text(key, Some("default"))? {
            // Dynamic scaling changes nothing within `max_position_embeddings`, and longer texts are refused.
            "default" | "dynamic" => {}
            "linear" => rope.slow_down(scaling.positive("factor", None)?, |_, _| 1.0),
            "llama3" => {
                let (low, high) =
                    (scaling.positive("low_freq_factor", None)?, scaling.positive("high_freq_factor", None)?);
                if high <= low {
                    return Err(scaling.fault("high_freq_factor", "above `low_freq_factor`"));
                }
                let original = original()?;
                rope.slow_down(scaling.positive("factor", None)?, |_, frequency| {
                    (high - original * frequency / TAU) / (high - low)
                });
            }
            "yarn" => rope.yarn(&scaling, base, original()?)?,
            _ => return Err(scaling.fault(key, "default, linear, dynamic, llama3 or yarn")),
        }
        Ok(rope)
    }

    /// Moves each frequency towards itself over `factor`, by a share that is clamped to `[0, 1]`.
    fn slow_down(&mut self, factor: f64, share: impl Fn(f64, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let plain = f64::from(*frequency);
            let share = share(pair as f64, plain).clamp(0.0, 1.0);
            *frequency = (plain * (1.0 - share + share / factor)) as f32;
        }
    }

    fn yarn(&mut self, scaling: &Config, base: f64, original: f64) -> Result<(), Error> {
        let factor = scaling.positive("factor", Some(self.context as f64 / original))?;
        let pairs = self.frequencies.len() as f64;
        let pair_with = |turns: f64| pairs * (original / (turns * TAU)).ln() / base.ln();
        let mut low = pair_with(scaling.positive("beta_fast", Some(32.0))?);
        let mut high = pair_with(scaling.positive("beta_slow", Some(1.0))?);
        if scaling.flag("truncate", true)? {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        self.slow_down(factor, |pair, _| (pair - low) / if high == low { 0.001 } else { high - low });

        let magnitude = |weight: f64| 1.0 + 0.1 * weight * factor.ln().max(0.0);
        let usual = match scaling.get("mscale").and(scaling.get("mscale_all_dim")) {
            Some(_) => {
                magnitude(scaling.positive("mscale", None)?) / magnitude(scaling.positive("mscale_all_dim", None)?)
            }
            None => magnitude(1.0),
        };
        self.scale = scaling.positive("attention_factor", Some(usual))? as f32;
        // Qwen's instructions for long texts add the scaling and leave `max_position_embeddings` as it is.
        self.context = self.context.max((original * factor) as usize).min(MAX_TOKENS);
        Ok(())
    }
}
