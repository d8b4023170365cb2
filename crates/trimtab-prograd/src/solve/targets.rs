//! Thousands of targets, over which the simplex method would take minutes.
//!
//! At the optimum only about as many targets as there are unknowns are met exactly. Each of the others costs a
//! linear function, once the side on which it is missed is known. So an interior-point method guesses the sides, the
//! clear cases are summed into one target, and the solver gets a small program (Portnoy and Koenker). That sum never
//! costs more than its parts, so an answer that keeps every guessed side is the optimum of the whole.

use super::interior::guess;
use super::linear::{self, Priced};
use super::{Deadline, Row};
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
    deadline: Deadline,
) -> Result<Option<Vec<f64>>, String> {
    // The targets of one output of many hold only a few of the unknowns.
    let (columns, used) = linear::columns(rows.iter().copied().chain(targets.iter().map(|(row, _)| row)), unknowns);
    if used > 0 && used < unknowns && targets.len() > 4 * used {
        let packed = |row: &Row| {
            Row::new(row.terms.iter().filter_map(|&(unknown, factor)| Some((columns[unknown]?, factor))), row.bound)
        };
        let rows: Vec<_> = rows.iter().map(|row| packed(row)).collect();
        let targets: Vec<_> = targets.iter().map(|(row, weight)| (packed(row), *weight)).collect();
        let change = solve(&rows.iter().collect::<Vec<_>>(), &targets, used, norm, cap, deadline)?;
        return Ok(
            change.map(|change| columns.iter().map(|column| column.map_or(0.0, |column| change[column])).collect())
        );
    }
    let program = |chosen: &[usize]| {
        let soft = chosen.iter().map(|&at| Priced { row: &targets[at].0, prices: [-targets[at].1, targets[at].1] });
        rows.iter().map(|row| Priced::hard(row)).chain(soft).collect::<Vec<_>>()
    };
    let mut summed: Vec<_> = (0..targets.len()).collect();
    if targets.len() <= 4 * unknowns || unknowns > MAX_UNKNOWNS {
        return linear::solve(&program(&summed), unknowns, Some(norm), cap, deadline);
    }
    let guess = guess(&program(&summed), unknowns, norm, cap, deadline);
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
        let Some(change) = linear::solve(&small, unknowns, Some(norm), cap, deadline)? else { return Ok(None) };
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
            let whole = linear::solve(
                &hard.iter().map(Priced::hard).chain(soft).collect::<Vec<_>>(),
                4,
                Some(norm),
                cap,
                Deadline::default(),
            )
            .unwrap()
            .map(cost);
            let ours = solve(&hard.each_ref(), &targets, 4, norm, cap, Deadline::default()).unwrap().map(cost);
            assert!(
                (ours.unwrap_or(-1.0) - whole.unwrap_or(-1.0)).abs() < 1e-7,
                "case {case}: {ours:?} against {whole:?}"
            );
        }
    }
}
