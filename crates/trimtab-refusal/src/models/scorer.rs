//! The three scores on a loaded model.

use trimtab_core::progress::{Progress, Step};
use trimtab_models::CausalLm;

use super::passes::{Group, groups, last_hidden, read_next};
use crate::{Direction, Error, Request, Scorer, Sums};

pub(super) struct ModelScorer<'a> {
    model: &'a CausalLm,
    /// The validation prompts: those that are declined, and those that are answered.
    prompts: [&'a [Vec<u32>]; 2],
    tokens: &'a [u32],
    unedited: [Vec<f64>; 2],
}

/// What is measured on one prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Score {
    Bypass,
    Kl,
}

impl<'a> ModelScorer<'a> {
    pub(super) fn new(
        model: &'a CausalLm,
        prompts: [&'a [Vec<u32>]; 2],
        tokens: &'a [u32],
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let mut scores = |prompts| {
            let hidden = last_hidden(model, prompts, None, progress)?;
            Ok::<_, Error>(read_next(&model.head(), &hidden, |_, next| next.decline_score(tokens)))
        };
        Ok(Self { model, prompts, tokens, unedited: [scores(prompts[0])?, scores(prompts[1])?] })
    }

    /// Adds `bypass` and `kl` on a group. The prompts of both share one ablated prefix.
    fn ablate(
        &self,
        group: &[(Score, &[u32])],
        directions: &[&Direction],
        sums: &mut [Sums],
        advance: &mut dyn FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let head = self.model.head();
        let prompts: Vec<_> = group.iter().map(|(_, ids)| *ids).collect();
        let declines = group.iter().take_while(|(score, _)| *score == Score::Bypass).count();
        let unedited = match &prompts[declines..] {
            [] => Vec::new(),
            answers => read_next(&head, &Group::new(answers, 1).unedited(self.model, &[])?.0, |_, next| next),
        };
        let group = Group::new(&prompts, 1);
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
        let [decline, answer] = self.prompts;
        let (mut done, total) =
            (0, directions.len() * (request.bypass.len() + request.kl.len() + request.induce.len()));
        let mut advance = |passes: usize| {
            done += passes;
            Ok(progress.update(Step::new("Scoring", done, total))?)
        };
        let bypass = request.bypass.iter().map(|&prompt| (Score::Bypass, decline[prompt].as_slice()));
        let kl = request.kl.iter().map(|&prompt| (Score::Kl, answer[prompt].as_slice()));
        for group in groups(bypass.chain(kl), |(_, ids)| ids.len()) {
            self.ablate(&group, directions, sums, &mut advance)?;
        }
        for group in groups(request.induce.iter().map(|&prompt| answer[prompt].as_slice()), |ids| ids.len()) {
            self.add(&Group::new(&group, 1), directions, sums, &mut advance)?;
        }
        Ok(())
    }
}
