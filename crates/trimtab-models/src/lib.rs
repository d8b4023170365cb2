#![doc = include_str!("../README.md")]

mod ablation;
mod adapter;
mod arch;
mod bans;
mod batch;
mod cache;
mod causal;
mod classifier;
mod config;
mod convolution;
mod diff;
mod driver;
mod edits;
mod error;
mod footprint;
mod forks;
mod generate;
mod hooks;
mod layers;
mod options;
mod outline;
mod pairs;
mod patches;
mod plan;
mod readout;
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
mod untrained;
mod vision;
mod weights;

pub use adapter::{LoraConfig, LoraReport, LoraStatus, LoraTensor, export_lora};
pub use batch::{Batch, Place};
pub use cache::KvCache;
pub use causal::CausalLm;
pub use classifier::Classifier;
pub use diff::{Changed, Diff, diff};
pub use driver::{Item, Job, Sequence, States};
pub use error::{Error, TextFault};
pub use forks::{EndingScores, Fork};
pub use generate::{Finished, GenerateConfig, Generation, Local, Prefill, Stop};
pub use hooks::{Hooks, Pass, SendHooks, Site};
pub use options::{LoadOptions, Placement, Precision};
pub use outline::{Kind, Outline};
pub use pairs::EncodedPair;
pub use readout::MlpReadout;
pub use reports::{
    Classified, DiffReport, EvalReport, GenerateReport, Output, ScoreConfig, ScoreReport, Scores, compare, eval,
    generate, score, score_with,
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
