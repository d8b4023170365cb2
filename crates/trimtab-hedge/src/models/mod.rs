//! A policy on the checkpoints that `trimtab-models` loads.

mod config;
mod sample;

pub use config::SampleConfig;
pub use sample::{Candidate, REVIEW_OPENINGS, SampleReport, Sampled, sample};
