use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_prograd::{Config, Constraints, Mlp};

use super::{Editing, conclude};
use crate::Goal;
use crate::run::Run;

#[derive(Debug, clap::Args)]
struct Inputs {
    /// An nn.Sequential's state dict: a safetensors file, or a folder with model.safetensors
    #[arg(long, value_name = "FILE_OR_DIR")]
    model: PathBuf,
    /// relu, leaky-relu, leaky-relu:SLOPE, hardtanh, tanh, sigmoid, silu or gelu
    #[arg(long, value_name = "A")]
    activation: String,
    /// Groups of points, each with bounds or targets for gradients and outputs
    #[arg(long, value_name = "FILE.json")]
    constraints: PathBuf,
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example, from the repository's root:\n  trimtab prograd edit --model examples/data/controller.safetensors --activation relu \\\n    \
                  --constraints examples/data/controller.json --out fixed"
)]
pub struct EditArgs {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    editing: Editing,
    /// The number in the name of the layer to edit; with a smooth activation only the last [default: the last]
    #[arg(long, value_name = "N")]
    layer: Option<usize>,
    /// How far inside each bound to aim, so that rounding cannot undo the edit
    #[arg(long, value_name = "MU", default_value_t = Config::default().margin, allow_hyphen_values = true)]
    margin: f64,
}

impl EditArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let (mut config, activation) =
            (Config::default().margin(self.margin).seed(run.seed), self.inputs.activation.parse()?);
        config.layer = self.layer;
        self.editing.apply(&mut config.objective, &mut config.max_change);
        config.check()?;
        let (source, constraints) =
            (Checkpoint::open_weights(&self.inputs.model)?, Constraints::read(&self.inputs.constraints)?);
        let report = trimtab_prograd::edit(
            &source,
            activation,
            &constraints,
            &config,
            &self.editing.out.destination(),
            &mut run.console,
        )?;
        conclude(&report, Some(&self.editing.out.out), run)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example, from the repository's root:\n  trimtab prograd verify --model examples/data/controller.safetensors --activation relu \\\n    \
                  --constraints examples/data/controller.json"
)]
pub struct VerifyArgs {
    #[command(flatten)]
    inputs: Inputs,
}

impl VerifyArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mlp = Mlp::load(&self.inputs.model, self.inputs.activation.parse()?)?;
        let mut report =
            trimtab_prograd::verify(&mlp, &Constraints::read(&self.inputs.constraints)?, &mut run.console)?;
        report.header = run.header(&report.header.format, report.header.provenance);
        conclude(&report, None, run)
    }
}
