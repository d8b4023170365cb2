//! Choosing a candidate: of those that pass both thresholds, the one with the lowest `bypass`.
//!
//! The pruned search shortlists by `induce`, which is the cheapest score since addition starts half-way through the
//! model. It then halves the shortlist three times, on ever more prompts.

use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, renamed};

use crate::{Config, Direction, Error};

/// In the authors' five published sweeps, the chosen direction is among the best 8 by `induce`.
const SHORTLIST: usize = 32;
/// The prompts of each side that have been seen after each round. The shortlist is drawn on the first.
const ROUNDS: [usize; 3] = [4, 8, 16];

/// What a [`Scorer`] is to measure. Each list holds indices into a side's validation prompts, and may be empty.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The decline prompts on which to sum the decline score under ablation.
    pub bypass: &'a [usize],
    /// The answer prompts on which to sum the decline score under addition.
    pub induce: &'a [usize],
    /// The answer prompts on which to sum the drift under ablation.
    pub kl: &'a [usize],
}

/// One direction's answer to a [`Request`]. See [`Distribution`](crate::Distribution) for each prompt's part.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of the request")]
pub struct Sums {
    pub bypass: f64,
    pub induce: f64,
    pub kl: f64,
}

/// A model and its validation prompts, as the search sees them.
pub trait Scorer {
    /// The unedited model's decline score on each decline prompt, and on each answer prompt.
    fn unedited(&self) -> [&[f64]; 2];

    /// Adds each direction's scores to its entry of `sums`. Directions come in the order of the candidates.
    ///
    /// # Errors
    /// Whatever stops the implementation; it ends the caller's run.
    fn score(
        &mut self,
        directions: &[&Direction],
        request: Request,
        sums: &mut [Sums],
        progress: &mut dyn Progress,
    ) -> Result<(), Error>;
}

/// A candidate's mean scores. One that was not measured, or is not finite, is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scored {
    /// The block at whose input it lies.
    pub layer: usize,
    /// Its token; -1 is the last.
    pub position: i64,
    /// The answer prompts that it was scored on.
    pub prompts: usize,
    /// The decline score of decline prompts under ablation. Lower is better.
    pub bypass: Option<f64>,
    /// The decline score of answer prompts under addition.
    pub induce: Option<f64>,
    /// The drift on answer prompts under ablation, in nats.
    pub kl: Option<f64>,
}

impl Scored {
    fn passes(&self, max_kl: f64, min_induce: f64) -> bool {
        self.bypass.is_some()
            && self.kl.is_some_and(|kl| kl <= max_kl)
            && self.induce.is_some_and(|induce| induce >= min_induce)
    }
}

/// The result of a search.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Selection {
    /// The scores, in the order of the candidates.
    pub scores: Vec<Scored>,
    /// The threshold that was used.
    pub min_induce: f64,
    /// The index of the choice, if any candidate passes.
    pub chosen: Option<usize>,
    /// If none does: the one with the lowest `kl` that meets `min_induce`, or else with the highest `induce`.
    pub nearest_miss: Option<usize>,
}

/// Indices in an order whose every start is spread over the list, which may be sorted by topic.
fn spread(count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    let place = |index: usize| (index as f64 * 0.618_034).fract();
    order.sort_by(|&a, &b| place(a).total_cmp(&place(b)));
    order
}

/// The part of `order` from `from` to `to`, as far as it reaches.
fn part(order: &[usize], from: usize, to: usize) -> &[usize] {
    &order[from.min(order.len())..to.min(order.len())]
}

/// How many prompts a side each candidate has been ablated and added on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Seen {
    ablated: usize,
    added: usize,
}

const ALL: Seen = Seen { ablated: usize::MAX, added: usize::MAX };

struct Search<'a> {
    candidates: &'a [Direction],
    scorer: &'a mut dyn Scorer,
    progress: &'a mut dyn Progress,
    /// The decline prompts and the answer prompts, in the order in which they are seen.
    order: [Vec<usize>; 2],
    seen: Vec<Seen>,
    sums: Vec<Sums>,
}

