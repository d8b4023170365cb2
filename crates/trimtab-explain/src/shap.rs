//! Exact Shapley values, of the score or of the decision.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;

use crate::grid::{Rounded, Term, step_for};
use crate::model::{Pair, Spot};
use crate::report::Job;
use crate::rule::Rule;
use crate::{Chances, Config, Error, Gam, Report, Rows, Target};

const GRID_PARTS: f64 = 4096.0;

/// How an outcome splits among the features.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attribution {
    /// Its mean. With the values it adds up to the row's own.
    pub base: f64,
    /// In the order of the features.
    pub values: Vec<f64>,
}

/// The means of one score's terms.
struct Means {
    mains: Vec<f64>,
    /// For each pair and each of its axes: at each bin there, the mean over the other feature.
    margins: Vec<[Vec<f64>; 2]>,
    pairs: Vec<f64>,
}

impl Means {
    fn new(gam: &Gam, chances: &Chances, class: usize) -> Self {
        let main = |(feature, own): (usize, &Vec<(Spot, f64)>)| {
            own.iter().map(|&(spot, chance)| chance * gam.main(feature, spot, class)).sum()
        };
        let of_bins = |pair: &Pair, axis: usize| {
            let (feature, mut shares) = (pair.features[axis], vec![0.0; pair.bins[axis]]);
            chances.of[feature].iter().for_each(|&(spot, chance)| shares[gam.features[feature].bin(spot)] += chance);
            shares
        };
        let margin = |pair: &Pair, axis: usize| -> Vec<f64> {
            let others = of_bins(pair, 1 - axis);
            let at = |own| {
                others.iter().enumerate().map(|(other, chance)| chance * pair.score(axis, own, other, class)).sum()
            };
            (0..pair.bins[axis]).map(at).collect()
        };
        let margins: Vec<_> = gam.pairs.iter().map(|pair| [0, 1].map(|axis| margin(pair, axis))).collect();
        let pairs = gam.pairs.iter().zip(&margins).map(|(pair, [first, _])| dot(first, &of_bins(pair, 0))).collect();
        Self { mains: chances.of.iter().enumerate().map(main).collect(), margins, pairs }
    }

