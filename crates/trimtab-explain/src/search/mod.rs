//! Smallest reasons and changes, by branch and bound.
//!
//! A set of features is *safe* if no values of theirs change the decision. A reason is the rest of a largest safe set, and a
//! change is a smallest set that is not safe.

mod change;
mod harm;
mod reason;
mod safety;
mod tidy;

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;

use crate::model::Spot;
use crate::report::Job;
use crate::rule::{Rule, shown};
use crate::{Config, Error, Gam, Report, Row, Rows, Value};
use harm::Harm;

pub(crate) use tidy::value_in;

/// A bound prunes only if it clears its limit by this much. Anything closer is judged by scoring the whole row.
pub(crate) const MARGIN: f64 = 1e-9;

/// A feature with its value in the row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fact {
    /// Its name.
    pub feature: String,
    /// Its value.
    pub value: Value,
}

/// Facts that settle a decision, whatever the other features are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reason {
    /// How many they are.
    pub size: usize,
    /// Whether no fewer would do. The reason is sufficient in any case.
    pub proved: bool,
    /// In the model's order.
    pub reason: Vec<Fact>,
}

/// A new value for one feature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Move {
    /// Its name.
    pub feature: String,
    /// Its value in the row.
    pub from: Value,
    /// The new one.
    pub to: Value,
    /// Any number from this on would do as well; `None` if there is no such end.
    pub low: Option<f64>,
    /// And up to this, which is left out.
    pub high: Option<f64>,
}

/// New values that change a decision. Without any, the first three are `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// How many features change.
    pub size: Option<usize>,
    /// The score then.
    pub new_score: Option<f64>,
    /// The decision then.
    pub new_decision: Option<String>,
    /// Whether no fewer would do, or that none would.
    pub proved: bool,
    /// In the model's order.
    pub changes: Vec<Move>,
}

/// The nodes were used up.
pub(crate) struct Spent;

/// The search for one row.
struct Search<'a> {
    gam: &'a Gam,
    own: &'a [Spot],
    rule: Rule,
    decision: usize,
    allowed: &'a [Vec<Spot>],
    /// The features that are not frozen.
    free: &'a [usize],
    /// One for each rival.
    harms: Vec<Harm>,
    nodes_left: Cell<usize>,
}

impl Search<'_> {
    fn spend_node(&self) -> Result<(), Spent> {
        self.nodes_left.set(self.nodes_left.get().checked_sub(1).ok_or(Spent)?);
        Ok(())
    }

    fn changes_decision(&self, row: &[Spot]) -> bool {
        self.rule.decide(&self.gam.scores(row)) != self.decision
    }
}

fn each_row<T: Send>(
    verb: &str,
    (gam, rows): (&Gam, &Rows),
    config: &Config,
    find: impl Fn(&Search, &Row) -> T + Sync,
    progress: &mut dyn Progress,
) -> Result<Report<T>, Error> {
    let job = Job::new(verb, gam, rows, None, config)?;
    let rule = Rule::required(gam, config)?;
    let frozen = gam.among(&config.freeze, "freeze")?;
    let free: Vec<_> = (0..frozen.len()).filter(|&feature| !frozen[feature]).collect();
    let mut allowed = gam.allowed(config.missing);
    allowed.iter_mut().zip(&frozen).filter(|(_, is_frozen)| **is_frozen).for_each(|(spots, _)| spots.clear());
    let search = |row: &Row, scores: &[f64]| {
        let (rule, own) = (rule.at(scores), &row.spots[..]);
        let harms = rule.rivals(scores).into_iter().map(|rival| Harm::new(gam, own, &allowed, rival)).collect();
        let nodes_left = Cell::new(config.max_nodes);
        Ok(find(
            &Search {
                gam,
                own,
                rule,
                decision: rule.decide(scores),
                allowed: &allowed,
                free: &free,
                harms,
                nodes_left,
            },
            row,
        ))
    };
    job.run(Some(rule), search, progress)
}

/// Finds for each row the fewest facts that settle its decision.
///
/// ```no_run
/// use trimtab_explain::{Config, Gam, Silent, reasons};
///
/// let gam = Gam::read("ebm.json")?;
/// let report = reasons(&gam, &gam.read_rows("cases.csv")?, &Config::default().freeze(["age"]), &mut Silent)?;
/// println!("{:?}", report.rows[0].found.reason);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A regression needs a rule, and the names to freeze must be the model's.
pub fn reasons(gam: &Gam, rows: &Rows, config: &Config, progress: &mut dyn Progress) -> Result<Report<Reason>, Error> {
    let find = |search: &Search, row: &Row| {
        let (safe, proved) = reason::largest_safe_set(search);
        let fact =
            |&feature: &usize| Fact { feature: gam.features[feature].name.clone(), value: row.values[feature].clone() };
        let reason: Vec<_> = search.free.iter().filter(|feature| !safe.contains(feature)).map(fact).collect();
        Reason { size: reason.len(), proved, reason }
    };
    each_row("reasons", (gam, rows), config, find, progress)
}

/// Finds for each row the fewest features whose change reverses its decision, and the nearest such values.
///
/// # Errors
/// As for [`reasons`].
pub fn change(gam: &Gam, rows: &Rows, config: &Config, progress: &mut dyn Progress) -> Result<Report<Change>, Error> {
    let find = |search: &Search, row: &Row| {
        let (changed, proved) = change::smallest_change(search);
        let Some(changed) = changed.map(|changed| tidy::nearest(search, row, changed)) else {
            return Change { size: None, new_score: None, new_decision: None, proved, changes: Vec::new() };
        };
        let moved = |place: usize| {
            let (feature, from) = (&gam.features[place], row.values[place].clone());
            let [low, high] = feature.bounds(changed[place]).map(|end| end.is_finite().then_some(end));
            Move { feature: feature.name.clone(), to: value_in(feature, changed[place], &from), from, low, high }
        };
        let changes: Vec<_> =
            (0..changed.len()).filter(|&place| changed[place] != row.spots[place]).map(moved).collect();
        let scores = gam.scores(&changed);
        Change {
            size: Some(changes.len()),
            new_score: Some(shown(&scores)),
            new_decision: Some(search.rule.name(&scores, gam)),
            proved,
            changes,
        }
    };
    each_row("change", (gam, rows), config, find, progress)
}
