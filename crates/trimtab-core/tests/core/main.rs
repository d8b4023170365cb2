//! Tests of the public API, in one binary so that burn is linked once.
#![allow(clippy::unwrap_used)]

mod checkpoint;
mod data;
mod numerics;
mod output;
#[cfg(all(feature = "compression", feature = "parquet"))]
mod round_trips;

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
