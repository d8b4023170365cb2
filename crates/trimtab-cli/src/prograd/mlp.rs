use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_prograd::{Config, Constraints, Mlp, Monotone, Table};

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
    #[arg(long, value_name = "FILE.json", required_unless_present = "data", conflicts_with = "TableFlags")]
    constraints: Option<PathBuf>,
    #[command(flatten)]
    table: TableFlags,
}

#[derive(Debug, clap::Args)]
struct TableFlags {
    /// In place of --constraints: a table of the network's inputs, at each row of which it must be monotone
    #[arg(long, value_name = "ROWS")]
    data: Option<PathBuf>,
    /// The output must not fall as these columns rise
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    increasing: Vec<String>,
    /// The output must not rise as these columns do
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    decreasing: Vec<String>,
    /// The columns that the network takes, in order [default: all but the label, in the file's order]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    inputs: Vec<String>,
    /// The column of true values, which is no input and gives R² [default: label, if there is one]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// The output that must be monotone, from 0 [default: 0]
    #[arg(long, value_name = "N")]
    output: Option<usize>,
    /// Also require the order between each row and that row with the column raised by this
    #[arg(long, value_name = "S")]
    step: Option<f64>,
}

impl TableFlags {
    fn read(&self, data: &Path, test: Option<&Path>) -> Result<Constraints> {
        let mut rule = Monotone::default().output(self.output.unwrap_or(0));
        rule.increasing.clone_from(&self.increasing);
        rule.decreasing.clone_from(&self.decreasing);
        rule.step = self.step;
        let table = Table::read(data, &self.inputs, self.label_column.as_deref())?;
        let constraints = Constraints::monotone(&table, &rule)?;
        let Some(test) = test else { return Ok(constraints) };
        let test = Table::read(test, table.inputs(), self.label_column.as_deref())?;
        Ok(constraints.test(Constraints::monotone(&test, &rule)?))
    }
}

impl Inputs {
    fn open(&self, test: Option<&Path>, run: &mut Run) -> Result<(Checkpoint, Constraints)> {
        run.outputs.add_inputs([self.constraints.as_deref(), self.table.data.as_deref(), test].into_iter().flatten());
        let source = run.open_with(|_| Checkpoint::open_weights(&self.model))?;
        let constraints = match (&self.constraints, &self.table.data) {
            (Some(path), _) => Constraints::read(path)?,
            (None, data) => self.table.read(data.as_ref().expect("one of the two is required"), test)?,
        };
        Ok((source, constraints))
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
    /// Rows like --data on which the edit is measured, and not fitted
    #[arg(long, value_name = "ROWS", conflicts_with = "constraints")]
    test: Option<PathBuf>,
    /// The guard: how far the outputs may move, in their standard deviations, or inf [default: 1 if only gradients
    /// are constrained and there is no --objective; else inf]
    #[arg(long, value_name = "R")]
    max_output_change: Option<f64>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<f64>,
}

impl EditArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let activation = self.inputs.activation.parse()?;
        let mut config = Config::default().margin(self.margin).seed(run.seed);
        config.layer = self.layer;
        config.time_limit = self.time_limit;
        config.max_output_change = self.max_output_change.or(self.editing.objective.map(|_| f64::INFINITY));
        self.editing.apply(&mut config.objective, &mut config.max_change);
        config.check()?;
        let out = &self.editing.out.out;
        run.outputs.add_folder(out, &self.inputs.model);
        let (source, constraints) = self.inputs.open(self.test.as_deref(), run)?;
        let destination = run.outputs.destination();
        let mut report =
            trimtab_prograd::edit(&source, activation, &constraints, &config, &destination, &mut run.console)?;
        run.finish(&mut report, |report| summary(report, Some(out)))
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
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
        let (source, constraints) = self.inputs.open(None, run)?;
        let mlp = Mlp::from_checkpoint(&source, activation)?;
        let mut report = trimtab_prograd::verify(&mlp, &constraints, &mut run.console)?;
        run.finish(&mut report, |report| summary(report, None))
    }
}
