//! Values from statsmodels, bm25s and scikit-learn.
#![allow(clippy::unwrap_used)]

use serde_json::Value;

pub fn all() -> Value {
    serde_json::from_str(include_str!("../data/vectors.json")).unwrap()
}

/// A list of numbers, or one alone.
pub fn numbers(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .map(|item| item.as_f64().unwrap())
        .collect()
}

pub fn assert_close(found: &[f64], wanted: &[f64]) {
    assert_eq!(found.len(), wanted.len());
    for (a, b) in found.iter().zip(wanted) {
        assert!((a - b).abs() <= 1e-6 * b.abs(), "{found:?}, not {wanted:?}");
    }
}
