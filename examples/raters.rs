//! In a made-up table, the raters of one region see harm in every sixth item, and the others do not. This finds them, and
//! the items.
//!
//! `cargo run --release --example raters`

use std::path::Path;

use trimtab_raters::{Config, Layout, Profiles, Ratings, Silent, groups, missed};

fn main() -> anyhow::Result<()> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("data");
    let (layout, config) = (Layout::default().wide(true), Config::default().by(["region"]).by(["age"]).threshold(2.0));
    let ratings = Ratings::read(data.join("ratings.csv"), &layout, &config, &mut Silent)?;
    let profiles = Profiles::read(data.join("profiles.csv"), &layout)?;

    let agreement = groups(&ratings, &profiles, &config, &mut Silent)?;
    let misses = missed(&ratings, &profiles, &config, &mut Silent)?;
    for (tested, misses) in
        agreement.groups.iter().zip(&misses.groups).filter(|(tested, _)| tested.significance.differs())
    {
        let items: Vec<_> = misses.missed.iter().map(|missed| &missed.item).collect();
        println!("{} {} differs from the rest, who would miss {items:?}", tested.group.by, tested.group.name);
    }
    Ok(())
}
