//! The two heads that a decoder's body can have.

use serde_json::Value;
use trimtab_core::weight::Layout;

use crate::classifier::ClassifierHead;
use crate::config::{Config, MAX_WIDTH};
use crate::plan::{Decoder, Encoder, Parts};
use crate::weights::Weights;
use crate::{Error, Transformer};

/// What `transformers` calls every decoder's head in memory, and most on the disk.
pub(crate) const HEAD: &str = "lm_head.weight";
pub(crate) const TIE_KEY: &str = "tie_word_embeddings";
const SCORE: &str = "score";

/// A head over the vocabulary, apart from its matrix.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HeadStyle {
    /// The name of its tensor, whenever it is not tied.
    pub(crate) name: &'static str,
    /// As in [`Head`](trimtab_core::head::Head).
    pub(crate) divisor: f32,
    pub(crate) cap: Option<f32>,
}

impl HeadStyle {
    pub(super) const USUAL: Self = Self { name: HEAD, divisor: 1.0, cap: None };
}

/// A decoder's body, with what its family says of its heads.
pub(super) struct Headless {
    pub(super) body: Transformer,
    pub(super) style: HeadStyle,
    /// The default of `tie_word_embeddings`.
    pub(super) tied: bool,
    /// The token that a sequence head passes over.
    pub(super) pad: Option<u32>,
}

/// The config's pad token. A null or a negative number is none.
pub(super) fn pad_token(config: &Config, default: Option<u32>) -> Option<u32> {
    const KEY: &str = "pad_token_id";
    match config.get(KEY) {
        Some(id) => id.as_u64()?.try_into().ok(),
        None => default.filter(|_| !config.is_null(KEY)),
    }
}

impl Headless {
    pub(super) fn with_lm_head(self, config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
        let Self { body, mut style, tied, .. } = self;
        // `transformers` also reads a head under the name that it has in memory.
        if weights.shape(HEAD).is_some() {
            style.name = HEAD;
        }
        let has_head = weights.shape(style.name).is_some();
        if !has_head && weights.shape(&format!("{SCORE}.weight")).is_some() {
            let expected =
                format!("a class that ends in {}, since tensor `score.weight` is a classifier's", super::CLASSIFIER);
            return Err(config.fault("architectures", &expected));
        }
        // A stored head wins over the flag, as it does in `transformers` 5.
        let is_tied = config.flag(TIE_KEY, tied)? && !has_head;
        let head = (!is_tied).then(|| weights.matrix(style.name, body.tokens.dims(), Layout::OutIn));
        Ok(Parts::Decoder(Decoder { body, head, style }))
    }

    pub(super) fn with_score_head(self, config: &Config, weights: &mut Weights) -> Result<Parts, Error> {
        let output = weights.linear(SCORE, [self.body.width(), labels(config)?.len()], false, Layout::OutIn);
        let head = ClassifierHead { pooler: None, relu: false, output, pad: self.pad };
        Ok(Parts::Classifier(Encoder { body: self.body, head }))
    }
}

/// The keys of `config` that say that the head is not tied. Some readers look in the text model's own section.
pub(crate) fn untied_keys(config: &serde_json::Map<String, Value>) -> Vec<(String, Value)> {
    let mut keys = vec![(TIE_KEY.into(), false.into())];
    if let Some(Value::Object(mut text)) = config.get(super::TEXT_SECTION).cloned() {
        text.insert(TIE_KEY.into(), false.into());
        keys.push((super::TEXT_SECTION.into(), text.into()));
    }
    keys
}

/// The name of each logit. `num_labels` wins over names of another number.
pub(crate) fn labels(config: &Config) -> Result<Vec<String>, Error> {
    let named = config.get("id2label").and_then(|names| names.as_object()).map_or(0, |names| names.len());
    let count = config.size_or("num_labels", if named > 0 { named } else { 2 }, MAX_WIDTH)?;
    let names = if count == named { config.section("id2label")? } else { None };
    let name = |index: usize| {
        let Some(names) = &names else { return Ok(format!("LABEL_{index}")) };
        let name = names.get(&index.to_string()).ok_or_else(|| names.fault(&index.to_string(), "a label"))?;
        Ok(name.as_str().map_or(name.to_string(), String::from))
    };
    (0..count).map(name).collect()
}
