#![doc = include_str!("../README.md")]

mod arch;
mod bans;
mod batch;
mod cache;
mod causal;
mod classifier;
mod config;
mod convolution;
mod diff;
mod error;
mod forks;
mod generate;
mod hooks;
mod layers;
mod outline;
mod patches;
mod plan;
mod replies;
mod reports;
mod rope;
mod score;
mod source;
mod tangent;
mod tasks;
mod text_model;
mod tokenizer;
mod transformer;
mod vision;
mod weights;

pub use batch::Batch;
pub use cache::KvCache;
pub use causal::CausalLm;
pub use classifier::Classifier;
pub use diff::{Changed, Diff, diff};
pub use error::{Error, TextFault};
pub use forks::{EndingStates, Fork};
pub use generate::{Draw, GenerateConfig, Generation, Prefill};
pub use hooks::{Hooks, Pass, Site};
pub use outline::{Kind, Outline};
pub use reports::{
    Classified, DiffReport, EvalReport, GenerateReport, Output, ScoreReport, Scores, compare, eval, generate, score,
};
pub use score::{Score, perplexity};
pub use source::{Source, open};
pub use tasks::{Answered, Baseline, Question, SideEffects, Task, TaskResult, Tasks};
pub use text_model::TextModel;
pub use tokenizer::{Chat, Encoding, Message, Tokenizer};
pub use transformer::Transformer;
#[cfg(feature = "images")]
pub use vision::Picture;
pub use vision::ResNet;

pub use trimtab_core;
