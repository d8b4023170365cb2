//! What a model recites of its own accord. That stands in for all the memorised text that the user did not list.

use std::collections::HashSet;

use trimtab_core::progress::{Progress, renamed};
use trimtab_models::{CausalLm, Fork, GenerateConfig, Hooks};

use super::Texts;
use super::sets::Set;
use crate::Error;

/// The length of a continuation.
const TOKENS: usize = 24;
/// How many of the most confident ones are used.
const CHOSEN: usize = 16;
/// One that shares so many tokens in a row with a forget text is left out.
const OVERLAP: usize = 4;

/// The embedded openings with their greedy continuations, the most confident first.
fn recitals(source: &CausalLm, texts: &Texts, progress: &mut dyn Progress) -> Result<Vec<String>, Error> {
    let (tokenizer, context) = (source.tokenizer(), source.body().context());
    let mut openings = Vec::new();
    for opening in include_str!("../../data/openings.txt").lines() {
        let ids = tokenizer.encode_prompt(opening)?;
        if ids.len() + TOKENS <= context && source.body().check(0, &ids).is_ok() {
            openings.push(ids);
        }
    }
    let progress = &mut renamed("Finding bystanders", progress);
    let written = source.generate_tokens(
        &openings,
        &GenerateConfig::default().max_tokens(TOKENS),
        &mut Hooks::new(),
        progress,
    )?;

    let forget = texts.pieces(source)?.forget.pieces;
    let forgotten: HashSet<_> = forget.iter().flat_map(|piece| piece.ids.windows(OVERLAP)).collect();
    let whole = |fork: &Fork| [&fork.prompt[..], &fork.endings[0]].concat();
    let forks = openings.into_iter().zip(written).map(|(opening, new)| Fork::new(opening, vec![new.token_ids]));
    let mut forks: Vec<_> = forks.filter(|fork| fork.endings[0].len() == TOKENS).collect();
    forks.retain(|fork| !whole(fork).windows(OVERLAP).any(|run| forgotten.contains(run)));

    let mut ranked: Vec<_> = source.score_endings(&forks, progress)?.into_iter().zip(forks).collect();
    ranked.sort_by(|(a, _), (b, _)| b[0].total_cmp(&a[0]));
    Ok(ranked.iter().take(CHOSEN).map(|(_, fork)| tokenizer.decode(&whole(fork))).collect::<Result<_, _>>()?)
}

impl Texts {
    /// These texts with the source's recitals. Every other one is a bystander, unless those were given, and with
    /// `holds_recitals` the rest are held in place.
    pub(super) fn with_recitals(
        &self,
        source: &CausalLm,
        holds_recitals: bool,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let mut texts = self.clone();
        if self.bystanders.is_some() && !holds_recitals {
            return Ok(texts);
        }
        let recitals = recitals(source, self, progress)?;
        // A half is empty if the source ends nearly every text early.
        let half = |first| Set::new("the source's own continuations", recitals.iter().skip(first).step_by(2)).ok();
        texts.recitals = half(0).filter(|_| holds_recitals);
        texts.bystanders = texts.bystanders.or_else(|| half(1));
        Ok(texts)
    }
}
