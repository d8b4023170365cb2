//! The mathematics, the files of sae-lens, and each job on tiny checkpoints.
#![allow(clippy::unwrap_used)]

mod checkpoints;
mod mathematics;
mod saved;

use ndarray::Array2;
use rand::RngExt;
use trimtab_core::streams::stream;

fn random(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut rng = stream(seed, 0);
    Array2::from_shape_simple_fn((rows, columns), || rng.random_range(-1.0..1.0))
}

#[test]
fn stored_reports_open_whole() {
    trimtab_fixtures::assert_opens_whole::<trimtab_features::CompareReport>(include_str!(
        "../stored/features-compare-1.json"
    ));
    trimtab_fixtures::assert_opens_whole::<trimtab_features::ShowReport>(include_str!(
        "../stored/features-show-1.json"
    ));
    trimtab_fixtures::assert_opens_whole::<trimtab_features::TrainReport>(include_str!(
        "../stored/features-train-1.json"
    ));
}
