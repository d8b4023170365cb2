//! The three requests that a download needs: a file's metadata, a listing, and a file's bytes from an offset.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::fault::Fault;
use crate::source::environment::{token, variable};

type Response = ureq::http::Response<Body>;

const MAX_REDIRECTS: usize = 10;
/// The hub lists a thousand files on a page.
const MAX_PAGES: usize = 100;
/// How long the hub may stay silent where there is a cached copy to fall back on.
const BRIEF: Duration = Duration::from_secs(10);
/// How long it may otherwise, unless `HF_HUB_DOWNLOAD_TIMEOUT` says.
const PATIENT: Duration = Duration::from_secs(60);
/// The characters that cannot stand in one segment of a path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What the hub says of a file before it is fetched.
#[derive(Debug, Default)]
pub(super) struct Metadata {
    pub(super) commit: Option<String>,
    pub(super) etag: Option<String>,
    /// In hexadecimal. The hub gives it for large files.
    pub(super) sha256: Option<String>,
    pub(super) size: Option<u64>,
}

/// A file's bytes from `start` on.
pub(super) struct Transfer {
    pub(super) start: u64,
    /// The size of the whole file, if the response states it.
    pub(super) size: Option<u64>,
    pub(super) bytes: Box<dyn Read>,
}

/// The files of a commit, with their sizes where those are given.
pub(super) type Listing = BTreeMap<String, Option<u64>>;

/// One repository of a hub.
#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
}

impl Client {
    /// A client that is `patient` waits long for an answer.
    pub(super) fn new(id: &str, patient: bool) -> Self {
        let stated = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok()).filter(|&s| s > 0);
        let silence = Some(if patient { stated.map_or(PATIENT, Duration::from_secs) } else { BRIEF });
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("trimtab/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            // They are followed here, as the hub puts a large file's metadata on its redirect.
            .max_redirects(0)
            .timeout_resolve(silence)
            .timeout_connect(silence)
            .timeout_per_read(silence);
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/').into();
        Self { agent: config.build().new_agent(), endpoint, id: id.into(), token: token() }
    }

    pub(super) fn metadata(&self, revision: &str, name: &str) -> Result<Metadata, Fault> {
        let responses = self.follow(Method::HEAD, self.file_url(revision, name), 0)?;
        let last = responses.last().expect("one request was made");
        let first_with = |name: &str| responses.iter().find_map(|response| header(response, name));
        let etag = first_with("x-linked-etag").or(header(last, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        // Xet storage tags a file with a hash of its own, which looks like a SHA-256.
        let is_sha256 = |etag: &&str| {
            let is_xet = first_with("x-linked-etag").is_none() && first_with("x-xet-hash") == Some(etag);
            etag.len() == 64 && etag.bytes().all(|byte| byte.is_ascii_hexdigit()) && !is_xet
        };
        let length = header(last, "content-length").filter(|_| last.status().is_success());
        Ok(Metadata {
            commit: first_with("x-repo-commit").map(String::from),
            etag: etag.map(String::from),
            sha256: etag.filter(is_sha256).map(str::to_lowercase),
            size: first_with("x-linked-size").or(length).and_then(|size| size.parse().ok()),
        })
    }

    pub(super) fn listing(&self, commit: &str) -> Result<Listing, Fault> {
        #[derive(Deserialize)]
        struct Entry {
            #[serde(rename = "type")]
            kind: String,
            path: String,
            size: Option<u64>,
        }
        let mut listing = Listing::new();
        let mut url = format!("{}/api/models/{}/tree/{commit}?recursive=true&expand=false", self.endpoint, self.id);
        for _ in 0..MAX_PAGES {
            let mut response = self.get(url.clone(), 0)?;
            let page = response.body_mut().read_to_vec().map_err(unreachable)?;
            let entries: Vec<Entry> = serde_json::from_slice(&page)
                .map_err(|error| Fault::Invalid(format!("the hub's listing is invalid: {error}")))?;
            listing.extend(entries.into_iter().filter(|entry| entry.kind == "file").map(|file| (file.path, file.size)));
            match next_page(&response) {
                Some(next) => url = joined(&url, next),
                None => return Ok(listing),
            }
        }
        Err(Fault::Invalid(format!("the hub's listing has over {MAX_PAGES} pages")))
    }

    /// Asks for a file from `offset` on. A server may send all of it instead.
    pub(super) fn transfer(&self, commit: &str, name: &str, offset: u64) -> Result<Transfer, Fault> {
        let response = self.get(self.file_url(commit, name), offset)?;
        let (start, size) = match response.status().as_u16() {
            200 => (0, response.body().content_length()),
            206 => {
                let range = header(&response, "content-range")
                    .and_then(|range| range.strip_prefix(&format!("bytes {offset}-")));
                let range = range.ok_or(Fault::Invalid("the hub sent another part than was asked for".into()))?;
                (offset, range.split_once('/').and_then(|(_, size)| size.parse().ok()))
            }
            status => return Err(Fault::Invalid(format!("the hub answers with status {status}"))),
        };
        Ok(Transfer { start, size, bytes: Box::new(response.into_body().into_reader()) })
    }

    fn file_url(&self, revision: &str, name: &str) -> String {
        let encoded = |segment| utf8_percent_encode(segment, RESERVED).to_string();
        let path: Vec<_> = name.split('/').map(encoded).collect();
        format!("{}/{}/resolve/{}/{}", self.endpoint, self.id, encoded(revision), path.join("/"))
    }

    fn get(&self, url: String, offset: u64) -> Result<Response, Fault> {
        Ok(self.follow(Method::GET, url, offset)?.pop().expect("one request was made"))
    }

    /// The responses along a chain of redirects. A `HEAD` ends where the hub hands a file over to its storage.
    fn follow(&self, method: Method, mut url: String, offset: u64) -> Result<Vec<Response>, Fault> {
        let mut responses = Vec::new();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&method, &url, offset)?;
            let location = header(&response, "location").filter(|_| response.status().is_redirection());
            let next = location.map(|location| joined(&url, location));
            let ends_here = |next: &String| {
                method == Method::HEAD && origin(next) != origin(&url) && header(&response, "x-repo-commit").is_some()
            };
            if next.is_none() && !response.status().is_success() {
                return Err(self.refusal(&response));
            }
            let next = next.filter(|next| !ends_here(next));
            responses.push(response);
            match next {
                Some(next) => url = next,
                None => return Ok(responses),
            }
        }
        Err(Fault::Invalid(format!("the hub redirects over {MAX_REDIRECTS} times")))
    }

