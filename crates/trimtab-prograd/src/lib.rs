#![doc = include_str!("../README.md")]

mod config;
mod constraints;
mod error;
mod maps;
mod mlp;
#[cfg(feature = "models")]
mod models;
mod report;
mod solve;
mod verify;

pub use config::{Config, MapConfig, Objective};
pub use constraints::{Constraint, Constraints, Expression, Group, Monotone, Table, grad, out};
pub use error::Error;
pub use maps::{Map, fit_maps};
pub use mlp::{Activation, Drift, HeldOut, Layer, Mlp, OutputChange, edit, fit, fit_module};
#[cfg(feature = "models")]
pub use models::{Images, Sentences, fit_ig, gradcam, ig, load_options};
pub use report::{Assurance, Certificate, Change, Fit, Item, Place, Report, Status, Violation};
pub use verify::verify;

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;
