//! What an edit or a verification found.

use std::fmt;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::report::{Header, Provenance};

use crate::{Constraints, Drift, Error, HeldOut, Objective};

const FORMAT: &str = "trimtab.prograd/1";
/// After rounding has undone an edit, it is solved again with a wider margin.
const TRIES: usize = 3;

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The edited model passed its check.
    Edited,
    /// The model meets every hard constraint as it is.
    Verified,
    /// No change of this layer, within the cap and on the same linear pieces, meets the constraints. That is no
    /// proof that no other edit exists.
    Infeasible,
    /// The model, or each attempt at an edit, failed its check.
    Violated,
    /// The edit passed its check, but moved the outputs or cost a task more than was allowed.
    Guard,
    /// The time limit was reached.
    TimedOut,
}

/// How a certificate was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Assurance {
    /// Outputs and gradients in exact arithmetic, from end to end.
    Exact,
    /// The frozen layers ran in floating point; from their features on, all is exact.
    ExactGivenFeatures,
    /// A forward and a backward pass in f64.
    Replayed,
}

/// The result of checking one model, without a solver, a margin or a tolerance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Certificate {
    /// The arithmetic behind it.
    pub assurance: Assurance,
    /// The hash of the weights file. `None` for a model that is only in memory.
    pub model_sha256: Option<String>,
    /// The pairs of a point and a hard constraint, or the positions of the maps.
    pub checked: usize,
    /// How many checks failed.
    pub violated: usize,
    /// The least distance to a bound; negative if one is broken. `None` if nothing was checked.
    pub min_slack: Option<f64>,
    /// For Integrated Gradients, the number of nodes of the maps in the report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<usize>,
}

/// The size of an edit, after rounding to f32.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The sum of magnitudes.
    pub l1: f64,
    /// The Euclidean norm.
    pub l2: f64,
    /// The largest magnitude.
    pub linf: f64,
    /// How many weights differ.
    pub changed: usize,
}

impl Change {
    pub(crate) fn between<'a>(pairs: impl Iterator<Item = (&'a f32, &'a f32)>) -> Self {
        let mut change = Self::default();
        for size in pairs.map(|(&old, &new)| (f64::from(new) - f64::from(old)).abs()).filter(|&size| size > 0.0) {
            change = Self {
                l1: change.l1 + size,
                l2: change.l2.hypot(size),
                linf: change.linf.max(size),
                changed: change.changed + 1,
            };
        }
        change
    }

    pub(crate) fn size(&self, objective: Objective) -> f64 {
        match objective {
            Objective::Outputs | Objective::L1 => self.l1,
            Objective::L2 => self.l2,
            Objective::Linf => self.linf,
        }
    }
}

/// Where a requirement was stated. Indices count from 0, and lines from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the report's keys")]
pub enum Place {
    /// One constraint of a group, at one of its points.
    Constraint { group: usize, point: usize, constraint: usize },
    /// The slope in one input at a row of a table, or with `stepped` the order across a step from that row.
    Row { line: usize, input: usize, stepped: bool },
    /// A map or its prediction, by its line in the data file, or its place from 1 in a list.
    Map { line: usize },
    /// The bound on the drift of one class's logit.
    Drift { class: usize },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constraint { group, point, constraint } => {
                write!(f, "groups[{group}].constraints[{constraint}] at points[{point}]")
            }
            Self::Row { line, input, stepped } => {
                write!(f, "line {line}, the {} in input {input}", if *stepped { "step" } else { "slope" })
            }
            Self::Map { line } => write!(f, "line {line}"),
            Self::Drift { class } => write!(f, "the drift of logit {class}"),
        }
    }
}

/// A requirement that is not met.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// Which one.
    #[serde(flatten)]
    pub place: Place,
    /// By how much. If the constraints are infeasible, this is from the change that misses them least in all.
    pub shortfall: f64,
}

impl Violation {
    /// The largest shortfall at each place, in the order of the places.
    pub(crate) fn worst(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_by(|a, b| a.place.cmp(&b.place).then(b.shortfall.total_cmp(&a.shortfall)));
        all.dedup_by_key(|violation| violation.place);
        all
    }
}

