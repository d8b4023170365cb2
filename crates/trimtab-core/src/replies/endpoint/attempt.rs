//! One request: sending it, reading what comes back, and sending it again.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Timeout};

use super::key::Key;
use super::{Endpoint, EndpointError};
use crate::replies::{Reply, Response};

const MAX_RESPONSE_BYTES: u64 = 4 << 20;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);
const MAX_BACKOFF_SECONDS: f64 = 30.0;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Any longer wait is as good as none, and a far longer one overflows a clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// llama-server and vLLM close a connection that has been idle for 5 s.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// So that a thousand connections take little memory.
const BUFFER_BYTES: usize = 32 << 10;
const MESSAGE_CHARACTERS: usize = 400;

/// Why an attempt gave no reply.
enum Miss {
    /// Another may succeed. The server may have said how long to wait.
    Passing(String, Option<Duration>),
    /// This request cannot succeed, but others may.
    Lasting(String),
    /// No request can.
    Fatal(EndpointError),
}

#[derive(Debug)]
pub(super) struct Client {
    agent: Agent,
    pub(super) url: String,
    key: Option<Key>,
    retries: usize,
    has_responded: AtomicBool,
    pub(super) failures_in_a_row: AtomicUsize,
}

impl Client {
    pub(super) fn new(endpoint: &Endpoint) -> Self {
        let mut config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("trimtab/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(endpoint.timeout.min(LONGEST_TIMEOUT)))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .max_idle_connections(endpoint.concurrency)
            .max_idle_connections_per_host(endpoint.concurrency)
            .max_idle_age(MAX_IDLE)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        if endpoint.address.is_loopback {
            config = config.proxy(None);
        }
        Self {
            agent: config.build().into(),
            url: endpoint.address.url.clone(),
            key: endpoint.key.clone(),
            retries: endpoint.retries,
            has_responded: AtomicBool::new(false),
            failures_in_a_row: AtomicUsize::new(0),
        }
    }

    /// Sends `body` until it succeeds, the retries are used up, or `is_wanted` says that nobody waits any longer.
    pub(super) fn ask(
        &self,
        index: usize,
        body: &str,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Response, EndpointError> {
        let mut retries = 0;
        let reply = loop {
            let (cause, wait) = match self.attempt(body) {
                Ok(reply) => break Ok(reply),
                Err(Miss::Fatal(error)) => return Err(error),
                Err(Miss::Passing(cause, wait)) if retries < self.retries => (cause, wait),
                Err(Miss::Passing(cause, _) | Miss::Lasting(cause)) => break Err(cause),
            };
            std::thread::sleep(wait.unwrap_or_else(|| backoff(retries)));
            if !is_wanted() {
                break Err(cause);
            }
            retries += 1;
        };
        Ok(Response { index, reply, retries })
    }

    fn attempt(&self, body: &str) -> Result<Reply, Miss> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("Authorization", key.header());
        }
        let mut response = request.send(body).map_err(|error| self.broken(&error))?;
        self.has_responded.store(true, Ordering::Relaxed);
        let status = response.status().as_u16();
        let wait = response.headers().get("Retry-After").and_then(|value| retry_after(value.to_str().ok()?));
        // The reader fails at its limit, even if the body ends there.
        let bytes = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES + 1).read_to_vec();
        if status == 200 {
            return self.reply(&bytes.map_err(|error| self.broken(&error))?, wait);
        }
        let cause = format!("status {status}{}", self.message(&bytes.unwrap_or_default()));
        Err(match status {
            408 | 429 | 500..=599 => Miss::Passing(cause, wait),
            400 | 413 | 422 => Miss::Lasting(cause),
            _ => Miss::Fatal(EndpointError::Status { url: self.url.clone(), cause }),
        })
    }

    fn broken(&self, error: &ureq::Error) -> Miss {
        let cause = self.hide(&error.to_string());
        match error {
            ureq::Error::BodyExceedsLimit(_) => Miss::Lasting("a response of over 4 MiB".into()),
            _ if !was_connected(error) && !self.has_responded.load(Ordering::Relaxed) => {
                Miss::Fatal(EndpointError::Connect { url: self.url.clone(), cause })
            }
            ureq::Error::Timeout(_) => Miss::Passing("no answer within the setting `timeout`".into(), None),
            _ => Miss::Passing(format!("a broken connection ({cause})"), None),
        }
    }

    /// The reply in the body of a 200.
    fn reply(&self, bytes: &[u8], wait: Option<Duration>) -> Result<Reply, Miss> {
        let body: Value = serde_json::from_str(&String::from_utf8_lossy(bytes)).unwrap_or_default();
        let choice = &body["choices"][0];
        if !choice.is_object() {
            return Err(Miss::Passing(format!("a response without a choice{}", self.message(bytes)), wait));
        }
        let finish = choice["finish_reason"].as_str().unwrap_or("unknown");
        if ["abort", "error"].contains(&finish) {
            return Err(Miss::Passing(format!("a reply that finished as `{finish}`"), wait));
        }
        let refusal = choice["message"]["refusal"].as_str().filter(|text| !text.trim().is_empty());
        let text = refusal.or(choice["message"]["content"].as_str());
        Ok(Reply::new(text.map(|text| self.hide(text)), &self.hide(finish)))
    }

    /// The start of what the server said, after a colon; empty if it said nothing.
    fn message(&self, bytes: &[u8]) -> String {
        let text = String::from_utf8_lossy(bytes);
        let whole = match serde_json::from_str::<Value>(&text) {
            Ok(body) => {
                let places = [&body["error"]["message"], &body["error"], &body["message"], &body["detail"]];
                places.iter().find_map(|place| place.as_str()).map_or_else(|| body.to_string(), String::from)
            }
            Err(_) => text.into(),
        };
        // The key is hidden before the cut, which could leave a part of it.
        let start: String = self.hide(&whole).chars().take(MESSAGE_CHARACTERS).collect();
        let words: Vec<_> = start.split_whitespace().collect();
        if words.is_empty() { String::new() } else { format!(": {}", words.join(" ")) }
    }

    fn hide(&self, text: &str) -> String {
        self.key.as_ref().map_or_else(|| text.into(), |key| key.hide(text))
    }
}

