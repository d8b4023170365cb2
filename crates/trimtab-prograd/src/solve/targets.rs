//! Thousands of targets, over which the simplex method would take minutes.
//!
//! At the optimum only about as many targets as there are unknowns are met exactly. Each of the others costs a
//! linear function, once the side on which it is missed is known. So an interior-point method guesses the sides, the
//! clear cases are summed into one target, and the solver gets a small program (Portnoy and Koenker). That sum never
//! costs more than its parts, so an answer that keeps every guessed side is the optimum of the whole.

use ndarray::{Array1, Array2, Axis, Zip};
use trimtab_core::linalg::{outer_sum, solve_ridge};

use super::Row;
use super::linear::{self, Priced};
use crate::Objective;

/// The guess holds a dense matrix, and takes time with the square of this.
const MAX_UNKNOWNS: usize = 1024;

/// As [`linear::solve`], for hard `rows` and `targets` with their weights.
pub(super) fn solve(
    rows: &[&Row],
    targets: &[(Row, f64)],
    unknowns: usize,
    norm: Objective,
    cap: Option<f64>,
) -> Result<Option<Vec<f64>>, String> {
    let program = |chosen: &[usize]| {
        let soft = chosen.iter().map(|&at| Priced { row: &targets[at].0, prices: [-targets[at].1, targets[at].1] });
        rows.iter().map(|row| Priced::hard(row)).chain(soft).collect::<Vec<_>>()
    };
    let mut summed: Vec<_> = (0..targets.len()).collect();
    if targets.len() <= 4 * unknowns || unknowns > MAX_UNKNOWNS {
        return linear::solve(&program(&summed), unknowns, Some(norm), cap);
    }
    let guess = guess(&program(&summed), unknowns, norm, cap);
    let misses: Vec<_> = targets.iter().map(|(row, _)| row.shortfall(&guess)).collect();
    summed.sort_by(|&a, &b| misses[b].abs().total_cmp(&misses[a].abs()));
    let mut chosen = summed.split_off(targets.len() - 2 * unknowns);
    loop {
        let (mut terms, mut bound) = (vec![0.0; unknowns], 0.0);
        for (row, factor) in summed.iter().map(|&at| (&targets[at].0, targets[at].1.copysign(misses[at]))) {
            row.terms.iter().for_each(|term| terms[term.0] += factor * term.1);
            bound += factor * row.bound;
        }
        let (sum, mut small) = (Row::new(terms.into_iter().enumerate(), bound), program(&chosen));
        small.push(Priced { row: &sum, prices: [-1.0, 1.0] });
        let Some(change) = linear::solve(&small, unknowns, Some(norm), cap)? else { return Ok(None) };
        // The closest calls are the likeliest to be wrong at the optimum too.
        let crossed =
            summed.iter().rev().filter(|&&at| targets[at].0.shortfall(&change) * misses[at].signum() < -1e-10);
        let crossed: std::collections::BTreeSet<_> = crossed.take(chosen.len()).copied().collect();
        if crossed.is_empty() {
            return Ok(Some(change));
        }
        summed.retain(|at| !crossed.contains(at));
        chosen.extend(crossed);
    }
}

