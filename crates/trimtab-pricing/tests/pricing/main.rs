//! Markets, and with `models` the values of texts to tiny checkpoints.
#![allow(clippy::unwrap_used)]

mod markets;
#[cfg(feature = "models")]
mod values;

use serde_json::Value;

/// Values from PyTorch, and quotes from listing every bundle.
fn vectors() -> Value {
    serde_json::from_str(include_str!("../data/vectors.json")).unwrap()
}

/// Every key of `wanted` is in `found`. A number may be off by `tolerance` times the larger of itself and `floor`.
#[track_caller]
fn assert_has(found: &Value, wanted: &Value, tolerance: f64, floor: f64) {
    match wanted {
        Value::Object(entries) => {
            entries.iter().for_each(|(key, wanted)| assert_has(&found[key], wanted, tolerance, floor))
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{found}, not {wanted}");
            items.iter().enumerate().for_each(|(place, wanted)| assert_has(&found[place], wanted, tolerance, floor));
        }
        _ => match found.as_f64().zip(wanted.as_f64()) {
            Some((a, b)) => assert!((a - b).abs() <= tolerance * b.abs().max(floor), "{a}, not {b}"),
            None => assert_eq!(found, wanted),
        },
    }
}

#[test]
fn stored_reports_open_whole() {
    trimtab_fixtures::assert_opens_whole::<trimtab_pricing::ValueReport>(include_str!(
        "../stored/pricing-value-1.json"
    ));
    trimtab_fixtures::assert_opens_whole::<trimtab_pricing::QuoteReport>(include_str!(
        "../stored/pricing-quote-1.json"
    ));
    trimtab_fixtures::assert_opens_whole::<trimtab_pricing::SimulationReport>(include_str!(
        "../stored/pricing-simulate-1.json"
    ));
}
