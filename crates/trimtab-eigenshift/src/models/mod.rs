//! The method on the checkpoints that `trimtab-models` loads.

mod collect;
mod edit;
mod experts;
mod inspect;

pub use collect::collect;
pub use edit::{Report, Status, edit};
pub use experts::{ExpertsReport, experts};
pub use inspect::{InspectReport, inspect};

use trimtab_models::Transformer;

use crate::Error;

/// A longer text is run in parts of this many tokens, or of the model's context.
const PART_TOKENS: usize = 1024;

fn part_tokens(body: &Transformer) -> usize {
    PART_TOKENS.min(body.context())
}

fn check_part(body: &Transformer, ids: &[u32], origin: &str) -> Result<(), Error> {
    match body.check(0, ids) {
        Err(trimtab_models::Error::Text { fault, .. }) => Err(Error::data(origin, format!("a text {fault}"))),
        other => Ok(other?),
    }
}
