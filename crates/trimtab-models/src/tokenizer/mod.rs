//! Text to token ids and back.

mod build;
mod chat;
mod class;
mod files;
mod jinja;
mod python;
mod settings;
mod vocab;

use std::ops::Range;
use std::path::PathBuf;

use tokenizers::{PostProcessor, TruncationDirection};
use trimtab_core::{device, memory};

use crate::{Error, Fork, TextFault, Transformer};
use files::guarded;
use settings::Settings;

pub use chat::{Chat, Message};
pub(crate) use settings::warning;

/// A checkpoint's tokenizer and chat template.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The file that holds the vocabulary.
    path: PathBuf,
    settings: Settings,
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

impl Tokenizer {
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
    pub(crate) fn check_size(&self, context: usize, index: usize, text: &str) -> Result<(), Error> {
        match self.ample_start(text, context)? {
            Some(_) => Err(Error::Text { index, fault: TextFault::FarTooLong { bytes: text.len(), context } }),
            None => Ok(()),
        }
    }

    /// Encodes plain text, with the special tokens that the tokenizer usually adds.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.run(text, true)?.get_ids().into())
    }

    /// Encodes a text that is to be continued. Some tokenizers close every text with an end token, after which a model
    /// would start a new one; that token is left off.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>, Error> {
        let encoding = self.run(text, true)?;
        let last_own = encoding.get_special_tokens_mask().iter().rposition(|&added| added == 0);
        Ok(encoding.get_ids().iter().copied().take(last_own.unwrap_or(0) + 1).collect())
    }

    /// Encodes text and adds no special tokens.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.run(text, false)?.get_ids().into())
    }

    /// Encodes two texts as an encoder takes them, and gives the place of the first token of the second type, if any.
    pub(crate) fn encode_two(&self, first: &str, second: &str) -> Result<(Vec<u32>, Option<usize>), Error> {
        let (first, mut second) = (self.run(first, false)?, self.run(second, false)?);
        second.set_type_ids(vec![1; second.len()]);
        let both = guarded(&self.path, || self.inner.post_process(first, Some(second), true))?;
        Ok((both.get_ids().into(), both.get_type_ids().iter().position(|&kind| kind > 0)))
    }

    /// `text` without its first `tokens` tokens.
    pub(crate) fn without_start<'a>(&self, text: &'a str, tokens: usize) -> Result<&'a str, Error> {
        let encoding = self.run(text, false)?;
        // Several tokens can lie within one character, and it goes with the first of them.
        let end = encoding.get_offsets().get(tokens - 1).map_or(text.len(), |&(_, end)| end.max(1));
        Ok(&text[text.ceil_char_boundary(end)..])
    }

    /// Encodes plain text, dropping its start so that it has at most `max_tokens` with the special ones.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn encode_end(&self, text: &str, max_tokens: usize) -> Result<Vec<u32>, Error> {
        let mut encoding = self.run(text, false)?;
        encoding.truncate(self.room(max_tokens), 0, TruncationDirection::Left);
        encoding.take_overflowing();
        self.with_special_tokens(encoding)
    }

    /// Encodes all of a plain text as consecutive parts, each of at most `max_tokens` with its special ones.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn encode_parts(&self, text: &str, max_tokens: usize) -> Result<Vec<Vec<u32>>, Error> {
        let mut first = self.run(text, false)?;
        first.truncate(self.room(max_tokens).max(1), 0, TruncationDirection::Right);
        let rest = first.take_overflowing();
        [first].into_iter().chain(rest).map(|part| self.with_special_tokens(part)).collect()
    }

    /// How many of `max_tokens` the special tokens leave to a text.
    fn room(&self, max_tokens: usize) -> usize {
        max_tokens.saturating_sub(self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false)))
    }

    fn with_special_tokens(&self, encoding: tokenizers::Encoding) -> Result<Vec<u32>, Error> {
        Ok(guarded(&self.path, || self.inner.post_process(encoding, None, true))?.get_ids().into())
    }

    /// Encodes plain text as [`encode`](Self::encode) does, with each token's place in it.
    ///
    /// # Errors
    /// The tokenizer fails.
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
            self.check_size(body.context(), index, text)?;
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
    ///
    /// # Errors
    /// The template is needed but missing, or it fails.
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
    ///
    /// # Errors
    /// The template is needed but missing, or it fails.
    pub fn render_chat(&self, messages: &[Message], thinking: bool) -> Result<String, Error> {
        self.render(messages, thinking, true)
    }

    /// The tokens of a prompt with the assistant's whole reply.
    pub(crate) fn encode_exchange(&self, prompt: &str, reply: &str, chat: &Chat) -> Result<Vec<u32>, Error> {
        let messages = [chat.messages(prompt), vec![Message::new("assistant", reply)]].concat();
        self.encode_bare(&self.render(&messages, chat.thinking, false)?)
    }

    fn render(&self, messages: &[Message], thinking: bool, opens_reply: bool) -> Result<String, Error> {
        let template = self.template.as_ref().ok_or_else(|| self.no_template("chat"))?;
        self.refuse_control_tokens(template, messages)?;
        template.render(messages, thinking, opens_reply, &self.settings)
    }

    /// With `sanitize_control_tokens`, `transformers` encodes a control token in a message as ordinary text, which no
    /// rendered string can express. Other messages are not affected.
    fn refuse_control_tokens(&self, template: &chat::Template, messages: &[Message]) -> Result<(), Error> {
        const KEY: &str = "sanitize_control_tokens";
        let config = self.settings.config();
        if !config.flag(KEY, false)? {
            return Ok(());
        }
        let is_control = |token: &tokenizers::AddedToken| match config.get("chat_control_tokens") {
            _ if token.special => true,
            Some(listed) => listed.as_array().is_some_and(|listed| listed.iter().any(|other| *other == token.content)),
            None => !token.content.trim().is_empty() && template.mentions(&token.content),
        };
        let mut control = self.inner.get_added_tokens_decoder().into_values().filter(is_control);
        match control.find(|token| messages.iter().any(|message| message.content.contains(&token.content))) {
            Some(token) => Err(config.fault(KEY, &format!("false for a message with the token {:?}", token.content))),
            None => Ok(()),
        }
    }

    /// Encodes a rendered conversation. No special tokens are added, since the template writes its own.
    ///
    /// # Errors
    /// The template is needed but missing, or it fails.
    pub fn encode_chat(&self, messages: &[Message], thinking: bool) -> Result<Vec<u32>, Error> {
        self.encode_bare(&self.render_chat(messages, thinking)?)
    }

    /// The tokens after which a model writes its reply to a prompt, in `chat` if there is one.
    pub(crate) fn encode_opening(&self, prompt: &str, chat: Option<&Chat>) -> Result<Vec<u32>, Error> {
        match chat {
            Some(chat) => self.encode_chat(&chat.messages(prompt), chat.thinking),
            None => self.encode_prompt(prompt),
        }
    }

    /// The tokens of a prompt, and of each ending as it is written after that prompt.
    ///
    /// A plain prompt and its ending are joined by one space. In a `chat` the ending is the start of the reply. As in
    /// lm-evaluation-harness, white space at the prompt's end counts as the ending's.
    ///
    /// # Errors
    /// The tokenizer or the chat template fails, or a text cannot be used.
    pub fn encode_fork(&self, prompt: &str, endings: &[impl AsRef<str>], chat: Option<&Chat>) -> Result<Fork, Error> {
        let encode = |text: &str| if chat.is_some() { self.encode_bare(text) } else { self.encode_prompt(text) };
        let (text, start) = match chat {
            Some(chat) => {
                let rendered = self.render_chat(&chat.messages(prompt), chat.thinking)?;
                (rendered.clone(), rendered)
            }
            None => (format!("{prompt} "), prompt.trim_end().into()),
        };
        let ids = encode(&start)?;
        let ending = |ending: &str| match encode(&format!("{text}{ending}"))?.strip_prefix(&ids[..]) {
            Some(own) if !own.is_empty() => Ok(own.into()),
            // The prompt's last token would take in the start of the ending.
            _ => self.encode_bare(&format!("{}{ending}", &text[start.len()..])),
        };
        let endings = endings.iter().map(|text| ending(text.as_ref())).collect::<Result<_, _>>()?;
        Ok(Fork::new(ids, endings))
    }

    /// The text of some tokens, without the special ones.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn decode(&self, ids: &[u32]) -> Result<String, Error> {
        guarded(&self.path, || self.inner.decode(ids, true))
    }

    /// The text that `ids` add to that of `before`. SentencePiece decoders drop the first space of what they are given.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn decode_after(&self, before: &[u32], ids: &[u32]) -> Result<String, Error> {
        match self.decode(&[before, ids].concat())?.strip_prefix(&self.decode(before)?) {
            Some(added) => Ok(added.into()),
            None => self.decode(ids),
        }
    }

    /// The text of one token, special or not.
    ///
    /// # Errors
    /// The tokenizer fails.
    pub fn token(&self, id: u32) -> Result<String, Error> {
        guarded(&self.path, || self.inner.decode(&[id], false))
    }

    /// The ids of the special tokens, sorted.
    pub fn special_tokens(&self) -> Vec<u32> {
        let added =
            self.inner.get_added_tokens_decoder().into_iter().filter(|(_, token)| token.special).map(|(id, _)| id);
        let named = self.settings.special_tokens().into_iter().flat_map(|token| self.inner.token_to_id(&token.content));
        let mut ids: Vec<_> = added.chain(named).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
