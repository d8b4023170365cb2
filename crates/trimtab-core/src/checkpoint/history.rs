//! The edits that a checkpoint has been through.

use std::path::Path;

use serde_json::Value;

use crate::output::report_of;
use crate::redact::{PUBLIC_IN_EDITS, redact};

/// The edits that the report in a folder tells of: those before it, and then its own.
pub(super) fn read(folder: &Path) -> Vec<Value> {
    let Some(mut report) = report_of(folder) else { return Vec::new() };
    let mut edits = report["provenance"]["earlier_edits"].as_array().cloned().unwrap_or_default();
    remove_lists(&mut report);
    edits.push(report);
    edits.retain(|edit| edit["format"].is_string());
    // A report of release 0.1 still has its user's texts and paths.
    edits.iter_mut().for_each(|edit| _ = redact(edit, &PUBLIC_IN_EDITS));
    edits
}

/// Curves and histories would swamp every later report.
fn remove_lists(value: &mut Value) {
    if let Value::Object(entries) = value {
        entries.retain(|_, value| !value.is_array());
        entries.values_mut().for_each(remove_lists);
    }
}
