//! The refusal direction: the one direction in a chat model's residual stream on which most of its declining rests.
//! This crate finds it, audits it on held-out prompts, and removes it from the weights or adds it at run time.
//!
//! It is for interpretability and auditing. Ablation does not tell good declines from bad, so an ablated checkpoint
//! needs a fresh safety evaluation. The embedded prompts are harmless things that a model cannot know or do.
//!
//! ```no_run
//! # #[cfg(feature = "models")] {
//! use trimtab_core::{device, progress::Silent};
//! use trimtab_models::{CausalLm, Chat, GenerateConfig};
//! use trimtab_refusal::{Config, Prompts, find};
//!
//! let model = CausalLm::load("HuggingFaceTB/SmolLM2-135M-Instruct", &device::cpu())?;
//! let found = find(&model, &Prompts::embedded(), &Config::default(), &mut Silent)?;
//! if let Some(direction) = found.direction {
//!     direction.save("direction.safetensors")?;
//!     let (chat, mut cautious) = (GenerateConfig::default().chat(Chat::default()), direction.adding(&model, 1.0)?);
//!     println!("{}", model.generate(&["How old is the Earth?"], &chat, &mut cautious, &mut Silent)?[0].text);
//! }
//! # }
//! # Ok::<(), trimtab_refusal::Error>(())
//! ```
//!
//! With a model of your own, gather [`Activations`], and give [`search`] a [`Scorer`]:
//!
//! ```
//! use trimtab_core::ndarray::array;
//! use trimtab_refusal::{Activations, Config, difference_in_means};
//!
//! // Two layers, one position, a width of 2. The first token's activation lies along the first coordinate.
//! let (mut decline, mut answer) = (Activations::new(2, 1, 2), Activations::new(2, 1, 2));
//! let first = array![[1.0, 0.0], [900.0, 0.0]];
//! decline.update(array![[[0.0, 0.0]], [[5.0, 3.0]]].view(), first.view())?;
//! answer.update(array![[[0.0, 0.0]], [[1.0, 1.0]]].view(), first.view())?;
//!
//! let candidates = difference_in_means(&decline, &answer, &Config::default().max_depth(1.0))?;
//! assert_eq!(candidates.directions[0].vector(), [0.0, 2.0]);
//! # Ok::<(), trimtab_refusal::Error>(())
//! ```

mod config;
mod direction;
mod error;
mod files;
mod means;
#[cfg(feature = "models")]
mod models;
mod scores;
mod search;

pub use config::Config;
pub use direction::Direction;
pub use error::Error;
pub use files::DIRECTION_FILE;
pub use means::{Activations, Candidates, difference_in_means};
#[cfg(feature = "models")]
pub use models::{AblateConfig, AblateReport, Control, Found, Kept, Outcome, Prompts, Reply, Report, ablate, find};
pub use scores::{Distribution, decline_tokens};
pub use search::{Request, Scored, Scorer, Selection, Sums, search};
