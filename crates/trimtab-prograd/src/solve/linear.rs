//! Linear programs through good_lp.
//!
//! A simplex step costs about the square of the number of rows. So a program with far more rows than unknowns is
//! solved as its dual, which has one row for each unknown.

use std::panic::{AssertUnwindSafe, catch_unwind};

use good_lp::solvers::{DualValues, SolutionWithDual, WithTimeLimit};
use good_lp::{
    Constraint, Expression, ProblemVariables, ResolutionError, Solution, SolutionStatus, SolverModel, Variable,
    variable,
};

use super::{Deadline, Row};
use crate::Objective;

/// The share of a row's largest coefficient below which another is left out at first.
const FAINT: f64 = 1e-9;

/// A row, and the range of its multiplier: falling short by 1 costs the upper price, and passing it by 1 costs
/// minus the lower.
pub(super) struct Priced<'a> {
    pub(super) row: &'a Row,
    pub(super) prices: [f64; 2],
}

impl<'a> Priced<'a> {
    pub(super) fn hard(row: &'a Row) -> Self {
        Self { row, prices: [0.0, f64::INFINITY] }
    }

    fn is_hard(&self) -> bool {
        self.prices[1] == f64::INFINITY
    }

    pub(super) fn largest(&self) -> f64 {
        self.row.terms.iter().fold(0.0, |largest, term| largest.max(term.1.abs()))
    }

    fn significant(&self, share: f64) -> impl Iterator<Item = &(usize, f64)> {
        let floor = share * self.largest();
        self.row.terms.iter().filter(move |term| term.1.abs() > floor)
    }

    /// A factor that brings very small or very large coefficients within the solver's tolerances.
    fn scale(&self) -> f64 {
        let largest = self.largest();
        if largest > 1e-100 { largest.clamp(1.0, 1e3) / largest } else { 1.0 }
    }
}

/// Each unknown's place among those that some row holds, and their number.
pub(super) fn columns<'a>(rows: impl Iterator<Item = &'a Row>, unknowns: usize) -> (Vec<Option<usize>>, usize) {
    let (mut columns, mut used) = (vec![None; unknowns], 0);
    rows.flat_map(|row| &row.terms).for_each(|term| columns[term.0] = Some(0));
    for column in columns.iter_mut().flatten() {
        (*column, used) = (used, used + 1);
    }
    (columns, used)
}

