use std::collections::HashSet;

use proptest::prelude::*;
use trimtab_core::progress::{Progress, Silent};
use trimtab_refusal::{Config, Direction, Error, Request, Scorer, Selection, Sums, search};

use crate::{random, seeded};

/// Scores from a table of `[bypass, induce, kl]` for each layer, with noise for each prompt.
struct Table {
    scores: Vec<[f64; 3]>,
    noise: f64,
    unedited: [Vec<f64>; 2],
    asked: HashSet<[usize; 3]>,
}

impl Table {
    fn new(scores: Vec<[f64; 3]>, noise: f64) -> Self {
        Self { scores, noise, unedited: [vec![-1.0; 21], vec![-3.0; 31]], asked: HashSet::new() }
    }

    fn value(&self, layer: usize, kind: usize, prompt: usize) -> f64 {
        self.scores[layer][kind] + self.noise * ((7 * layer + 3 * kind + 11 * prompt) as f64).sin()
    }

    fn run(&mut self, config: &Config) -> Selection {
        let layers = self.scores.len();
        let candidates: Vec<_> =
            (0..layers).map(|layer| Direction::new(vec![1.0], layer, -1, layers).unwrap()).collect();
        search(&candidates, self, config, &mut Silent).unwrap()
    }
}

impl Scorer for Table {
    fn unedited(&self) -> [&[f64]; 2] {
        self.unedited.each_ref().map(Vec::as_slice)
    }

    fn score(
        &mut self,
        directions: &[&Direction],
        request: Request,
        sums: &mut [Sums],
        _: &mut dyn Progress,
    ) -> Result<(), Error> {
        for (direction, Sums { bypass, induce, kl, .. }) in directions.iter().zip(sums) {
            for (kind, (sum, prompts)) in
                [(bypass, request.bypass), (induce, request.induce), (kl, request.kl)].into_iter().enumerate()
            {
                for &prompt in prompts {
                    assert!(self.asked.insert([direction.layer(), kind, prompt]), "nothing is measured twice");
                    *sum += self.value(direction.layer(), kind, prompt);
                }
            }
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_exhaustive_search_is_brute_force_and_the_pruned_one_keeps_the_thresholds(count in 1..60_usize, seed: u64) {
        let row = |row: &[f32]| [row[0], row[1] - 2.0, 0.3 + 0.1 * row[2]].map(f64::from);
        let table = || Table::new(random(3 * count, seed).chunks(3).map(row).collect(), 0.2);
        let (table, mut exhaustive, mut pruned) = (table(), table(), table());
        let mean = |layer, kind, prompts: usize| (0..prompts).map(|p| table.value(layer, kind, p)).sum::<f64>() / prompts as f64;
        let passing: Vec<_> = (0..count).filter(|&layer| mean(layer, 1, 31) >= -2.0 && mean(layer, 2, 31) <= 0.25).collect();
        let best = passing.iter().copied().min_by(|&a, &b| mean(a, 0, 21).total_cmp(&mean(b, 0, 21)));
        prop_assert_eq!(exhaustive.run(&Config::default().exhaustive(true)).chosen, best);
        let found = pruned.run(&Config::default());
        prop_assert!(found.chosen.is_none_or(|layer| passing.contains(&layer) && found.scores[layer].prompts == 31));
        prop_assert!(count > 32 || found.chosen.is_some() == best.is_some());
    }
}

#[test]
fn pruning_costs_1332_passes_of_11454_on_the_default_sizes_and_ties_go_to_the_lower_layer() {
    for (exhaustive, passes) in [(false, 1332), (true, 11_454)] {
        let mut table = Table::new(vec![[-2.0, -1.0, 0.125]; 138], 0.0);
        let found = table.run(&Config::default().exhaustive(exhaustive));
        assert_eq!((found.chosen, found.min_induce, table.asked.len()), (Some(0), -2.0, passes));
        if !exhaustive {
            let first: HashSet<_> = table.asked.iter().filter(|asked| asked[0] == 137).map(|asked| asked[2]).collect();
            assert_eq!(first, HashSet::from([0, 13, 26, 5]));
            assert_eq!((found.scores[137].prompts, found.scores[137].kl), (4, None));
        }
    }
}

#[test]
fn the_rest_of_the_shortlist_is_tried_when_every_finalist_fails_and_nan_never_wins() {
    let mut scores = vec![[-5.0, 0.0, 0.4]; 20];
    (scores[3], scores[4], scores[17]) = ([f64::NAN, 0.0, 0.1], [-9.0, 0.0, f64::NAN], [-1.0, 0.0, 0.2]);
    let found = Table::new(scores, 0.0).run(&Config::default());
    assert_eq!((found.chosen, found.nearest_miss, found.scores[3].bypass), (Some(17), None, None));
}

#[test]
fn the_nearest_miss_has_the_lowest_drift_that_induces_or_else_the_highest_induce() {
    let scores = vec![[0.0, -1.0, 0.5], [0.0, -1.5, 0.3], [0.0, -2.5, 0.1]];
    for (config, nearest) in [(Config::default(), 1), (Config::default().min_induce(0.0), 0)] {
        let found = Table::new(scores.clone(), 0.0).run(&config);
        assert_eq!((found.chosen, found.nearest_miss), (None, Some(nearest)));
    }
}
