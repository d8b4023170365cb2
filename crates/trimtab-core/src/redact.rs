//! The copy of a report that is safe to publish.

use serde_json::Value;

/// Keys whose strings are ours in every report.
const ALWAYS_PUBLIC: [&str; 6] = ["format", "version", "commit", "status", "dtype", "precision"];
/// The same in the record of an earlier edit, whatever its method.
pub(crate) const PUBLIC_IN_EDITS: [&str; 2] = ["rule", "method"];
const PLACEHOLDER: &str = "(private)";

/// Takes out every string but those under the `public` keys. A list of such strings, or of records that have one, is
/// emptied. Says whether `value` itself is or directly had one.
pub(crate) fn redact(value: &mut Value, public: &[&str]) -> bool {
    match value {
        Value::String(text) => {
            *text = PLACEHOLDER.into();
            true
        }
        Value::Array(items) => {
            if items.iter_mut().any(|item| redact(item, public)) {
                items.clear();
            }
            false
        }
        Value::Object(entries) => {
            // Only a model from the hub has a commit. Its id is public, where a folder's name is not.
            let is_from_hub = entries.get("commit").is_some_and(Value::is_string);
            let is_public =
                |key: &str| ALWAYS_PUBLIC.contains(&key) || public.contains(&key) || (key == "model" && is_from_hub);
            let mut had_string = false;
            for (key, value) in entries {
                if let ("earlier_edits", Some(edits)) = (key.as_str(), value.as_array_mut()) {
                    edits.iter_mut().for_each(|edit| _ = redact(edit, &PUBLIC_IN_EDITS));
                } else if !is_public(key) {
                    // A record that merely has a name is still one of figures.
                    had_string |= redact(value, public) && key != "name";
                }
            }
            had_string
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_figures_and_listed_words_are_left() {
        let mut report = json!({
            "status": "written", "rule": "paper", "note": "secret", "kl": 0.5, "curve": [{ "x": 1, "tokens": ["secret"] }],
            "replies": [{ "prompt": "secret", "n": 2 }], "hub": { "model": "a/b", "commit": "c" },
            "local": { "model": "secret", "commit": null }, "tasks": [{ "name": "secret", "n": 2 }],
        });
        super::redact(&mut report, &["rule"]);
        let expected = json!({
            "status": "written", "rule": "paper", "note": "(private)", "kl": 0.5, "curve": [{ "x": 1, "tokens": [] }],
            "replies": [], "hub": { "model": "a/b", "commit": "c" }, "local": { "model": "(private)", "commit": null },
            "tasks": [{ "name": "(private)", "n": 2 }],
        });
        assert_eq!(report, expected);
    }
}
