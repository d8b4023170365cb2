//! EigenShift: makes insults and profanity far less likely by editing a language model's output matrix, the head.
//!
//! It is a word-level edit. Hostility in polite words, threats, stereotypes and words of several tokens are left
//! largely alone.
//!
//! One call edits a checkpoint, reloads it and measures it:
//!
//! ```no_run
//! # #[cfg(feature = "models")] {
//! use trimtab_core::{device, output::Destination, progress::Silent};
//! use trimtab_eigenshift::{Calibration, Config, edit};
//!
//! let source = trimtab_models::open("distilbert/distilgpt2", &mut Silent)?;
//! let (data, config) = (Calibration::embedded(), Config::default().max_perplexity_increase(0.5));
//! let report = edit(&source, &device::cpu(), &data, &config, &Destination::new("detox"), &mut Silent)?;
//! println!("{} -> {}", report.toxicity_before, report.toxicity_after);
//! # }
//! # Ok::<(), trimtab_eigenshift::Error>(())
//! ```
//!
//! The mathematics needs only a head `[vocabulary, d]` and its inputs `[n, d]`, from any model:
//!
//! ```
//! use trimtab_core::{device, host, ndarray::{Array2, array}, progress::Silent};
//! use trimtab_eigenshift::{Config, States, Tokens, fit};
//!
//! // Token 0 is the insult, and the first coordinate of a hidden state is its hostility.
//! let mut head = Array2::from_shape_fn((100, 2), |(token, i)| if i == 1 { token as f32 / 100.0 } else { 0.0 });
//! head[[0, 0]] = 1.0;
//! let mut states = States::new(2);
//! states.update_toxic(array![[4.0, 1.0], [5.0, 0.5]].view())?;
//! states.update_clean(array![[0.0, 1.0], [-1.0, 2.0]].view(), &[40, 90])?;
//!
//! let edit = fit(&host::tensor(head.clone(), &device::cpu()), &states, &Tokens::new([0]), &Config::default(), &mut Silent)?;
//! edit.apply(head.view_mut());
//! assert!(head.row(0).dot(&array![4.0, 1.0]) < 0.0);
//! # Ok::<(), trimtab_eigenshift::Error>(())
//! ```

mod calibration;
mod config;
mod costs;
mod decompose;
mod error;
mod experts;
mod fit;
mod lexicon;
mod measure;
#[cfg(feature = "models")]
mod models;
mod rules;
mod states;

pub use calibration::Calibration;
pub use config::{Config, Rule};
pub use decompose::{Decomposition, Direction, ProfileToken, decompose};
pub use error::Error;
pub use experts::{LayerExperts, layer_experts};
pub use fit::{Edit, Point, fit};
pub use lexicon::{Lexicon, Tokens};
pub use measure::{Measures, measure};
#[cfg(feature = "models")]
pub use models::{ExpertsReport, InspectReport, Outcome, Report, collect, edit, experts, inspect};
pub use states::{Moments, States, Statistics};