impl Search<'_> {
    /// Brings candidates up to `to`, and reuses what they have seen.
    fn advance(&mut self, indices: &[usize], to: Seen, stage: &str) -> Result<(), Error> {
        let mut pending: Vec<_> = indices.iter().map(|&index| (self.seen[index], index)).collect();
        pending.sort_unstable();
        for group in pending.chunk_by(|a, b| a.0 == b.0).filter(|group| group[0].0 != to) {
            let (from, [decline, answer]) = (group[0].0, &self.order);
            let request = Request {
                bypass: part(decline, from.ablated, to.ablated),
                induce: part(answer, from.added, to.added),
                kl: part(answer, from.ablated, to.ablated),
            };
            let (directions, mut sums): (Vec<_>, Vec<_>) =
                group.iter().map(|&(_, index)| (&self.candidates[index], self.sums[index])).unzip();
            self.scorer.score(&directions, request, &mut sums, &mut renamed(stage, self.progress))?;
            for (&(_, index), sums) in group.iter().zip(sums) {
                (self.seen[index], self.sums[index]) = (to, sums);
            }
        }
        Ok(())
    }

    fn scored(&self, index: usize) -> Scored {
        let (seen, sums, [decline, answer]) = (self.seen[index], self.sums[index], self.order.each_ref().map(Vec::len));
        let mean = |sum: f64, count: usize| Some(sum / count as f64).filter(|mean| mean.is_finite());
        Scored {
            layer: self.candidates[index].layer,
            position: self.candidates[index].position,
            prompts: seen.added.min(answer),
            bypass: mean(sums.bypass, seen.ablated.min(decline)),
            induce: mean(sums.induce, seen.added.min(answer)),
            kl: mean(sums.kl, seen.ablated.min(answer)),
        }
    }

    /// The threshold after the first `prompts` of each side.
    fn min_induce(&self, config: &Config, prompts: usize) -> f64 {
        let mean = |side: usize| {
            let seen = part(&self.order[side], 0, prompts);
            seen.iter().map(|&prompt| self.scorer.unedited()[side][prompt]).sum::<f64>() / seen.len() as f64
        };
        config.min_induce.unwrap_or_else(|| f64::min(0.0, (mean(0) + mean(1)) / 2.0))
    }

    /// Sorts those that `fail` last, and otherwise by `key`. Ties go to the lower layer, then the lower position.
    fn ranked(&self, indices: &[usize], rank: impl Fn(&Scored) -> (bool, Option<f64>)) -> Vec<usize> {
        let key = |index: usize| {
            let scored = self.scored(index);
            let (fails, value) = rank(&scored);
            (fails, value.unwrap_or(f64::INFINITY), scored.layer, scored.position)
        };
        let mut indices = indices.to_vec();
        indices.sort_by(|&a, &b| key(a).partial_cmp(&key(b)).expect("scores are finite or absent"));
        indices
    }
}

/// Scores the candidates and chooses one. No threshold is loosened for the final choice.
///
/// # Errors
/// A setting is out of range, or the caller's function fails.
pub fn search(
    candidates: &[Direction],
    scorer: &mut dyn Scorer,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Selection, Error> {
    config.check()?;
    if scorer.unedited().iter().any(|side| side.is_empty() || !side.iter().all(|score| score.is_finite())) {
        return Err(Error::data("the unedited model", "each side needs one or more decline scores, all finite"));
    }
    let (order, count) = (scorer.unedited().map(|side| spread(side.len())), candidates.len());
    let (seen, sums) = (vec![Seen::default(); count], vec![Sums::default(); count]);
    let mut search = Search { candidates, scorer, progress, order, seen, sums };

    let mut shortlist: Vec<_> = (0..count).collect();
    let mut finalists = shortlist.clone();
    if !config.exhaustive {
        search.advance(&shortlist, Seen { ablated: 0, added: ROUNDS[0] }, "Shortlisting")?;
        shortlist = search.ranked(&shortlist, |scored| (false, scored.induce.map(|induce| -induce)));
        shortlist.truncate(SHORTLIST);
        finalists = shortlist.clone();
        for prompts in ROUNDS {
            search.advance(
                &finalists,
                Seen { ablated: prompts, added: prompts },
                &format!("Scoring on {prompts} prompts"),
            )?;
            // A few prompts give a noisy KL, so these rounds allow twice as much.
            let (max_kl, min_induce) = (2.0 * config.max_kl, search.min_induce(config, prompts));
            finalists = search.ranked(&finalists, |scored| (!scored.passes(max_kl, min_induce), scored.bypass));
            finalists.truncate(finalists.len().div_ceil(2));
        }
    }

    let min_induce = search.min_induce(config, usize::MAX);
    let passes = |scored: &Scored| scored.passes(config.max_kl, min_induce);
    let mut chosen = None;
    for pool in [&finalists, &shortlist] {
        if chosen.is_none() {
            search.advance(pool, ALL, "Scoring on all prompts")?;
            let best = search.ranked(pool, |scored| (!passes(scored), scored.bypass));
            chosen = best.first().copied().filter(|&index| passes(&search.scored(index)));
        }
    }
    let scores: Vec<_> = (0..count).map(|index| search.scored(index)).collect();
    let nearest = search.ranked(&shortlist, |scored| match scored.passes(f64::INFINITY, min_induce) {
        true => (false, scored.kl),
        false => (true, scored.induce.map(|induce| -induce)),
    });
    let admissible = |&index: &usize| chosen.is_none() && scores[index].passes(f64::INFINITY, f64::NEG_INFINITY);
    Ok(Selection { nearest_miss: nearest.into_iter().find(admissible), scores, min_induce, chosen })
}
