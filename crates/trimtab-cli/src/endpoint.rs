//! The flags of commands that can ask a server in place of a checkpoint.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};
use trimtab_core::replies::{Endpoint, Responder, Sampling};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct EndpointFlags {
    /// Ask an OpenAI-compatible server, such as http://localhost:8000/v1; --model is then the name that it serves
    #[arg(long, value_name = "URL")]
    pub endpoint: Option<String>,
    /// The environment variable that holds the server's key [default: no key is sent]
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// The requests that are under way at once, up to 1024
    #[arg(long, value_name = "N", default_value_t = 16)]
    concurrency: usize,
    /// How long one answer may take
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = parse_seconds)]
    pub timeout: Duration,
    /// How often a request is sent again after a passing fault
    #[arg(long, value_name = "N", default_value_t = 6)]
    retries: usize,
    /// Keys to add to each request or to replace in it, such as '{"top_k": 0}'; a null removes one
    #[arg(long, value_name = "OBJECT", value_parser = parse_object)]
    request_json: Option<Map<String, Value>>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0")
}

fn parse_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"))
}

impl EndpointFlags {
    /// Refuses flags that would be ignored, unless the command asks a server.
    pub fn check_used(&self, has_server: bool) -> Result<()> {
        for (flag, is_given) in
            [("--api-key-env", self.api_key_env.is_some()), ("--request-json", self.request_json.is_some())]
        {
            if is_given && !has_server {
                bail!("{flag} needs --endpoint");
            }
        }
        Ok(())
    }

    /// The server at `url`, with these flags. Nothing is sent yet.
    pub fn server(&self, url: &str, model: &str) -> Result<Endpoint> {
        let mut server = Endpoint::new(url, model)?
            .concurrency(self.concurrency)
            .timeout(self.timeout)
            .retries(self.retries)
            .request_json(self.request_json.clone().unwrap_or_default());
        if let Some(name) = &self.api_key_env {
            let key = std::env::var(name).ok().filter(|key| !key.trim().is_empty());
            // A key given here by mistake must not be shown. Names are in capitals, and keys hardly ever.
            let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
            let shown = if is_name { format!(" `{name}`") } else { String::new() };
            let unset = || format!("the environment variable{shown} that --api-key-env names is not set, or is empty");
            server = server.key(key.with_context(unset)?);
        }
        server.check(&[], &Sampling::default()).map_err(anyhow::Error::from_boxed)?;
        Ok(server)
    }
}
