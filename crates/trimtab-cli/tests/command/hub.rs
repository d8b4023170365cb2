//! Hub ids, against a small stand-in for the hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;
use trimtab_fixtures::{Scratch, expected};

use crate::{assert_refused, report, trimtab};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves the scratch folder's model as `team/tiny`, to the token `secret` only.
struct Hub {
    endpoint: String,
    requests: Arc<Mutex<Vec<String>>>,
    down: Arc<AtomicBool>,
}

impl Hub {
    fn start(scratch: &Scratch) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
            down: Arc::default(),
        };
        let (folder, requests, down) = (scratch.model(), hub.requests.clone(), hub.down.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().filter(|_| !down.load(Ordering::Relaxed)) {
                answer(stream, &folder, &requests);
            }
        });
        hub
    }

    fn generate(&self, scratch: &Scratch, model: &str) -> Command {
        let mut command = trimtab(scratch, &format!("generate --model {model} --max-tokens 12 --prompt"));
        command.arg("the river").env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.endpoint);
        command.env("HF_TOKEN", "secret").env("NO_PROXY", "127.0.0.1");
        command
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn answer(mut stream: TcpStream, folder: &str, requests: &Mutex<Vec<String>>) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(request) = lines.first() else { return };
    requests.lock().unwrap().push(request.clone());
    let path = request.split(' ').nth(1).unwrap();
    let name =
        ["main", COMMIT].into_iter().find_map(|revision| path.strip_prefix(&format!("/team/tiny/resolve/{revision}/")));
    let (status, body) = match name.and_then(|name| std::fs::read(format!("{folder}/{name}")).ok()) {
        _ if !lines.iter().any(|line| line.ends_with("Bearer secret")) => (401, Vec::new()),
        Some(body) => (200, body),
        None => (404, Vec::new()),
    };
    let (etag, length) = (name.unwrap_or_default(), body.len());
    let head = format!(
        "HTTP/1.1 {status} X\r\nETag: \"{etag}\"\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let _ = stream.write_all(&[head.as_bytes(), if request.starts_with("GET") { &body } else { &[] }].concat());
}

#[test]
fn a_sharded_model_is_downloaded_once_and_then_works_pinned_offline_and_with_the_hub_down() {
    let scratch = Scratch::new("llama");
    let hub = Hub::start(&scratch);
    let check = |command: &mut Command| {
        let printed = report(command);
        assert_eq!(printed["outputs"][0]["token_ids"], expected("llama")["texts"][0]["greedy"]);
        assert_eq!(
            json!([printed["provenance"]["model"], printed["provenance"]["commit"]]),
            json!(["team/tiny", COMMIT])
        );
        hub.take_requests()
    };
    check(&mut hub.generate(&scratch, "team/tiny"));
    assert!(scratch.path(&format!("home/hub/models--team--tiny/snapshots/{COMMIT}/chat_template.jinja")).exists());
    assert!(check(&mut hub.generate(&scratch, "team/tiny")).iter().all(|request| request.starts_with("HEAD")));
    assert_eq!(check(hub.generate(&scratch, "team/tiny").env("HF_HUB_OFFLINE", "1")), [""; 0]);
    hub.down.store(true, Ordering::Relaxed);
    check(&mut hub.generate(&scratch, &format!("team/tiny@{COMMIT}")));
    check(&mut hub.generate(&scratch, "team/tiny"));
}

#[test]
fn an_unknown_id_a_missing_token_and_no_network_are_exit_2() {
    let scratch = Scratch::new("gpt2");
    let hub = Hub::start(&scratch);
    assert_refused(&mut hub.generate(&scratch, "team/other"), &["team/other", "no such model"]);
    assert_refused(&mut hub.generate(&scratch, "team/tiny@v2"), &["team/tiny@v2", "revision"]);
    assert_refused(hub.generate(&scratch, "team/tiny").env_remove("HF_TOKEN"), &["team/tiny", "HF_TOKEN"]);
    assert_refused(
        hub.generate(&scratch, "team/tiny").env("HF_HUB_OFFLINE", "true"),
        &["not in the cache", "HF_HUB_OFFLINE"],
    );
    hub.down.store(true, Ordering::Relaxed);
    assert_refused(&mut hub.generate(&scratch, "team/tiny"), &["team/tiny", "cannot be reached"]);
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let scratch = Scratch::new("gpt2").config(json!({ "model_type": "t5" }));
    let hub = Hub::start(&scratch);
    assert_refused(&mut hub.generate(&scratch, "team/tiny"), &["t5", "not supported"]);
    assert!(hub.take_requests().iter().all(|request| request.contains("config.json")));
}
