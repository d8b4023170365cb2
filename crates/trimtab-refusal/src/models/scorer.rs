//! The three scores on a loaded model. Each direction is one variant of a job.

use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::progress::Progress;
use trimtab_models::{CausalLm, Item, Job, States};

use super::hooks;
use super::labels::Labelled;
use super::passes::{decline_scores, drifts, ends};
use crate::{Direction, Error, Request, Scorer, Sums};

pub(super) struct ModelScorer<'a> {
    model: &'a CausalLm,
    decline: &'a Labelled<'a>,
    answer: &'a Labelled<'a>,
    tokens: &'a [u32],
    unedited: [Vec<f64>; 2],
}

/// The last hidden states of some items.
fn hidden_of(states: &States, items: &[&Item]) -> Tensor<2> {
    select_rows(states.hidden.clone(), items.iter().map(|item| states.rows[item.places.start]))
}

impl<'a> ModelScorer<'a> {
    /// Each side needs a validation prompt.
    pub(super) fn new(
        model: &'a CausalLm,
        [decline, answer]: [&'a Labelled; 2],
        tokens: &'a [u32],
    ) -> Result<Self, Error> {
        let scorer = Self { model, decline, answer, tokens, unedited: Default::default() };
        let scores = |side: &Labelled| scorer.decline_scores(&Tensor::cat(side.hidden.clone(), 0));
        Ok(Self { unedited: [scores(decline)?, scores(answer)?], ..scorer })
    }

    fn decline_scores(&self, hidden: &Tensor<2>) -> Result<Vec<f64>, Error> {
        decline_scores(&self.model.head(), hidden, self.tokens)
    }

    /// Adds `bypass` and `kl`. The prompts of both share one ablated prefix.
    fn ablate(
        &self,
        directions: &[&Direction],
        request: Request,
        sums: &mut [Sums],
        progress: &mut dyn Progress,
    ) -> Result<(), Error> {
        let declines = request.bypass.iter().map(|&index| self.decline.validation[index]);
        let prompts: Vec<_> = declines.chain(request.kl.iter().map(|&index| self.answer.validation[index])).collect();
        let mut hooks = hooks::ablating(self.model, directions);
        let job =
            Job::new("Scoring", prompts.len())
                .hooks(&mut hooks)
                .share_prefixes(true)
                .variants(vec![0; directions.len()]);
        self.model.body().run(ends(prompts), job, progress, |states| {
            let (declines, answers): (Vec<_>, Vec<_>) =
                states.items.iter().partition(|item| item.index < request.bypass.len());
            if !declines.is_empty() {
                let scores = self.decline_scores(&hidden_of(&states, &declines))?;
                declines.iter().zip(scores).for_each(|(item, score)| sums[item.variant].bypass += score);
            }
            if !answers.is_empty() {
                let unedited = |item: &&Item| self.answer.hidden[request.kl[item.index - request.bypass.len()]].clone();
                let (head, unedited) = (self.model.head(), Tensor::cat(answers.iter().map(unedited).collect(), 0));
                let drifts = drifts((&head, &unedited), (&head, &hidden_of(&states, &answers)))?;
                answers.iter().zip(drifts).for_each(|(item, drift)| sums[item.variant].kl += drift);
            }
            Ok(())
        })
    }

    /// Adds `induce`. The blocks below a direction's layer are run once for all directions.
    fn add(
        &self,
        directions: &[&Direction],
        prompts: &[usize],
        sums: &mut [Sums],
        progress: &mut dyn Progress,
    ) -> Result<(), Error> {
        let vectors: Vec<_> = directions.iter().map(|direction| (direction.layer, direction.vector.clone())).collect();
        let mut hooks = hooks::adding(self.model, &vectors);
        let layers = directions.iter().map(|direction| direction.layer);
        let job = Job::new("Scoring", prompts.len()).hooks(&mut hooks).share_prefixes(true).variants(layers);
        self.model.body().run(
            ends(prompts.iter().map(|&index| self.answer.validation[index])),
            job,
            progress,
            |states| {
                let scores = self.decline_scores(&states.in_order())?;
                states.items.iter().zip(scores).for_each(|(item, score)| sums[item.variant].induce += score);
                Ok(())
            },
        )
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
        self.ablate(directions, request, sums, progress)?;
        self.add(directions, request.induce, sums, progress)
    }
}
