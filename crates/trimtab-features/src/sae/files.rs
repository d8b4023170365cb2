//! The folders of `sae-lens`.

use std::path::Path;

use ndarray::{Array, Array1, Axis, Dimension};
use serde_json::Value;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::{excerpt, read_document};

use super::{Gate, Normalisation, Sae};
use crate::Error;
use crate::overlap::unit_rows;

pub(crate) const CONFIG_FILE: &str = "cfg.json";
pub(crate) const WEIGHTS_FILE: &str = "sae_weights.safetensors";
const TENSORS: [&str; 5] = ["W_enc", "b_enc", "W_dec", "b_dec", "scaling_factor"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Architecture {
    Standard,
    JumpRelu,
    TopK(usize),
}

/// A `cfg.json`. Its methods give a fault as a cause.
struct Config(Value);

impl Config {
    /// Files from before version 6 have at the top level what later ones have in `metadata`.
    fn get(&self, key: &str) -> &Value {
        Some(&self.0["metadata"][key]).filter(|value| !value.is_null()).unwrap_or(&self.0[key])
    }

    fn either(&self, key: &str, older: &str) -> &Value {
        Some(self.get(key)).filter(|value| !value.is_null()).unwrap_or(self.get(older))
    }

    fn size(&self, key: &str) -> Result<usize, String> {
        let size = self.0[key].as_u64().filter(|&size| size > 0);
        size.map(|size| size as usize).ok_or_else(|| unsupported(key, &self.0[key], "a whole number above 0"))
    }

    fn flag(&self, key: &str, default: bool) -> Result<bool, String> {
        match &self.0[key] {
            Value::Null => Ok(default),
            value => value.as_bool().ok_or_else(|| unsupported(key, value, "true or false")),
        }
    }

    fn layer(&self) -> Result<usize, String> {
        let site = self.either("hook_name", "hook_point");
        let layer =
            site.as_str().and_then(|site| site.strip_prefix("blocks.")?.strip_suffix(".hook_mlp_out")?.parse().ok());
        layer.ok_or_else(|| unsupported("hook_name", site, "blocks.L.hook_mlp_out, the output of an MLP"))
    }

    fn architecture(&self, features: usize) -> Result<Architecture, String> {
        let (name, activation) = (&self.0["architecture"], self.either("activation_fn_str", "activation_fn"));
        if !(activation.is_null() || activation == "relu" || activation == "topk") {
            return Err(unsupported("activation_fn", activation, "relu or topk"));
        }
        let is_plain = name.is_null() || name == "standard";
        if name == "topk" || (is_plain && activation == "topk") {
            let k = Some(&self.0["k"]).filter(|k| !k.is_null()).unwrap_or(&self.0["activation_fn_kwargs"]["k"]);
            let count = k.as_u64().map(|k| k as usize).filter(|k| (1..=features).contains(k));
            return count.map(Architecture::TopK).ok_or_else(|| unsupported("k", k, &format!("from 1 to {features}")));
        }
        match name.as_str() {
            _ if is_plain => Ok(Architecture::Standard),
            Some("jumprelu") => Ok(Architecture::JumpRelu),
            _ => Err(unsupported("architecture", name, "standard, jumprelu or topk")),
        }
    }

    fn normalisation(&self) -> Result<Normalisation, String> {
        const KEY: &str = "normalize_activations";
        match &self.0[KEY] {
            name if name.is_null() || name == false || name == "none" => Ok(Normalisation::None),
            name if name == "constant_norm_rescale" => Ok(Normalisation::ConstantNorm),
            name if name == "layer_norm" => Ok(Normalisation::LayerNorm),
            name => Err(unsupported(KEY, name, "none, constant_norm_rescale or layer_norm")),
        }
    }
}

fn unsupported(key: &str, value: &Value, supported: &str) -> String {
    let shown = match value {
        Value::Null => "missing".into(),
        Value::String(text) => excerpt(text),
        other => other.to_string().chars().take(60).collect(),
    };
    format!("`{key}` is {shown}, but must be {supported}")
}

fn tensor<D: Dimension>(weights: &Checkpoint, name: &str, shape: &[usize]) -> Result<Array<f32, D>, Error> {
    Ok(weights.weight(name, shape)?.into_dimensionality().expect("the shape was checked"))
}

impl Sae {
    /// Reads a folder with `cfg.json` and `sae_weights.safetensors`, as `sae-lens` writes them.
    ///
    /// # Errors
    /// Its site must be an MLP's output, its architecture `standard`, `jumprelu` or `topk`, and its tensors finite.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let path = folder.join(CONFIG_FILE);
        let fault = |cause: String| Error::data(path.display(), cause);
        let (config, config_input) =
            read_document(&path).map(|(values, input)| (Config(Value::Object(values)), input))?;
        let layer = config.layer().map_err(fault)?;
        let (width, features) = (config.size("d_in").map_err(fault)?, config.size("d_sae").map_err(fault)?);
        let architecture = config.architecture(features).map_err(fault)?;
        let normalisation = config.normalisation().map_err(fault)?;

        let weights = Checkpoint::open_weights(folder.join(WEIGHTS_FILE))?;
        check_names(&weights, architecture)?;
        let mut sae = Self {
            encoder: tensor(&weights, "W_enc", &[width, features])?,
            encoder_bias: tensor(&weights, "b_enc", &[features])?,
            decoder: tensor(&weights, "W_dec", &[features, width])?,
            decoder_bias: tensor(&weights, "b_dec", &[width])?,
            gate: match architecture {
                Architecture::Standard => Gate::All,
                Architecture::JumpRelu => Gate::Above(tensor(&weights, "threshold", &[features])?),
                Architecture::TopK(k) => Gate::Top(k),
            },
            subtracts_bias: config.flag("apply_b_dec_to_input", true).map_err(fault)?,
            normalisation,
            is_centred: config.get("model_from_pretrained_kwargs")["center_writing_weights"] == true,
            name: folder.display().to_string(),
            layer: Some(layer),
            model_name: config.get("model_name").as_str().map(Into::into),
            inputs: vec![config_input, weights.input()?],
        };
        if matches!(sae.gate, Gate::Top(_)) && config.flag("rescale_acts_by_decoder_norm", false).map_err(fault)? {
            let lengths: Array1<f32> = sae.decoder.map_axis(Axis(1), |row| row.dot(&row).sqrt());
            sae.encoder *= &lengths;
            sae.encoder_bias *= &lengths;
            sae.decoder = unit_rows(sae.decoder);
        }
        Ok(sae)
    }

    /// The config and the tensors of one that was trained here, on windows of `context` tokens.
    #[cfg(feature = "models")]
    pub(crate) fn files(
        &self,
        model_name: Option<&str>,
        context: usize,
    ) -> (Value, std::collections::BTreeMap<String, ndarray::ArrayD<f32>>) {
        let (Gate::Top(k), Some(layer)) = (&self.gate, self.layer) else { unreachable!("it was trained on a layer") };
        let (width, features) = self.encoder.dim();
        // Without a version, `sae-lens` takes the file for an old one and loses the metadata.
        let config = serde_json::json!({
            "architecture": "topk", "d_in": width, "d_sae": features, "k": k, "dtype": "float32", "device": "cpu",
            "apply_b_dec_to_input": true, "normalize_activations": "none", "rescale_acts_by_decoder_norm": false,
            "metadata": {
                "sae_lens_version": "6.0.0", "model_name": model_name, "hook_name": format!("blocks.{layer}.hook_mlp_out"),
                "context_size": context, "prepend_bos": false,
            },
        });
        let tensors = [
            self.encoder.view().into_dyn(),
            self.encoder_bias.view().into_dyn(),
            self.decoder.view().into_dyn(),
            self.decoder_bias.view().into_dyn(),
        ];
        (config, TENSORS.into_iter().zip(tensors).map(|(name, tensor)| (name.into(), tensor.to_owned())).collect())
    }
}

/// Refuses a tensor that would change the result if it were used.
fn check_names(weights: &Checkpoint, architecture: Architecture) -> Result<(), Error> {
    let fault = |cause: String| Err(Error::data(weights.path().display(), cause));
    for name in weights.names() {
        if !TENSORS.contains(&name) && (name, architecture) != ("threshold", Architecture::JumpRelu) {
            let supported = "W_enc, b_enc, W_dec, b_dec, and for jumprelu threshold";
            return fault(format!("the tensor {} is not supported; those are {supported}", excerpt(name)));
        }
        if name == "scaling_factor" && weights.values(name)?.iter().any(|&factor| factor != 1.0) {
            return fault("the tensor `scaling_factor` is supported only if it is all ones".into());
        }
    }
    Ok(())
}
