//! The smallest change that meets a program's rows, of which only those that matter are ever built.

mod interior;
mod linear;
mod nearest;
mod targets;

use std::collections::HashSet;
use std::hash::Hash;
use std::time::{Duration, Instant};

use trimtab_core::progress::{Progress, Step};

use crate::{Error, Objective};
use linear::Priced;
use nearest::Nearest;

/// A row counts as violated beyond this.
pub(crate) const TOLERANCE: f64 = 1e-9;
/// A row is reported as clashing beyond this.
const CLASH: f64 = 1e-7;
const FIRST_ROWS: usize = 64;

/// When a solver gives up. The default is never.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(seconds: Option<f64>) -> Self {
        Self(seconds.and_then(|seconds| Instant::now().checked_add(Duration::try_from_secs_f64(seconds).ok()?)))
    }

    fn left(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }
}

/// `Σ coefficient × change[unknown] >= bound`.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub(crate) terms: Vec<(usize, f64)>,
    pub(crate) bound: f64,
}

impl Row {
    pub(crate) fn new(terms: impl IntoIterator<Item = (usize, f64)>, bound: f64) -> Self {
        Self { terms: terms.into_iter().filter(|term| term.1 != 0.0).collect(), bound }
    }

    fn shortfall(&self, change: &[f64]) -> f64 {
        self.bound - self.terms.iter().map(|&(unknown, factor)| factor * change[unknown]).sum::<f64>()
    }

    fn checked(self) -> Result<Self, Error> {
        let sane = self.terms.iter().map(|term| term.1).chain([self.bound]).all(|value| value.abs() < 1e100);
        if sane { Ok(self) } else { Err(Error::Solver("a constraint's numbers are beyond 1e100".into())) }
    }
}

/// Rows that can be checked all at once, and built one at a time.
pub(crate) trait Program {
    type Id: Copy + Ord + Hash;

    fn unknowns(&self) -> usize;

    /// Each row that `change` misses by more than [`TOLERANCE`], with that amount.
    fn violated(&self, change: &[f64]) -> Vec<(f64, Self::Id)>;

    fn row(&self, id: Self::Id) -> Row;

    /// Whether the user asked for this row. Only such rows give way in the search for a clash.
    fn is_stated(&self, id: Self::Id) -> bool;

    /// Rows that should be equalities, and the price of missing each by 1.
    fn targets(&self) -> Vec<(Row, f64)> {
        Vec::new()
    }
}

pub(crate) enum Solved<Id> {
    Change(Vec<f64>),
    /// The stated rows that the least total shortfall leaves unmet, in order. None, if the other rows alone clash.
    Infeasible(Vec<(Id, f64)>),
}

/// Whether a change is so large that rounding it to f32 moves some row by more than any row asks for. Rows that
/// contradict one another seem to meet far away, through the rounding of their coefficients alone.
fn is_lost_in_rounding<Id>(rows: &[(Id, Row)], targets: &[(Row, f64)], change: &[f64]) -> bool {
    let rows = rows.iter().map(|(_, row)| row);
    let asked =
        rows.clone().chain(targets.iter().map(|(row, _)| row)).fold(0.0_f64, |most, row| most.max(row.bound.abs()));
    let size = |row: &Row| row.terms.iter().map(|&(unknown, factor)| (factor * change[unknown]).abs()).sum::<f64>();
    rows.map(size).any(|size| size * f64::from(f32::EPSILON) / 2.0 > asked)
}

/// The change that leaves the stated rows least short in all, or `None` if the others clash.
fn least_shortfall<P: Program>(
    program: &P,
    rows: &[(P::Id, Row)],
    cap: Option<f64>,
    deadline: Deadline,
) -> Result<Option<Vec<f64>>, String> {
    /// How many times the step that one row needs a change may be, if an unbounded one is lost in rounding.
    const REACH: f64 = 1e5;
    let priced = rows
        .iter()
        .map(|(id, row)| if program.is_stated(*id) { Priced { row, prices: [0.0, 1.0] } } else { Priced::hard(row) });
    let priced: Vec<_> = priced.collect();
    match linear::solve(&priced, program.unknowns(), None, cap, deadline) {
        Ok(change) if !change.as_ref().is_some_and(|change| is_lost_in_rounding(rows, &[], change)) => Ok(change),
        _ => {
            let steps = priced.iter().map(|priced| priced.row.bound.abs() / priced.largest());
            let reach = REACH * steps.filter(|step| step.is_finite()).fold(0.0, f64::max);
            linear::solve(&priced, program.unknowns(), None, Some(cap.map_or(reach, |cap| cap.min(reach))), deadline)
        }
    }
}

