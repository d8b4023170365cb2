#![doc = include_str!("../README.md")]

mod codes;
mod error;
mod measures;
#[cfg(feature = "models")]
mod models;
mod neurons;
mod overlap;
mod probes;
mod rows;
mod sae;
mod training;

pub use codes::{Coded, Coder, Codes};
pub use error::Error;
pub use measures::{Measured, Measures};
#[cfg(feature = "models")]
pub use models::{
    CompareReport, Config, Context, Effect, Feature, Reading, Scorecard, Shade, ShowConfig, ShowReport, TrainConfig,
    TrainReport, TrainStatus, Trained, compare, show, train,
};
pub use neurons::Neurons;
pub use overlap::{Overlap, nearest_cosines};
pub use probes::{Probe, Probes};
pub use sae::Sae;
pub use training::{FitConfig, Point, fit};

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;
