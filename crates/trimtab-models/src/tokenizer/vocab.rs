//! A checkpoint's vocabulary, from `tokenizer.json` or from the older files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use trimtab_core::checkpoint::read_json;

use super::files::{fault, read};
use crate::Error;

const WHOLE_FILE: &str = "tokenizer.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Model {
    BytePairs,
    WordPiece,
    Unigram,
    Other,
}

pub(super) struct Vocabulary {
    pub(super) path: PathBuf,
    /// In the form of a `tokenizer.json`. The older files give only its `model`.
    stored: Value,
}

impl Vocabulary {
    /// Reads `tokenizer.json`, or else `vocab.txt`, or else `vocab.json` with `merges.txt`. Where a folder has both of
    /// the older kinds, `wants_pairs` picks the second.
    pub(super) fn read(folder: &Path, wants_pairs: bool) -> Result<Self, Error> {
        let [whole, word_pieces, pairs, merges] =
            [WHOLE_FILE, "vocab.txt", "vocab.json", "merges.txt"].map(|name| folder.join(name));
        let has_pairs = pairs.exists() && merges.exists();
        if whole.exists() {
            Ok(Self { stored: read_json(&whole)?.into(), path: whole })
        } else if word_pieces.exists() && !(has_pairs && wants_pairs) {
            let ids: Map<_, _> =
                read(&word_pieces)?.lines().enumerate().map(|(id, token)| (token.into(), id.into())).collect();
            Ok(Self { stored: json!({ "model": { "type": "WordPiece", "vocab": ids } }), path: word_pieces })
        } else if has_pairs {
            let ids = read_json(&pairs)?;
            let merges = read_merges(&merges, &ids)?;
            Ok(Self { stored: json!({ "model": { "type": "BPE", "vocab": ids, "merges": merges } }), path: pairs })
        } else {
            Err(Error::NoTokenizer { folder: folder.into() })
        }
    }

    pub(super) fn file(&self) -> impl std::fmt::Display {
        self.path.file_name().unwrap_or_default().display()
    }

    /// Whether it comes from a `tokenizer.json`, which describes a whole tokenizer.
    pub(super) fn is_whole(&self) -> bool {
        self.path.ends_with(WHOLE_FILE)
    }

    /// Old files do not state the model's type.
    pub(super) fn model(&self) -> Model {
        let model = &self.stored["model"];
        match model["type"].as_str() {
            Some("BPE") | None if model["merges"].is_array() => Model::BytePairs,
            Some("WordPiece") | None if model["vocab"].is_object() => Model::WordPiece,
            Some("Unigram") | None if model["vocab"].is_array() => Model::Unigram,
            _ => Model::Other,
        }
    }

    pub(super) fn is_byte_level(&self) -> bool {
        let parts = ["normalizer", "pre_tokenizer", "post_processor", "decoder"];
        parts.iter().any(|part| self.stored[part].to_string().contains(r#""ByteLevel""#))
    }

    /// SentencePiece's own normalizer, if the stored one is or has that.
    pub(super) fn character_map(&self) -> Option<&Value> {
        let normalizer = &self.stored["normalizer"];
        let steps = normalizer["normalizers"].as_array().map_or(std::slice::from_ref(normalizer), Vec::as_slice);
        steps.iter().find(|step| step["type"] == "Precompiled")
    }

    pub(super) fn added_tokens(&self) -> &[Value] {
        self.stored["added_tokens"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Fails unless the vocabulary has the special token of `key`.
    pub(super) fn require(&self, key: &str, token: &str) -> Result<(), Error> {
        let found = self.stored["model"]["vocab"].get(token);
        found.map(drop).ok_or_else(|| fault(&self.path, format!("the vocabulary lacks the {key} {token:?}")))
    }

    /// The stored tokenizer, without the padding and truncation of its last use, and without the dropout of training.
    /// Each would change texts silently.
    pub(super) fn into_written(mut self) -> Value {
        for path in ["/padding", "/truncation", "/model/dropout"] {
            self.stored.pointer_mut(path).map(Value::take);
        }
        self.stored
    }

    /// Adds what a class takes from the files to its own `description`.
    pub(super) fn put_into(mut self, description: &mut Value) {
        description["post_processor"] = self.stored["post_processor"].take();
        for key in ["vocab", "merges"] {
            if let Some(values) = self.stored["model"].get_mut(key) {
                description["model"][key] = values.take();
            }
        }
    }
}

fn read_merges(path: &Path, ids: &Map<String, Value>) -> Result<Vec<Value>, Error> {
    let text = read(path)?;
    let lines = (1..).zip(text.lines()).filter(|(_, merge)| !merge.is_empty() && !merge.starts_with("#version"));
    let is_known = |&(a, b): &(&str, &str)| [a, b, &format!("{a}{b}")].iter().all(|token| ids.contains_key(*token));
    let merge = |(line, merge): (usize, &str)| {
        let cause = "a merge must be two tokens of vocab.json that join into a third";
        Ok(json!(merge.split_once(' ').filter(is_known).ok_or_else(|| trimtab_core::Error::line(path, line, cause))?))
    };
    lines.map(merge).collect()
}
