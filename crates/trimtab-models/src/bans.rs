//! The tokens that a checkpoint's generation settings forbid, as `transformers` reads them.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Error;
use crate::config::Config;

#[derive(Debug, Default)]
pub(crate) struct Bans {
    /// `bad_words_ids`: the last token of each may not follow the others.
    sequences: Vec<Vec<u32>>,
    /// `suppress_tokens`.
    always: Vec<u32>,
    /// `begin_suppress_tokens`.
    as_first: Vec<u32>,
}

impl Bans {
    pub(crate) fn read(config: &Config, end_tokens: &[u32]) -> Result<Self, Error> {
        const KEY: &str = "bad_words_ids";
        let mut sequences: Vec<Vec<u32>> = match config.get(KEY) {
            None | Some(Value::Null) => Vec::new(),
            Some(lists) => {
                serde_json::from_value(lists.clone()).map_err(|_| config.fault(KEY, "a list of lists of token ids"))?
            }
        };
        // A model can always end its text.
        sequences.retain(|sequence| !matches!(sequence[..], [token] if end_tokens.contains(&token)));
        let always = config.token_ids("suppress_tokens")?;
        Ok(Self { sequences, always, as_first: config.token_ids("begin_suppress_tokens")? })
    }

    /// The distinct tokens of a vocabulary that may not come after a prompt and the `new` tokens so far.
    pub(crate) fn after(&self, prompt: &[u32], new: &[u32], vocabulary: usize) -> Vec<u32> {
        let completed = self.sequences.iter().filter_map(|sequence| {
            let (last, start) = sequence.split_last()?;
            let latest = prompt.iter().chain(new).rev().take(start.len());
            (sequence.len() <= prompt.len() + new.len() && latest.eq(start.iter().rev())).then_some(last)
        });
        let as_first = self.as_first.iter().filter(|_| new.is_empty());
        let banned = completed.chain(&self.always).chain(as_first).filter(|&&token| (token as usize) < vocabulary);
        BTreeSet::from_iter(banned.copied()).into_iter().collect()
    }
}
