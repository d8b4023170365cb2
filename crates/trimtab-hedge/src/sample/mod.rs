//! A policy on candidates that a model writes, on this machine or on a server.

#[cfg(feature = "models")]
mod classifier;
mod command;
mod config;
mod pools;
mod report;
mod reward;
mod run;

#[cfg(feature = "models")]
pub use classifier::ClassifierReward;
pub use command::CommandReward;
pub use config::SampleConfig;
pub use report::{Candidate, SampleReport, Sampled};
pub use reward::{Reward, Scored};
pub use run::{REVIEW_OPENINGS, Sampler};