/// One map before and after. The maps are scaled to run from 0 to 1. What follows the edit is `None` without one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// As in [`Place::Map`].
    pub line: usize,
    /// The class or token whose logit is explained.
    pub class: usize,
    /// The largest distance to the target.
    pub error_before: f64,
    /// The same after the edit.
    pub error_after: Option<f64>,
    /// The class's logit on this input.
    pub logit_before: f64,
    /// The same after the edit.
    pub logit_after: Option<f64>,
    /// For an image, the class with the highest logit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_before: Option<usize>,
    /// The same after the edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_after: Option<usize>,
    /// The original map, by rows.
    pub map_before: Vec<f64>,
    /// The target.
    pub map_wanted: Vec<f64>,
    /// The map after the edit.
    pub map_after: Option<Vec<f64>>,
    /// The positions in a row of the map.
    pub columns: usize,
    /// For a text, the token at each position.
    pub tokens: Vec<String>,
}

/// What an edit or a verification found. After an edit, all is measured on the weights as they were kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format is `trimtab.prograd/1`. Its warnings say what limits the promise.
    #[serde(flatten)]
    pub header: Header,
    /// Only [`Status::Edited`] leaves a model.
    pub status: Status,
    /// The size of the change, plus the weighted distances to any targets.
    pub objective: Option<f64>,
    /// The change in each norm.
    pub change: Option<Change>,
    /// `None` if the constraints are infeasible.
    pub certificate: Option<Certificate>,
    /// What failed or clashes. It is empty in an infeasible run if the cap, the pieces or the drift alone clash.
    pub violations: Vec<Violation>,
    /// One for each map.
    pub items: Vec<Item>,
    /// What an edit of an MLP cost at its own points.
    #[serde(flatten)]
    pub drift: Drift,
    /// The same at the held-out points, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<HeldOut>,
    /// What else an edit of a decoder cost.
    #[cfg(feature = "models")]
    #[serde(flatten)]
    pub side_effects: trimtab_models::SideEffects,
}

trimtab_core::impl_report!(
    Report,
    public: ["activation", "assurance", "layers", "model_sha256", "objective"],
    goal_met: |report| matches!(report.status, Status::Edited | Status::Verified),
);

impl Report {
    /// A report of a check, or with no certificate, of infeasible constraints. [`Report::stamp`] completes it.
    pub(crate) fn new(certificate: Option<Certificate>, violations: Vec<Violation>) -> Self {
        let status = match certificate {
            None => Status::Infeasible,
            Some(_) if violations.is_empty() => Status::Verified,
            Some(_) => Status::Violated,
        };
        let header = Header::new(FORMAT, 0, Instant::now(), Provenance::new(&[], &()));
        Self {
            header,
            status,
            objective: None,
            change: None,
            certificate,
            violations,
            items: Vec::new(),
            drift: Drift::default(),
            test: None,
            #[cfg(feature = "models")]
            side_effects: trimtab_models::SideEffects::default(),
        }
    }

    /// Names the violations by the lines of a table, if the constraints came from one.
    pub(crate) fn restate(&mut self, constraints: &Constraints) {
        self.violations.iter_mut().for_each(|violation| violation.place = constraints.restate(violation.place));
    }

    pub(crate) fn stamp(&mut self, seed: u64, started: Instant, provenance: Provenance) {
        self.header = Header::new(FORMAT, seed, started, provenance).with_warnings(&self.header.warnings);
    }

    pub(crate) fn name_model(&mut self, sha256: String) {
        if let Some(certificate) = &mut self.certificate {
            certificate.model_sha256 = Some(sha256);
        }
    }
}

/// A report, and the edit if it passed its check.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fit<T> {
    /// `Some` exactly if the status is [`Status::Edited`].
    pub edited: Option<T>,
    /// What was found.
    pub report: Report,
}

impl<T> Fit<T> {
    /// Calls `attempt` with 0, 1 and 2, until what it made is verified or cannot be made.
    pub(crate) fn retrying(mut attempt: impl FnMut(usize) -> Result<Self, Error>) -> Result<Self, Error> {
        let mut failed = None;
        for number in 0..TRIES {
            let Self { edited, mut report } = attempt(number)?;
            match report.status {
                Status::Verified => {
                    report.status = Status::Edited;
                    report.header.warnings.extend(
                        (number > 0).then(|| {
                            format!("rounding undid the edit at first; try {} kept a wider margin", number + 1)
                        }),
                    );
                    return Ok(Self { edited, report });
                }
                Status::Violated => failed = Some(report),
                Status::Guard => return Ok(Self { edited: None, report }),
                // If only a wider margin is infeasible, the user's constraints are not.
                _ => return Ok(Self { edited: None, report: failed.unwrap_or(report) }),
            }
        }
        Ok(Self { edited: None, report: failed.expect("each try failed") })
    }
}
