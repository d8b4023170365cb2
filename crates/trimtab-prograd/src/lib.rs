//! ProGrad: the smallest change to one layer after which a network's gradients meet linear constraints, after Tao
//! and Thakur, "Provable Gradient Editing of Deep Neural Networks" (NeurIPS 2025).
//!
//! **The promise covers the listed inputs only.** A [`Certificate`] says nothing of points between them.
//!
//! ```
//! use trimtab_core::{ndarray::array, progress::Silent};
//! use trimtab_prograd::{Activation, Config, Constraints, Layer, Mlp, Status, fit, grad, out, verify};
//!
//! let hidden = Layer::new(array![[1.0, -1.0], [0.5, 1.0]], None);
//! let mlp = Mlp::new(vec![hidden, Layer::new(array![[-1.0, 0.5]], None)], Activation::Relu)?;
//! let mut rules = Constraints::new();
//! // At these points, output 0 does not fall as input 0 rises.
//! rules.at([[1.0, 0.5], [-0.5, 1.0]]).require(grad(0, 0).at_least(0.0));
//! rules.at([[2.0, 1.0]]).require(out(0).between(0.1, 2.0));
//! assert_eq!(verify(&mlp, &rules, &mut Silent)?.status, Status::Violated);
//!
//! let edited = fit(&mlp, &rules, &Config::default(), &mut Silent)?.edited.expect("it is feasible");
//! assert_eq!(verify(&edited, &rules, &mut Silent)?.status, Status::Verified);
//! # Ok::<(), trimtab_prograd::Error>(())
//! ```
//!
//! | To edit | In memory | As a checkpoint, verified as written |
//! |---|---|---|
//! | An MLP's gradients and outputs | [`fit`] | [`edit`] |
//! | The last layer of any burn model | [`fit`] with [`Constraints::through`] | |
//! | An attribution map | [`fit_maps`] | `gradcam` and `ig`, with the `models` feature |

mod config;
mod constraints;
mod error;
mod maps;
mod mlp;
#[cfg(feature = "models")]
mod models;
mod report;
mod solve;
mod verify;

pub use config::{Config, MapConfig, Objective};
pub use constraints::{Constraint, Constraints, Expression, Group, grad, out};
pub use error::Error;
pub use maps::{Map, fit_maps};
pub use mlp::{Activation, Layer, Mlp, edit, fit};
#[cfg(feature = "models")]
pub use models::{Images, Sentences, gradcam, ig};
pub use report::{Assurance, Certificate, Change, Fit, Item, Place, Report, Status, Violation};
pub use verify::verify;
