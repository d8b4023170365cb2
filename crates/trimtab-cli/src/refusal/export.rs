use std::path::PathBuf;

use anyhow::Result;
use trimtab_refusal::ExportConfig;

use super::steer::load_direction;
use crate::run::{Goal, Run};

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab refusal export --direction refusal/direction.safetensors --gguf cautious.gguf"
)]
pub struct Args {
    /// A direction from `trimtab refusal find`
    #[arg(long, value_name = "FILE")]
    direction: PathBuf,
    /// The control vector to write; an earlier one is replaced, and any other file only with --force
    #[arg(long, value_name = "FILE")]
    gguf: PathBuf,
    /// How many times the direction is added; a negative number subtracts it
    #[arg(long, value_name = "A", default_value_t = 1.0)]
    strength: f64,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = ExportConfig::default().strength(self.strength).force(run.outputs.force());
        run.outputs.add_file(config.output(&self.gguf));
        let direction = load_direction(&self.direction, run)?;
        run.outputs.check()?;
        let mut report = trimtab_refusal::export(&direction, &self.gguf, &config)?;
        run.finish(&mut report, |report| {
            let shown = self.gguf.display();
            format!(
                "Wrote {shown}: {} times the direction, as `{}`. It adds; llama.cpp cannot ablate.\n\
                 Use it with: llama-cli --model MODEL.gguf --control-vector {shown}",
                self.strength, report.tensor
            )
        })
    }
}
