//! `trimtab prograd`.

mod maps;
mod mlp;
mod summary;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_prograd::Objective;

use crate::flags::Out;
use crate::run::{Goal, Run};

pub const EXAMPLE: &str = "Example, from the repository's root:\n  trimtab prograd ig --model distilbert/distilgpt2 --data examples/data/attribution.jsonl --out ig";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Change one layer of an MLP so that it is monotone on a table, or meets other constraints at listed points
    Edit(Box<mlp::EditArgs>),
    /// Check an MLP against constraints, with no solver and no tolerance
    Verify(mlp::VerifyArgs),
    /// Give a ResNet's Grad-CAM maps of listed images a wanted shape
    Gradcam(maps::GradcamArgs),
    /// Give a language model's Integrated Gradients of listed texts a wanted shape
    Ig(maps::IgArgs),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Edit(args) => args.execute(run),
            Self::Verify(args) => args.execute(run),
            Self::Gradcam(args) => args.execute(run),
            Self::Ig(args) => args.execute(run),
        }
    }
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum ObjectiveName {
    /// For edit: l1, plus how far the outputs move at the listed points
    Outputs,
    /// The sum of the changes; few weights move
    L1,
    /// The Euclidean norm; the quickest, but it takes no targets
    L2,
    /// The largest change
    Linf,
}

/// The flags of every verb that edits.
#[derive(Debug, clap::Args)]
struct Editing {
    #[command(flatten)]
    out: Out,
    /// What to minimise [default: outputs for edit, l1 for gradcam, l2 for ig]
    #[arg(long, value_enum)]
    objective: Option<ObjectiveName>,
    /// The most that one weight may move, or inf [default: inf for edit, 3 for gradcam, 10 for ig]
    #[arg(long, value_name = "B")]
    max_change: Option<f64>,
}

/// Replaces a limit if its flag is given. `inf` lifts it.
fn set_limit(limit: &mut Option<f64>, flag: Option<f64>) {
    if let Some(value) = flag {
        *limit = (value != f64::INFINITY).then_some(value);
    }
}

impl Editing {
    fn apply(&self, objective: &mut Objective, max_change: &mut Option<f64>) {
        *objective = self.objective.map_or(*objective, |name| match name {
            ObjectiveName::Outputs => Objective::Outputs,
            ObjectiveName::L1 => Objective::L1,
            ObjectiveName::L2 => Objective::L2,
            ObjectiveName::Linf => Objective::Linf,
        });
        set_limit(max_change, self.max_change);
    }
}
