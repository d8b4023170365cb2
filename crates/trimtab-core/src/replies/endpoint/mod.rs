//! A client of OpenAI-compatible servers, such as vLLM, SGLang and llama-server.

mod address;
mod attempt;
mod key;
mod pool;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{Failure, Replier, Request, Responder, Sampling, Take, request_seed};
use crate::progress::Progress;
use crate::report::{InputFile, Provenance};
use address::Address;
use attempt::Client;
use key::Key;

/// The most requests that may be under way at once.
const MAX_CONCURRENCY: usize = 1024;

/// Why a server cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum EndpointError {
    /// The URL is left out, as it may hold a secret.
    #[error("the URL of an endpoint {0}")]
    Url(&'static str),
    #[error("the API key is empty, or holds a character that cannot be sent in a header")]
    Key,
    #[error("the setting `{name}` must be {expected}")]
    Setting { name: &'static str, expected: String },
    #[error("cannot connect to {url}: {cause}")]
    Connect { url: String, cause: String },
    #[error("{url} answered with {cause}")]
    Status { url: String, cause: String },
    #[error("{count} requests in a row to {url} failed, the last with {cause}")]
    Failures { url: String, count: usize, cause: String },
}

/// A model behind `POST URL/chat/completions`. Requests are retried, and connections are kept alive.
///
/// ```no_run
/// use trimtab_core::progress::Silent;
/// use trimtab_core::replies::{Endpoint, Replier};
///
/// let server = Endpoint::new("http://localhost:8000/v1", "my-model")?.concurrency(64);
/// let replies = server.reply(&["What is my name?"], &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Endpoint {
    address: Address,
    model: String,
    key: Option<Key>,
    concurrency: usize,
    timeout: Duration,
    retries: usize,
    request_json: Map<String, Value>,
    /// Made from the settings at the first request.
    client: OnceLock<Arc<Client>>,
}

impl Endpoint {
    /// The server at `url`, which gets `/v1` if it has no path. `model` is the name that it serves.
    ///
    /// # Errors
    /// The URL cannot be used for a server.
    pub fn new(url: &str, model: &str) -> Result<Self, EndpointError> {
        Ok(Self {
            address: Address::parse(url)?,
            model: model.into(),
            key: None,
            concurrency: 16,
            timeout: Duration::from_secs(600),
            retries: 6,
            request_json: Map::new(),
            client: OnceLock::new(),
        })
    }

    /// Sends `key` as a bearer token. If the server echoes it, it is taken out of the reply or the message.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        Self { key: Some(Key::new(key.as_ref())), client: OnceLock::new(), ..self }
    }

    /// Sets how many requests are under way at once. Default 16.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, client: OnceLock::new(), ..self }
    }

    /// Sets how long one attempt may take. Default 10 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, client: OnceLock::new(), ..self }
    }

    /// Sets how often a request is sent again. Default 6.
    pub fn retries(self, retries: usize) -> Self {
        Self { retries, client: OnceLock::new(), ..self }
    }

    /// Adds keys to each request's body, or replaces them. A null removes one.
    pub fn request_json(self, request_json: Map<String, Value>) -> Self {
        Self { request_json, ..self }
    }

    fn check_settings(&self) -> Result<(), EndpointError> {
        let fault = |name, expected: &str| Err(EndpointError::Setting { name, expected: expected.into() });
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            return fault("concurrency", &format!("from 1 to {MAX_CONCURRENCY}"));
        }
        if self.timeout.is_zero() {
            return fault("timeout", "above 0");
        }
        if self.request_json.get("stream") == Some(&Value::Bool(true)) {
            return fault("request_json", "without `stream`, since replies are read whole");
        }
        if self.request_json.contains_key("messages") {
            return fault("request_json", "without `messages`, which would replace every prompt");
        }
        match &self.key {
            Some(key) if !key.can_be_sent() => Err(EndpointError::Key),
            _ => Ok(()),
        }
    }

    fn body(&self, request: &Request, sampling: &Sampling) -> String {
        let system = request.system.iter().map(|system| json!({ "role": "system", "content": system }));
        let messages = system.chain([json!({ "role": "user", "content": request.user })]);
        let mut body = Map::from_iter([
            ("model".into(), json!(self.model)),
            ("messages".into(), messages.collect()),
            ("max_tokens".into(), json!(sampling.max_tokens)),
            ("temperature".into(), json!(sampling.temperature)),
            ("top_p".into(), json!(sampling.top_p)),
            ("seed".into(), json!(request.seed)),
            ("chat_template_kwargs".into(), json!({ "enable_thinking": sampling.thinking })),
        ]);
        body.extend(self.request_json.clone());
        body.retain(|_, value| !value.is_null());
        Value::Object(body).to_string()
    }
}

impl Responder for Endpoint {
    fn respond(
        &self,
        requests: &[Request],
        sampling: &Sampling,
        progress: &mut dyn Progress,
        take: Take,
    ) -> Result<(), Failure> {
        self.check_settings()?;
        let client = self.client.get_or_init(|| Arc::new(Client::new(self)));
        let bodies = requests.iter().map(|request| self.body(request, sampling));
        pool::run(client, bodies, self.concurrency, progress, take)
    }

    /// The served name and the added keys. The URL is no part of it, so a server may move.
    fn identity(&self) -> Result<Value, Failure> {
        Ok(json!({ "served": self.model, "request_json": self.request_json }))
    }

    fn check(&self, _: &[Request], _: &Sampling) -> Result<(), Failure> {
        Ok(self.check_settings()?)
    }

    fn provenance(&self, inputs: &[InputFile], mut settings: Value) -> Provenance {
        settings["endpoint"] = json!(self.address.url);
        settings["request_json"] = json!(self.request_json);
        Provenance { model: Some(self.model.clone()), ..Provenance::new(inputs, &settings) }
    }
}

/// Replies are drawn with the default [`Sampling`]. A request that fails is an error.
impl Replier for Endpoint {
    fn reply(&self, prompts: &[&str], progress: &mut dyn Progress) -> Result<Vec<String>, Failure> {
        let requests: Vec<_> = prompts.iter().map(|&prompt| Request::new(prompt, request_seed(0, 0, prompt))).collect();
        let mut texts = vec![String::new(); prompts.len()];
        self.respond(&requests, &Sampling::default(), progress, &mut |responses, _| {
            for response in responses {
                let failed = |cause| format!("a request to {} failed with {cause}", self.address.url);
                texts[response.index] = response.reply.map_err(failed)?.text.unwrap_or_default();
            }
            Ok(())
        })?;
        Ok(texts)
    }
}
