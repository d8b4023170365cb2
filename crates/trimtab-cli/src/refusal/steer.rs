//! The flags with which `trimtab generate` takes a direction.

use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_refusal::{Direction, Steering};

use crate::run::Run;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("intervention").requires("direction"))]
pub struct SteeringFlags {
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

impl SteeringFlags {
    pub fn read(&self, run: &mut Run) -> Result<Option<(Direction, Steering)>> {
        let steering = self.add.map_or(Steering::Ablate, Steering::Add);
        steering.check()?;
        let Some(path) = &self.direction else { return Ok(None) };
        Ok(Some((load_direction(path, run)?, steering)))
    }
}

pub(super) fn load_direction(path: &Path, run: &mut Run) -> Result<Direction> {
    let direction = Direction::load(path)?;
    run.outputs.add_inputs(direction.file().map(|file| file.path()));
    Ok(direction)
}
