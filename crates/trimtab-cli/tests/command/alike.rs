//! Comparing two reports up to rounding.

use serde_json::{Value, json};

/// Labelled texts for `eigenshift experts`. Texts that opened alike would tie on some neurons, and rounding could break
/// those ties.
#[allow(dead_code, reason = "only the tests of devices need it")]
pub fn untied_rows() -> String {
    let row = |(place, first)| {
        let rest = ["The river rises in the hills.", "Shut up you", "It is wide."][place % 3];
        json!({ "text": format!("{first}{rest}"), "label": place / 2 % 2 }).to_string() + "\n"
    };
    "0123456789!#$%&(".chars().enumerate().map(row).collect()
}

/// The largest magnitude among the numbers of a list.
fn scale(list: &[Value]) -> f64 {
    list.iter().flat_map(Value::as_f64).fold(0.0, |scale, number| scale.max(number.abs()))
}

/// A number may differ by `tolerance` times its own magnitude, or times the scale of its list.
pub fn assert_alike(place: &str, found: &Value, wanted: &Value, tolerance: f64) {
    assert_within(place, found, wanted, tolerance, 0.0);
}

fn assert_within(place: &str, found: &Value, wanted: &Value, tolerance: f64, floor: f64) {
    /// These are no results, or are measures of rounding itself.
    const SKIPPED: [&str; 4] = ["seconds", "model_sha256", "hook_kl", "min_slack"];
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => {
            for (key, wanted) in wanted.iter().filter(|(key, _)| !SKIPPED.contains(&key.as_str())) {
                assert_within(&format!("{place}.{key}"), &found[key], wanted, tolerance, 0.0);
            }
        }
        (Value::Array(found), Value::Array(wanted)) => {
            assert_eq!(found.len(), wanted.len(), "{place}: {found:?}, not {wanted:?}");
            for (index, item) in wanted.iter().enumerate() {
                assert_within(place, &found[index], item, tolerance, scale(wanted));
            }
        }
        _ => match found.as_f64().zip(wanted.as_f64()) {
            Some((a, b)) => assert!((a - b).abs() <= tolerance * b.abs().max(floor), "{place}: {a}, not {b}"),
            None => assert_eq!(found, wanted, "{place}"),
        },
    }
}
