//! Downloads that fail, break, wait or are redirected.

use std::time::{Duration, Instant};

use trimtab_fixtures::{Scratch, listing};

use super::mock::{Hub, Request, Response, commit};
use super::{REPOSITORY, Setup};
use crate::assert_refused;

/// While `fault` spoils each GET of `file`, a run fails with `cause` and caches nothing of it. The next run is right.
fn assert_spoils_nothing(file: &'static str, cause: &str, fault: impl Fn(&mut Response) + Send + 'static) {
    let setup = Setup::usual();
    setup.hub.fail(move |request, response| {
        if request.is("GET", &format!("/{file}")) {
            fault(response);
        }
    });
    assert_refused(&mut setup.chat("team/tiny"), &[file, cause]);
    assert!(!setup.cached(file).exists() && !setup.scratch.path(REPOSITORY).join("refs/main").exists());
    setup.hub.mend();
    setup.assert_right(&mut setup.chat("team/tiny"));
    assert!(listing(setup.scratch.path(REPOSITORY).join("blobs")).iter().all(|name| name.len() == 64));
}

#[test]
fn an_error_page_is_never_cached() {
    for file in ["chat_template.jinja", "config.json", "model.safetensors"] {
        for (status, cause) in [(503, "503"), (502, "502"), (403, "denies access"), (200, "size")] {
            assert_spoils_nothing(file, cause, move |response| {
                *response = Response::new(status, "Service Unavailable").with("Retry-After", 0);
            });
        }
    }
}

#[test]
fn a_file_of_the_wrong_size_or_hash_is_never_cached() {
    let short = |response: &mut Response| {
        response.headers.remove("Content-Length");
        response.body.truncate(response.body.len().saturating_sub(11));
    };
    let long = |response: &mut Response| {
        response.headers.remove("Content-Length");
        response.body.push(0);
    };
    std::thread::scope(|scope| {
        for file in ["chat_template.jinja", "model.safetensors"] {
            scope.spawn(move || assert_spoils_nothing(file, "size", short));
            assert_spoils_nothing(file, "size", long);
            assert_spoils_nothing(file, "SHA-256", |response| response.body[20] ^= 1);
        }
    });
}

#[test]
fn an_error_page_of_no_stated_length_is_not_taken_for_the_start_of_a_file_without_a_hash() {
    let (setup, mut is_first) = (Setup::usual(), true);
    setup.hub.fail(move |request, response| {
        response.headers.remove("ETag");
        if request.is("GET", ".jinja") && std::mem::take(&mut is_first) {
            *response = Response { status: 200, body: "Please log in".into(), ..Response::default() };
        }
    });
    setup.assert_right(&mut setup.chat("team/tiny"));
}

fn ranges(hub: &Hub) -> Vec<Option<String>> {
    let transfers = hub.take_requests().into_iter().filter(|request| request.is("GET", ".safetensors"));
    transfers.map(|request| request.headers.get("range").cloned()).collect()
}

#[test]
fn a_cut_download_resumes_in_the_same_run_or_in_the_next() {
    for next_run in [false, true] {
        let (setup, mut is_first) = (Setup::usual(), true);
        setup.hub.fail(move |request, response| {
            if request.is("GET", ".safetensors") && std::mem::take(&mut is_first) {
                response.body.truncate(30_000);
            } else if request.is("GET", ".safetensors") && next_run {
                *response = Response::new(403, "");
            }
        });
        let mut expected = vec![None, Some("bytes=30000-".to_string())];
        if next_run {
            assert_refused(&mut setup.chat("team/tiny"), &["model.safetensors"]);
            setup.hub.mend();
            expected.push(expected[1].clone());
        }
        setup.assert_right(&mut setup.chat("team/tiny"));
        assert_eq!(ranges(&setup.hub), expected);
    }
}

#[test]
fn a_download_starts_again_if_its_start_was_wrong_or_the_server_sends_no_ranges() {
    for sends_ranges in [true, false] {
        let (setup, mut is_first) = (Setup::usual(), true);
        let whole = std::fs::read(setup.scratch.path("model/model.safetensors")).unwrap();
        setup.hub.fail(move |request, response| {
            if request.is("GET", ".safetensors") && std::mem::take(&mut is_first) {
                response.body = vec![0; 30_000];
            } else if request.is("GET", ".safetensors") && !sends_ranges {
                *response = Response::new(200, whole.clone());
            }
        });
        setup.assert_right(&mut setup.chat("team/tiny"));
        assert_eq!(ranges(&setup.hub).len(), if sends_ranges { 3 } else { 2 });
    }
}

#[test]
fn a_second_run_waits_for_a_slow_download() {
    let setup = Setup::usual();
    setup.hub.fail(|request, response| {
        if request.is("GET", ".safetensors") {
            response.delay = Duration::from_secs(15);
        }
    });
    std::thread::scope(|scope| {
        scope.spawn(|| setup.assert_right(&mut setup.chat("team/tiny")));
        setup.assert_right(&mut setup.chat("team/tiny"));
    });
    assert_eq!(ranges(&setup.hub), [None]);
}

#[test]
fn a_rate_limit_is_waited_out() {
    for (header, value) in [("Retry-After", "3"), ("RateLimit", "\"resolvers\";r=0;t=3")] {
        let (setup, mut first_request) = (Setup::usual(), None);
        setup.hub.fail(move |_, response| {
            if first_request.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(3) {
                *response = Response::new(429, "").with(header, value);
            }
        });
        setup.assert_right(&mut setup.chat("team/tiny"));
        assert_eq!(setup.hub.take_requests().iter().filter(|request| request.is("HEAD", "/config.json")).count(), 2);
    }
}

#[test]
fn a_renamed_model_is_followed_by_an_absolute_or_a_relative_location() {
    for is_absolute in [true, false] {
        let setup = Setup::usual();
        let origin = if is_absolute { setup.hub.endpoint.clone() } else { String::new() };
        setup.hub.fail(move |request, response| {
            if request.path.contains("/team/old/") {
                *response =
                    Response::new(307, "Moved").with("Location", origin.clone() + &request.path.replace("old", "tiny"));
            }
        });
        setup.assert_right(&mut setup.chat("team/old"));
    }
}

#[test]
fn a_file_in_storage_comes_by_a_plain_get_without_the_token() {
    let (setup, storage) = (Setup::usual(), Hub::start(&Scratch::new("gpt2")));
    let weights = std::fs::read(setup.scratch.path("model/model.safetensors")).unwrap();
    storage.fail(move |_, response| *response = Response::new(200, weights.clone()));
    let location = format!("{}/bucket/object?signature=1", storage.endpoint);
    setup.hub.fail(move |request: &Request, response| {
        if request.path.ends_with(".safetensors") {
            *response = Response::new(302, "Found")
                .with("Location", &location)
                .with("X-Repo-Commit", commit(0))
                .with("X-Linked-ETag", &response.headers["ETag"])
                .with("X-Linked-Size", response.body.len())
                .with("X-Xet-Hash", "f".repeat(64));
        }
    });
    setup.assert_right(setup.chat("team/tiny").env("HF_HUB_DISABLE_XET", "1"));
    let [request] = storage.take_requests().try_into().unwrap();
    assert!(request.method == "GET" && !request.headers.contains_key("authorization"));
}
