//! The method on the checkpoints that `trimtab-models` loads.

mod ablate;
mod find;
mod hooks;
mod labels;
mod passes;
mod prompts;
mod replies;
mod report;
mod scorer;
mod steer;

pub use ablate::{AblateConfig, AblateReport, ablate};
pub use find::{Found, find, load_options};
pub use prompts::Prompts;
pub use report::{Control, Kept, Reply, Report, Status};
pub use steer::{Steering, steer};
