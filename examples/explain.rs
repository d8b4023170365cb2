//! For each made-up loan that an EBM declines: the facts that settled it, and what the applicant could change. Nobody can
//! change their years in work.
//!
//! `cargo run --release --example explain`

use std::path::Path;

use trimtab_explain::{Config, Gam, Silent, change, reasons};

fn main() -> anyhow::Result<()> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("data");
    let gam = Gam::read(data.join("loans.json"))?;
    let rows = gam.read_rows(data.join("loans.csv"))?;
    let why = reasons(&gam, &rows, &Config::default(), &mut Silent)?;
    let how = change(&gam, &rows, &Config::default().freeze(["years"]), &mut Silent)?;

    for (why, how) in why.rows.iter().zip(&how.rows).filter(|(why, _)| why.decision.as_deref() == Some("no")) {
        let facts: Vec<_> = why.found.reason.iter().map(|fact| &fact.feature).collect();
        let moves: Vec<_> = how.found.changes.iter().map(|one| (&one.feature, &one.to)).collect();
        println!("line {}: declined for {facts:?}; it would pass with {moves:?}", why.line);
    }
    Ok(())
}
