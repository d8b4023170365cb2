//! Rotary frequencies, from every spelling that `transformers` has written.

use std::f64::consts::TAU;

use crate::Error;
use crate::config::{Config, MAX_TOKENS};
use crate::rope::{Dynamic, Rope, frequencies};

const ORIGINAL_KEY: &str = "original_max_position_embeddings";
/// The settings of every kind of scaling, of which each kind reads its own.
const SCALING_KEYS: &str = "rope_type type rope_theta partial_rotary_factor factor original_max_position_embeddings \
    low_freq_factor high_freq_factor attention_factor beta_fast beta_slow mscale mscale_all_dim truncate finetuned";

impl Rope {
    pub(super) fn read(config: &Config, head_dim: usize, context: usize) -> Result<Self, Error> {
        // Version 4 writes `rope_theta` and `rope_scaling`; version 5 puts both into `rope_parameters`.
        let (old, new) = (config.section("rope_scaling")?, config.section("rope_parameters")?);
        old.iter().chain(&new).for_each(|section| section.without_effect(SCALING_KEYS));
        config.without_effect(ORIGINAL_KEY);
        // `rope_scaling` replaces all of `rope_parameters`, its base included.
        let scaling = old.or(new);
        let mut base = 10_000.0;
        for source in [config].into_iter().chain(&scaling) {
            source.require("partial_rotary_factor", 1.0)?;
            base = source.positive("rope_theta", Some(base))?;
        }
        let mut rope = Self { frequencies: frequencies(base, head_dim / 2), scale: 1.0, context, dynamic: None };
        let Some(scaling) = scaling else { return Ok(rope) };
        for by_layer in ["full_attention", "sliding_attention"] {
            scaling.require(by_layer, serde_json::Value::Null)?;
        }
        let key = if scaling.get("rope_type").is_some() { "rope_type" } else { "type" };
        let original = || {
            let source = if config.get(ORIGINAL_KEY).is_some() { config } else { &scaling };
            source.size_or(ORIGINAL_KEY, context, MAX_TOKENS).map(|size| size as f64)
        };
        match scaling.text(key, Some("default"))? {
            "default" => {}
            "dynamic" => {
                let factor = scaling.positive("factor", None)?;
                rope.dynamic = Some(Dynamic { base, factor, trained: context });
                rope.lengthen(context as f64 * factor);
            }
            "linear" => {
                let factor = scaling.positive("factor", None)?;
                rope.slow_down(factor, |_, _| 1.0);
                rope.lengthen(context as f64 * factor);
            }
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

    /// Scaling is there to allow longer texts, and is often added with `max_position_embeddings` left as it was.
    fn lengthen(&mut self, context: f64) {
        self.context = self.context.max(context as usize).min(MAX_TOKENS);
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
        self.lengthen(original * factor);
        Ok(())
    }
}
