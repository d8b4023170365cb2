//! Stored values from InterpretML and from enumeration, brute force on random models, and the refusals.
#![allow(clippy::unwrap_used)]

mod brute_force;
mod plain;
mod vectors;

use trimtab_explain::{Attribution, CausalReport, Change, Reason, RedundantReport, Report, Robustness};
use trimtab_fixtures::assert_opens_whole;

#[test]
fn stored_reports_open_whole() {
    assert_opens_whole::<Report<Reason>>(include_str!("../stored/explain-reasons-1.json"));
    assert_opens_whole::<Report<Change>>(include_str!("../stored/explain-change-1.json"));
    assert_opens_whole::<Report<Attribution>>(include_str!("../stored/explain-shap-1.json"));
    assert_opens_whole::<Report<Robustness>>(include_str!("../stored/explain-count-1.json"));
    assert_opens_whole::<RedundantReport>(include_str!("../stored/explain-redundant-1.json"));
    assert_opens_whole::<CausalReport>(include_str!("../stored/explain-causal-1.json"));
}
