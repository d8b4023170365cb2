//! Hugging Face text models on burn: GPT-2, the Llama family (Llama, SmolLM2, Mistral, Qwen2, Qwen3), and BERT,
//! DistilBERT and RoBERTa classifiers. [`ResNet`] is the one image model.
//!
//! ```no_run
//! use trimtab_core::{device, progress::Silent};
//! use trimtab_models::{CausalLm, GenerateConfig, Hooks, Site};
//!
//! let model = CausalLm::load("distilbert/distilgpt2", &device::cpu())?;
//! let mut hooks = Hooks::new().replace(Site::MlpOutput(2), |x, _| x * 0.5);
//! let outputs = model.generate(&["The capital of France is"], &GenerateConfig::default(), &mut hooks, &mut Silent)?;
//! println!("{}", outputs[0].text);
//! # Ok::<(), trimtab_models::Error>(())
//! ```
//!
//! Activations are matrices with one row for each real token of a [`Batch`]; padding is never computed.
//! Models are burn modules: after `.train()` the same code runs with autodiff.

mod arch;
mod batch;
mod cache;
mod causal;
mod classifier;
mod config;
mod diff;
mod error;
mod generate;
mod hooks;
mod layers;
mod replies;
mod score;
mod source;
mod tangent;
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
pub use generate::{Draw, GenerateConfig, Generation, Prefill};
pub use hooks::{Hooks, Pass, Site};
pub use replies::{Judge, Phrases, Replier};
pub use score::{Score, perplexity};
pub use source::open;
pub use text_model::TextModel;
pub use tokenizer::{Chat, Encoding, Message, Tokenizer};
pub use transformer::Transformer;
#[cfg(feature = "images")]
pub use vision::Picture;
pub use vision::ResNet;
