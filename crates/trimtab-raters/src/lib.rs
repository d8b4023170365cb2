#![doc = include_str!("../README.md")]

mod agreement;
mod config;
mod deals;
mod error;
mod groups;
mod input;
mod judge;
mod lanes;
mod missed;
mod severity;
mod split;

pub use agreement::{Level, alpha, xrr};
pub use config::Config;
pub use deals::Significance;
pub use error::Error;
pub use groups::{Agreement, GroupsReport, groups};
pub use input::{Layout, Profiles, Ratings, Scores};
pub use judge::{Errors, JudgeReport, JudgedGroup, judge};
pub use missed::{MissedItem, MissedReport, Misses, missed};
pub use severity::{Severity, SeverityReport, severity};
pub use split::{Counts, Group};

pub use trimtab_core::{self, progress::Silent};