    fn attribute(&self, gam: &Gam, row: &[Spot], class: usize) -> Attribution {
        let mut values: Vec<_> =
            (0..row.len()).map(|feature| gam.main(feature, row[feature], class) - self.mains[feature]).collect();
        for ((pair, margins), mean) in gam.pairs.iter().zip(&self.margins).zip(&self.pairs) {
            let bins = gam.bins(pair, row);
            let (both, alone) = (pair.score(0, bins[0], bins[1], class), [0, 1].map(|axis| margins[axis][bins[axis]]));
            // Each feature comes first in half of the orders.
            (0..2).for_each(|axis| values[pair.features[axis]] += (both - alone[1 - axis] + alone[axis] - mean) / 2.0);
        }
        Attribution { base: gam.intercept[class] + self.mains.iter().chain(&self.pairs).sum::<f64>(), values }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The nodes and weights of Gauss-Legendre quadrature on 0 to 1, by Newton's method on the Legendre polynomial.
fn quadrature(count: usize) -> Vec<(f64, f64)> {
    let n = count as f64;
    let legendre = |x: f64| {
        let next =
            |(value, before): (f64, f64), k: f64| (((2.0 * k - 1.0) * x * value - (k - 1.0) * before) / k, value);
        let (value, before) = (1..=count).map(|k| k as f64).fold((1.0, 0.0), next);
        (value, n * (x * value - before) / (x * x - 1.0))
    };
    let node = |place: usize| {
        let start = (PI * (place as f64 + 0.75) / (n + 0.5)).cos();
        let root = (0..8).fold(start, |x, _| x - legendre(x).0 / legendre(x).1);
        ((1.0 + root) / 2.0, 1.0 / ((1.0 - root * root) * legendre(root).1.powi(2)))
    };
    (0..count).map(node).collect()
}

/// Owen's form of the Shapley value: the integral over `t` of a feature's effect, when each other one is known with chance
/// `t`. That is a polynomial, so the quadrature is exact for the rounded model.
fn of_decision(
    gam: &Gam,
    chances: &Chances,
    row: &[Spot],
    rule: Rule,
    step: Option<f64>,
) -> Result<Attribution, Error> {
    // The row's own value comes last, with no chance of being drawn.
    let term = |(feature, own): (usize, &Vec<(Spot, f64)>)| -> Term {
        own.iter().chain([&(row[feature], 0.0)]).map(|&(spot, chance)| (gam.main(feature, spot, 0), chance)).collect()
    };
    let terms: Vec<_> = chances.of.iter().enumerate().map(term).collect();
    let step = step_for(&terms, step, GRID_PARTS)?;
    let drawn: Vec<_> = terms.iter().map(|term| Rounded::new(term, step, f64::round)).collect();
    let own: Vec<_> = terms
        .iter()
        .zip(&drawn)
        .map(|(term, drawn)| ((term[term.len() - 1].0 / step).round() - drawn.lowest) as usize)
        .collect();
    let (lowest, reach) =
        (drawn.iter().map(|term| term.lowest).sum::<f64>(), drawn.iter().map(|term| term.reach).sum());
    let decision = rule.decide(&gam.scores(row));
    let stands = |sum: usize| f64::from(rule.decide(&[gam.intercept[0] + step * (lowest + sum as f64)]) == decision);
    let outcomes: Vec<_> = (0..=reach).map(stands).collect();

    let mut values = vec![0.0; row.len()];
    for (known, weight) in quadrature(row.len().div_ceil(2)) {
        let mix = |(drawn, &own): (&Rounded, &usize)| {
            let chances = drawn
                .chances
                .iter()
                .map(|&(offset, chance)| (offset, (1.0 - known) * chance + known * f64::from(offset == own)));
            Rounded { chances: chances.collect(), ..*drawn }
        };
        let mixed: Vec<_> = drawn.iter().zip(&own).map(mix).collect();
        let mut before = vec![vec![1.0]];
        mixed.iter().for_each(|term| before.push(term.add_to(&before[before.len() - 1])));
        let mut after = outcomes.clone();
        for feature in (0..row.len()).rev() {
            let if_drawn = drawn[feature].mean_of(&after);
            let if_known = &after[own[feature]..][..if_drawn.len()];
            values[feature] += weight * (dot(&before[feature], if_known) - dot(&before[feature], &if_drawn));
            after = if_known.iter().zip(&if_drawn).map(|(own, drawn)| known * own + (1.0 - known) * drawn).collect();
        }
    }
    Ok(Attribution { base: drawn.iter().rev().fold(outcomes, |after, term| term.mean_of(&after))[0], values })
}

/// Splits each row's score, or its decision, among the features, which are taken to be independent.
///
/// # Errors
/// A decision can be split only for a model with one score and no pairs.
pub fn shap(
    gam: &Gam,
    rows: &Rows,
    chances: &Chances,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<Report<Attribution>, Error> {
    let job = Job::new("shap", gam, rows, Some(chances), config)?;
    if config.of == Target::Decision {
        if gam.width() > 1 || !gam.pairs.is_empty() {
            return Err(Error::setting("of", "score for a model with pair terms or several scores", "decision"));
        }
        let rule = Rule::required(gam, config)?;
        let attribute =
            |row: &crate::Row, scores: &[f64]| of_decision(gam, chances, &row.spots, rule.at(scores), config.step);
        return job.run(Some(rule), attribute, progress);
    }
    let means: Vec<_> = (0..gam.width()).map(|class| Means::new(gam, chances, class)).collect();
    let attribute = |spots: &[Spot], class: usize| means[class].attribute(gam, spots, class);
    job.run(Rule::new(gam, config)?, |row, scores| Ok(attribute(&row.spots, Rule::Largest.decide(scores))), progress)
}