/// The rows that are in, and all that have been looked at.
struct Lazy<'a, P: Program> {
    program: &'a P,
    rows: Vec<(P::Id, Row)>,
    seen: HashSet<P::Id>,
}

impl<P: Program> Lazy<'_, P> {
    /// Adds the most violated rows, at most doubling their number. False if there are none.
    fn grow(&mut self, change: &[f64]) -> Result<bool, Error> {
        let (mut violated, before) = (self.program.violated(change), self.rows.len());
        violated.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        for (_, id) in violated {
            if self.rows.len() == before + before.max(FIRST_ROWS) {
                break;
            }
            if !self.seen.contains(&id) {
                let row = self.program.row(id).checked()?;
                self.seen.insert(id);
                self.rows.extend((!row.terms.is_empty() || row.bound > TOLERANCE).then_some((id, row)));
            }
        }
        Ok(self.rows.len() > before)
    }

    /// Solves and adds rows in turn. The end is the optimum of the whole program, or `None` if it has none.
    fn run(
        &mut self,
        progress: &mut dyn Progress,
        mut solver: impl FnMut(&[(P::Id, Row)]) -> Result<Option<Vec<f64>>, String>,
    ) -> Result<Option<Vec<f64>>, Error> {
        for round in 0.. {
            progress.update(Step::new("Solving", round, round + 2))?;
            match solver(&self.rows).map_err(Error::Solver)? {
                Some(change) if self.grow(&change)? => {}
                end => return Ok(end),
            }
        }
        unreachable!("the rows are finite")
    }
}

pub(crate) fn solve<P: Program>(
    program: &P,
    objective: Objective,
    cap: Option<f64>,
    deadline: Deadline,
    progress: &mut dyn Progress,
) -> Result<Solved<P::Id>, Error> {
    let (unknowns, mut lazy) = (program.unknowns(), Lazy { program, rows: Vec::new(), seen: HashSet::new() });
    let targets = program
        .targets()
        .into_iter()
        .map(|(row, weight)| Ok((row.checked()?, weight)))
        .collect::<Result<Vec<_>, Error>>()?;
    lazy.grow(&vec![0.0; unknowns])?;
    let mut nearest = Nearest::new(unknowns, cap);
    let found = lazy.run(progress, |rows| {
        let bare: Vec<_> = rows.iter().map(|(_, row)| row).collect();
        let change = match objective {
            _ if bare.iter().any(|row| row.terms.is_empty()) => None,
            Objective::L2 => nearest.meet(&bare, deadline)?,
            _ => targets::solve(&bare, &targets, unknowns, objective, cap, deadline)?,
        };
        Ok(change.filter(|change| !is_lost_in_rounding(rows, &targets, change)))
    });
    let failure = match found {
        Ok(Some(change)) => return Ok(Solved::Change(change)),
        Ok(None) => "it found no edit, and yet no constraints that clash".into(),
        Err(Error::Solver(cause)) => cause,
        Err(error) => return Err(error),
    };

    // Only a second program, which finds the least total shortfall, shows that there is no edit.
    let least = lazy.run(progress, |rows| least_shortfall(program, rows, cap, deadline))?;
    let Some(change) = least else { return Ok(Solved::Infeasible(Vec::new())) };
    let stated = lazy.rows.iter().filter(|(id, _)| program.is_stated(*id));
    let mut clashes: Vec<_> =
        stated.map(|(id, row)| (*id, row.shortfall(&change))).filter(|clash| clash.1 > TOLERANCE).collect();
    if clashes.iter().any(|clash| clash.1 > CLASH) {
        clashes.retain(|clash| clash.1 > CLASH);
    }
    clashes.sort_by_key(|clash| clash.0);
    if clashes.is_empty() {
        return Err(Error::Solver(failure));
    }
    Ok(Solved::Infeasible(clashes))
}

/// A weight plus a step, rounded to f32 but not past the cap.
pub(crate) fn moved(weight: f32, step: f64, cap: Option<f64>) -> Result<f32, Error> {
    let (old, cap) = (f64::from(weight), cap.unwrap_or(f64::INFINITY));
    let new = if step == 0.0 { weight } else { (old + step.clamp(-cap, cap)) as f32 };
    match f64::from(new) - old {
        gap if !gap.is_finite() => Err(Error::Solver("its edit is too large for f32".into())),
        gap if gap > cap => Ok(new.next_down()),
        gap if gap < -cap => Ok(new.next_up()),
        _ => Ok(new),
    }
}
