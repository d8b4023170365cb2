//! `tokenizer_config.json` and the older files beside it, merged in the order in which `transformers` merges them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tokenizers::AddedToken;
use trimtab_core::checkpoint::Checkpoint;

use super::files::optional_json;
use crate::Error;
use crate::config::Config;

const FILE: &str = "tokenizer_config.json";
const ADDED_KEY: &str = "added_tokens_decoder";
const EXTRA_KEY: &str = "extra_special_tokens";
const OLD_EXTRA_KEY: &str = "additional_special_tokens";
/// The special tokens that every tokenizer can have, in the order in which missing ones get their ids.
const USUAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// The keys that are read, besides those that end in `_token`.
const READ: &str = "tokenizer_class auto_map added_tokens_decoder additional_special_tokens extra_special_tokens \
    model_specific_special_tokens add_prefix_space trim_offsets legacy do_lower_case strip_accents \
    tokenize_chinese_chars split_special_tokens sanitize_control_tokens chat_control_tokens chat_template \
    fix_mistral_regex fast_tokenizer_files";
/// Padding, truncation and decoding options, notes on where the files came from, and keys of Python tokenizers that
/// `transformers` no longer has.
const WITHOUT_EFFECT: &str = "model_max_length max_len max_length padding_side truncation_side truncation_strategy \
    stride pad_to_multiple_of pad_token_type_id model_input_names clean_up_tokenization_spaces errors \
    spaces_between_special_tokens response_template response_schema processor_class backend is_local local_files_only \
    name_or_path special_tokens_map_file tokenizer_file vocab_file merges_file vocab_size from_slow use_fast \
    sp_model_kwargs use_default_system_prompt do_basic_tokenize never_split full_tokenizer_file init_inputs";

pub(super) struct Settings {
    path: PathBuf,
    values: Map<String, Value>,
}

/// A warning about the keys of a checkpoint's tokenizer config that are not known. Its faults are left to the tokenizer.
pub(crate) fn warning(checkpoint: &Checkpoint) -> Option<String> {
    let path = checkpoint.base().map_or(checkpoint.path(), |_| checkpoint.tokenizer_folder()).join(FILE);
    let values = optional_json(&path).ok()?;
    let config = Config::new(path, &values);
    let tokens = values.keys().map(String::as_str).filter(|key| key.ends_with("_token"));
    tokens.chain([READ, WITHOUT_EFFECT]).for_each(|keys| config.without_effect(keys));
    config.warning(checkpoint.name())
}

/// A token as the files write it: a string, or an object with `content` and options.
fn added_token(token: &Value, special: bool) -> Option<AddedToken> {
    let flag = |key: &str| token[key] == true;
    let special = special || flag("special");
    let added = AddedToken::from(token.as_str().or(token["content"].as_str())?, special);
    let normalized = token["normalized"].as_bool().unwrap_or(!special);
    Some(added.lstrip(flag("lstrip")).rstrip(flag("rstrip")).single_word(flag("single_word")).normalized(normalized))
}

impl Settings {
    pub(super) fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let mut values = optional_json(&path)?;
        // A config that describes its added tokens is newer than the separate files, which are then not read.
        if !values.contains_key(ADDED_KEY) {
            values.extend(optional_json(&folder.join("special_tokens_map.json"))?);
        }
        Ok(Self { path, values })
    }

    pub(super) fn config(&self) -> Config<'_> {
        Config::new(self.path.clone(), &self.values)
    }

    /// Sets a class's special tokens, except where the files name another or say that there is none.
    pub(super) fn set_defaults(&mut self, tokens: &[(&str, &str)]) {
        for &(key, token) in tokens {
            self.values.entry(key).or_insert(token.into());
        }
    }

    /// The special tokens that have a name, such as `eos_token`. A chat template sees them under it.
    pub(super) fn named_tokens(&self) -> Vec<(&str, AddedToken)> {
        let usual = USUAL_TOKENS.into_iter().filter_map(|key| self.values.get_key_value(key));
        let own =
            self.values.iter().filter(|(key, _)| key.ends_with("_token") && !USUAL_TOKENS.contains(&key.as_str()));
        let nested = [EXTRA_KEY, "model_specific_special_tokens"].into_iter();
        let nested = nested.filter_map(|key| self.values.get(key)?.as_object()).flatten();
        usual
            .chain(own)
            .chain(nested)
            .filter_map(|(key, token)| Some((key.as_str(), added_token(token, true)?)))
            .collect()
    }

    pub(super) fn token(&self, key: &str) -> Option<String> {
        Some(added_token(self.values.get(key)?, true)?.content)
    }

    /// The named special tokens, and then the others.
    pub(super) fn special_tokens(&self) -> Vec<AddedToken> {
        let list = |key| self.values.get(key)?.as_array().filter(|tokens| !tokens.is_empty());
        let extra = list(EXTRA_KEY).or(list(OLD_EXTRA_KEY)).into_iter().flatten();
        let named = self.named_tokens().into_iter().map(|(_, token)| token);
        named.chain(extra.filter_map(|token| added_token(token, true))).collect()
    }

    /// The tokens that are matched whole, in the order of their ids. `stored` are those of `tokenizer.json`.
    pub(super) fn added_tokens(&self, stored: &[Value]) -> Result<Vec<AddedToken>, Error> {
        let mut tokens = BTreeMap::new();
        if let Some(described) = self.values.get(ADDED_KEY) {
            for (id, token) in described.as_object().into_iter().flatten() {
                tokens.extend(id.parse::<u64>().ok().zip(added_token(token, false)));
            }
        } else {
            let special = self.special_tokens();
            for (content, id) in optional_json(&self.path.with_file_name("added_tokens.json"))? {
                let is_special = special.iter().any(|token| token.content == content);
                tokens.extend(id.as_u64().map(|id| (id, AddedToken::from(content, is_special))));
            }
            tokens.extend(stored.iter().filter_map(|token| token["id"].as_u64().zip(added_token(token, false))));
        }
        let named = self.named_tokens();
        let marked = |token: AddedToken| {
            let is_special = token.special || named.iter().any(|(_, named)| named.content == token.content);
            token.special(is_special)
        };
        Ok(tokens.into_values().map(marked).collect())
    }
}
