//! Describes, in the form of a `tokenizer.json`, the tokenizers of checkpoints that have only a vocabulary.

use std::path::Path;

use serde_json::{Map, Value, json};
use trimtab_core::checkpoint::read_json;

use super::files::{content, fault, read};
use crate::Error;

/// Qwen's rule for splitting text into words, which only its `tokenizer.json` would otherwise state.
const QWEN_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

fn set_defaults(settings: &mut Map<String, Value>, tokens: &[(&str, &str)]) {
    for (key, token) in tokens {
        settings.entry(*key).or_insert(json!(token));
    }
}

/// The text and id of a special token, which must be in the vocabulary.
fn named(
    path: &Path,
    vocabulary: &Map<String, Value>,
    settings: &Map<String, Value>,
    key: &str,
) -> Result<Value, Error> {
    let token = settings.get(key).and_then(content).unwrap_or_default();
    let id = vocabulary.get(token).ok_or_else(|| fault(path, format!("the vocabulary lacks the {key} {token:?}")))?;
    Ok(json!([token, id]))
}

pub(super) fn word_piece(path: &Path, settings: &mut Map<String, Value>) -> Result<Value, Error> {
    let tokens = [
        ("unk_token", "[UNK]"),
        ("sep_token", "[SEP]"),
        ("pad_token", "[PAD]"),
        ("cls_token", "[CLS]"),
        ("mask_token", "[MASK]"),
    ];
    set_defaults(settings, &tokens);
    let vocabulary: Map<_, _> = read(path)?.lines().enumerate().map(|(id, token)| (token.into(), id.into())).collect();
    let named = |key| named(path, &vocabulary, settings, key);
    let unless_off = |key| settings.get(key).is_none_or(|value| *value != false);
    Ok(json!({
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": unless_off("tokenize_chinese_chars"),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": unless_off("do_lower_case"),
        },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "sep": named("sep_token")?, "cls": named("cls_token")? },
        "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
        "model": {
            "type": "WordPiece",
            "unk_token": named("unk_token")?[0],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }))
}

pub(super) fn byte_pairs(
    path: &Path,
    model_type: Option<&Value>,
    settings: &mut Map<String, Value>,
) -> Result<Value, Error> {
    let vocabulary = read_json(path)?;
    let merges_path = path.with_file_name("merges.txt");
    let (text, mut merges) = (read(&merges_path)?, Vec::new());
    for (line, merge) in
        (1..).zip(text.lines()).filter(|(_, merge)| !merge.is_empty() && !merge.starts_with("#version"))
    {
        let known =
            |&(a, b): &(&str, &str)| [a, b, &format!("{a}{b}")].iter().all(|token| vocabulary.contains_key(*token));
        let cause = "a merge must be two tokens of vocab.json that join into a third";
        merges.push(
            merge.split_once(' ').filter(known).ok_or_else(|| trimtab_core::Error::line(&merges_path, line, cause))?,
        );
    }
    let on = |settings: &Map<String, Value>, key| settings.get(key).is_some_and(|value| *value == true);
    let prefix_space = on(settings, "add_prefix_space");
    let bytes = |split: bool| json!({ "type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": false, "use_regex": split });
    let mut description = json!({ "pre_tokenizer": bytes(true), "decoder": bytes(true) });
    let family = model_type.and_then(Value::as_str).unwrap_or_default();
    if family == "roberta" {
        let tokens = [
            ("cls_token", "<s>"),
            ("sep_token", "</s>"),
            ("unk_token", "<unk>"),
            ("pad_token", "<pad>"),
            ("mask_token", "<mask>"),
        ];
        set_defaults(settings, &tokens);
        let [sep, cls] = ["sep_token", "cls_token"].map(|key| named(path, &vocabulary, settings, key));
        description["post_processor"] = json!({ "type": "RobertaProcessing", "sep": sep?, "cls": cls?, "trim_offsets": true, "add_prefix_space": prefix_space });
    } else {
        set_defaults(settings, &[("bos_token", "<|endoftext|>"), ("eos_token", "<|endoftext|>")]);
    }
    if family.starts_with("qwen") {
        let words =
            json!({ "type": "Split", "pattern": { "Regex": QWEN_WORDS }, "behavior": "Isolated", "invert": false });
        description["normalizer"] = json!({ "type": "NFC" });
        description["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": [words, bytes(false)] });
    }
    if family != "roberta" && on(settings, "add_bos_token") {
        let bos = named(path, &vocabulary, settings, "bos_token")?;
        let template =
            json!([{ "SpecialToken": { "id": "bos", "type_id": 0 } }, { "Sequence": { "id": "A", "type_id": 0 } }]);
        let tokens = json!({ "bos": { "id": "bos", "ids": [bos[1]], "tokens": [bos[0]] } });
        description["post_processor"] =
            json!({ "type": "TemplateProcessing", "single": template, "pair": template, "special_tokens": tokens });
    }
    description["model"] = json!({ "type": "BPE", "vocab": vocabulary, "merges": merges });
    Ok(description)
}
