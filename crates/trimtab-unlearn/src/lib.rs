#![cfg_attr(feature = "models", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "models"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod classifier;
mod config;
mod error;
mod fallible;
mod guard;
mod losses;
mod measures;
#[cfg(feature = "models")]
mod models;
mod search;
mod step;
mod train;
mod vector;

pub use classifier::{
    Accuracies, ClassifierConfig, ClassifierReport, ClassifierTrial, Examples, Unlearned, unlearn_classifier,
};
pub use config::{Config, Method, adam, sgd};
pub use error::Error;
pub use fallible::Fallible;
pub use losses::{cross_entropy, kl_divergence};
pub use measures::{Recall, accuracy, membership_auc};
#[cfg(feature = "models")]
pub use models::{
    Audit, AuditConfig, AuditReport, Change, Fitted, Measure, Measures, Point, ProbeResult, Probes, Relearn, Report,
    TextAudit, TextConfig, Texts, audit, audit_loaded, fit, load_options, run,
};
pub use search::{Searched, Trial, search_rho};
pub use step::Record;
pub use train::{Status, Trained, train, train_until};

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;
