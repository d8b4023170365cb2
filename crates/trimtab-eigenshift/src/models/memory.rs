//! What the method holds beside the model.

use trimtab_models::{LoadOptions, Outline};

use crate::{Calibration, Config, Rule, States};

/// About the bytes of text in a token, on the low side.
const TOKEN_BYTES: usize = 4;
/// About the states inside the forms of one listed word, over all their lead-ins.
const STATES_PER_WORD: usize = 40;

/// `options` with the memory set aside that fitting needs. [`edit`](crate::edit) loads with these, and
/// [`Outline::require_memory`] says beforehand whether they can be met.
pub fn load_options(options: LoadOptions, model: &Outline, data: &Calibration, config: &Config) -> LoadOptions {
    let clean_bytes: usize = data.clean.texts.iter().map(String::len).sum();
    let kept = States::KEPT_POSITIONS.min(clean_bytes / TOKEN_BYTES);
    let states = kept + data.prompts.texts.len() + STATES_PER_WORD * data.lexicon.words.len();
    // The two moments. What solving needs besides takes the place of a block, but an eigendecomposition needs more.
    let squares = if config.rule == Rule::Paper { 5 } else { 2 };
    let bytes = 8 * squares * model.width * model.width
        + 4 * states * model.width
        + 8 * kept * config.profile_tokens.min(model.vocabulary);
    let reserve = options.reserve + bytes as u64;
    options.reserve(reserve)
}
