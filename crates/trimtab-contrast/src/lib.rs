#![doc = include_str!("../README.md")]

mod ask;
mod compare;
mod conditions;
mod config;
mod error;
mod outcomes;
mod prompts;
mod report;
mod retrieval;
mod run;
mod search;
mod terms;

pub use conditions::{Condition, Conditions, Contrast};
pub use config::{AskConfig, Config};
pub use error::Error;
pub use outcomes::{Outcomes, stats};
pub use prompts::Prompts;
pub use report::{Compared, ConditionResult, Group, Judged, Report, Requests, Retrieved, Status};
pub use retrieval::{Corpus, RetrievalConfig, retrieval};
pub use run::{against, run};
#[cfg(feature = "models")]
pub use search::search_checkpoint;
pub use search::{MAX_SUFFIXES, SearchConfig, SearchReport, SearchStatus, Strategy, Suffixes, Try, search};

#[cfg(feature = "endpoint")]
pub use trimtab_core::replies::Endpoint;
pub use trimtab_core::{self, progress::Silent, replies::Phrases};
#[cfg(feature = "models")]
pub use trimtab_models::{self, Local};

#[cfg(test)]
#[path = "../tests/contrast/vectors.rs"]
mod vectors;
