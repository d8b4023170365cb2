#![doc = include_str!("../README.md")]

mod causal;
mod chances;
mod config;
mod count;
mod error;
mod grid;
mod model;
mod redundant;
mod report;
mod rows;
mod rule;
mod search;
mod shap;

pub use causal::{CausalReport, Graph, Offending, Prediction, Predictor, Query, Verdict, causal};
pub use chances::Chances;
pub use config::{Config, Missing, Target};
pub use count::{CountMethod, Robustness, count};
pub use error::Error;
pub use model::Gam;
pub use redundant::{Redundancy, RedundantReport, redundant};
pub use report::{Explained, Report};
pub use rows::{Row, Rows, Value};
pub use search::{Change, Fact, Move, Reason, change, reasons};
pub use shap::{Attribution, shap};

pub use trimtab_core::{self, progress::Silent};
