//! Tests of the public API. `vectors.json` holds small cases that were solved by enumerating every subset.
#![allow(clippy::unwrap_used)]

mod calibration;
mod curves;
mod findings;
mod sampling;
mod shards;

use proptest::test_runner::RngSeed;
use serde_json::Value;
use trimtab_fixtures::numbers;
use trimtab_hedge::rand::RngExt;
use trimtab_hedge::*;

/// Each prompt's proxy scores and true rewards.
type Pools = Vec<(Vec<f64>, Vec<f64>)>;

const METHODS: [Method; 3] = [Method::BestOfN, Method::BestOfPoisson, Method::SoftBestOfN];

fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn vectors() -> Value {
    serde_json::from_str(include_str!("../vectors.json")).unwrap()
}

fn pools_of(case: &Value) -> Pools {
    case["prompts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|prompt| (numbers(&prompt["proxy"]), numbers(&prompt["true"])))
        .collect()
}

/// The points that a case expects of a method, and the config that gives them.
fn expected(case: &Value, method: Method) -> (Config, &[Value]) {
    let part = &case[method.to_string()];
    let points = part["curve"].as_array().unwrap();
    let mut config = Config::default().method(method).n(part["n"].as_u64().unwrap() as usize);
    let values = points.iter().map(|point| point["value"].as_f64().unwrap_or(f64::INFINITY));
    config.grid = (method != Method::BestOfN).then(|| values.collect());
    (config, points)
}

fn table(pools: &[(Vec<f64>, Vec<f64>)]) -> Table {
    Table::from_prompts(pools.iter().enumerate().map(|(id, (proxy, truth))| (id, &proxy[..], &truth[..]))).unwrap()
}

fn tuned(pools: &[(Vec<f64>, Vec<f64>)], config: &Config) -> Report {
    tune(&table(pools), config, &mut Silent).unwrap()
}

fn truths(report: &Report) -> Vec<f64> {
    report.curve.iter().map(|point| point.truth).collect()
}

/// Passes and failures with chance `sigmoid(b + shape(u))`, for a normal `b` per prompt and a uniform proxy `u`.
fn simulated(seed: u64, prompts: usize, size: usize, shape: fn(f64) -> f64) -> Pools {
    let mut rng = stream(seed, 7);
    let pool = |_| {
        let ease: f64 = rng.sample(rand_distr::StandardNormal);
        let candidate = |_| {
            let u = rng.random();
            (u, f64::from(rng.random_bool(1.0 / (1.0 + (-ease - shape(u)).exp()))))
        };
        (0..size).map(candidate).collect()
    };
    (0..prompts).map(pool).collect()
}

/// The proxy helps, except at its very top.
fn hacked(u: f64) -> f64 {
    2.0 * u - if u > 0.93 { 2.0 } else { 0.0 }
}

/// Every number of a report but its time, in order.
fn figures(report: &Report) -> Vec<f64> {
    fn walk(value: &Value) -> Vec<f64> {
        match value {
            Value::Array(list) => list.iter().flat_map(walk).collect(),
            Value::Object(map) => {
                map.iter().filter(|(key, _)| *key != "seconds").flat_map(|(_, value)| walk(value)).collect()
            }
            _ => value.as_f64().into_iter().collect(),
        }
    }
    walk(&serde_json::to_value(report).unwrap())
}
