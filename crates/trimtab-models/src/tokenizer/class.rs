//! The tokenizer classes of `transformers`. A class takes only the vocabulary and the merges from a checkpoint's files,
//! and builds the rest by its own rules and the settings. The parts are described here as a `tokenizer.json` would.

use serde_json::{Value, json};

use super::settings::Settings;
use super::vocab::{Model, Vocabulary};
use crate::Error;
use crate::config::Config;

pub(super) const CLASS_KEY: &str = "tokenizer_class";
const END_OF_TEXT: &str = "<|endoftext|>";
/// Qwen's rule for splitting text into words.
const QWEN_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// `tokenizer.json` is followed as it is written.
    AsWritten,
    Gpt2,
    GptNeoX,
    Qwen2,
    Gemma,
    Llama,
    CodeLlama,
    Bert,
    Roberta,
    XlmRoberta,
}

impl Class {
    /// The class that `AutoTokenizer` picks. `config` is the model's.
    pub(super) fn of(config: &Config, settings: &Settings, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let own = settings.config();
        let source = if own.get(CLASS_KEY).is_some() { &own } else { config };
        let declared = source.text(CLASS_KEY, Some(""))?.trim_end_matches("Fast");
        let class = match (config.text("model_type", Some(""))?, declared) {
            // For these, `transformers` distrusts the class that a checkpoint names.
            ("qwen2", _) => Self::Qwen2,
            ("mistral" | "mixtral" | "phi3" | "olmo2" | "granite" | "granitemoe", _)
                if own.get("auto_map").is_none() =>
            {
                Self::AsWritten
            }
            ("gpt2", "") | (_, "GPT2Tokenizer") => Self::Gpt2,
            ("gpt_neox", "") | (_, "GPTNeoXTokenizer") => Self::GptNeoX,
            ("gemma" | "gemma2" | "gemma3" | "gemma3_text", "") | (_, "GemmaTokenizer") => Self::Gemma,
            ("xlm-roberta", "") | (_, "XLMRobertaTokenizer") => Self::XlmRoberta,
            ("qwen2_moe" | "qwen3" | "qwen3_moe", "") | (_, "Qwen2Tokenizer") => Self::Qwen2,
            ("roberta", "") | (_, "RobertaTokenizer") => Self::Roberta,
            ("bert" | "distilbert", "")
            | (_, "BertTokenizer" | "DistilBertTokenizer" | "MobileBertTokenizer" | "SqueezeBertTokenizer") => {
                Self::Bert
            }
            (_, "LlamaTokenizer") if vocabulary.is_byte_level() => Self::AsWritten,
            (_, "LlamaTokenizer") => Self::Llama,
            (_, "CodeLlamaTokenizer") => Self::CodeLlama,
            (_, "" | "PreTrainedTokenizer" | "TokenizersBackend" | "PythonBackend" | "BloomTokenizer") => {
                Self::AsWritten
            }
            _ => {
                let expected = "the tokenizer of GPT-2, GPT-NeoX, Qwen2, Gemma, Llama, Code Llama, BERT, RoBERTa or \
                                XLM-RoBERTa, or else PreTrainedTokenizerFast, which follows tokenizer.json as it is \
                                written";
                return Err(source.fault(CLASS_KEY, expected));
            }
        };
        let needed = match class {
            Self::Bert => Model::WordPiece,
            Self::XlmRoberta => Model::Unigram,
            _ => Model::BytePairs,
        };
        match vocabulary.model() {
            found if class != Self::AsWritten && found == needed => Ok(class),
            // Where no class is named or none is needed, the files say what the tokenizer is.
            found if class == Self::AsWritten || declared.is_empty() => Ok(match found {
                _ if vocabulary.is_whole() => Self::AsWritten,
                Model::WordPiece => Self::Bert,
                _ => Self::Gpt2,
            }),
            _ => Err(source.fault(CLASS_KEY, &format!("a class that fits the vocabulary in {}", vocabulary.file()))),
        }
    }

