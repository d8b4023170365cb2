//! A stand-in for the hub on the loopback interface.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use trimtab_fixtures::{Scratch, listing};

pub const TOKEN: &str = "secret";

type Files = BTreeMap<String, Vec<u8>>;
type Fault = Box<dyn FnMut(&Request, &mut Response) + Send>;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

impl Request {
    pub fn is(&self, method: &str, end: &str) -> bool {
        self.method == method && self.path.ends_with(end)
    }
}

#[derive(Default)]
pub struct Response {
    /// 0 closes the connection with no answer.
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
    pub delay: Duration,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { status, headers: [("Content-Length", body.len().to_string())].into(), body, delay: Duration::ZERO }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }
}

#[derive(Default)]
struct State {
    /// The last is `main`.
    commits: Vec<Files>,
    fault: Option<Fault>,
    requests: Vec<Request>,
}

/// Serves `team/tiny`, to [`TOKEN`] only. Each file's ETag is its SHA-256.
pub struct Hub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

/// The name of the commit that was published after `index` others.
pub fn commit(index: usize) -> String {
    format!("{:a>40}", index)
}

impl Hub {
    /// Publishes the scratch folder's model.
    pub fn start(scratch: &Scratch) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = hub.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || answer(stream, &state));
            }
        });
        hub.publish(scratch);
        hub
    }

    pub fn publish(&self, scratch: &Scratch) {
        let (mut files, mut names) = (Files::new(), listing(scratch.path("model")));
        while let Some(name) = names.pop() {
            let path = scratch.path("model").join(&name);
            if path.is_dir() {
                names.extend(listing(path).iter().map(|inner| format!("{name}/{inner}")));
            } else {
                files.insert(name, std::fs::read(path).unwrap());
            }
        }
        self.state.lock().unwrap().commits.push(files);
    }

    /// From now on, `fault` may change each response.
    pub fn fail(&self, fault: impl FnMut(&Request, &mut Response) + Send + 'static) {
        self.state.lock().unwrap().fault = Some(Box::new(fault));
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().fault = None;
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let Some(first) = lines.next() else { return };
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())));
    let words: Vec<_> = first.split(' ').collect();
    let request = Request { method: words[0].into(), path: words[1].into(), headers: headers.collect() };

    let mut state = state.lock().unwrap();
    let mut response = respond(&request, &state.commits);
    state.fault.iter_mut().for_each(|fault| fault(&request, &mut response));
    state.requests.push(request.clone());
    drop(state);

    std::thread::sleep(response.delay);
    if response.status > 0 {
        let headers: String = response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {} X\r\n{headers}Connection: close\r\n\r\n", response.status);
        let _ =
            stream.write_all(&[head.as_bytes(), if request.method == "GET" { &response.body } else { &[] }].concat());
    }
}

fn respond(request: &Request, commits: &[Files]) -> Response {
    let error = |status, code| Response::new(status, "").with("X-Error-Code", code);
    let listed = request.path.strip_prefix("/api/models/team/tiny/tree/").and_then(|rest| rest.split_once('?'));
    let resolved = request.path.strip_prefix("/team/tiny/resolve/").and_then(|rest| rest.split_once('/'));
    let Some((revision, name)) = listed.or(resolved) else { return error(404, "RepoNotFound") };
    if request.headers.get("authorization") != Some(&format!("Bearer {TOKEN}")) {
        return error(401, "GatedRepo");
    }
    let is_latest = |index| index + 1 == commits.len() && ["main", "v1", "refs%2Fpr%2F12"].contains(&revision);
    let Some(index) = (0..commits.len()).find(|&index| is_latest(index) || commit(index) == revision) else {
        return error(404, "RevisionNotFound");
    };
    if listed.is_some() {
        return page(&commits[index], &request.path);
    }
    let Some(bytes) = commits[index].get(name) else {
        return error(404, "EntryNotFound").with("X-Repo-Commit", commit(index));
    };
    let hash: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    let etag = format!("\"{hash}\"");
    let response =
        match request.headers.get("range").map(|range| range["bytes=".len()..range.len() - 1].parse().unwrap()) {
            _ if request.headers.get("if-none-match") == Some(&etag) => return Response::new(304, ""),
            Some(start) => Response::new(206, &bytes[start..])
                .with("Content-Range", format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len())),
            None => Response::new(200, &bytes[..]),
        };
    response.with("ETag", etag).with("X-Repo-Commit", commit(index))
}

/// A listing comes in two pages.
fn page(files: &Files, path: &str) -> Response {
    let entries: Vec<_> =
        files.iter().map(|(path, bytes)| json!({ "type": "file", "path": path, "size": bytes.len() })).collect();
    let (first, second) = entries.split_at(entries.len() / 2);
    if path.ends_with("&cursor=2") {
        return Response::new(200, json!(second).to_string());
    }
    Response::new(200, json!(first).to_string()).with("Link", format!("<{path}&cursor=2>; rel=\"next\""))
}
