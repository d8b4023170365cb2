//! Unlearning: trains a model briefly, so that it does badly on a *forget* set and as before on a *retain* set.
//! The method is UAM (Unlearning-Aware Minimization), with the baselines that it is usually compared with.
//!
//! It suppresses; it does not prove deletion. A little fine-tuning can bring the material back, and other memorised
//! text that is not in the retain set suffers too.
//!
//! One call makes a language model stop reciting a text, writes the checkpoint, reloads it and audits it:
//!
//! ```no_run
//! # #[cfg(feature = "models")] {
//! use trimtab_core::{device, output::Destination, progress::Silent};
//! use trimtab_unlearn::{TextConfig, Texts, run};
//!
//! let source = trimtab_models::open("openai-community/gpt2", &mut Silent)?;
//! let texts = Texts::new(["A passage that it recites ..."])?.retain(["A passage that it must keep ..."])?;
//! let report = run(&source, &device::cpu(), &texts, &TextConfig::default(), &Destination::new("forgot"), &mut Silent)?;
//! println!("{:?} after {} steps", report.status, report.steps);
//! # }
//! # Ok::<(), trimtab_unlearn::Error>(())
//! ```
//!
//! [`train`] takes any burn module, optimizer and pair of losses:
//!
//! ```
//! use trimtab_core::burn::{nn::{Initializer, Linear, LinearConfig}, tensor::Tensor};
//! use trimtab_core::{device, progress::Silent};
//! use trimtab_unlearn::{Config, cross_entropy, sgd, train};
//!
//! let device = device::cpu().autodiff();
//! let model = LinearConfig::new(2, 2).with_initializer(Initializer::Zeros).init(&device);
//! let loss = |x: [f32; 2], label| {
//!     let x = Tensor::<2>::from_floats([x], &device);
//!     move |model: &Linear, _step| cross_entropy(model.forward(x.clone()), &[label])
//! };
//! let (forget, retain) = (loss([1.0, 0.0], 0), loss([0.0, 1.0], 1));
//! let trained = train(&model, sgd(), forget.clone(), retain, &Config::default().steps(20), &mut Silent)?;
//! assert!(forget(&trained.model, 0).into_scalar::<f32>() > forget(&model, 0).into_scalar::<f32>());
//! # Ok::<(), trimtab_unlearn::Error>(())
//! ```

mod config;
mod error;
mod losses;
mod measures;
#[cfg(feature = "models")]
mod models;
mod search;
mod step;
mod train;
mod vector;

pub use config::{Config, Method, adam, sgd};
pub use error::Error;
pub use losses::{cross_entropy, kl_divergence};
pub use measures::{Recall, accuracy, membership_auc};
#[cfg(feature = "models")]
pub use models::{
    Audit, AuditConfig, AuditReport, Change, Fitted, Measure, Measures, Point, Relearn, Report, TextConfig, Texts,
    audit, fit, run,
};
pub use search::{Searched, Trial, search_rho};
pub use step::Record;
pub use train::{Status, Trained, train, train_until};
