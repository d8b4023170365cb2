//! The chance that a decision stands when features are drawn anew.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::progress::Progress;
use trimtab_core::streams::stream;

use crate::grid::{Rounded, Term, step_for};
use crate::model::Spot;
use crate::report::Job;
use crate::rule::Rule;
use crate::{Chances, Config, Error, Gam, Report, Rows};

const MAX_LISTED: f64 = (1 << 20) as f64;
const GRID_PARTS: f64 = 65_536.0;
const DRAWS: usize = 100_000;

/// How a chance was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CountMethod {
    /// By listing every combination.
    Exact,
    /// Between two certain bounds, from scores that were rounded down and up.
    Bracket,
    /// From seeded draws, with a 95% interval.
    Sampled,
}

/// The chance that a decision stands.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Robustness {
    /// How it was found.
    pub method: CountMethod,
    /// Its lower end.
    pub low: f64,
    /// The best guess.
    pub estimate: f64,
    /// Its upper end.
    pub high: f64,
}

struct Counter<'a> {
    gam: &'a Gam,
    chances: &'a Chances,
    drawn: &'a [usize],
    rule: Rule,
    decision: usize,
}

impl Counter<'_> {
    fn stands(&self, row: &[Spot]) -> bool {
        self.rule.decide(&self.gam.scores(row)) == self.decision
    }

    fn listed(&self, row: &mut [Spot], left: &[usize]) -> f64 {
        let [feature, rest @ ..] = left else { return f64::from(self.stands(row)) };
        let with = |&(spot, chance): &(Spot, f64)| {
            row[*feature] = spot;
            chance * self.listed(row, rest)
        };
        self.chances.of[*feature].iter().map(with).sum()
    }

    fn bracket(&self, row: &[Spot], score: f64, step: Option<f64>) -> Result<[f64; 2], Error> {
        let term = |&feature: &usize| -> Term {
            let terms_at = |spot| self.gam.terms_of(feature, spot, row, 0);
            let own = terms_at(row[feature]);
            self.chances.of[feature].iter().map(|&(spot, chance)| (terms_at(spot) - own, chance)).collect()
        };
        let terms: Vec<_> = self.drawn.iter().map(term).collect();
        let step = step_for(&terms, step, GRID_PARTS)?;
        let [down, up] = [f64::floor, f64::ceil].map(|round| {
            let rounded: Vec<_> = terms.iter().map(|term| Rounded::new(term, step, round)).collect();
            let lowest: f64 = rounded.iter().map(|term| term.lowest).sum();
            let sums = rounded.iter().fold(vec![1.0], |sums, term| term.add_to(&sums));
            let standing = sums
                .iter()
                .enumerate()
                .filter(|(sum, _)| self.rule.decide(&[score + step * (lowest + *sum as f64)]) == self.decision);
            standing.fold(0.0, |total, (_, chance)| total + chance).min(1.0)
        });
        Ok([down.min(up), down.max(up)])
    }

    fn sampled(&self, mut row: Vec<Spot>, seed: u64) -> Rate {
        let running_sums = |&feature: &usize| {
            let add = |sum: &mut f64, (_, chance): &(Spot, f64)| Some(std::mem::replace(sum, *sum + chance));
            self.chances.of[feature].iter().scan(0.0, add).collect::<Vec<_>>()
        };
        let (starts, mut rng): (Vec<_>, _) = (self.drawn.iter().map(running_sums).collect(), stream(seed, 0));
        Rate::of((0..DRAWS).map(|_| {
            for (&feature, starts) in self.drawn.iter().zip(&starts) {
                let lot: f64 = rng.random();
                row[feature] = self.chances.of[feature][starts.partition_point(|&start| start <= lot) - 1].0;
            }
            self.stands(&row)
        }))
    }
}

/// Gives the chance that each row's decision stands when all features but those to `keep` are drawn independently.
///
/// # Errors
/// A regression needs a rule, and the names must be the model's.
pub fn count(
    gam: &Gam,
    rows: &Rows,
    chances: &Chances,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Report<Robustness>, Error> {
    let job = Job::new("count", gam, rows, Some(chances), config)?;
    let rule = Rule::required(gam, config)?;
    let kept = gam.among(&config.keep, "keep")?;
    let drawn: Vec<_> = (0..kept.len()).filter(|&feature| !kept[feature]).collect();
    let combinations: f64 = drawn.iter().map(|&feature| chances.of[feature].len() as f64).product();
    let adds_up = matches!(rule, Rule::Above(_))
        && gam.pairs.iter().all(|pair| pair.features.iter().any(|&feature| kept[feature]));
    let find = |row: &crate::Row, scores: &[f64]| {
        let rule = rule.at(scores);
        let counter = Counter { gam, chances, drawn: &drawn, rule, decision: rule.decide(scores) };
        Ok(if combinations <= MAX_LISTED {
            let chance = counter.listed(&mut row.spots.clone(), &drawn).min(1.0);
            Robustness { method: CountMethod::Exact, low: chance, estimate: chance, high: chance }
        } else if adds_up {
            let [low, high] = counter.bracket(&row.spots, scores[0], config.step)?;
            Robustness { method: CountMethod::Bracket, low, estimate: low.midpoint(high), high }
        } else {
            let Rate { count, total, low, high, .. } = counter.sampled(row.spots.clone(), config.seed);
            Robustness { method: CountMethod::Sampled, low, estimate: count as f64 / total as f64, high }
        })
    };
    job.run(Some(rule), find, progress)
}
