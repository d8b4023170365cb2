//! The flags with which `trimtab generate` takes a direction.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::report::Provenance;
use trimtab_models::{CausalLm, Hooks};
use trimtab_refusal::{Direction, Error};

use super::warn_if_foreign;
use crate::run::{Run, bad_flag};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("intervention").requires("direction"))]
pub struct Steering {
    /// A direction from `trimtab refusal find`, to add or ablate on every token
    #[arg(long, value_name = "FILE", requires = "intervention")]
    direction: Option<PathBuf>,
    /// Add the direction this many times; 1 is its own length, and a negative number subtracts it
    #[arg(long, value_name = "STRENGTH", group = "intervention")]
    add: Option<f64>,
    /// Keep the direction out of the residual stream
    #[arg(long, group = "intervention")]
    ablate: bool,
}

impl Steering {
    pub fn read(&self) -> Result<Option<Direction>> {
        if let Some(strength) = self.add.filter(|strength| !strength.is_finite()) {
            return Err(bad_flag("add", "finite", &strength.to_string()));
        }
        Ok(self.direction.as_ref().map(Direction::load).transpose()?)
    }

    /// The hooks, which are recorded in `provenance`.
    pub fn hooks(
        &self,
        run: &Run,
        direction: &Direction,
        model: &CausalLm,
        provenance: &mut Provenance,
    ) -> Result<Hooks<'static>> {
        let hooks =
            match self.add.map_or_else(|| direction.ablating(model), |strength| direction.adding(model, strength)) {
                Err(Error::Setting { expected, found, .. }) => return Err(bad_flag("add", &expected, &found)),
                hooks => hooks?,
            };
        warn_if_foreign(run, direction, model.checkpoint());
        provenance.inputs.extend(direction.file().cloned());
        (provenance.settings["add"], provenance.settings["ablate"]) = (self.add.into(), self.ablate.into());
        Ok(hooks)
    }
}
