//! Arithmetic on several deals at once. They all walk the same ratings, so each takes one lane of the CPU's vectors.

use std::ops::{Add, AddAssign, Div, Mul, Sub};

use crate::input::Rating;
use crate::split::Split;

/// Enough to outweigh the branches of the walk, which are taken once for all lanes.
pub(crate) const LANES: usize = 32;

/// One number for each deal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lanes(pub(crate) [f64; LANES]);

impl Lanes {
    pub(crate) const ZERO: Self = Self::all(0.0);

    #[inline(always)]
    pub(crate) const fn all(number: f64) -> Self {
        Self([number; LANES])
    }

    #[inline(always)]
    fn zip(mut self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        for lane in 0..LANES {
            self.0[lane] = combine(self.0[lane], other.0[lane]);
        }
        self
    }

    /// Keeps the lanes in which `test` is above 0, and makes the others 0, even if they were not finite.
    #[inline(always)]
    pub(crate) fn where_positive(self, test: Self) -> Self {
        self.zip(test, |own, test| if test > 0.0 { own } else { 0.0 })
    }
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl $name for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f64::$method)
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The raters who gave one value within a stratum.
pub(crate) struct Run {
    pub(crate) value: usize,
    pub(crate) raters: Vec<usize>,
}

impl Run {
    /// How many of them are in a group. `members` is 1 for each rater who is, and else 0.
    #[inline(always)]
    pub(crate) fn count(&self, members: &[Lanes]) -> Lanes {
        let mut count = Lanes::ZERO;
        for &rater in &self.raters {
            count += members[rater];
        }
        count
    }
}

/// Each stratum's runs, by rising value.
pub(crate) fn runs_of(split: &Split) -> Vec<Vec<Run>> {
    let run = |ratings: &[Rating]| Run {
        value: ratings[0].value,
        raters: ratings.iter().map(|rating| rating.rater).collect(),
    };
    let of_stratum = |stratum: &[Rating]| {
        let mut ratings = stratum.to_vec();
        ratings.sort_by_key(|rating| rating.value);
        ratings.chunk_by(|a, b| a.value == b.value).map(run).collect()
    };
    split.strata().map(of_stratum).collect()
}
