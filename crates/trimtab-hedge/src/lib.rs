//! Best-of-n selection that hedges against reward hacking, after Khalaf, Mayrink Verdun, Oesterling, Lakkaraju and
//! Calmon, "Inference-Time Reward Hacking in Large Language Models" (arXiv:2506.19248).
//!
//! Keeping the answer that a reward model (the *proxy*) likes best also selects for that model's mistakes, so the
//! *true* reward can rise with the number drawn and then fall. [`tune`] reads a [`Table`] of candidates scored both
//! ways, tests whether the fall is real, and returns the [`Policy`] that earns most.
//!
//! ```
//! use trimtab_hedge::{Config, Silent, Table, stream, tune};
//!
//! // On every prompt, the proxy's favourite is wrong and its next three are right.
//! let proxy = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
//! let truth = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0];
//! let table = Table::from_prompts((0..100).map(|id| (id, proxy, truth)))?;
//! let report = tune(&table, &Config::default(), &mut Silent)?;
//! assert!(report.hacking.detected);
//! assert_eq!(report.policy.n(), Some(3));
//!
//! let pick = report.policy.sample(
//!     &mut stream(0, 0),
//!     |count| Ok::<_, std::io::Error>(["no", "maybe", "yes"][..count].to_vec()),
//!     |answers| Ok(answers.iter().map(|answer| answer.len() as f64).collect()),
//! )?;
//! assert_eq!((pick.candidate, pick.drawn), ("maybe", 3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! An async server calls [`Policy::count`] and [`Policy::choose`] around its own generator and scorer. Logs that are
//! too large for one machine go through [`Stats`]. Nothing here needs burn; the `burn` feature adds
//! `Policy::choose_rows` and `Table::from_tensors` for scores that are tensors.

mod config;
mod curves;
mod error;
mod policy;
mod population;
mod report;
mod sampling;
mod stats;
mod table;
#[cfg(feature = "burn")]
mod tensor;
mod uncertainty;

pub use config::{Config, MAX_SOFT_DRAWS};
pub use error::{Error, SampleError};
pub use policy::{Method, Policy};
pub use population::{Family, root};
pub use report::{Hacking, Point, Report};
pub use sampling::{Pick, Selection};
pub use stats::{Shard, Stats};
pub use table::{Columns, Table};
pub use trimtab_core::data::{MAX_CANDIDATES, MAX_SCORE};
pub use trimtab_core::progress::{Cancelled, Progress, Silent, Step};
pub use trimtab_core::streams::stream;

/// The version of rand whose [`Rng`](rand::Rng) the samplers take. [`stream`] gives a seeded one.
pub use rand;

/// Computes the exact reward curve of a table, tests it for hacking, and finds the best policy.
pub fn tune(table: &Table, config: &Config, progress: &mut dyn Progress) -> Result<Report, Error> {
    Stats::gather(table, config, progress)?.report(config.seed)
}
