//! The band and the hacking test: a bootstrap over prompts, in Gaussian form.

use ndarray::{Array1, Array2, ArrayView1, Axis};
use rand_distr::{Distribution, StandardNormal};
use trimtab_core::streams::stream;

const DRAWS: usize = 9999;
/// Draws made at once; a divisor of `DRAWS`.
const BLOCK: usize = 101;
pub(crate) const LEVEL: f64 = 0.05;

pub(crate) struct Simulation {
    /// The band's half-width, in standard errors, that holds at all points at once.
    pub(crate) half_width: f64,
    /// How often noise alone puts a point above the last by `drop` or more.
    pub(crate) p_value: f64,
}

/// Draws from `Normal(0, covariance)`, the error of the mean curve on the test points. For the p-value alone, the last
/// point has `extra_variance` more.
pub(crate) fn simulate(covariance: &Array2<f64>, drop: f64, extra_variance: f64, seed: u64) -> Simulation {
    let factor = factor(covariance.clone());
    let scales = covariance.diag().mapv(|variance| if variance > 0.0 { variance.sqrt().recip() } else { 0.0 });
    let mut rng = stream(seed, 0);
    let mut extra_rng = stream(seed, 2);
    let (mut widths, mut as_large) = (Vec::with_capacity(DRAWS), 0);
    for _ in 0..DRAWS / BLOCK {
        let normals = Array2::<f64>::from_shape_simple_fn((BLOCK, factor.nrows()), || StandardNormal.sample(&mut rng));
        for noise in normals.dot(&factor).rows() {
            widths.push(noise.iter().zip(&scales).fold(0.0_f64, |width, (z, scale)| width.max(z.abs() * scale)));
            let extra: f64 = StandardNormal.sample(&mut extra_rng);
            as_large += usize::from(largest(noise) - noise[noise.len() - 1] + extra * extra_variance.sqrt() >= drop);
        }
    }
    let rank = ((1.0 - LEVEL) * DRAWS as f64) as usize;
    let half_width = *widths.select_nth_unstable_by(rank, f64::total_cmp).1;
    Simulation { half_width, p_value: (1 + as_large) as f64 / (1 + DRAWS) as f64 }
}

pub(crate) fn largest(values: ArrayView1<f64>) -> f64 {
    values.fold(f64::NEG_INFINITY, |top, &value| top.max(value))
}

/// Rows `v` with `Σ v vᵀ = covariance`, by pivoted Cholesky, since neighbouring points make the matrix singular.
fn factor(mut rest: Array2<f64>) -> Array2<f64> {
    let (size, floor) = (rest.nrows(), 1e-12 * largest(rest.diag()));
    let mut factor = Array2::zeros((0, size));
    while factor.nrows() < size {
        let pivot = (0..size).max_by(|&a, &b| rest[[a, a]].total_cmp(&rest[[b, b]])).expect("a curve has points");
        if rest[[pivot, pivot]] <= floor {
            break;
        }
        // No entry of a true factor exceeds this bound. Holding to it keeps rounding, or an edited file, from growing.
        let bounds = rest.diag().mapv(|variance| variance.max(0.0).sqrt());
        let row = Array1::from_shape_fn(size, |j| (rest[[pivot, j]] / bounds[pivot]).clamp(-bounds[j], bounds[j]));
        rest -= &(&row.view().insert_axis(Axis(1)) * &row);
        factor.push_row(row.view()).expect("rows are of one length");
    }
    factor
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use statrs::distribution::{ContinuousCDF, Normal};

    use super::*;

    #[test]
    fn factor_rebuilds_a_singular_matrix_at_its_rank() {
        let rows = array![[1.0, 2.0, 0.0, 3.0], [0.5, -1.0, 0.0, -0.5]];
        let (covariance, found) = (rows.t().dot(&rows), factor(rows.t().dot(&rows)));
        assert_eq!(found.nrows(), 2);
        assert!((found.t().dot(&found) - covariance).iter().all(|gap| gap.abs() < 1e-12));
    }

    #[test]
    fn two_independent_points_give_the_closed_forms() {
        let (normal, found) = (Normal::standard(), simulate(&array![[9.0, 0.0], [0.0, 16.0]], 7.5, 0.0, 0));
        // The difference has deviation 5, and each point must hold with chance √0.95.
        assert!((found.p_value - normal.sf(1.5)).abs() < 0.008, "{}", found.p_value);
        assert!(
            (found.half_width - normal.inverse_cdf(0.5 + 0.95_f64.sqrt() / 2.0)).abs() < 0.05,
            "{}",
            found.half_width
        );
    }
}
