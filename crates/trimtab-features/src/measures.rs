//! How sparse a coder is, and how well it rebuilds.

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use crate::{Coded, Error};

/// A variance below this share of the mean square is rounding.
const LEAST_VARIANCE: f64 = 1e-12;

/// Sums over tokens, which do not grow with their number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    tokens: u64,
    /// The features that were not 0, over all tokens.
    active: u64,
    has_fired: Vec<bool>,
    sum: Vec<f64>,
    squares: f64,
    errors: f64,
}

/// What [`Measures`] come to.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measured {
    /// The share of features that were above 0 at least once.
    pub alive: f64,
    /// The mean number of features that are not 0.
    pub l0: f64,
    /// The mean squared distance of the output from its mean.
    pub variance: f64,
    /// 1 less the mean squared error of the rebuilt output over that. It can be negative.
    pub explained_variance: f64,
}

impl Measures {
    /// Empty sums for so many `features`, of an output of `width`.
    pub fn new(features: usize, width: usize) -> Self {
        Self {
            tokens: 0,
            active: 0,
            has_fired: vec![false; features],
            sum: vec![0.0; width],
            squares: 0.0,
            errors: 0.0,
        }
    }

    /// Adds some tokens' `output` `[tokens, width]`, with what a coder made of it.
    ///
    /// # Panics
    /// If the sizes are not those that it was made for.
    pub fn update(&mut self, output: ArrayView2<f32>, coded: &Coded) {
        assert!(output.dim() == coded.rebuilt.dim() && output.ncols() == self.sum.len(), "outputs of one width");
        for (token, (real, rebuilt)) in output.rows().into_iter().zip(coded.rebuilt.rows()).enumerate() {
            coded.codes.for_each(token, |feature, value| {
                self.active += u64::from(value != 0.0);
                self.has_fired[feature] |= value > 0.0;
            });
            for ((sum, &real), &rebuilt) in self.sum.iter_mut().zip(real).zip(rebuilt) {
                let (real, rebuilt) = (f64::from(real), f64::from(rebuilt));
                *sum += real;
                self.squares += real * real;
                self.errors += (real - rebuilt).powi(2);
            }
        }
        self.tokens += output.nrows() as u64;
    }

    /// Adds the tokens of another shard.
    ///
    /// # Errors
    /// The shards have different sizes.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if (self.has_fired.len(), self.sum.len()) != (other.has_fired.len(), other.sum.len()) {
            return Err(Error::data("the measures", "they are of coders of different sizes"));
        }
        self.tokens += other.tokens;
        self.active += other.active;
        self.squares += other.squares;
        self.errors += other.errors;
        self.has_fired.iter_mut().zip(&other.has_fired).for_each(|(own, other)| *own |= other);
        self.sum.iter_mut().zip(&other.sum).for_each(|(own, other)| *own += other);
        Ok(())
    }

    /// The figures so far.
    ///
    /// # Errors
    /// The outputs do not vary, or a value was not finite.
    pub fn result(&self) -> Result<Measured, Error> {
        if !(self.squares + self.errors).is_finite() {
            return Err(Error::NonFinite);
        }
        let tokens = self.tokens.max(1) as f64;
        let variance = self.squares / tokens - self.sum.iter().map(|sum| (sum / tokens).powi(2)).sum::<f64>();
        if variance <= LEAST_VARIANCE * self.squares / tokens {
            return Err(Error::NoVariance);
        }
        Ok(Measured {
            alive: self.has_fired.iter().filter(|&&has_fired| has_fired).count() as f64 / self.has_fired.len() as f64,
            l0: self.active as f64 / tokens,
            variance,
            explained_variance: 1.0 - self.errors / tokens / variance,
        })
    }
}
