//! Generating with a direction added or ablated.

use trimtab_core::data::TextSource;
use trimtab_core::progress::Progress;
use trimtab_models::{CausalLm, GenerateConfig, GenerateReport, Hooks};

use crate::{Direction, Error};

/// What to do with a direction, on every token.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Steering {
    /// Adds it this many times: 1 is its own length, and a negative number subtracts it.
    Add(f64),
    /// Keeps it out of the residual stream.
    Ablate,
}

impl Steering {
    /// Checks that a strength is finite.
    ///
    /// # Errors
    /// It is not.
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Add(strength) if !strength.is_finite() => Err(Error::setting("add", "finite", strength)),
            _ => Ok(()),
        }
    }

    fn hooks(self, direction: &Direction, model: &CausalLm) -> Result<Hooks<'static>, Error> {
        let Self::Add(strength) = self else { return direction.ablating(model) };
        direction.adding(model, strength).map_err(|error| match error {
            Error::Setting { expected, found, .. } => Error::setting("add", expected, found),
            error => error,
        })
    }
}

/// Continues prompts under a direction, as [`trimtab_models::generate`] does without one.
///
/// # Errors
/// The direction must have the model's width and depth.
pub fn steer(
    model: &CausalLm,
    prompts: &(impl TextSource + ?Sized),
    direction: &Direction,
    steering: Steering,
    config: &GenerateConfig,
    progress: &mut dyn Progress,
) -> Result<GenerateReport, Error> {
    steering.check()?;
    let mut hooks = steering.hooks(direction, model)?;
    let mut report = trimtab_models::generate(model, prompts, config, &mut hooks, progress)?;
    report.header.warn(direction.warning_for(model.checkpoint()));
    let provenance = &mut report.header.provenance;
    provenance.inputs.extend(direction.file().cloned());
    provenance.settings["add"] = if let Steering::Add(strength) = steering { Some(strength) } else { None }.into();
    provenance.settings["ablate"] = (steering == Steering::Ablate).into();
    Ok(report)
}
