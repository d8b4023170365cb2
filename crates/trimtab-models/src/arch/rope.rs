//! Rotary frequencies, from every spelling that `transformers` has written.

use std::f64::consts::TAU;

use crate::Error;
use crate::config::{Config, MAX_TOKENS};
use crate::rope::{Dynamic, Rope, frequencies};

const ORIGINAL_KEY: &str = "original_max_position_embeddings";
/// The settings of every kind of scaling, of which each kind reads its own.
const SCALING_KEYS: &str = "rope_type type rope_theta partial_rotary_factor factor original_max_position_embeddings \
    low_freq_factor high_freq_factor attention_factor beta_fast beta_slow mscale mscale_all_dim truncate finetuned \
    short_factor long_factor";

const LAYER_TYPES: [&str; 2] = ["full_attention", "sliding_attention"];
const SHARE_KEY: &str = "partial_rotary_factor";

/// Where a family keeps the settings of its rope outside `rope_parameters`, and their defaults.
#[derive(Clone, Copy)]
pub(super) struct RopeKeys {
    pub(super) base_key: &'static str,
    pub(super) base: f64,
    /// The share of a head that turns. `None` if the family turns all of it.
    pub(super) share: Option<(&'static str, f64)>,
    /// Whether the family's only kind of scaling is LongRoPE.
    pub(super) is_longrope: bool,
}

impl RopeKeys {
    pub(super) const fn with_base(base: f64) -> Self {
        Self { base_key: "rope_theta", base, share: None, is_longrope: false }
    }

    /// The pairs of coordinates that turn. `scaling` wins over `config`.
    fn pairs(self, config: &Config, scaling: Option<&Config>, head_dim: usize) -> Result<usize, Error> {
        let Some((own_key, usual)) = self.share else {
            [config].into_iter().chain(scaling).try_for_each(|source| source.require(SHARE_KEY, 1.0))?;
            let odd =
                || config.fault("head_dim", &format!("even for rotary positions (heads here are {head_dim} wide)"));
            return head_dim.is_multiple_of(2).then_some(head_dim / 2).ok_or_else(odd);
        };
        config.without_effect(own_key);
        let stated = scaling.filter(|scaling| scaling.get(SHARE_KEY).is_some());
        let (source, key) = stated.map_or((config, own_key), |scaling| (scaling, SHARE_KEY));
        match (source.positive(key, Some(usual))? * head_dim as f64) as usize {
            turned if (2..=head_dim).contains(&turned) && turned.is_multiple_of(2) => Ok(turned / 2),
            _ => {
                Err(source.fault(key, &format!("a share that turns an even number of a head's {head_dim} coordinates")))
            }
        }
    }
}

impl Rope {
    pub(super) fn read(config: &Config, keys: RopeKeys, head_dim: usize, context: usize) -> Result<Self, Error> {
        // Version 4 writes `rope_theta` and `rope_scaling`; version 5 puts both into `rope_parameters`.
        let (old, new) = (config.section("rope_scaling")?, config.section("rope_parameters")?);
        new.iter().for_each(|section| section.without_effect(SCALING_KEYS));
        // `rope_scaling` replaces all of `rope_parameters`, its base included.
        Self::scaled(config, old.or(new), keys, head_dim, context)
    }

    /// The ropes of the layers without a window and of those with one. `rope_scaling` is that of the first.
    pub(super) fn read_by_layer_type(
        config: &Config,
        keys: [RopeKeys; 2],
        head_dim: usize,
        context: usize,
    ) -> Result<Vec<Self>, Error> {
        let mut sections = [config.section("rope_scaling")?, None];
        // Under its older name `type`, `transformers` would pass over the kind of scaling here.
        sections[0].iter().try_for_each(|old| old.text("rope_type", None).map(drop))?;
        if let Some(new) = config.section("rope_parameters")? {
            if sections[0].is_some() {
                return Err(config.fault("rope_scaling", "null beside `rope_parameters`"));
            }
            sections = [new.section(LAYER_TYPES[0])?, new.section(LAYER_TYPES[1])?];
        }
        sections
            .into_iter()
            .zip(keys)
            .map(|(scaling, keys)| Self::scaled(config, scaling, keys, head_dim, context))
            .collect()
    }

    fn scaled(
        config: &Config,
        scaling: Option<Config>,
        keys: RopeKeys,
        head_dim: usize,
        context: usize,
    ) -> Result<Self, Error> {
        config.without_effect(ORIGINAL_KEY);
        let pairs = keys.pairs(config, scaling.as_ref(), head_dim)?;
        let base = config.positive(keys.base_key, Some(keys.base))?;
        let base = scaling.as_ref().map_or(Ok(base), |scaling| scaling.positive("rope_theta", Some(base)))?;
        let mut rope = Self { frequencies: frequencies(base, pairs), scale: 1.0, context, dynamic: None };
        let Some(scaling) = scaling else { return Ok(rope) };
        scaling.without_effect(SCALING_KEYS);
        LAYER_TYPES.iter().try_for_each(|key| scaling.require(key, serde_json::Value::Null))?;
        let key = if scaling.get("rope_type").is_some() { "rope_type" } else { "type" };
        let original = || {
            let source = if config.get(ORIGINAL_KEY).is_some() { config } else { &scaling };
            source.size_or(ORIGINAL_KEY, context, MAX_TOKENS).map(|size| size as f64)
        };
        match scaling.text(key, Some("default"))? {
            "default" => {}
            "longrope" | "su" | "yarn" if keys.is_longrope => rope.longrope(config, &scaling)?,
            _ if keys.is_longrope => return Err(scaling.fault(key, "default or longrope")),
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

    /// Past the original context every position would change its frequencies, so that is the context here.
    fn longrope(&mut self, config: &Config, scaling: &Config) -> Result<(), Error> {
        const KEY: &str = "short_factor";
        let expected = format!("{} numbers above 0", self.frequencies.len());
        let positive =
            |factor: &serde_json::Value| factor.as_f64().map(|x| x as f32).filter(|x| x.is_normal() && *x > 0.0);
        let factors = scaling.list(KEY, &expected, positive)?.filter(|factors| factors.len() == self.frequencies.len());
        let factors = factors.ok_or_else(|| scaling.fault(KEY, &format!("a list of {expected}")))?;
        self.frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);

        let original = config.integer(ORIGINAL_KEY, Some(4096), 2..=MAX_TOKENS)?;
        let factor = scaling.positive("factor", Some(self.context as f64 / original as f64))?;
        let usual = (1.0 + factor.ln().max(0.0) / (original as f64).ln()).sqrt();
        self.scale = scaling.positive("attention_factor", Some(usual))? as f32;
        self.context = original;
        Ok(())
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
