//! The method against hooks in `transformers`, brute force and closed forms.
#![allow(clippy::unwrap_used)]

mod checkpoints;
mod files;
mod mathematics;
mod search;

use proptest::test_runner::{Config, RngSeed};
use rand::RngExt;
use trimtab_core::streams::stream;

fn seeded() -> Config {
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn random(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = stream(seed, count as u64);
    (0..count).map(|_| rng.random_range(-2.0..2.0)).collect()
}