    /// The special tokens that the class has unless the settings say otherwise.
    pub(super) fn usual_tokens(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::AsWritten => &[],
            Self::Gpt2 => &[("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT)],
            Self::Qwen2 => &[("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT), ("pad_token", END_OF_TEXT)],
            Self::GptNeoX => &[
                ("bos_token", END_OF_TEXT),
                ("eos_token", END_OF_TEXT),
                ("unk_token", END_OF_TEXT),
                ("pad_token", "<|padding|>"),
            ],
            Self::Gemma => &[
                ("bos_token", "<bos>"),
                ("eos_token", "<eos>"),
                ("unk_token", "<unk>"),
                ("pad_token", "<pad>"),
                ("mask_token", "<mask>"),
            ],
            Self::Llama => &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")],
            Self::CodeLlama => &[
                ("bos_token", "<s>"),
                ("eos_token", "</s>"),
                ("unk_token", "<unk>"),
                ("prefix_token", "▁<PRE>"),
                ("middle_token", "▁<MID>"),
                ("suffix_token", "▁<SUF>"),
                ("eot_token", "▁<EOT>"),
            ],
            Self::Bert => &[
                ("unk_token", "[UNK]"),
                ("sep_token", "[SEP]"),
                ("pad_token", "[PAD]"),
                ("cls_token", "[CLS]"),
                ("mask_token", "[MASK]"),
            ],
            Self::Roberta | Self::XlmRoberta => &[
                ("bos_token", "<s>"),
                ("eos_token", "</s>"),
                ("unk_token", "<unk>"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("cls_token", "<s>"),
                ("mask_token", "<mask>"),
            ],
        }
    }

    /// The tokenizer, without the tokens that the settings add and without their post-processor.
    pub(super) fn describe(self, settings: &Settings, vocabulary: Vocabulary) -> Result<Value, Error> {
        let mut description = match self {
            Self::AsWritten => return Ok(vocabulary.into_written()),
            Self::Bert => word_pieces(settings, &vocabulary)?,
            Self::Llama | Self::CodeLlama => self.sentence_pieces(settings)?,
            Self::Gemma => gemma_pieces(settings),
            Self::XlmRoberta => unigrams(settings, &vocabulary)?,
            Self::Gpt2 | Self::GptNeoX | Self::Qwen2 | Self::Roberta => self.byte_pairs(&settings.config())?,
        };
        vocabulary.put_into(&mut description);
        Ok(description)
    }

    fn byte_pairs(self, config: &Config) -> Result<Value, Error> {
        let prefix_space = config.flag("add_prefix_space", false)?;
        let bytes = |splits: bool| json!({ "type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": true, "use_regex": splits });
        let mut description =
            json!({ "pre_tokenizer": bytes(true), "decoder": bytes(true), "model": { "type": "BPE" } });
        if matches!(self, Self::GptNeoX | Self::Qwen2) {
            description["normalizer"] = json!({ "type": "NFC" });
        }
        if self == Self::Qwen2 {
            let words =
                json!({ "type": "Split", "pattern": { "Regex": QWEN_WORDS }, "behavior": "Isolated", "invert": false });
            description["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": [words, bytes(false)] });
        }
        Ok(description)
    }

    fn sentence_pieces(self, settings: &Settings) -> Result<Value, Error> {
        let config = settings.config();
        let prefix_space = config.flag("add_prefix_space", true)?;
        let is_legacy = self == Self::Llama && config.flag("legacy", false)?;
        let scheme = match (prefix_space, is_legacy) {
            (false, _) => "never",
            (true, true) => "always",
            (true, false) => "first",
        };
        let mut decoders = piece_decoders();
        if prefix_space || self == Self::CodeLlama {
            decoders.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
        }
        let unknown = settings.token("unk_token").filter(|_| self == Self::CodeLlama);
        Ok(json!({
            "pre_tokenizer": { "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false },
            "decoder": { "type": "Sequence", "decoders": decoders },
            "model": { "type": "BPE", "fuse_unk": true, "byte_fallback": true, "unk_token": unknown },
        }))
    }

    /// The post-processor that replaces any stored one. `is_whole` says whether there is a `tokenizer.json`, and
    /// `id` gives a token's id.
    pub(super) fn post_processor(
        self,
        settings: &Settings,
        is_whole: bool,
        id: impl Fn(&str) -> Option<u32>,
    ) -> Result<Option<Value>, Error> {
        let config = settings.config();
        let token = |key: &str| settings.token(key).and_then(|token| Some((id(&token)?, token)));
        let required =
            |key: &str| token(key).map(|(id, token)| json!([token, id])).ok_or_else(|| config.fault(key, "a token"));
        let [adds_start, adds_end] = match self {
            Self::Bert => {
                return Ok(Some(
                    json!({ "type": "BertProcessing", "sep": required("sep_token")?, "cls": required("cls_token")? }),
                ));
            }
            Self::Roberta => {
                return Ok(Some(json!({
                    "type": "RobertaProcessing",
                    "sep": required("sep_token")?,
                    "cls": required("cls_token")?,
                    "trim_offsets": config.flag("trim_offsets", true)?,
                    "add_prefix_space": config.flag("add_prefix_space", false)?,
                })));
            }
            // Its template is RoBERTa's, with other names for the two tokens.
            Self::XlmRoberta => {
                let (start, end) = (required("bos_token")?, required("eos_token")?);
                return Ok(Some(
                    json!({ "type": "RobertaProcessing", "sep": end, "cls": start, "trim_offsets": false, "add_prefix_space": false }),
                ));
            }
            Self::CodeLlama => [true, false],
            Self::GptNeoX if is_whole => [false, false],
            // Beside a `tokenizer.json`, `transformers` reads neither key.
            _ if is_whole => return Ok(None),
            _ => [config.flag("add_bos_token", false)?, config.flag("add_eos_token", false)?],
        };
        let (mut template, mut tokens) = (vec![json!({ "Sequence": { "id": "A", "type_id": 0 } })], json!({}));
        for (key, is_added) in [("bos_token", adds_start), ("eos_token", adds_end)] {
            if let Some((id, token)) = token(key).filter(|_| is_added) {
                let place = if key == "bos_token" { 0 } else { template.len() };
                template.insert(place, json!({ "SpecialToken": { "id": key, "type_id": 0 } }));
                tokens[key] = json!({ "id": key, "ids": [id], "tokens": [token] });
            }
        }
        let second = json!({ "Sequence": { "id": "B", "type_id": 1 } });
        let pair: Vec<_> = template.iter().chain([&second]).collect();
        Ok(Some(json!({ "type": "TemplateProcessing", "single": template, "pair": pair, "special_tokens": tokens })))
    }
}

fn word_pieces(settings: &Settings, vocabulary: &Vocabulary) -> Result<Value, Error> {
    let config = settings.config();
    let lowercase = config.flag("do_lower_case", true)?;
    let unknown = settings.token("unk_token").unwrap_or_default();
    vocabulary.require("unk_token", &unknown)?;
    Ok(json!({
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": config.flag("tokenize_chinese_chars", true)?,
            "strip_accents": config.flag("strip_accents", lowercase)?,
            "lowercase": lowercase,
        },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }))
}

/// What turns SentencePiece's tokens back into text.
fn piece_decoders() -> Vec<Value> {
    vec![
        json!({ "type": "Replace", "pattern": { "String": "▁" }, "content": " " }),
        json!({ "type": "ByteFallback" }),
        json!({ "type": "Fuse" }),
    ]
}

fn gemma_pieces(settings: &Settings) -> Value {
    json!({
        "normalizer": { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        "decoder": { "type": "Sequence", "decoders": piece_decoders() },
        "model": { "type": "BPE", "fuse_unk": true, "byte_fallback": true, "unk_token": settings.token("unk_token") },
    })
}

fn unigrams(settings: &Settings, vocabulary: &Vocabulary) -> Result<Value, Error> {
    let scheme = if settings.config().flag("add_prefix_space", true)? { "always" } else { "never" };
    let spaces = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true });
    Ok(json!({
        "normalizer": vocabulary.character_map(),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": [{ "type": "WhitespaceSplit" }, spaces] },
        "decoder": spaces,
        "model": { "type": "Unigram", "unk_id": 3, "byte_fallback": false },
    }))
}