    fn send(&self, method: &Method, url: &str, offset: u64) -> Result<Response, Fault> {
        let mut request = Request::builder().method(method).uri(url);
        // The token is for the hub alone, and not for where it redirects to.
        if let Some(token) = self.token.as_ref().filter(|_| origin(url) == origin(&self.endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let invalid =
            |error| Fault::Invalid(format!("no request can be made; check HF_ENDPOINT and HF_TOKEN ({error})"));
        self.agent.run(request.body(()).map_err(invalid)?).map_err(unreachable)
    }

    fn refusal(&self, response: &Response) -> Fault {
        let status = response.status().as_u16();
        match (status, header(response, "x-error-code").unwrap_or_default(), self.token.is_some()) {
            (_, "EntryNotFound", _) => Fault::NoFile { certain: true },
            (_, "RevisionNotFound", _) => Fault::NoRevision,
            (404, "RepoNotFound", _) => Fault::NoRepository,
            (404, ..) => Fault::NoFile { certain: false },
            (403, "GatedRepo", true) => Fault::Denied(
                "it is gated, and the token's account has no access; request access on the model's page on the hub",
            ),
            (_, "GatedRepo", false) => {
                Fault::Denied("it is gated; request access on the model's page on the hub, and set HF_TOKEN")
            }
            (401 | 403, _, true) => Fault::Denied(
                "the hub does not know this id, or denies access to the token of HF_TOKEN or of the stored login",
            ),
            // The hub does not tell a stranger whether a private model exists.
            (401 | 403, _, false) => {
                Fault::Denied("the hub does not know this id or denies access; a private or gated model needs HF_TOKEN")
            }
            (408 | 429 | 500.., ..) => Fault::Busy { status, wait: asked_wait(response) },
            _ => Fault::Invalid(format!("the hub answers with status {status}")),
        }
    }
}

fn unreachable(error: ureq::Error) -> Fault {
    Fault::Unreachable(error.to_string())
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The wait that a response asks for, as `Retry-After: 3` or as the hub's `RateLimit: "api";r=0;t=3`.
fn asked_wait(response: &Response) -> Option<Duration> {
    let exhausted = header(response, "ratelimit").filter(|limit| limit.split(';').any(|part| part.trim() == "r=0"));
    let reset = exhausted.and_then(|limit| limit.split(';').find_map(|part| part.trim().strip_prefix("t=")));
    reset.or(header(response, "retry-after"))?.parse().ok().map(Duration::from_secs)
}

/// The address in `Link: <address>; rel="next"`.
fn next_page(response: &Response) -> Option<&str> {
    let link = header(response, "link")?.split('<').find(|link| link.contains(r#"rel="next""#))?;
    Some(link.split_once('>')?.0)
}

/// An address's scheme, host and port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?).to_lowercase())
}

/// Where a `location` that was sent from `url` leads.
fn joined(url: &str, location: &str) -> String {
    match location.starts_with('/') {
        true => origin(url).unwrap_or_default() + location,
        false => location.into(),
    }
}
