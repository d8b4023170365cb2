//! The distribution of `min(1 + Poisson(mu), cap)`.

use ndarray::aview1;
use statrs::distribution::{Discrete, Poisson};

use crate::population::mixture_kl;

/// `chances[k]` is that of drawing `first + k` candidates. Other counts have less than 1e-20 between them.
#[derive(Debug, Clone)]
pub(super) struct Draws {
    first: usize,
    chances: Vec<f64>,
}

impl Draws {
    pub(super) fn new(mu: f64, cap: usize) -> Self {
        let Ok(poisson) = Poisson::new(mu) else { return Self { first: 1, chances: vec![1.0] } };
        let reach = 10.0 * mu.sqrt() + 30.0;
        let (low, high) = ((mu - reach).max(0.0) as usize, (mu + reach) as usize);
        let (first, last) = (cap.min(low + 1), cap.min(high + 1));
        let mut chances = vec![0.0; last + 1 - first];
        for extra in low..=high {
            chances[cap.min(extra + 1) - first] += poisson.ln_pmf(extra as u64).exp();
        }
        let total: f64 = chances.iter().sum();
        Self { first, chances: chances.into_iter().map(|chance| chance / total).collect() }
    }

    /// The mean of a Best-of-n curve, whose first point is `n = 1`.
    pub(super) fn mean(&self, curve: &[f64]) -> f64 {
        aview1(&self.chances).dot(&aview1(&curve[self.first - 1..][..self.chances.len()]))
    }

    pub(super) fn kl(&self) -> f64 {
        mixture_kl(self.first, &self.chances)
    }
}
