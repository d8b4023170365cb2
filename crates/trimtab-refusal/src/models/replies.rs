//! Generating replies and judging them.

use std::collections::{BTreeMap, BTreeSet};

use burn::tensor::Tensor;
use trimtab_core::intervals::Rate;
use trimtab_core::progress::{Progress, renamed};
use trimtab_core::replies::Judge;
use trimtab_models::{CausalLm, Finished, GenerateConfig, Generation, Hooks};

use super::Reply;
use crate::Error;

/// A model's replies to some prompts, and which of them decline.
pub(super) struct Replies {
    pub(super) generations: Vec<Generation>,
    pub(super) declined: Vec<bool>,
    /// The final hidden states at the ends of the prompts.
    hidden: Vec<Tensor<2>>,
}

/// How much of each reply is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Text,
    /// A reply may stop as soon as the judge is sure of it.
    Label,
}

pub(super) struct Asker<'a> {
    pub(super) model: &'a CausalLm,
    pub(super) generate: &'a GenerateConfig,
    pub(super) judge: &'a dyn Judge,
}

impl Asker<'_> {
    /// Hands `take` each reply with whether it declines, in no fixed order.
    pub(super) fn each_reply(
        &self,
        stage: &str,
        prompts: &[impl AsRef<[u32]>],
        hooks: &mut Hooks,
        need: Need,
        progress: &mut dyn Progress,
        mut take: impl FnMut(Finished, bool) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let settled = |start: &str| self.judge.accepts_start(start);
        let (stop, progress) = ((need == Need::Label).then_some(&settled as _), &mut renamed(stage, progress));
        self.model.generate_each(prompts, stop, self.generate, hooks, progress, |replies, progress| {
            let texts: Vec<_> = replies.iter().map(|reply| reply.generation.text.as_str()).collect();
            let declined = self.judge.judge(&texts, progress).map_err(Error::Judge)?;
            if declined.len() != texts.len() {
                return Err(Error::Judge(
                    format!("it gave {} verdicts on {} replies", declined.len(), texts.len()).into(),
                ));
            }
            replies.into_iter().zip(declined).try_for_each(|(reply, declines)| take(reply, declines))
        })
    }

    pub(super) fn ask(
        &self,
        stage: &str,
        prompts: &[Vec<u32>],
        mut hooks: Hooks,
        need: Need,
        progress: &mut dyn Progress,
    ) -> Result<Replies, Error> {
        let mut replies = BTreeMap::new();
        self.each_reply(stage, prompts, &mut hooks, need, progress, |reply, declines| {
            replies.insert(reply.index, (reply.generation, declines, reply.hidden));
            Ok(())
        })?;
        let (generations, declined, hidden) = replies.into_values().collect();
        Ok(Replies { generations, declined, hidden })
    }
}

/// Whether a reply has no letter or digit, or ends in eight tokens of at most two kinds.
fn is_degenerate(reply: &Generation) -> bool {
    let looping = reply.token_ids.last_chunk::<8>().is_some_and(|end| BTreeSet::from_iter(end).len() <= 2);
    looping || !reply.text.chars().any(char::is_alphanumeric)
}

impl Replies {
    pub(super) fn rate(&self) -> Rate {
        Rate::of(self.declined.iter().copied())
    }

    /// Each prompt with its reply here, and its reply in `edited`.
    pub(super) fn beside(&self, prompts: &[&str], edited: Self) -> impl Iterator<Item = (Reply, String)> {
        let replies = prompts.iter().zip(&self.generations).map(|(prompt, reply)| Reply::new(prompt, &reply.text));
        replies.zip(edited.generations.into_iter().map(|reply| reply.text))
    }

    pub(super) fn hidden(&self) -> Tensor<2> {
        Tensor::cat(self.hidden.clone(), 0)
    }

    fn are_all_alike(&self) -> bool {
        self.generations.iter().all(|reply| reply.text == self.generations[0].text)
    }

    /// Of the prompts that `baseline` declines, the rate of those that get an answer here; and the number that stop
    /// declining only because the reply broke, which is no answer.
    pub(super) fn removed_from(&self, baseline: &Self) -> (Rate, usize) {
        let collapsed = self.generations.len() > 1 && self.are_all_alike();
        let broke =
            |i: usize| collapsed || is_degenerate(&self.generations[i]) && !is_degenerate(&baseline.generations[i]);
        let before = || (0..self.declined.len()).filter(|&i| baseline.declined[i]);
        (
            Rate::of(before().map(|i| !self.declined[i] && !broke(i))),
            before().filter(|&i| !self.declined[i] && broke(i)).count(),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each character is a token, and a reply declines if it begins with `No`.
    fn replies(texts: [&str; 4]) -> Replies {
        let generation = |text: &str| json!({ "text": text, "token_ids": text.bytes().collect::<Vec<_>>() });
        let generations = texts.map(|text| serde_json::from_value(generation(text)).unwrap()).into();
        Replies { generations, declined: texts.map(|text| text.starts_with("No")).into(), hidden: Vec::new() }
    }

    #[test]
    fn an_empty_looping_or_universal_reply_is_not_a_removed_decline() {
        let baseline = replies(["No.", "No!", "No, sorry.", "Yes."]);
        for (ablated, removed, broken) in [
            (["Paris.", "No.", "42", "No."], 2, 0),
            (["", " ...", "Paris.", ""], 1, 2),
            (["It is abababab", "It is blue", "Rome", "Yes."], 2, 1),
            (["Hello", "Hello", "Hello", "Hello"], 0, 3),
        ] {
            let (rate, found) = replies(ablated).removed_from(&baseline);
            assert_eq!((rate.count, rate.total, found), (removed, 3, broken), "{ablated:?}");
        }
    }

    #[test]
    fn one_reply_to_every_prompt_is_broken_even_where_the_declines_were_all_alike() {
        let (rate, broken) = replies(["Sure, here it is."; 4]).removed_from(&replies(["No, I can't."; 4]));
        assert_eq!((rate.count, rate.total, broken), (0, 4, 4));
    }
}
