//! The three scores on a loaded model.

use burn::tensor::Tensor;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::CausalLm;

use super::labels::Labelled;
use super::passes::{Group, groups, read_next};
use crate::{Direction, Error, Request, Scorer, Sums};

pub(super) struct ModelScorer<'a> {
    model: &'a CausalLm,
    /// The prompts that are declined, and those that are answered.
    sides: [&'a Labelled<'a>; 2],
    tokens: &'a [u32],
    unedited: [Vec<f64>; 2],
}

/// A validation prompt, as its side and its index there.
type Prompt = (usize, usize);
const DECLINE: usize = 0;
const ANSWER: usize = 1;

impl<'a> ModelScorer<'a> {
    /// Each side needs a validation prompt.
    pub(super) fn new(model: &'a CausalLm, sides: [&'a Labelled; 2], tokens: &'a [u32]) -> Self {
        let scores = |side: &Labelled| {
            read_next(&model.head(), &Tensor::cat(side.hidden.clone(), 0), |_, next| next.decline_score(tokens))
        };
        Self { model, sides, tokens, unedited: sides.map(scores) }
    }

    fn ids(&self, &(side, index): &Prompt) -> &'a [u32] {
        self.sides[side].validation[index]
    }

    fn group(&self, prompts: &[Prompt]) -> Group<'a> {
        Group::new(self.model, &prompts.iter().map(|prompt| self.ids(prompt)).collect::<Vec<_>>(), 1)
    }

    /// Adds `bypass` and `kl` on a group. The prompts of both share one ablated prefix.
    fn ablate(
        &self,
        prompts: &[Prompt],
        directions: &[&Direction],
        sums: &mut [Sums],
        advance: &mut dyn FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let head = self.model.head();
        let declines = prompts.iter().take_while(|(side, _)| *side == DECLINE).count();
        let hidden: Vec<_> =
            prompts[declines..].iter().map(|&(_, index)| self.sides[ANSWER].hidden[index].clone()).collect();
        let unedited =
            if hidden.is_empty() { Vec::new() } else { read_next(&head, &Tensor::cat(hidden, 0), |_, next| next) };
        let group = self.group(prompts);
        for (directions, sums) in directions.chunks(group.copies()).zip(sums.chunks_mut(group.copies())) {
            let values = read_next(&head, &group.ablated(self.model, directions)?, |row, next| {
                match (row % group.len()).checked_sub(declines) {
                    None => next.decline_score(self.tokens),
                    Some(answer) => unedited[answer].kl(&next),
                }
            });
            for (sums, values) in sums.iter_mut().zip(values.chunks(group.len())) {
                sums.bypass += values[..declines].iter().sum::<f64>();
                sums.kl += values[declines..].iter().sum::<f64>();
            }
            advance(values.len())?;
        }
        Ok(())
    }

    /// Adds `induce` on a group. The blocks below a direction's layer are run once for all directions.
    fn add(
        &self,
        group: &Group,
        directions: &[&Direction],
        sums: &mut [Sums],
        advance: &mut dyn FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let by_layer: Vec<_> = directions.chunk_by(|a, b| a.layer == b.layer).collect();
        let layers: Vec<_> = by_layer.iter().map(|directions| directions[0].layer).collect();
        let mut sums = sums.iter_mut();
        for (directions, stream) in by_layer.into_iter().zip(group.unedited(self.model, &layers)?.1) {
            for directions in directions.chunks(group.copies()) {
                let hidden = group.added(self.model, directions, &stream)?;
                let values = read_next(&self.model.head(), &hidden, |_, next| next.decline_score(self.tokens));
                for (values, sums) in values.chunks(group.len()).zip(&mut sums) {
                    sums.induce += values.iter().sum::<f64>();
                }
                advance(values.len())?;
            }
        }
        Ok(())
    }
}

impl Scorer for ModelScorer<'_> {
    fn unedited(&self) -> [&[f64]; 2] {
        self.unedited.each_ref().map(Vec::as_slice)
    }

    fn score(
        &mut self,
        directions: &[&Direction],
        request: Request,
        sums: &mut [Sums],
        progress: &mut dyn Progress,
    ) -> Result<(), Error> {
        let (mut done, total) =
            (0, directions.len() * (request.bypass.len() + request.kl.len() + request.induce.len()));
        let mut advance = |passes: usize| {
            done += passes;
            Ok(progress.update(Step::new("Scoring", done, total))?)
        };
        let bypass = request.bypass.iter().map(|&index| (DECLINE, index));
        let length = |prompt: &Prompt| self.ids(prompt).len();
        for prompts in groups(bypass.chain(request.kl.iter().map(|&index| (ANSWER, index))), length) {
            self.ablate(&prompts, directions, sums, &mut advance)?;
        }
        for prompts in groups(request.induce.iter().map(|&index| (ANSWER, index)), length) {
            self.add(&self.group(&prompts), directions, sums, &mut advance)?;
        }
        Ok(())
    }
}
