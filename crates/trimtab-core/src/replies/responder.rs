//! Asking a model for many replies, wherever it runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Failure;
use crate::progress::Progress;
use crate::report::{InputFile, Provenance, hexadecimal};

/// One reply that is wanted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The user's turn.
    pub user: String,
    /// The system turn, if any.
    pub system: Option<String>,
    /// The name of the condition that it belongs to; empty without one.
    pub condition: String,
    /// The seed that a server is sent.
    pub seed: u32,
    /// The stream of [`Sampling::seed`] that a checkpoint draws from.
    pub stream: u64,
}

impl Request {
    /// A request with no system turn, whose `stream` is its `seed`.
    pub fn new(user: impl Into<String>, seed: u32) -> Self {
        Self { user: user.into(), system: None, condition: String::new(), seed, stream: seed.into() }
    }

    crate::setters!(system: Option<String>, condition: &str, stream: u64);
}

/// The seed of one sample of a prompt: the first four bytes of the SHA-256 of `"{seed}:{sample}:{prompt}"`, big-endian,
/// without the top bit, which some servers refuse.
///
/// ```
/// assert_eq!(trimtab_core::replies::request_seed(0, 0, "What is my name?"), 556285245);
/// ```
pub fn request_seed(seed: u64, sample: usize, prompt: &str) -> u32 {
    let hash = Sha256::digest(format!("{seed}:{sample}:{prompt}"));
    u32::from_be_bytes([hash[0] & 0x7f, hash[1], hash[2], hash[3]])
}

/// The SHA-256 of a value in hexadecimal, whatever the order of its keys.
pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    hexadecimal(&Sha256::digest(value.to_string()))
}

/// How replies are drawn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sampling {
    /// The most tokens of a reply. Default 32.
    pub max_tokens: usize,
    /// Default 0, which takes the likeliest token.
    pub temperature: f64,
    /// Samples from the fewest likeliest tokens that reach this probability. Default 1.
    pub top_p: f64,
    /// Whether a reasoning model may think before it replies. Default false.
    pub thinking: bool,
    /// The seed of the requests' [streams](Request::stream). Default 0.
    pub seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { max_tokens: 32, temperature: 0.0, top_p: 1.0, thinking: false, seed: 0 }
    }
}

impl Sampling {
    crate::setters!(max_tokens: usize, temperature: f64, top_p: f64, thinking: bool, seed: u64);

    /// The setting that is out of range, if the temperature or `top_p` is: its name, what it must be, and what it is.
    pub fn fault(&self) -> Option<(&'static str, &'static str, f64)> {
        if !(self.temperature >= 0.0 && self.temperature.is_finite()) {
            return Some(("temperature", "finite and at least 0", self.temperature));
        }
        let is_share = self.top_p > 0.0 && self.top_p <= 1.0;
        (!is_share).then_some(("top_p", "above 0 and at most 1", self.top_p))
    }
}

/// What a model wrote.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// `None` if a server sent no text, as when reasoning used up the tokens.
    pub text: Option<String>,
    /// Why it ended, such as `stop`, `length` or `content_filter`.
    pub finish: String,
    /// The mean log-probability of its tokens, if that is known.
    pub logprob: Option<f64>,
}

impl Reply {
    /// A reply whose log-probability is not known.
    pub fn new(text: Option<String>, finish: &str) -> Self {
        Self { text, finish: finish.into(), logprob: None }
    }

    crate::setters!(logprob: f64);
}

/// How one request ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Response {
    /// The request's place.
    pub index: usize,
    /// The reply, or why there is none.
    pub reply: Result<Reply, String>,
    /// How often the request was sent again.
    pub retries: usize,
}

impl Response {
    /// A response that took no retry.
    pub fn new(index: usize, reply: Result<Reply, String>) -> Self {
        Self { index, reply, retries: 0 }
    }
}

/// The error of a request that a model cannot take, such as one past its context.
#[derive(Debug, thiserror::Error)]
#[error("request {index} {cause}")]
pub struct Unfit {
    /// The request's place.
    pub index: usize,
    /// What is wrong, worded to follow "the prompt".
    pub cause: String,
}

/// Receives the responses that have ended. An error stops the work.
pub type Take<'a> = &'a mut dyn FnMut(Vec<Response>, &mut dyn Progress) -> Result<(), Failure>;

/// A model that takes many requests, and hands over each response as it ends.
pub trait Responder {
    /// Answers every request once, in any order. A request that fails is a response too, and stops nothing.
    ///
    /// # Errors
    /// Only what stops the whole run, such as a refused key or a failed device.
    fn respond(
        &self,
        requests: &[Request],
        sampling: &Sampling,
        progress: &mut dyn Progress,
        take: Take,
    ) -> Result<(), Failure>;

    /// All that decides a reply apart from the request and the sampling. Saved replies are reused only while this
    /// stays the same.
    ///
    /// # Errors
    /// What it describes cannot be read.
    fn identity(&self) -> Result<Value, Failure>;

    /// Fails if a request is sure to, with [`Unfit`] if it is one in particular. It asks for no reply.
    ///
    /// # Errors
    /// The error says why.
    fn check(&self, _requests: &[Request], _sampling: &Sampling) -> Result<(), Failure> {
        Ok(())
    }

    /// The provenance of a run on this model. `settings` is an object.
    fn provenance(&self, inputs: &[InputFile], settings: Value) -> Provenance {
        Provenance::new(inputs, &settings)
    }

    /// Whether a reply answers its prompt as a turn of a chat, and does not continue it. By default it does.
    fn is_chat(&self) -> bool {
        true
    }
}
