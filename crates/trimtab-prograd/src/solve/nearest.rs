//! The shortest change that meets some rows, by Goldfarb and Idnani's dual method. good_lp has no quadratic objective.
//!
//! It takes in one violated row at a time, and lets go of those that no longer bind. The change is always the
//! optimum of the rows that bind, so rows that arrive later continue the same run.

use ndarray::{Array1, aview1};

use super::{Deadline, Row};

pub(super) struct Nearest {
    change: Array1<f64>,
    cap: f64,
    /// The rows that bind, as the columns of `Q R`: `basis` is orthonormal, and `triangle[j]` is column `j` of `R`.
    basis: Vec<Array1<f64>>,
    triangle: Vec<Vec<f64>>,
    multipliers: Vec<f64>,
}

fn length(row: &Row) -> f64 {
    row.terms.iter().map(|term| term.1 * term.1).sum::<f64>().sqrt()
}

impl Nearest {
    pub(super) fn new(unknowns: usize, cap: Option<f64>) -> Self {
        let (basis, triangle, multipliers) = (Vec::new(), Vec::new(), Vec::new());
        Self { change: Array1::zeros(unknowns), cap: cap.unwrap_or(f64::INFINITY), basis, triangle, multipliers }
    }

    /// The optimum of `rows`, which include those of every earlier call, or `None` if they clash.
    pub(super) fn meet(&mut self, rows: &[&Row], deadline: Deadline) -> Result<Option<Vec<f64>>, String> {
        let lengths: Vec<_> = rows.iter().map(|row| length(row)).collect();
        let farthest =
            rows.iter().zip(&lengths).fold(1.0_f64, |farthest, (row, length)| farthest.max(row.bound / length));
        for _ in 0..1000 + 20 * (rows.len() + self.change.len()) {
            if deadline.has_passed() {
                break;
            }
            let change = self.change.as_slice().expect("contiguous");
            let rounding = 1e-14 * self.change.dot(&self.change).sqrt();
            // Rows that clash can seem to meet far away, through rounding alone.
            if rounding > 1e-6 * farthest {
                return Err("the constraints all but clash".into());
            }
            let gaps = rows.iter().zip(&lengths).map(|(row, length)| (row.shortfall(change), length, *row));
            let gaps = gaps
                .filter(|(gap, length, _)| *gap > 1e-10 + rounding * *length)
                .map(|(gap, length, row)| (gap / length, row));
            let worst = gaps.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row.clone());
            let over_cap = || {
                let (unknown, step) = change.iter().enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
                (step.abs() > self.cap + 1e-10 + rounding).then(|| Row::new([(unknown, -step.signum())], -self.cap))
            };
            let Some(row) = worst.or_else(over_cap) else { return Ok(Some(change.to_vec())) };
            if !self.take_in(&row) {
                return Ok(None);
            }
        }
        Err("the least-distance method did not settle".into())
    }

    /// Moves until `row` holds and binds. False if it cannot.
    fn take_in(&mut self, row: &Row) -> bool {
        let (size, mut multiplier) = (length(row), 0.0);
        loop {
            // The row's part along each vector of the basis, and the rest. A second pass removes the first's rounding.
            let (mut along, mut rest) = (vec![0.0; self.basis.len()], Array1::zeros(self.change.len()));
            row.terms.iter().for_each(|&(unknown, factor)| rest[unknown] += factor / size);
            for _ in 0..2 {
                for (along, vector) in along.iter_mut().zip(&self.basis) {
                    let part = vector.dot(&rest);
                    rest.scaled_add(-part, vector);
                    *along += part;
                }
            }
            // How fast each multiplier falls as this row's rises.
            let mut rates = along.clone();
            for (index, column) in self.triangle.iter().enumerate().rev() {
                let rate = rates[index] / column[index];
                ndarray::aview_mut1(&mut rates[..index]).scaled_add(-rate, &aview1(&column[..index]));
                rates[index] = rate;
            }
            let releases = (0..rates.len())
                .filter(|&index| rates[index] > 1e-13)
                .map(|index| (self.multipliers[index] / rates[index], index));
            let release = releases.min_by(|a, b| a.0.total_cmp(&b.0));
            let (free, gap) = (rest.dot(&rest), row.shortfall(self.change.as_slice().expect("contiguous")) / size);
            let full = if free > 1e-24 { gap / free } else { f64::INFINITY };
            let step = release.map_or(full, |release| release.0.min(full));
            if !step.is_finite() {
                return false;
            }
            if full.is_finite() {
                self.change.scaled_add(step, &rest);
            }
            self.multipliers.iter_mut().zip(rates).for_each(|(own, rate)| *own = (*own - step * rate).max(0.0));
            multiplier += step;
            if let Some((_, index)) = release.filter(|_| step < full) {
                self.release(index);
                continue;
            }
            along.push(free.sqrt());
            self.basis.push(rest / free.sqrt());
            self.triangle.push(along);
            self.multipliers.push(multiplier);
            return true;
        }
    }

    /// Removes a column of `R`, and rotates what follows it back into a triangle.
    fn release(&mut self, first: usize) {
        self.triangle.remove(first);
        self.multipliers.remove(first);
        for index in first..self.triangle.len() {
            let (a, b) = (self.triangle[index][index], self.triangle[index][index + 1]);
            let (cos, sin) = (a / a.hypot(b), b / a.hypot(b));
            let turn = |a: &mut f64, b: &mut f64| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
            for column in &mut self.triangle[index..] {
                let [a, b] = column.get_disjoint_mut([index, index + 1]).expect("two entries");
                turn(a, b);
            }
            self.triangle[index].pop();
            let [a, b] = self.basis.get_disjoint_mut([index, index + 1]).expect("two vectors");
            ndarray::Zip::from(a).and(b).for_each(turn);
        }
        self.basis.pop();
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::super::linear::{self, Priced};
    use super::*;

    #[test]
    fn rows_that_meet_only_far_away_give_no_answer() {
        let rows = [Row::new([(0, 1.0)], 1.0), Row::new([(0, -1.0), (1, 1e-11)], 1.0)];
        assert!(Nearest::new(2, None).meet(&rows.each_ref(), Deadline::default()).is_err());
    }

    /// The shortest change `x` is the one that no other feasible change `y` undercuts: `x·y >= x·x`.
    #[test]
    fn a_linear_program_confirms_each_optimum_and_each_clash() {
        let (mut rng, mut counts) = (trimtab_core::streams::stream(2, 0), [0; 2]);
        for case in 0..400 {
            let (unknowns, cap) = (rng.random_range(1..8), [None, Some(0.8)][case % 2]);
            // Whole coefficients give parallel and dependent rows.
            let mut row = || {
                Row::new(
                    (0..unknowns).map(|j| (j, f64::from(rng.random_range(-2..3)))).collect::<Vec<_>>(),
                    rng.random_range(-3.0..1.5),
                )
            };
            let rows: Vec<_> = (0..12).map(|_| row()).filter(|row| !row.terms.is_empty()).collect();
            let (rows, mut nearest): (Vec<_>, _) = (rows.iter().collect(), Nearest::new(unknowns, cap));
            let found = nearest
                .meet(&rows[..rows.len() / 2], Deadline::default())
                .unwrap()
                .and_then(|_| nearest.meet(&rows, Deadline::default()).unwrap());
            let feasible = |extra: Option<&Row>| {
                let rows: Vec<_> =
                    rows.iter().copied().chain(extra).map(|row| Priced { row, prices: [0.0, 1.0] }).collect();
                let closest = linear::solve(&rows, unknowns, None, cap, Deadline::default()).unwrap().unwrap();
                rows.iter().all(|priced| priced.row.shortfall(&closest) < 1e-9)
            };
            assert_eq!(found.is_some(), feasible(None), "case {case}");
            counts[usize::from(found.is_some())] += 1;
            if let Some(change) = found {
                assert!(
                    rows.iter().all(|row| row.shortfall(&change) < 1e-9)
                        && change.iter().all(|step| step.abs() < cap.unwrap_or(1e9) + 1e-9)
                );
                let square: f64 = change.iter().map(|step| step * step).sum();
                assert!(
                    !feasible(Some(&Row::new(change.iter().map(|step| -step).enumerate(), 1e-5 - square))),
                    "case {case}"
                );
            }
        }
        assert!(counts.iter().all(|&count| count > 80), "{counts:?}");
    }
}
