//! `adapter_config.json`.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value};
use trimtab_core::checkpoint::{files, read_json};

use crate::config::Config;
use crate::{Error, arch};

/// Variants of LoRA that change what an adapter computes. Each must be null, false or empty.
const UNSUPPORTED: &str = "use_dora target_parameters layer_replication trainable_token_indices \
    alora_invocation_tokens lora_bias use_qalora use_bdlora arrow_config kasa_config monteclora_config megatron_config";
/// How the adapter was trained, and what its tensors show anyway.
const WITHOUT_EFFECT: &str = "auto_mapping peft_version inference_mode r rank_pattern target_modules exclude_modules \
    layers_to_transform layers_pattern modules_to_save bias fan_in_fan_out lora_dropout megatron_core qalora_group_size \
    loftq_config eva_config corda_config astra_config lora_ga_config velora_config runtime_config";
/// The starts of training that leave the base as it is. After any other, `peft` changes the base as it loads the adapter.
const PLAIN_STARTS: [&str; 4] = ["gaussian", "eva", "orthogonal", "mica"];

#[derive(Debug)]
pub(crate) struct AdapterConfig {
    /// The name of the base as [`open`](crate::open) takes it, if the file gives one.
    pub(crate) base: Option<String>,
    /// Whether the adapter makes its base a classifier.
    is_classifier: bool,
    alpha: f64,
    /// The first of these that matches a module's name replaces `alpha`.
    alpha_patterns: Vec<(Regex, f64)>,
    is_rank_stabilized: bool,
    /// Whether a change to tied embeddings is one to the head too.
    pub(super) keeps_tie: bool,
    pub(super) warning: Option<String>,
}

impl AdapterConfig {
    /// Reads the file, if the folder has one.
    pub(crate) fn read(folder: &Path, name: &str) -> Result<Option<Self>, Error> {
        let path = folder.join(files::ADAPTER_CONFIG);
        if !path.is_file() {
            return Ok(None);
        }
        let values = read_json(&path)?;
        let config = Config::new(path, &values);
        refuse_variants(&config)?;
        config.without_effect(WITHOUT_EFFECT);
        let task = config.text("task_type", Some(""))?;
        if !["", "CAUSAL_LM", "SEQ_CLS", "FEATURE_EXTRACTION"].contains(&task) {
            return Err(config.fault("task_type", "CAUSAL_LM or SEQ_CLS"));
        }
        let base = match (config.text("base_model_name_or_path", Some(""))?, config.text("revision", Some(""))?) {
            ("", _) => None,
            (base, revision) if revision.is_empty() || Path::new(base).exists() => Some(base.into()),
            (id, revision) => Some(format!("{id}@{revision}")),
        };
        Ok(Some(Self {
            base,
            is_classifier: task == "SEQ_CLS",
            alpha: config.positive("lora_alpha", Some(8.0))?,
            alpha_patterns: alpha_patterns(&config)?,
            is_rank_stabilized: config.flag("use_rslora", false)?,
            keeps_tie: config.flag("ensure_weight_tying", false)?,
            warning: config.warning(name),
        }))
    }

    /// The config of the base, as the adapted model has it.
    pub(crate) fn model_config(&self, mut config: Map<String, Value>) -> Map<String, Value> {
        let model_type = config.get("model_type").and_then(Value::as_str).filter(|_| self.is_classifier);
        if let Some(class) = model_type.and_then(arch::classifier_class) {
            config.insert("architectures".into(), [class].into());
        }
        config
    }

    /// What `B A` is multiplied by in one module.
    pub(super) fn scale(&self, module: &str, rank: usize) -> f64 {
        let own = self.alpha_patterns.iter().find(|(pattern, _)| pattern.is_match(module));
        let alpha = own.map_or(self.alpha, |(_, alpha)| *alpha);
        alpha / if self.is_rank_stabilized { (rank as f64).sqrt() } else { rank as f64 }
    }
}

fn refuse_variants(config: &Config) -> Result<(), Error> {
    let refused = |key, expected| {
        config.fault(key, &format!("{expected} (merge any other adapter with peft's `merge_and_unload()`)"))
    };
    if config.text("peft_type", None)? != "LORA" {
        return Err(refused("peft_type", "LORA"));
    }
    let is_off = |value: &Value| *value == false || value.as_array().is_some_and(Vec::is_empty);
    if let Some(key) = UNSUPPORTED.split_whitespace().find(|key| !config.get(key).is_none_or(is_off)) {
        return Err(refused(key, "unset, as in plain LoRA"));
    }
    match config.get("init_lora_weights").and_then(Value::as_str) {
        Some(start) if !PLAIN_STARTS.contains(&start.to_lowercase().as_str()) => {
            Err(refused("init_lora_weights", "a start that leaves the base as it is"))
        }
        _ => Ok(()),
    }
}

fn alpha_patterns(config: &Config) -> Result<Vec<(Regex, f64)>, Error> {
    const KEY: &str = "alpha_pattern";
    let Some(patterns) = config.get(KEY) else { return Ok(Vec::new()) };
    let read = |(key, alpha): (&String, &Value)| Regex::new(&format!(r"^(.*\.)?({key})$")).ok().zip(alpha.as_f64());
    let patterns = patterns.as_object().and_then(|patterns| patterns.iter().map(read).collect());
    patterns.ok_or_else(|| config.fault(KEY, "an object with a number for each regular expression"))
}
