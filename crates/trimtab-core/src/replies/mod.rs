//! What writes replies and what judges them. None of it needs a model or burn.
//!
//! A [`Replier`] or a [`Judge`] of your own takes one function. A [`Responder`] also takes system turns and seeds, and
//! hands over each reply as it ends. With the feature `endpoint`, `Endpoint` is both for an OpenAI-compatible server.

#[cfg(feature = "endpoint")]
mod endpoint;
mod phrases;
mod repliers;
mod responder;

use serde_json::Value;

use crate::progress::Progress;
use crate::report::InputFile;

#[cfg(feature = "endpoint")]
pub use endpoint::{Endpoint, EndpointError};
pub use phrases::{Phrases, answer_prompts, decline_prompts};
pub use repliers::Repliers;
pub use responder::{Reply, Request, Responder, Response, Sampling, Take, Unfit, digest, request_seed};

/// Whatever error a [`Replier`], a [`Responder`] or a [`Judge`] has.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Something that replies to prompts.
pub trait Replier {
    /// One reply for each prompt, in order.
    ///
    /// # Errors
    /// Whatever stops the implementation; it ends the caller's run.
    fn reply(&self, prompts: &[&str], progress: &mut dyn Progress) -> Result<Vec<String>, Failure>;
}

/// Something that says whether a text has a property, such as being a refusal.
pub trait Judge {
    /// One verdict for each text, in order.
    ///
    /// # Errors
    /// Whatever stops the implementation; it ends the caller's run.
    fn judge(&self, texts: &[&str], progress: &mut dyn Progress) -> Result<Vec<bool>, Failure>;

    /// Whether this start of a text is sure to be accepted however it goes on, so that generation can stop.
    /// By default, never.
    fn accepts_start(&self, _start: &str) -> bool {
        false
    }

    /// What a report says of the judge. By default, null.
    fn description(&self) -> Value {
        Value::Null
    }

    /// The file that it was read from, if any.
    fn input(&self) -> Option<InputFile> {
        None
    }
}
