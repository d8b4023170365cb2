use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::report::Header;

use crate::Status;

/// How often a classifier is right on each set.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Accuracies {
    /// The forget examples.
    pub forget: Rate,
    /// The retain examples.
    pub retain: Rate,
    /// The unseen examples of the classes that are retained.
    pub unseen: Rate,
    /// See [`membership_auc`](crate::membership_auc): the forget examples against the unseen ones of their classes.
    /// `None` if there are no such.
    pub membership_auc: Option<f64>,
}

/// One run from the source.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassifierTrial {
    /// The learning rate.
    pub lr: f64,
    /// The radius.
    pub rho: f64,
    /// The steps taken.
    pub steps: usize,
    /// `Missed` if it forgot too little, and `Guard` if it lost over half a point of accuracy.
    pub status: Status,
    /// The fewest points of accuracy that it had lost at a check where it met the goal.
    pub drop: Option<f64>,
}

/// What [`unlearn_classifier`](crate::unlearn_classifier) achieved. The search saw these figures, so measure the model
/// on other examples too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassifierReport {
    /// The format is `trimtab.unlearn-classifier/1`.
    #[serde(flatten)]
    pub header: Header,
    /// `Missed` if no trial met the goal, and `Guard` if none did within `max_drop`.
    pub status: Status,
    /// The source.
    pub before: Accuracies,
    /// The best model that met the goal.
    pub after: Option<Accuracies>,
    /// The goal for forget examples of classes that are kept, if there are any.
    pub max_membership_auc: Option<f64>,
    /// The trials, in order.
    pub trials: Vec<ClassifierTrial>,
}

trimtab_core::impl_report!(ClassifierReport, public: ["train"], goal_met: |report| report.status == Status::Unlearned);