/// The change of least `norm` and price, or `None` if the hard rows and the cap clash.
pub(super) fn solve(
    rows: &[Priced],
    unknowns: usize,
    norm: Option<Objective>,
    cap: Option<f64>,
    deadline: Deadline,
) -> Result<Option<Vec<f64>>, String> {
    // An unknown that no row holds stays 0, and gets no column.
    let (columns, used) = columns(rows.iter().map(|priced| priced.row), unknowns);
    if rows.iter().any(|priced| priced.is_hard() && priced.row.terms.is_empty()) {
        return Ok(None);
    }
    if used == 0 {
        return Ok(Some(vec![0.0; unknowns]));
    }
    let mut program = Linear { rows, columns, used, norm, cap: cap.unwrap_or(f64::INFINITY), floor: 0.0, deadline };
    // Saturated units give coefficients that are all but zero, on which the simplex method stalls. They are left out
    // at first; but a program without them is no evidence that the whole one has no answer.
    let faint = rows.iter().any(|priced| priced.significant(FAINT).count() < priced.row.terms.len());
    let (tall, mut failure) = (rows.len() > 4 * used, String::new());
    for (floor, dual) in
        [(FAINT, tall), (FAINT, !tall), (0.0, tall), (0.0, !tall)].into_iter().skip(if faint { 0 } else { 2 })
    {
        program.floor = floor;
        let solved = catch_unwind(AssertUnwindSafe(|| if dual { program.dual() } else { program.primal() }));
        match solved
            .unwrap_or(Err("it panicked".into()))
            .and_then(|values| values.map(|values| program.accept(&values)).transpose())
        {
            Ok(None) if floor > 0.0 => {}
            Ok(change) => return Ok(change),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

#[cfg(not(feature = "highs"))]
type Solved = good_lp::solvers::microlp::MicroLpSolution;
#[cfg(feature = "highs")]
type Solved = good_lp::solvers::highs::HighsSolution;

/// Minimises, and gives the solution with a handle to each constraint.
fn minimise(
    variables: ProblemVariables,
    cost: Expression,
    constraints: Vec<Constraint>,
    deadline: Deadline,
) -> Result<(Solved, Vec<good_lp::constraint::ConstraintReference>), ResolutionError> {
    #[cfg(not(feature = "highs"))]
    let mut model = variables.minimise(cost).using(good_lp::microlp).set_presolve(false);
    #[cfg(feature = "highs")]
    let mut model = (variables.minimise(cost).using(good_lp::highs))
        .set_option("primal_feasibility_tolerance", 1e-9)
        .set_option("dual_feasibility_tolerance", 1e-9)
        .set_option("small_matrix_value", 1e-12)
        .set_option("presolve", "off");
    if let Some(left) = deadline.left() {
        model = model.with_time_limit(left.as_secs_f64());
    }
    let handles = constraints.into_iter().map(|constraint| model.add_constraint(constraint)).collect();
    let solved = model.solve()?;
    if !matches!(solved.status(), SolutionStatus::Optimal) {
        return Err(ResolutionError::Other("it stopped before the optimum"));
    }
    Ok((solved, handles))
}

fn sum(terms: impl IntoIterator<Item = (Variable, f64)>) -> Expression {
    let terms = terms.into_iter();
    let mut sum = Expression::with_capacity(terms.size_hint().0);
    terms.for_each(|(variable, factor)| sum.add_mul(factor, variable));
    sum
}

struct Linear<'a> {
    rows: &'a [Priced<'a>],
    /// Each unknown's place among the `used` ones.
    columns: Vec<Option<usize>>,
    used: usize,
    norm: Option<Objective>,
    cap: f64,
    /// Coefficients below this share of their row's largest are left out.
    floor: f64,
    deadline: Deadline,
}

impl Linear<'_> {
    /// A row's scaled coefficients by column.
    fn terms(&self, priced: &Priced) -> impl Iterator<Item = (usize, f64)> {
        let scale = priced.scale();
        priced
            .significant(self.floor)
            .map(move |&(unknown, factor)| (self.columns[unknown].expect("it is used"), scale * factor))
    }

    /// Spreads the columns' values over the unknowns, if they meet the hard rows as the solver claims.
    fn accept(&self, values: &[f64]) -> Result<Vec<f64>, String> {
        let largest = values.iter().fold(0.0_f64, |largest, value| largest.max(value.abs()));
        let clean = |value: f64| if value.abs() < 1e-13 * largest { 0.0 } else { value };
        let change: Vec<_> =
            self.columns.iter().map(|column| column.map_or(0.0, |column| clean(values[column]))).collect();
        let met = |priced: &Priced| priced.row.shortfall(&change) * priced.scale() <= 1e-7 + 1e-9 * largest;
        if values.iter().all(|value| value.is_finite()) && self.rows.iter().filter(|priced| priced.is_hard()).all(met) {
            return Ok(change);
        }
        Err("its answer misses the rows that it was given".into())
    }

    fn primal(&self) -> Result<Option<Vec<f64>>, String> {
        if self.norm == Some(Objective::Linf) && self.rows.iter().all(Priced::is_hard) {
            return self.stretched();
        }
        let (mut variables, mut cost, mut constraints) = (ProblemVariables::new(), Vec::new(), Vec::new());
        let split = self.norm == Some(Objective::L1);
        let rises = variables.add_vector(variable().min(if split { 0.0 } else { -self.cap }).max(self.cap), self.used);
        let falls = variables.add_vector(variable().min(0).max(self.cap), if split { self.used } else { 0 });
        if split {
            cost.extend(rises.iter().chain(&falls).map(|&part| (part, 1.0)));
        } else if self.norm.is_some() {
            let largest = variables.add(variable().min(0));
            cost.push((largest, 1.0));
            constraints.extend(rises.iter().flat_map(|&step| [(largest + step).geq(0), (largest - step).geq(0)]));
        }
        for priced in self.rows {
            let parts = self.terms(priced).flat_map(|(column, factor)| {
                [Some((rises[column], factor)), falls.get(column).map(|&fall| (fall, -factor))]
            });
            let (mut left, scale) = (sum(parts.flatten()), priced.scale());
            for (sign, price) in [(1.0, priced.prices[1]), (-1.0, -priced.prices[0])] {
                if price > 0.0 && price.is_finite() {
                    let slack = variables.add(variable().min(0));
                    left.add_mul(sign, slack);
                    cost.push((slack, price / scale));
                }
            }
            constraints.push(if priced.prices[0] < 0.0 {
                left.eq(scale * priced.row.bound)
            } else {
                left.geq(scale * priced.row.bound)
            });
        }
        match minimise(variables, sum(cost), constraints, self.deadline) {
            Ok((solved, _)) => Ok(Some(
                (0..self.used)
                    .map(|column| {
                        solved.value(rises[column]) - falls.get(column).map_or(0.0, |&fall| solved.value(fall))
                    })
                    .collect(),
            )),
            Err(ResolutionError::Infeasible) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    /// The least largest magnitude, without two more rows for each unknown: with `change = u / λ`, it maximises `λ`
    /// over the `u` in the unit cube.
    fn stretched(&self) -> Result<Option<Vec<f64>>, String> {
        let mut variables = ProblemVariables::new();
        let (cube, inverse) =
            (variables.add_vector(variable().min(-1).max(1), self.used), variables.add(variable().min(0)));
        let row = |priced: &Priced| {
            let terms = self.terms(priced).map(|(column, factor)| (cube[column], factor));
            sum(terms.chain([(inverse, -priced.scale() * priced.row.bound)])).geq(0)
        };
        let (solved, _) =
            minimise(variables, sum([(inverse, -1.0)]), self.rows.iter().map(row).collect(), self.deadline)
                .map_err(|error| error.to_string())?;
        let inverse = solved.value(inverse);
        Ok((inverse > 1e-9 && inverse * self.cap >= 1.0)
            .then(|| cube.iter().map(|&side| solved.value(side) / inverse).collect()))
    }

    /// Maximises `Σ bound × y` over the rows' multipliers `y`, whose weighted rows must sum to a vector of dual
    /// norm at most 1, or pay the cap for the excess. The change is the shadow price of that sum.
    fn dual(&self) -> Result<Option<Vec<f64>>, String> {
        let (mut variables, mut cost, mut spent) = (ProblemVariables::new(), Vec::new(), Vec::new());
        let mut sums = vec![Vec::new(); self.used];
        for priced in self.rows {
            let scale = priced.scale();
            let multiplier = variables.add(variable().min(priced.prices[0] / scale).max(priced.prices[1] / scale));
            cost.push((multiplier, -scale * priced.row.bound));
            self.terms(priced).for_each(|(column, factor)| sums[column].push((multiplier, factor)));
        }
        for terms in &mut sums {
            if self.norm == Some(Objective::L1) {
                terms.push((variables.add(variable().min(-1).max(1)), 1.0));
            }
            for sign in [1.0, -1.0] {
                if self.norm == Some(Objective::Linf) {
                    let share = variables.add(variable().min(0));
                    terms.push((share, sign));
                    spent.push((share, 1.0));
                }
                if self.cap.is_finite() {
                    let excess = variables.add(variable().min(0));
                    terms.push((excess, sign));
                    cost.push((excess, self.cap));
                }
            }
        }
        let budget = (!spent.is_empty()).then(|| sum(spent).leq(1));
        match minimise(
            variables,
            sum(cost),
            sums.into_iter().map(|terms| sum(terms).eq(0)).chain(budget).collect(),
            self.deadline,
        ) {
            Ok((mut solved, handles)) => {
                let prices = solved.compute_dual();
                Ok(Some(handles.into_iter().take(self.used).map(|handle| -prices.dual(handle)).collect()))
            }
            Err(ResolutionError::Unbounded) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    /// The two forms share no formula, so each checks the other.
    #[test]
    fn the_primal_and_the_dual_reach_one_optimum_or_both_find_none() {
        let (mut rng, mut counts) = (trimtab_core::streams::stream(1, 0), [0; 3]);
        for case in 0..600 {
            let (used, count) = (rng.random_range(1..6), rng.random_range(1..9));
            let rows: Vec<_> = (0..count)
                .map(|at| {
                    Row::new(
                        (0..used).map(|j| (j, rng.random_range(-1.0..1.0))).collect::<Vec<_>>(),
                        rng.random_range(if at == 0 { 0.1 } else { -1.0 }..1.0),
                    )
                })
                .collect();
            let prices = [[0.0, f64::INFINITY], [0.0, 1.0], [-2.0, 2.0]];
            let rows: Vec<_> =
                rows.iter().map(|row| Priced { row, prices: prices[rng.random_range(0..=case % 3)] }).collect();
            let norm = [Some(Objective::L1), Some(Objective::Linf), None][case / 3 % 3];
            let program = Linear {
                rows: &rows,
                columns: (0..used).map(Some).collect(),
                used,
                norm,
                cap: [f64::INFINITY, 0.7][case / 9 % 2],
                floor: 0.0,
                deadline: Deadline::default(),
            };
            let cost = |values: Vec<f64>| {
                let change = program.accept(&values).unwrap();
                let sizes = change.iter().map(|step| step.abs());
                assert!(sizes.clone().all(|size| size <= program.cap + 1e-9));
                let size = norm
                    .map_or(0.0, |norm| if norm == Objective::L1 { sizes.sum() } else { sizes.fold(0.0, f64::max) });
                let price = |priced: &Priced| {
                    priced.prices.map(|price| price * priced.row.shortfall(&change)).into_iter().fold(0.0, f64::max)
                };
                size + rows.iter().filter(|priced| !priced.is_hard()).map(price).sum::<f64>()
            };
            match (program.primal().map(|found| found.map(cost)), program.dual().map(|found| found.map(cost))) {
                (Ok(Some(primal)), Ok(Some(dual))) if (primal - dual).abs() < 1e-7 * primal.max(1.0) => counts[0] += 1,
                (Ok(None), Ok(None)) => counts[1] += 1,
                // A solver may fail to prove a clash in one form, which is why the other is then tried.
                (Err(_), Ok(None)) | (Ok(None), Err(_)) => counts[2] += 1,
                other => panic!("case {case}: {other:?}"),
            }
        }
        assert!(counts[0] > 100 && counts[1] > 100 && counts[2] < 6, "{counts:?}");
    }
}
