//! Sums of independent terms, rounded to multiples of a step so that they can be convolved.

use std::collections::BTreeMap;

use crate::Error;

/// A finer grid takes too much memory and time.
const MAX_POINTS: f64 = (1 << 22) as f64;

/// One term's values with their chances.
pub(crate) type Term = Vec<(f64, f64)>;

/// A term in steps above its lowest value.
pub(crate) struct Rounded {
    pub(crate) lowest: f64,
    pub(crate) reach: usize,
    pub(crate) chances: Vec<(usize, f64)>,
}

impl Rounded {
    pub(crate) fn new(term: &Term, step: f64, round: fn(f64) -> f64) -> Self {
        let lowest = term.iter().map(|(value, _)| round(value / step)).fold(f64::INFINITY, f64::min);
        let mut chances = BTreeMap::new();
        term.iter().for_each(|(value, chance)| {
            *chances.entry((round(value / step) - lowest) as usize).or_insert(0.0) += chance
        });
        Self {
            lowest,
            reach: chances.last_key_value().map_or(0, |(reach, _)| *reach),
            chances: Vec::from_iter(chances),
        }
    }

    /// The distribution of a sum, once this term has joined it.
    pub(crate) fn add_to(&self, sums: &[f64]) -> Vec<f64> {
        let mut next = vec![0.0; sums.len() + self.reach];
        for &(offset, chance) in &self.chances {
            next[offset..].iter_mut().zip(sums).for_each(|(next, sum)| *next += chance * sum);
        }
        next
    }

    /// For each sum before this term, the mean of an outcome that is known for each sum after it.
    pub(crate) fn mean_of(&self, outcomes: &[f64]) -> Vec<f64> {
        let mut means = vec![0.0; outcomes.len() - self.reach];
        for &(offset, chance) in &self.chances {
            means.iter_mut().zip(&outcomes[offset..]).for_each(|(mean, outcome)| *mean += chance * outcome);
        }
        means
    }
}

/// The `given` step, or else one that cuts the sum of the terms' ranges into so many `parts`.
pub(crate) fn step_for(terms: &[Term], given: Option<f64>, parts: f64) -> Result<f64, Error> {
    let range = |term: &Term| {
        let values = || term.iter().map(|(value, _)| *value);
        values().fold(f64::NEG_INFINITY, f64::max) - values().fold(f64::INFINITY, f64::min)
    };
    let total: f64 = terms.iter().map(range).sum();
    match given {
        Some(step) if total / step > MAX_POINTS => {
            Err(Error::setting("step", format!("at least {:.2e} here", 1.01 * total / MAX_POINTS), step))
        }
        Some(step) => Ok(step),
        // Constant terms are then as good as exact.
        None => Ok(if total > 0.0 { total / parts } else { f64::EPSILON }),
    }
}
