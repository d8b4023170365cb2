//! Decoding with a cache.

mod choice;
mod config;
mod decoding;
mod responder;

use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;

use crate::{CausalLm, Error, Hooks, KvCache, TextFault};
use decoding::{Decoding, Request};

pub use config::GenerateConfig;
pub use responder::Local;

/// What a model wrote after one prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Generation {
    /// The new text, without special tokens.
    pub text: String,
    /// The new tokens, the end token included.
    pub token_ids: Vec<u32>,
}

/// What a pass over some prompts leaves behind.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Prefill {
    /// Their keys and values.
    pub cache: KvCache,
    /// The final hidden state at the end of each, `[prompts, width]`.
    pub hidden: Tensor<2>,
}

impl Prefill {
    /// From a pass of your own.
    pub fn new(cache: KvCache, hidden: Tensor<2>) -> Self {
        Self { cache, hidden }
    }
}

/// A sequence that has ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finished {
    /// Its prompt's place.
    pub index: usize,
    /// What was written.
    pub generation: Generation,
    /// The natural log of the model's probability of its tokens, before temperature and `top_p`.
    pub log_likelihood: f64,
    /// The final hidden state at the end of its prompt, `[1, width]`.
    pub hidden: Tensor<2>,
}

/// Ends a sequence whose new text it accepts.
pub type Stop<'a> = Option<&'a dyn Fn(&str) -> bool>;

const DEFAULT_TOKENS: usize = 64;

/// Prompt number `i` draws from stream `i`.
fn requests<'a>(prompts: &'a [impl AsRef<[u32]>], limits: Vec<usize>) -> Vec<Request<'a>> {
    (0..)
        .zip(prompts)
        .zip(limits)
        .map(|((stream, prompt), limit)| Request { prompt: prompt.as_ref(), limit, stream })
        .collect()
}

impl CausalLm {
    /// Continues each prompt. Hooks act on every token, of the prompt and new.
    ///
    /// # Errors
    /// A setting is out of range, a prompt is empty or leaves no room for its reply, or the model cannot be run.
    pub fn generate(
        &self,
        prompts: &[impl AsRef<str>],
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        let prompts = self.encode_prompts(prompts, config)?;
        let requests = requests(&prompts, self.limits(&prompts, config)?);
        Decoding::new(self, &requests, config).collect(None, hooks, progress)
    }

    /// Continues prompts that the caller has run, as [`generate`](Self::generate) would, but ends each text as soon
    /// as `stop` accepts it. They are decoded as one batch.
    ///
    /// # Errors
    /// A setting is out of range, a prompt is empty or leaves no room for its reply, or the model cannot be run.
    pub fn generate_from(
        &self,
        prompts: &[impl AsRef<[u32]>],
        prefill: Prefill,
        stop: Stop,
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        let (found, shape) = (prefill.hidden.dims(), [prompts.len(), self.body().width()]);
        if found != shape {
            return Err(Error::Pass(format!("the hidden states to continue from have shape {found:?}, not {shape:?}")));
        }
        let requests = requests(prompts, self.limits(prompts, config)?);
        Decoding { stop, ..Decoding::new(self, &requests, config) }.collect(Some(prefill), hooks, progress)
    }

    /// Continues any number of prompts, as [`generate_from`](Self::generate_from) would, and hands `take` those that have
    /// ended, some at a time and in no fixed order. Hooks tell the prompts apart by [`Batch::places`](crate::Batch::places).
    ///
    /// # Errors
    /// A setting is out of range, a prompt is empty or leaves no room for its reply, or the model cannot be run.
    pub fn generate_each<E: From<Error>>(
        &self,
        prompts: &[impl AsRef<[u32]>],
        stop: Stop,
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
        take: impl FnMut(Vec<Finished>, &mut dyn Progress) -> Result<(), E>,
    ) -> Result<(), E> {
        let requests = requests(prompts, self.limits(prompts, config)?);
        Decoding { stop, ..Decoding::new(self, &requests, config) }.run(None, hooks, progress, take)
    }

    /// Continues each sequence of token ids; `config.chat` plays no part. A prefix that prompts share is run once,
    /// and a hook then sees it once.
    ///
    /// # Errors
    /// A setting is out of range, a prompt is empty or leaves no room for its reply, or the model cannot be run.
    pub fn generate_tokens(
        &self,
        prompts: &[Vec<u32>],
        config: &GenerateConfig,
        hooks: &mut Hooks,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Generation>, Error> {
        let requests = requests(prompts, self.limits(prompts, config)?);
        let decoding = Decoding { is_joined: false, ..Decoding::new(self, &requests, config) };
        decoding.collect(None, hooks, progress)
    }

    /// A warning for a report, if decoding will be slow.
    pub fn decoding_warning(&self) -> Option<String> {
        let advice = "raise the setting `max_memory`, or free some memory, to keep it loaded";
        let name = self.checkpoint().name();
        self.body()
            .is_streamed()
            .then(|| format!("`{name}` is read from its file for every new token, which is slow; {advice}"))
    }

    /// The token ids of prompts, in the chat template if `config` asks for it. Each must leave room for its reply.
    ///
    /// # Errors
    /// The tokenizer or the chat template fails, or a text cannot be used.
    pub fn encode_prompts(&self, prompts: &[impl AsRef<str>], config: &GenerateConfig) -> Result<Vec<Vec<u32>>, Error> {
        let encode = |(index, prompt)| {
            self.tokenizer().check_size(self.body().context(), index, prompt)?;
            self.tokenizer().encode_opening(prompt, config.chat.as_ref())
        };
        let prompts = prompts.iter().map(AsRef::as_ref).enumerate().map(encode).collect::<Result<Vec<_>, _>>()?;
        self.limits(&prompts, config).map(|_| prompts)
    }

    /// Checks every prompt before any is run, and gives the most new tokens of each.
    fn limits(&self, prompts: &[impl AsRef<[u32]>], config: &GenerateConfig) -> Result<Vec<usize>, Error> {
        config.check()?;
        let context = self.body().context();
        let limit = |(index, prompt): (usize, &[u32])| {
            self.body().check(index, prompt)?;
            let room = context - prompt.len();
            let new = config.max_tokens.unwrap_or(room.clamp(1, DEFAULT_TOKENS));
            if new > room {
                return Err(Error::Text { index, fault: TextFault::NoRoom { tokens: prompt.len(), new, context } });
            }
            Ok(new)
        };
        prompts.iter().map(AsRef::as_ref).enumerate().map(limit).collect()
    }
}
