#![cfg_attr(feature = "models", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "models"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod config;
mod error;
mod guard;
mod losses;
mod measures;
#[cfg(feature = "models")]
mod models;
mod search;
mod step;
mod train;
mod vector;

pub use config::{Config, Method, adam, sgd};
pub use error::Error;
pub use losses::{cross_entropy, kl_divergence};
pub use measures::{Recall, accuracy, membership_auc};
#[cfg(feature = "models")]
pub use models::{
    Audit, AuditConfig, AuditReport, Change, Fitted, Measure, Measures, Point, Relearn, Report, TextAudit, TextConfig,
    Texts, audit, fit, run,
};
pub use search::{Searched, Trial, search_rho};
pub use step::Record;
pub use train::{Status, Trained, train, train_until};

pub use trimtab_core;
#[cfg(feature = "models")]
pub use trimtab_models;
