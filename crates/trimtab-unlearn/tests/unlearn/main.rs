//! The method against PyTorch's values, brute force and closed forms.
#![allow(clippy::unwrap_used)]

mod checkpoints;
mod classifiers;
mod measures;
mod outcomes;
mod training;
mod vectors;

use trimtab_fixtures::read_json;

fn file(name: &str) -> serde_json::Value {
    read_json(format!("{}/tests/{name}", env!("CARGO_MANIFEST_DIR")))
}
