//! A policy on the checkpoints that `trimtab-models` loads.

mod config;
mod sample;
mod scorer;

pub use config::SampleConfig;
pub use sample::{Candidate, Finish, REVIEW_OPENINGS, SampleReport, Sampled, sample};