/// Nearly the optimum, by primal-dual path following. A poor guess only costs time.
fn guess(rows: &[Priced], weights: usize, norm: Objective, cap: Option<f64>) -> Vec<f64> {
    // The norm and the cap become rows too. The largest magnitude is one more unknown.
    let unknowns = weights + usize::from(norm == Objective::Linf);
    let sizes: Vec<_> = (if norm == Objective::Linf { weights..unknowns } else { 0..weights })
        .map(|at| Row::new([(at, 1.0)], 0.0))
        .collect();
    let mut limits = Vec::new();
    for term in (0..weights).flat_map(|at| [(at, 1.0), (at, -1.0)]) {
        limits.extend(cap.map(|cap| Row::new([term], -cap)));
        limits.extend((norm == Objective::Linf).then(|| Row::new([term, (weights, 1.0)], 0.0)));
    }
    let own: Vec<_> =
        sizes.iter().map(|row| Priced { row, prices: [-1.0, 1.0] }).chain(limits.iter().map(Priced::hard)).collect();
    let rows: Vec<_> = rows.iter().chain(&own).collect();
    let mut matrix = Array2::zeros((rows.len(), unknowns));
    for (index, priced) in rows.iter().enumerate() {
        priced.row.terms.iter().for_each(|&(unknown, factor)| matrix[[index, unknown]] = factor);
    }
    let column = |value: &dyn Fn(&Priced) -> f64| rows.iter().map(|priced| value(priced)).collect::<Array1<f64>>();
    let dearest = column(&|priced| -priced.prices[0]).fold(0.0_f64, |dearest, &price| dearest.max(price));
    let (bounds, low, high) = (
        column(&|priced| priced.row.bound),
        column(&|priced| priced.prices[0]),
        column(&|priced| priced.prices[1].min(1e6 * dearest)),
    );
    // Each row has a multiplier between its prices, and its miss is `short - over`.
    let mut multipliers = &low + &((&high - &low) / 2.0).mapv(|half| half.min(dearest));
    let start = bounds.abs().sum() / rows.len() as f64 * dearest + 1e-12;
    let (mut short, mut over) = (
        bounds.mapv(|miss| miss.max(0.0)) + start / (&high - &multipliers),
        bounds.mapv(|miss| (-miss).max(0.0)) + start / (&multipliers - &low),
    );
    let mut change = Array1::zeros(unknowns);
    for _ in 0..100 {
        let (above, below) = (&high - &multipliers, &multipliers - &low);
        let aim = 0.1 * (short.dot(&above) + over.dot(&below)) / rows.len() as f64;
        let weights = (&short / &above + &over / &below).recip();
        let pull = &bounds - &matrix.dot(&change) - aim / &above + aim / &below;
        let normal = outer_sum((&matrix * &weights.sqrt().insert_axis(Axis(1))).view());
        let step = solve_ridge(normal, 0.0, (&multipliers + &weights * &pull).dot(&matrix).view());
        let Some(step) = step.ok().filter(|_| aim > 1e-11 * start) else { break };
        let turn = weights * (pull - matrix.dot(&step));
        let (shorter, further) = ((aim + &short * &turn) / &above - &short, (aim - &over * &turn) / &below - &over);
        // The longest step, up to a whole one, that leaves every value positive.
        let reach = |values: &Array1<f64>, moves: &Array1<f64>, sign: f64| {
            Zip::from(values).and(moves).fold(1.0_f64, |reach, value, step| {
                if sign * step < 0.0 { reach.min(0.99 * value / step.abs()) } else { reach }
            })
        };
        let (primal, dual) = (
            reach(&short, &shorter, 1.0).min(reach(&over, &further, 1.0)),
            reach(&below, &turn, 1.0).min(reach(&above, &turn, -1.0)),
        );
        for (values, length, moves) in [
            (&mut change, primal, step),
            (&mut short, primal, shorter),
            (&mut over, primal, further),
            (&mut multipliers, dual, turn),
        ] {
            values.scaled_add(length, &moves);
        }
    }
    change.to_vec()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn summing_clear_targets_keeps_the_optimum_of_the_whole_program() {
        let mut rng = trimtab_core::streams::stream(3, 0);
        for case in 0..60 {
            let mut row = |low: f64| {
                Row::new(
                    (0..4).map(|j| (j, rng.random_range(-1.0..1.0))).collect::<Vec<_>>(),
                    rng.random_range(low..low + 2.0),
                )
            };
            let (hard, targets): (_, Vec<_>) = (
                [row(-0.9), row(-1.5)],
                (0..80).map(|at| (row(-0.7), [0.02, 0.3, 5.0][(at + case) % (1 + case % 3)])).collect(),
            );
            let (norm, cap) = ([Objective::L1, Objective::Linf][case % 2], [None, Some(0.6)][case / 2 % 2]);
            let cost = |change: Vec<f64>| {
                let sizes = change.iter().map(|step| step.abs());
                let size = if norm == Objective::L1 { sizes.sum() } else { sizes.fold(0.0, f64::max) };
                size + targets.iter().map(|(row, weight)| weight * row.shortfall(&change).abs()).sum::<f64>()
            };
            let soft = targets.iter().map(|(row, weight)| Priced { row, prices: [-weight, *weight] });
            let whole =
                linear::solve(&hard.iter().map(Priced::hard).chain(soft).collect::<Vec<_>>(), 4, Some(norm), cap)
                    .unwrap()
                    .map(cost);
            let ours = solve(&hard.each_ref(), &targets, 4, norm, cap).unwrap().map(cost);
            assert!(
                (ours.unwrap_or(-1.0) - whole.unwrap_or(-1.0)).abs() < 1e-7,
                "case {case}: {ours:?} against {whole:?}"
            );
        }
    }
}
