//! The jobs that work on any checkpoint, each as one call that gives a report.

mod compare;
mod eval;
mod generate;
mod score;

pub use compare::{DiffReport, compare};
pub use eval::{EvalReport, eval};
pub use generate::{GenerateReport, Output, generate};
pub use score::{Classified, ScoreConfig, ScoreReport, Scores, score, score_with};
