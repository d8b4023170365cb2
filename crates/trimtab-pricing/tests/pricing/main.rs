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
