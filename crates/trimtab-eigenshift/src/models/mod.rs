//! The method on the checkpoints that `trimtab-models` loads.

mod collect;
mod edit;
mod experts;
mod inspect;

pub use collect::collect;
pub use edit::{Report, Status, edit};
pub use experts::{ExpertsReport, experts};
pub use inspect::{InspectReport, inspect};

use trimtab_models::{Encoding, Tokenizer, Transformer};

use crate::Error;

/// Every text is cut to this many tokens.
const MAX_TOKENS: usize = 128;

fn encode(tokenizer: &Tokenizer, body: &Transformer, text: &str, origin: &str) -> Result<Encoding, Error> {
    let encoding = tokenizer.encode_cut(text, MAX_TOKENS.min(body.context()))?;
    match body.check(0, &encoding.ids) {
        Err(trimtab_models::Error::Text { fault, .. }) => Err(Error::data(origin, format!("a text {fault}"))),
        other => Ok(other.map(|()| encoding)?),
    }
}
