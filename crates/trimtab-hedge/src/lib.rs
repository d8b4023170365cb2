#![doc = include_str!("../README.md")]

mod config;
mod curves;
mod error;
mod evidence;
mod files;
mod gaps;
mod grid;
mod held_out;
mod log;
mod picks;
mod policy;
mod population;
mod report;
mod sample;
mod sampling;
mod stats;
mod table;
#[cfg(feature = "burn")]
mod tensor;
mod uncertainty;

use trimtab_core::progress::Progress;

pub use config::{Config, MAX_SOFT_DRAWS, RepeatedIds};
pub use error::{Error, SampleError};
pub use files::{FilesConfig, Tuned, tune_demo, tune_files};
pub use gaps::MissingTrue;
pub use log::{MAX_CANDIDATES, MAX_SCORE};
pub use picks::{Picked, Picks, SelectReport, select};
pub use policy::{Method, Policy};
pub use population::{Family, root};
pub use report::{Gain, Hacking, Point, Report};
#[cfg(feature = "models")]
pub use sample::ClassifierReward;
pub use sample::{
    Candidate, CommandReward, REVIEW_OPENINGS, Reward, SampleConfig, SampleReport, Sampled, Sampler, Scored,
};
pub use sampling::{Pick, Selection};
pub use stats::{Shard, Stats};
pub use table::{Columns, Table};
pub use trimtab_core::streams::stream;

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;

/// The version of rand whose [`Rng`](rand::Rng) the samplers take. [`stream`] gives a seeded one.
pub use rand;

/// Computes the exact reward curve of a table, tests it for hacking, and finds the best policy.
///
/// ```
/// use trimtab_hedge::{Config, Silent, Table, tune};
///
/// // Each prompt's id, its candidates' proxy scores, and their true rewards.
/// let table = Table::from_prompts((0..40).map(|id| (id, [1.0, 2.0, 3.0, 4.0], [0.0, 0.0, 1.0, 1.0])))?;
/// assert!(!tune(&table, &Config::default(), &mut Silent)?.hacking.detected);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A setting is out of range, or no prompt has enough candidates.
pub fn tune(table: &Table, config: &Config, progress: &mut dyn Progress) -> Result<Report, Error> {
    Stats::gather(table, config, progress)?.report(config.seed)
}
