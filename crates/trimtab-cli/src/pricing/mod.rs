//! `trimtab pricing`.

mod market;
mod value;

use anyhow::Result;

use crate::run::{Goal, Run};

pub const EXAMPLE: &str =
    "Example, from the repository's root:\n  trimtab pricing quote --market examples/data/market.json";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Measure how much training on each text, and on each seller's texts, would lower a validation loss
    Value(value::Args),
    /// Find what each seller can charge, and who buys
    Quote(market::QuoteArgs),
    /// Find whether paying less saves the buyers anything, if underpaid sellers leave
    Simulate(market::SimulateArgs),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Value(args) => args.execute(run),
            Self::Quote(args) => args.execute(run),
            Self::Simulate(args) => args.execute(run),
        }
    }
}
