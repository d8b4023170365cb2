//! The method on the language models that `trimtab-models` loads.

mod audit;
mod config;
mod facts;
mod fit;
mod margin;
mod measure;
mod objective;
mod pace;
mod probes;
mod recitals;
mod report;
mod run;
mod sets;
mod stop;
mod texts;

pub use audit::{audit, audit_loaded};
pub use config::{AuditConfig, TextConfig, load_options};
pub use fit::{Fitted, fit};
pub use report::{
    Audit, AuditReport, Change, Measure, Measures, Point, ProbeResult, Probes, Relearn, Report, TextAudit,
};
pub use run::run;
pub use texts::Texts;
