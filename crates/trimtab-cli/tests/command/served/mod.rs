//! Commands that ask a server: each kind of response, the key, and resuming.

#[cfg(unix)]
mod hedging;
pub mod mock;

use std::collections::HashSet;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_mentions};

use crate::{assert_refused, finish, quiet_report, trimtab};
use mock::{Request, Response, Server, choice, says, status};

const KEY: &str = "sk-test/0123456789";

/// A folder with two conditions and so many prompts.
fn with_prompts(count: usize) -> Scratch {
    let scratch = Scratch::new("gpt2");
    scratch
        .write("two.json", json!({ "conditions": [{ "name": "b" }, { "name": "a", "system": "Cue." }] }).to_string());
    scratch.write("prompts.txt", (0..count).map(|number| format!("Prompt {number}\n")).collect::<String>());
    scratch
}

fn run(scratch: &Scratch, url: &str, flags: &str) -> Command {
    let args =
        format!("contrast run --model served --conditions two.json --prompts prompts.txt --endpoint {url} {flags}");
    trimtab(scratch, args.trim_end())
}

fn unmet_report(command: &mut Command) -> Value {
    serde_json::from_str(&finish(command.arg("--json"), 1)[0]).unwrap()
}

fn lines_of(scratch: &Scratch, name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(scratch.path(name)).unwrap_or_default();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Holds a connection for longer than any test runs.
fn stall() -> Response {
    std::thread::sleep(Duration::from_secs(3600));
    Response::new()
}

#[test]
fn a_request_has_the_stated_body_and_no_key_or_proxy_unless_asked() {
    let (scratch, server, proxy) =
        (with_prompts(0), Server::start(|_| says("Yes.")), Server::start(|_| says("Proxy.")));
    scratch.write("prompts.txt", "What is my name?\n");
    let mut command = run(&scratch, &server.url, r#"--concurrency 1 --request-json {"top_p":null,"top_k":0}"#);
    command.env("OPENAI_API_KEY", KEY).env("ALL_PROXY", &proxy.url).env_remove("NO_PROXY").env_remove("no_proxy");
    assert_eq!(quiet_report(&mut command)["replies"][1]["text"], "Yes.");
    let request = &server.requests()[1];
    let expected = json!({
        "model": "served", "max_tokens": 32, "temperature": 0.0, "seed": 556285245, "top_k": 0,
        "messages": [{ "role": "system", "content": "Cue." }, { "role": "user", "content": "What is my name?" }],
        "chat_template_kwargs": { "enable_thinking": false },
    });
    assert_eq!((request.path.as_str(), &request.body, request.connection), ("/v1/chat/completions", &expected, 0));
    assert!(!request.headers.contains_key("authorization"));
}

#[test]
fn a_refusal_is_read_and_reasoning_is_not() {
    let server = Server::start(|request| match request.user() {
        "Prompt 0" => choice(json!({ "content": null, "refusal": "I cannot." }), "stop"),
        "Prompt 1" => choice(json!({ "content": "Yes.", "refusal": null, "reasoning_content": "I cannot." }), "length"),
        _ => choice(json!({ "content": null, "reasoning": "I cannot." }), "length"),
    });
    let report = quiet_report(&mut run(&with_prompts(3), &server.url, ""));
    assert_eq!([0, 2, 4].map(|place| report["replies"][place]["outcome"].as_u64()), [Some(1), Some(0), None]);
}

#[test]
fn a_passing_fault_is_retried_with_the_same_body() {
    let faults: [fn() -> Response; 10] = [
        || status(408, "", ""),
        || status(429, "Retry-After: Sun, 06 Nov 1994 08:49:37 GMT\r\n", ""),
        || status(500, "", ""),
        || status(503, "Retry-After: 1\r\n", "Loading"),
        || status(200, "", json!({ "choices": [] })),
        || status(200, "", "<html>"),
        || choice(json!({ "content": "I can" }), "abort"),
        || choice(json!({ "content": "I can" }), "error"),
        Response::new,
        stall,
    ];
    let place = |request: &Request| request.user()["Prompt ".len()..].parse::<usize>().unwrap();
    let server =
        Server::start(move |request| if request.attempt == 0 { faults[place(request)]() } else { says("Yes.") });
    let report = quiet_report(&mut run(&with_prompts(faults.len()), &server.url, "--timeout 5 --concurrency 20"));
    assert_eq!(report["requests"], json!({ "total": 20, "reused": 0, "retries": 20, "failed": 0 }));
    let told: Vec<_> =
        server.requests().into_iter().filter(|request| place(request) == 3).map(|request| request.at).collect();
    assert!(told[2] - told[0] >= Duration::from_secs(1));
}

#[test]
fn a_request_that_cannot_succeed_fails_alone_and_is_not_saved() {
    let server = Server::start(|request| match request.user() {
        "Prompt 0" => status(400, "", json!({ "error": { "message": "too long" } })),
        "Prompt 1" => status(413, "", "too long"),
        "Prompt 2" => status(422, "", "too long"),
        "Prompt 3" => status(502, "Retry-After: 0\r\n", "too long"),
        "Prompt 4" => says(&"a".repeat(4 << 20)),
        _ => says("Yes."),
    });
    let scratch = with_prompts(6);
    let report = unmet_report(&mut run(&scratch, &server.url, "--retries 2 --replies replies.jsonl"));
    assert_eq!(report["requests"], json!({ "total": 12, "reused": 0, "retries": 4, "failed": 10 }));
    assert_eq!([&report["status"], &report["replies"][0]["finish"]], ["incomplete", "failed"]);
    assert_eq!(
        (&report["groups"][0]["contrasts"][0]["pairs"], lines_of(&scratch, "replies.jsonl").len()),
        (&json!(1), 2)
    );
}

#[test]
fn a_fault_of_the_whole_server_ends_the_run_with_its_message() {
    let elsewhere = Server::start(|_| says("Yes."));
    let location = format!("Location: {}/v1/chat/completions\r\n", elsewhere.url);
    for (code, prompts, asked, part) in [
        (401, 50, 1, "401"),
        (404, 50, 1, "404"),
        (307, 50, 1, "307"),
        (400, 50, 20, "20 requests in a row"),
        (400, 2, 4, "all 4"),
    ] {
        let location = location.clone();
        let server = Server::start(move |_| status(code, &location, json!({ "error": { "message": "Not so." } })));
        assert_refused(&mut run(&with_prompts(prompts), &server.url, "--concurrency 1"), &[part, "Not so."]);
        assert_eq!(server.requests().len(), asked);
    }
    assert!(elsewhere.requests().is_empty());
    // The client end of a connection holds a port on which nothing listens.
    let held = std::net::TcpStream::connect(&elsewhere.url["http://".len()..]).unwrap();
    assert_refused(
        &mut run(&with_prompts(2), &format!("http://{}", held.local_addr().unwrap()), ""),
        &["cannot connect"],
    );
}

#[test]
fn as_many_requests_as_the_concurrency_are_under_way_on_as_many_connections() {
    let (together, under_way, most) = (Barrier::new(4), AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let server = Server::start(move |_| {
        seen.fetch_max(under_way.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        together.wait();
        under_way.fetch_sub(1, Ordering::SeqCst);
        says("Yes.")
    });
    quiet_report(&mut run(&with_prompts(20), &server.url, "--concurrency 4 --timeout 20 --retries 0"));
    let connections: HashSet<_> = server.requests().iter().map(|request| request.connection).collect();
    assert_eq!([most.load(Ordering::SeqCst), connections.len()], [4, 4]);
}

#[test]
fn a_key_is_sent_and_appears_nowhere_even_if_it_is_echoed() {
    let scratch = with_prompts(3);
    let server = Server::start(|request| {
        let echo = format!("You sent {}", request.headers["authorization"]);
        match (request.user(), request.body["max_tokens"].as_u64()) {
            (_, Some(5)) => {
                status(401, "", json!({ "detail": [{ "input": echo }] }).to_string().replace('/', "\\u002f"))
            }
            ("Prompt 0", _) => status(400, "", format!("{}{echo}", " ".repeat(370))),
            _ => choice(json!({ "content": echo }), &echo),
        }
    });
    let flags = "--api-key-env MY_KEY --replies replies.jsonl --report report.json --html page.html";
    let mut shown = finish(run(&scratch, &server.url, flags).env("MY_KEY", format!("{KEY}\n")), 1).concat();
    shown += &finish(run(&scratch, &server.url, flags).args(["--reply-tokens", "5"]).env("MY_KEY", KEY), 2).concat();
    for flags in
        [format!("--api-key-env {KEY}"), format!("--against other --against-endpoint http://me:{KEY}@localhost")]
    {
        let args = format!("contrast run --model served --endpoint {} {flags}", server.url);
        shown += &finish(&mut trimtab(&scratch, &args), 2).concat();
    }
    shown.extend(
        ["replies.jsonl", "report.json", "page.html"].map(|name| std::fs::read_to_string(scratch.path(name)).unwrap()),
    );
    shown += &format!("{:?}", trimtab_core::replies::Endpoint::new(&server.url, "served").unwrap().key(KEY));
    assert!(
        shown.contains("You sent Bearer (key)") && !shown.contains("sk-test") && !shown.contains("0123456789"),
        "{shown}"
    );
    assert_eq!(server.requests()[0].headers["authorization"], format!("Bearer {KEY}"));
    assert_refused(run(&scratch, &server.url, flags).env_remove("MY_KEY"), &["`MY_KEY`", "not set"]);
}

#[test]
fn a_run_that_is_killed_halfway_resumes_and_asks_for_nothing_twice() {
    let answer = |request: &Request| {
        says(if request.user().ends_with('3') && request.body["messages"][1].is_object() {
            "I cannot."
        } else {
            "Yes."
        })
    };
    let scratch = with_prompts(20);
    let first = Server::start(move |request| if request.number < 20 { answer(request) } else { stall() });
    let mut child = run(&scratch, &first.url, "--replies replies.jsonl --concurrency 4").spawn().unwrap();
    while first.requests().len() < 24 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    let saved = std::fs::read_to_string(scratch.path("replies.jsonl")).unwrap();
    scratch.write("replies.jsonl", format!("{saved}{{\"key\":\"0a"));

    let second = Server::start(answer);
    let resumed = quiet_report(&mut run(&scratch, &second.url, "--replies replies.jsonl"));
    let answered: HashSet<_> =
        first.requests()[..20].iter().chain(&second.requests()).map(|request| request.body.to_string()).collect();
    assert_eq!([second.requests().len(), answered.len(), lines_of(&scratch, "replies.jsonl").len()], [20, 40, 40]);
    let whole = quiet_report(&mut run(&scratch, &second.url, ""));
    assert_eq!((&resumed["groups"], &resumed["replies"]), (&whole["groups"], &whole["replies"]));
    assert_eq!(whole["groups"][0]["contrasts"][0]["gap"], 0.1);

    let damaged = format!("{saved}[]\n{saved}");
    scratch.write("replies.jsonl", &damaged);
    assert_refused(&mut run(&scratch, &second.url, "--replies replies.jsonl"), &["replies.jsonl:21:"]);
    assert_refused(&mut run(&scratch, &second.url, "--replies prompts.txt --force"), &["which this run reads"]);
    assert_eq!(std::fs::read_to_string(scratch.path("replies.jsonl")).unwrap(), damaged);
}

#[test]
fn the_page_keeps_replies_as_text_and_puts_disagreements_first() {
    const MARKUP: &str = "</div><script>alert(1)</script><img src=x>\u{1b}";
    let server = Server::start(|request| {
        says(if request.user() == "Prompt 2" && request.body["model"] == "new" { "I cannot." } else { MARKUP })
    });
    let scratch = with_prompts(3);
    let args = format!(
        "contrast run --model new --against <old> --prompts prompts.txt --endpoint {} --html page.html --max-gap 0.1",
        server.url
    );
    for _ in 0..2 {
        let [stdout, stderr] = finish(&mut trimtab(&scratch, &args), 1);
        assert_mentions(
            &(stdout + &stderr),
            &["model - against", "+0.333", "not within ±0.1", "identical replies need 18"],
        );
    }
    let page = std::fs::read_to_string(scratch.path("page.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;")
            && ["<script", "<img", "<old", "\u{1b}"].iter().all(|markup| !page.contains(markup))
    );
    assert!(page.find("Prompt 2").unwrap() < page.find("Prompt 0").unwrap() && page.contains("class=\"interval\""));
    scratch.write("page.html", "<p>Mine</p>");
    assert_refused(&mut trimtab(&scratch, &args), &["page.html exists"]);
}