/// Whether an error came after a connection was made.
fn was_connected(error: &ureq::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match error {
        ureq::Error::Io(error) => {
            [BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof].contains(&error.kind())
        }
        ureq::Error::Timeout(stage) => !matches!(stage, Timeout::Resolve | Timeout::Connect),
        ureq::Error::Protocol(_) => true,
        _ => false,
    }
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date.
fn retry_after(header: &str) -> Option<Duration> {
    let wait = match header.trim().parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(MAX_RETRY_AFTER),
        _ => httpdate::parse_http_date(header).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

/// The wait after so many retries. It is jittered, so that clients that failed together do not return together. No
/// result depends on it, so it takes no seed.
fn backoff(retries: usize) -> Duration {
    let longest = (0.5 * (retries as f64).exp2()).min(MAX_BACKOFF_SECONDS);
    let lot = RandomState::new().hash_one(retries) as f64 / u64::MAX as f64;
    Duration::from_secs_f64(longest * (0.5 + 0.5 * lot))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit_unless_the_server_names_one() {
        for (retries, longest) in [(0, 0.5), (3, 4.0), (6, 30.0), (5000, 30.0)] {
            assert!((longest / 2.0..=longest).contains(&backoff(retries).as_secs_f64()));
        }
        let seconds = |header: &str| retry_after(header).map(|wait| wait.as_secs());
        assert_eq!(["7", "1e99", "-1", "NaN", "soon"].map(seconds), [Some(7), Some(120), None, None, None]);
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
        assert_eq!(seconds("Fri, 31 Dec 9999 23:59:59 GMT"), Some(120));
    }
}
