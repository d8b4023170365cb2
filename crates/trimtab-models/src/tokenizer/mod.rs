//! Text to token ids and back.

mod chat;
mod files;
mod vocab;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tokenizers::{AddedToken, PostProcessor, TruncationDirection};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::{device, memory};

use crate::{Error, TextFault, Transformer};
use files::{NAMED_TOKENS, content, fault, optional_json, read};

pub use chat::{Chat, Message};

/// A checkpoint's tokenizer and chat template.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The file that holds the vocabulary.
    path: PathBuf,
    settings: Map<String, Value>,
    template: Option<chat::Template>,
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tokenizer").field(&self.path).finish()
    }
}

/// A text's tokens, with where each came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    /// The token ids.
    pub ids: Vec<u32>,
    /// Each token's bytes in the text; empty for one that the tokenizer added.
    pub offsets: Vec<Range<usize>>,
}

/// The tokenizers crate panics on some inconsistent files, when it loads them or only when it uses them.
fn guarded<T>(path: &Path, call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, Error> {
    let result =
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("its parts contradict one another".into()));
    result.map_err(|error| fault(path, format!("invalid tokenizer: {error}")))
}

impl Tokenizer {
    /// Reads `tokenizer.json`, or else `vocab.txt`, or else `vocab.json` with `merges.txt`.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self, Error> {
        let folder = checkpoint.folder();
        let mut settings = optional_json(&folder.join("special_tokens_map.json"))?;
        settings.extend(optional_json(&folder.join("tokenizer_config.json"))?);
        let [json, word_pieces, pairs] = ["tokenizer.json", "vocab.txt", "vocab.json"].map(|name| folder.join(name));
        let (path, description) = if json.exists() {
            let text = read(&json)?;
            serde_json::from_str::<IgnoredAny>(&text).map_err(|error| trimtab_core::Error::json(&json, &error))?;
            (json, text)
        } else if word_pieces.exists() {
            let description = vocab::word_piece(&word_pieces, &mut settings)?;
            (word_pieces, description.to_string())
        } else if pairs.exists() && folder.join("merges.txt").exists() {
            let description = vocab::byte_pairs(&pairs, checkpoint.config().get("model_type"), &mut settings)?;
            (pairs, description.to_string())
        } else {
            return Err(Error::NoTokenizer { folder: folder.into() });
        };
        let mut inner: tokenizers::Tokenizer = guarded(&path, || description.parse())?;
        // A file can carry the padding and truncation of its last use, which would change texts silently.
        inner.with_padding(None).with_truncation(None).map_err(|error| fault(&path, error))?;
        let missing = missing_tokens(&inner, &settings, &optional_json(&folder.join("added_tokens.json"))?);
        guarded(&path, || inner.add_tokens(missing))?;
        Ok(Self { inner, path, template: chat::Template::find(folder, &settings)?, settings })
    }

    fn run(&self, text: &str, special_tokens: bool) -> Result<tokenizers::Encoding, Error> {
        /// The tokenizers crate's peak for each byte of a text, in units of four bytes.
        const VALUES_PER_BYTE: usize = 64;
        let what = || format!("tokenizing a text of {} bytes", text.len());
        memory::require(&device::cpu(), text.len().saturating_mul(VALUES_PER_BYTE), what)?;
        guarded(&self.path, || self.inner.encode(text, special_tokens))
    }

    /// A start of `text` that has over twice `tokens` tokens, if `text` is much longer than that.
    /// It spares encoding megabytes only to cut or refuse them.
    fn ample_start<'a>(&self, text: &'a str, tokens: usize) -> Result<Option<&'a str>, Error> {
        let mut bytes = 16 * tokens.max(256);
        while bytes < text.len() {
            let start = &text[..text.floor_char_boundary(bytes)];
            if self.run(start, false)?.len() > 2 * tokens {
                return Ok(Some(start));
            }
            bytes *= 4;
        }
        Ok(None)
    }

    /// Quickly refuses a text that is far past the context of `body`.
    pub(crate) fn check_size(&self, body: &Transformer, index: usize, text: &str) -> Result<(), Error> {
        match self.ample_start(text, body.context())? {
            Some(_) => {
                Err(Error::Text { index, fault: TextFault::FarTooLong { bytes: text.len(), context: body.context() } })
            }
            None => Ok(()),
        }
    }

    /// Encodes plain text, with the special tokens that the tokenizer usually adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.run(text, true)?.get_ids().into())
    }

    /// Encodes a text that is to be continued. Some tokenizers close every text with an end token, after which a model
    /// would start a new one; that token is left off.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>, Error> {
        let encoding = self.run(text, true)?;
        let last_own = encoding.get_special_tokens_mask().iter().rposition(|&added| added == 0);
        Ok(encoding.get_ids().iter().copied().take(last_own.unwrap_or(0) + 1).collect())
    }

    /// Encodes text and adds no special tokens.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.run(text, false)?.get_ids().into())
    }

    /// Encodes plain text, dropping its start so that it has at most `max_tokens` with the special ones.
    pub fn encode_end(&self, text: &str, max_tokens: usize) -> Result<Vec<u32>, Error> {
        let added = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false));
        let mut encoding = self.run(text, false)?;
        encoding.truncate(max_tokens.saturating_sub(added), 0, TruncationDirection::Left);
        encoding.take_overflowing();
        Ok(guarded(&self.path, || self.inner.post_process(encoding, None, true))?.get_ids().into())
    }

    /// Encodes all of a plain text as consecutive parts, each of at most `max_tokens` with its special ones.
    pub fn encode_parts(&self, text: &str, max_tokens: usize) -> Result<Vec<Vec<u32>>, Error> {
        let added = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false));
        let mut first = self.run(text, false)?;
        first.truncate(max_tokens.saturating_sub(added).max(1), 0, TruncationDirection::Right);
        let rest = first.take_overflowing();
        let finish = |part| Ok(guarded(&self.path, || self.inner.post_process(part, None, true))?.get_ids().into());
        [first].into_iter().chain(rest).map(finish).collect()
    }

    /// Encodes plain text as [`encode`](Self::encode) does, with each token's place in it.
    pub fn encode_with_offsets(&self, text: &str) -> Result<Encoding, Error> {
        let encoding = self.run(text, true)?;
        Ok(Encoding {
            ids: encoding.get_ids().into(),
            offsets: encoding.get_offsets().iter().map(|&(a, b)| a..b).collect(),
        })
    }

    /// Encodes texts and checks that `body` can take each.
    pub(crate) fn encode_for(&self, body: &Transformer, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<u32>>, Error> {
        let encode = |(index, text): (usize, &str)| {
            self.check_size(body, index, text)?;
            let ids = self.encode(text)?;
            body.check(index, &ids).map(|()| ids)
        };
        texts.iter().map(AsRef::as_ref).enumerate().map(encode).collect()
    }

    /// Whether the checkpoint has a chat template.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// `chat` if the checkpoint has a template, which is tried once, and `None` if it has none. In that case a system
    /// turn or thinking is an error. It needs no weights, so call it before loading them.
    pub fn chat_if_supported(&self, chat: &Chat) -> Result<Option<Chat>, Error> {
        if self.has_chat_template() {
            return self.render_chat(&chat.messages("Hello"), chat.thinking).map(|_| Some(chat.clone()));
        }
        match chat {
            Chat { system: Some(_), .. } => Err(self.no_template("system")),
            Chat { thinking: true, .. } => Err(self.no_template("thinking")),
            _ => Ok(None),
        }
    }

    fn no_template(&self, needed_by: &'static str) -> Error {
        Error::NoChatTemplate { folder: self.path.parent().unwrap_or(&self.path).into(), needed_by }
    }

    /// Renders a conversation, up to where the assistant's reply begins.
    pub fn render_chat(&self, messages: &[Message], thinking: bool) -> Result<String, Error> {
        self.template.as_ref().ok_or_else(|| self.no_template("chat"))?.render(messages, thinking, &self.settings)
    }

    /// Encodes a rendered conversation. No special tokens are added, since the template writes its own.
    pub fn encode_chat(&self, messages: &[Message], thinking: bool) -> Result<Vec<u32>, Error> {
        self.encode_bare(&self.render_chat(messages, thinking)?)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, ids: &[u32]) -> Result<String, Error> {
        guarded(&self.path, || self.inner.decode(ids, true))
    }

    /// The text that `ids` add to that of `before`. SentencePiece decoders drop the first space of what they are given.
    pub(crate) fn decode_after(&self, before: &[u32], ids: &[u32]) -> Result<String, Error> {
        match self.decode(&[before, ids].concat())?.strip_prefix(&self.decode(before)?) {
            Some(added) => Ok(added.into()),
            None => self.decode(ids),
        }
    }

    /// The text of one token, special or not.
    pub fn token(&self, id: u32) -> Result<String, Error> {
        guarded(&self.path, || self.inner.decode(&[id], false))
    }

    /// The ids of the special tokens, sorted.
    pub fn special_tokens(&self) -> Vec<u32> {
        let added =
            self.inner.get_added_tokens_decoder().into_iter().filter(|(_, token)| token.special).map(|(id, _)| id);
        let mut ids: Vec<_> =
            added.chain(special_contents(&self.settings).flat_map(|token| self.inner.token_to_id(token))).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

fn special_contents(settings: &Map<String, Value>) -> impl Iterator<Item = &str> {
    let lists =
        ["additional_special_tokens", "extra_special_tokens"].into_iter().flat_map(|key| settings.get(key)?.as_array());
    NAMED_TOKENS.into_iter().flat_map(|key| settings.get(key)).chain(lists.flatten()).flat_map(content)
}

/// The tokens that the config files add and the tokenizer does not yet match whole, in the order of their ids.
fn missing_tokens(
    tokenizer: &tokenizers::Tokenizer,
    settings: &Map<String, Value>,
    added: &Map<String, Value>,
) -> Vec<AddedToken> {
    let described = settings.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flatten();
    let mut tokens: Vec<(u64, &str, &Value)> = described
        .flat_map(|(id, token)| Some((id.parse().ok()?, content(token)?, token)))
        .chain(added.iter().flat_map(|(content, id)| Some((id.as_u64()?, content.as_str(), &Value::Null))))
        .chain(
            special_contents(settings)
                .flat_map(|token| Some((tokenizer.token_to_id(token)?.into(), token, &Value::Null))),
        )
        .collect();
    tokens.sort_by_key(|(id, ..)| *id);
    tokens.dedup_by_key(|(id, ..)| *id);
    tokens.retain(|(_, content, _)| !tokenizer.get_added_vocabulary().get_vocab().contains_key(*content));
    let token = |(_, content, options): (u64, &str, &Value)| {
        let flag = |key: &str| options[key] == true;
        let special = flag("special") || special_contents(settings).any(|special| special == content);
        AddedToken::from(content, special)
            .lstrip(flag("lstrip"))
            .rstrip(flag("rstrip"))
            .single_word(flag("single_word"))
    };
    tokens.into_iter().map(token).collect()
}
