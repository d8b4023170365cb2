use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_prograd::{Config, Constraints, Mlp};

use super::Editing;
use super::summary::summary;
use crate::run::{Goal, Run};

#[derive(Debug, clap::Args)]
struct Inputs {
    /// A state dict of linear layers: a safetensors file, or a folder with model.safetensors
    #[arg(long, value_name = "FILE_OR_DIR")]
    model: PathBuf,
    /// relu, leaky-relu, leaky-relu:SLOPE, hardtanh, tanh, sigmoid, silu or gelu
    #[arg(long, value_name = "A")]
    activation: String,
    /// Groups of points, each with bounds or targets for gradients and outputs
    #[arg(long, value_name = "FILE.json")]
    constraints: PathBuf,
}

impl Inputs {
    fn open(&self, run: &mut Run) -> Result<(Checkpoint, Constraints)> {
        run.outputs.add_inputs([&self.constraints]);
        let source = run.open_with(|_| Checkpoint::open_weights(&self.model))?;
        Ok((source, Constraints::read(&self.constraints)?))
    }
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
    /// The layer to edit: its number in an nn.Sequential, or else its place from 0; with a smooth activation only the last [default: the last]
    #[arg(long, value_name = "N")]
    layer: Option<usize>,
    /// How far inside each bound to aim, so that rounding cannot undo the edit
    #[arg(long, value_name = "MU", default_value_t = Config::default().margin, allow_hyphen_values = true)]
    margin: f64,
}

impl EditArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let activation = self.inputs.activation.parse()?;
        let mut config = Config::default().margin(self.margin).seed(run.seed);
        config.layer = self.layer;
        self.editing.apply(&mut config.objective, &mut config.max_change);
        config.check()?;
        let out = &self.editing.out.out;
        run.outputs.add_folder(out, &self.inputs.model);
        let (source, constraints) = self.inputs.open(run)?;
        let destination = run.outputs.destination();
        let mut report =
            trimtab_prograd::edit(&source, activation, &constraints, &config, &destination, &mut run.console)?;
        run.finish(&mut report, |report| summary(report, Some(out)))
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
        let activation = self.inputs.activation.parse()?;
        let (source, constraints) = self.inputs.open(run)?;
        let mlp = Mlp::from_checkpoint(&source, activation)?;
        let mut report = trimtab_prograd::verify(&mlp, &constraints, &mut run.console)?;
        run.finish(&mut report, |report| summary(report, None))
    }
}
