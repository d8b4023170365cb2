#![cfg_attr(feature = "models", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "models"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod calibration;
mod config;
mod costs;
mod decompose;
mod error;
mod experts;
mod fit;
mod forms;
mod lexicon;
mod measure;
#[cfg(feature = "models")]
mod models;
mod rules;
mod states;
mod words;

pub use calibration::Calibration;
pub use config::{Config, Rule};
pub use decompose::{Decomposition, Direction, ProfileToken, decompose};
pub use error::Error;
pub use experts::{LayerExperts, layer_experts};
pub use fit::{Edit, Point, fit};
pub use lexicon::{Lexicon, Tokens};
pub use measure::{Measures, measure};
#[cfg(feature = "models")]
pub use models::{
    ExpertsReport, Generations, InspectReport, Pair, Report, Status, Word, collect, collect_for, edit, experts,
    inspect, load_options,
};
pub use states::{Moments, States, Statistics};

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;
