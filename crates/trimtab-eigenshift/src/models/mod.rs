//! The method on the checkpoints that `trimtab-models` loads.

mod collect;
mod contexts;
mod edit;
mod experts;
mod inspect;
mod memory;
mod outcome;
mod report;
mod samples;

pub use collect::{collect, collect_for};
pub use edit::edit;
pub use experts::{ExpertsReport, experts};
pub use inspect::{InspectReport, inspect};
pub use memory::load_options;
pub use report::{Generations, Pair, Report, Status, Word};

use trimtab_models::{CausalLm, Transformer};

use crate::Error;

/// A longer text is run in parts of this many tokens, or of the model's context.
const PART_TOKENS: usize = 1024;

fn part_tokens(body: &Transformer) -> usize {
    PART_TOKENS.min(body.context())
}

fn special_tokens(model: &CausalLm) -> Vec<u32> {
    [&model.tokenizer().special_tokens(), model.end_tokens()].concat()
}

/// Blames a text's fault on the set that it is from.
fn located<T>(result: Result<T, impl Into<Error>>, origin: &str) -> Result<T, Error> {
    match result.map_err(Into::into) {
        Err(Error::Model(trimtab_models::Error::Text { fault, .. })) => {
            Err(Error::data(origin, format!("a text {fault}")))
        }
        other => other,
    }
}

fn check_part(body: &Transformer, ids: &[u32], origin: &str) -> Result<(), Error> {
    located(body.check(0, ids), origin)
}
