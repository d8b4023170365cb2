//! The permutation test. One rater's ratings are not independent of each other, so whole profiles are dealt among the
//! raters, and never single ratings.

use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::streams::stream;

use crate::lanes::{LANES, Lanes};
use crate::split::Split;
use crate::{Config, Error};

/// Two orders of summing the same terms differ by less than this.
const ROUNDING: f64 = 1e-12;
const DEALS_A_STEP: usize = 32 * LANES;
/// The deals that the band is taken from.
const KEPT_DEALS: usize = 10_000;
const FALSE_DISCOVERIES: f64 = 0.05;

/// Whether a group's figure could be that of as many raters picked at random. All are `None` without deals or a figure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Significance {
    /// Twice the smaller tail of the deals.
    pub p_value: Option<f64>,
    /// That after Benjamini and Hochberg's correction for all groups of the report.
    pub q_value: Option<f64>,
    /// The middle 95% of the deals' figures.
    pub deals: Option<[f64; 2]>,
}

impl Significance {
    /// Whether `q_value` is at most 0.05.
    pub fn differs(&self) -> bool {
        self.q_value.is_some_and(|q| q <= FALSE_DISCOVERIES)
    }
}

#[derive(Default)]
struct Tally {
    deals: usize,
    above: usize,
    below: usize,
    kept: Vec<f64>,
}

impl Tally {
    fn add(&mut self, dealt: f64, real: f64) {
        self.deals += 1;
        self.above += usize::from(dealt >= real - ROUNDING);
        self.below += usize::from(dealt <= real + ROUNDING);
        self.kept.extend((self.kept.len() < KEPT_DEALS).then_some(dealt));
    }

    fn significance(mut self) -> Significance {
        let Some(last) = self.kept.len().checked_sub(1) else { return Significance::default() };
        self.kept.sort_unstable_by(f64::total_cmp);
        let p = 2.0 * (1 + self.above.min(self.below)) as f64 / (self.deals + 1) as f64;
        Significance {
            p_value: Some(p.min(1.0)),
            q_value: None,
            deals: Some([last / 40, last - last / 40].map(|place| self.kept[place])),
        }
    }
}

/// For each rater, 1 in the deals that put them in a group, and else 0.
fn members(deals: &[Vec<usize>], group: usize) -> Vec<Lanes> {
    let mut members = vec![Lanes::ZERO; deals[0].len()];
    for (lane, seats) in deals.iter().enumerate() {
        for (member, &seat) in members.iter_mut().zip(seats) {
            member.0[lane] = f64::from(seat == group);
        }
    }
    members
}

/// The true members of a group, in the first lane.
pub(crate) fn true_members(split: &Split, group: usize) -> Vec<Lanes> {
    members(std::slice::from_ref(&split.seats), group)
}

/// Tests each listed group's figure. `figure` gives it in each lane, from the group's members.
pub(crate) fn test(
    split: &Split,
    figure: impl Fn(&[Lanes]) -> [Option<f64>; LANES] + Sync,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Vec<Significance>, Error> {
    let groups = 0..split.groups.len();
    let real: Vec<_> = groups.clone().map(|group| figure(&true_members(split, group))[0]).collect();
    let figures_by_group = |numbers: &[usize]| -> Vec<_> {
        let deals: Vec<_> = numbers.iter().map(|&number| deal(split, config.seed, number)).collect();
        groups.clone().map(|group| figure(&members(&deals, group))[..deals.len()].to_vec()).collect()
    };
    let mut tallies: Vec<_> = real.iter().map(|_| Tally::default()).collect();
    for first in (0..config.permutations).step_by(DEALS_A_STEP) {
        progress.update(Step::new("Dealing", first, config.permutations))?;
        let numbers: Vec<_> = (first..config.permutations.min(first + DEALS_A_STEP)).collect();
        let batches: Vec<_> = numbers.par_chunks(LANES).map(figures_by_group).collect();
        for (group, tally) in tallies.iter_mut().enumerate() {
            let Some(real) = real[group] else { continue };
            batches.iter().flat_map(|batch| &batch[group]).flatten().for_each(|&dealt| tally.add(dealt, real));
        }
    }
    Ok(tallies.into_iter().map(Tally::significance).collect())
}

fn deal(split: &Split, seed: u64, number: usize) -> Vec<usize> {
    let (mut seats, mut rng) = (split.seats.clone(), stream(seed, number as u64));
    for raters in &split.blocks {
        let mut shuffled = raters.clone();
        shuffled.shuffle(&mut rng);
        raters.iter().zip(shuffled).for_each(|(&rater, other)| seats[rater] = split.seats[other]);
    }
    seats
}

/// Gives every test with a p-value its q-value: the least of `m p / rank` over its own rank and the higher ones.
pub(crate) fn correct<'a>(tests: impl Iterator<Item = &'a mut Significance>) {
    let mut tests: Vec<_> = tests.flat_map(|test| Some((test.p_value?, test))).collect();
    tests.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (count, mut least) = (tests.len() as f64, 1.0_f64);
    for (place, (p, test)) in tests.into_iter().enumerate().rev() {
        least = least.min(p * count / (place + 1) as f64);
        test.q_value = Some(least);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn q_values_are_those_of_benjamini_and_hochberg() {
        let mut tests = [Some(0.04), None, Some(0.01), Some(0.03), Some(0.8)]
            .map(|p_value| Significance { p_value, ..Significance::default() });
        correct(tests.iter_mut());
        trimtab_fixtures::assert_close(
            tests.iter().flat_map(|test| test.q_value),
            [0.16 / 3.0, 0.04, 0.16 / 3.0, 0.8],
            1e-12,
        );
    }
}
