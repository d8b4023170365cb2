#![cfg_attr(feature = "models", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "models"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod config;
mod direction;
mod error;
mod export;
mod files;
mod means;
#[cfg(feature = "models")]
mod models;
mod scores;
mod search;

pub use config::Config;
pub use direction::Direction;
pub use error::Error;
pub use export::{ExportConfig, ExportReport, export};
pub use files::DIRECTION_FILE;
pub use means::{Activations, Candidates, difference_in_means};
#[cfg(feature = "models")]
pub use models::{
    AblateConfig, AblateReport, Control, Found, Kept, Prompts, Reply, Report, Status, Steering, ablate, find,
    load_options, steer,
};
pub use scores::{Distribution, decline_tokens};
pub use search::{Request, Scored, Scorer, Selection, Sums, search};

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;
