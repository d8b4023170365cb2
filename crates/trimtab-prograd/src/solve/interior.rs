//! A quick guess at a linear program's optimum, by primal-dual path following: the Frisch-Newton method of Portnoy and
//! Koenker, "The Gaussian Hare and the Laplacian Tortoise" (1997). A poor guess only costs time.
//!
//! Each row has a dual value between its two prices, and its residual is split into a shortfall and an excess.

use ndarray::{Array1, Array2, Axis, Zip};
use trimtab_core::linalg::{outer_sum, solve_ridge};

use super::linear::Priced;
use super::{Deadline, Row};
use crate::Objective;

const MAX_ITERATIONS: usize = 100;
/// A hard row's price is infinite. Here it is this many times the largest cost, which is as good.
const HARD_COST_FACTOR: f64 = 1e6;
/// Each step aims at this share of the present duality gap.
const CENTERING: f64 = 0.1;
/// A step goes only this far towards a bound, so that the point stays inside.
const STEP_TO_BOUNDARY: f64 = 0.99;
/// The barrier has fallen far enough at this share of its first value.
const CONVERGED: f64 = 1e-11;
/// Keeps the first barrier above zero where every bound is zero.
const MIN_BARRIER: f64 = 1e-12;

/// Nearly the change of `weights` unknowns that costs least, in `norm` and in the prices of `rows`.
pub(super) fn guess(
    rows: &[Priced],
    weights: usize,
    norm: Objective,
    cap: Option<f64>,
    deadline: Deadline,
) -> Vec<f64> {
    // The norm and the cap become rows too. The largest magnitude is one more unknown.
    let unknowns = weights + usize::from(norm == Objective::Linf);
    let measured = if norm == Objective::Linf { weights..unknowns } else { 0..weights };
    let sizes: Vec<_> = measured.map(|at| Row::new([(at, 1.0)], 0.0)).collect();
    let mut limits = Vec::new();
    for term in (0..weights).flat_map(|at| [(at, 1.0), (at, -1.0)]) {
        limits.extend(cap.map(|cap| Row::new([term], -cap)));
        limits.extend((norm == Objective::Linf).then(|| Row::new([term, (weights, 1.0)], 0.0)));
    }
    let sizes = sizes.iter().map(|row| Priced { row, prices: [-1.0, 1.0] });
    let own: Vec<_> = sizes.chain(limits.iter().map(Priced::hard)).collect();

    let mut path = Path::start(&rows.iter().chain(&own).collect::<Vec<_>>(), unknowns);
    for _ in 0..MAX_ITERATIONS {
        if deadline.has_passed() || !path.step() {
            break;
        }
    }
    path.change.to_vec()
}

/// The program, and the present point on its central path. Each vector but `change` has one value a row.
struct Path {
    matrix: Array2<f64>,
    bounds: Array1<f64>,
    low_prices: Array1<f64>,
    high_prices: Array1<f64>,
    first_barrier: f64,
    change: Array1<f64>,
    duals: Array1<f64>,
    shortfall: Array1<f64>,
    excess: Array1<f64>,
}

impl Path {
    fn start(rows: &[&Priced], unknowns: usize) -> Self {
        let mut matrix = Array2::zeros((rows.len(), unknowns));
        for (index, priced) in rows.iter().enumerate() {
            priced.row.terms.iter().for_each(|&(unknown, factor)| matrix[[index, unknown]] = factor);
        }
        let bounds: Array1<f64> = rows.iter().map(|priced| priced.row.bound).collect();
        let low_prices: Array1<f64> = rows.iter().map(|priced| priced.prices[0]).collect();
        let max_cost = low_prices.fold(0.0_f64, |max_cost, &price| max_cost.max(-price));
        let high_prices: Array1<f64> =
            rows.iter().map(|priced| priced.prices[1].min(HARD_COST_FACTOR * max_cost)).collect();

        let duals = &low_prices + &((&high_prices - &low_prices) / 2.0).mapv(|half| half.min(max_cost));
        let first_barrier = bounds.abs().sum() / rows.len() as f64 * max_cost + MIN_BARRIER;
        let shortfall = bounds.mapv(|residual| residual.max(0.0)) + first_barrier / (&high_prices - &duals);
        let excess = bounds.mapv(|residual| (-residual).max(0.0)) + first_barrier / (&duals - &low_prices);
        let change = Array1::zeros(unknowns);
        Self { matrix, bounds, low_prices, high_prices, first_barrier, change, duals, shortfall, excess }
    }

    /// Takes one Newton step. False if the path has converged, or its equations can no longer be solved.
    fn step(&mut self) -> bool {
        let room_above = &self.high_prices - &self.duals;
        let room_below = &self.duals - &self.low_prices;
        let gap = self.shortfall.dot(&room_above) + self.excess.dot(&room_below);
        let barrier = CENTERING * gap / self.bounds.len() as f64;

        // The normal equations of a weighted least-squares problem give the step in the unknowns.
        let weights = (&self.shortfall / &room_above + &self.excess / &room_below).recip();
        let residual = &self.bounds - &self.matrix.dot(&self.change) - barrier / &room_above + barrier / &room_below;
        let normal = outer_sum((&self.matrix * &weights.sqrt().insert_axis(Axis(1))).view());
        let solved = solve_ridge(normal, 0.0, (&self.duals + &weights * &residual).dot(&self.matrix).view());
        let Some(change_step) = solved.ok().filter(|_| barrier > CONVERGED * self.first_barrier) else { return false };

        let dual_step = weights * (residual - self.matrix.dot(&change_step));
        let shortfall_step = (barrier + &self.shortfall * &dual_step) / &room_above - &self.shortfall;
        let excess_step = (barrier - &self.excess * &dual_step) / &room_below - &self.excess;

        let primal_length =
            longest_step(&self.shortfall, &shortfall_step).min(longest_step(&self.excess, &excess_step));
        let dual_length = longest_step(&room_below, &dual_step).min(longest_step(&room_above, &-&dual_step));
        self.change.scaled_add(primal_length, &change_step);
        self.shortfall.scaled_add(primal_length, &shortfall_step);
        self.excess.scaled_add(primal_length, &excess_step);
        self.duals.scaled_add(dual_length, &dual_step);
        true
    }
}

/// The largest share of `steps`, up to all of them, that leaves every value positive.
fn longest_step(values: &Array1<f64>, steps: &Array1<f64>) -> f64 {
    Zip::from(values).and(steps).fold(1.0, |length, value, &step| {
        if step < 0.0 { f64::min(length, STEP_TO_BOUNDARY * value / -step) } else { length }
    })
}
