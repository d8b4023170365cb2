//! Tests of the public API. `vectors.json` holds small instances with the optima that HiGHS finds for them.
#![allow(clippy::unwrap_used)]

mod bad_input;
#[cfg(feature = "models")]
mod checkpoints;
mod editing;
mod maps;
mod monotone;
mod scales;
mod verifying;

use proptest::test_runner::RngSeed;
use rand::{Rng, RngExt};
use serde_json::Value;
use trimtab_core::ndarray::{Array1, Array2};
use trimtab_prograd::*;

const OBJECTIVES: [Objective; 3] = [Objective::L1, Objective::L2, Objective::Linf];

fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn instances() -> Vec<Value> {
    serde_json::from_str::<Value>(include_str!("../vectors.json")).unwrap()["instances"].as_array().unwrap().clone()
}

fn network(instance: &Value) -> Mlp {
    let tensors = instance["model"].as_object().unwrap();
    let layer = |index: usize| {
        let rows: Vec<Vec<f32>> = serde_json::from_value(tensors[&format!("{}.weight", 2 * index)].clone()).unwrap();
        let bias: Vec<f32> = serde_json::from_value(tensors[&format!("{}.bias", 2 * index)].clone()).unwrap();
        Layer::new(Array2::from_shape_vec((rows.len(), rows[0].len()), rows.concat()).unwrap(), Some(bias.into()))
    };
    Mlp::new((0..tensors.len() / 2).map(layer).collect(), instance["activation"].as_str().unwrap().parse().unwrap())
        .unwrap()
}

fn read_constraints(text: impl AsRef<[u8]>) -> Result<Constraints, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.json"), text).unwrap();
    Constraints::read(folder.path().join("rules.json"))
}

fn random(shape: (usize, usize), rng: &mut impl Rng) -> Array2<f32> {
    Array2::from_shape_simple_fn(shape, || rng.random_range(-1.0..1.0))
}

fn random_layer(inputs: usize, outputs: usize, rng: &mut impl Rng) -> Layer {
    let bias: Array1<f32> = random((1, outputs), rng).row(0).to_owned();
    Layer::new(random((outputs, inputs), rng), rng.random_ratio(3, 4).then_some(bias))
}
