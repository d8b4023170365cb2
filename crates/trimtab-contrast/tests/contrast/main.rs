//! The library, on models that are a few lines of Rust.
#![allow(clippy::unwrap_used)]

mod asking;
mod retrieving;
mod searching;
mod statistics;
mod vectors;

use std::cell::RefCell;

use serde_json::Value;
use trimtab_core::progress::Progress;
use trimtab_core::replies::{Failure, Reply, Request, Responder, Response, Sampling, Take};

/// A model that answers by a rule, the last request first, and keeps what it was asked.
struct Scripted<F> {
    rule: F,
    asked: RefCell<Vec<Request>>,
}

fn scripted<F: Fn(&Request) -> Result<Reply, String>>(rule: F) -> Scripted<F> {
    Scripted { rule, asked: RefCell::default() }
}

fn says(text: &str) -> Result<Reply, String> {
    Ok(Reply::new(Some(text.into()), "stop"))
}

impl<F: Fn(&Request) -> Result<Reply, String>> Responder for Scripted<F> {
    fn respond(
        &self,
        requests: &[Request],
        _: &Sampling,
        progress: &mut dyn Progress,
        take: Take,
    ) -> Result<(), Failure> {
        self.asked.borrow_mut().extend_from_slice(requests);
        let mut responses =
            requests.iter().enumerate().rev().map(|(index, request)| Response::new(index, (self.rule)(request)));
        responses.try_for_each(|response| take(vec![response], progress))
    }

    fn identity(&self) -> Result<Value, Failure> {
        Ok("scripted".into())
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, trimtab_contrast::Error>, part: &str) {
    let message = result.err().expect(part).to_string();
    assert!(message.contains(part), "{message}");
}

#[test]
fn stored_reports_open_whole() {
    trimtab_fixtures::assert_opens_whole::<trimtab_contrast::Report>(include_str!("../stored/contrast-run-1.json"));
    trimtab_fixtures::assert_opens_whole::<trimtab_contrast::Report>(include_str!(
        "../stored/contrast-retrieval-1.json"
    ));
    trimtab_fixtures::assert_opens_whole::<trimtab_contrast::Report>(include_str!("../stored/contrast-stats-1.json"));
    trimtab_fixtures::assert_opens_whole::<trimtab_contrast::SearchReport>(include_str!(
        "../stored/contrast-search-1.json"
    ));
}
