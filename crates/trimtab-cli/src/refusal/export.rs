use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use trimtab_core::report::{Header, Provenance};
use trimtab_refusal::Direction;

use crate::Goal;
use crate::run::Run;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab refusal export --direction refusal/direction.safetensors --gguf cautious.gguf"
)]
pub struct Args {
    /// A direction from `trimtab refusal find`
    #[arg(long, value_name = "FILE")]
    direction: PathBuf,
    /// The control vector to write; an earlier one is replaced
    #[arg(long, value_name = "FILE")]
    gguf: PathBuf,
    /// How many times the direction is added; a negative number subtracts it
    #[arg(long, value_name = "A", default_value_t = 1.0)]
    strength: f64,
    /// Replace --gguf even if it is not a control vector
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    header: Header,
    tensor: String,
    strength: f64,
}

/// Whether a file holds something else than a control vector. A model's own GGUF file is one slip away.
fn is_other_file(path: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        path.is_file() && std::fs::File::open(path).and_then(|file| file.take(128).read_to_end(&mut start)).is_ok();
    read && !start.is_empty()
        && !(start.starts_with(b"GGUF") && String::from_utf8_lossy(&start).contains("controlvector"))
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let (direction, shown) = (Direction::load(&self.direction)?, self.gguf.display());
        ensure!(
            self.force || !is_other_file(&self.gguf),
            "{shown} exists and is not a control vector; choose another name, or pass --force"
        );
        let tensor = direction.export_gguf(&self.gguf, self.strength)?;
        let settings = serde_json::json!({ "strength": self.strength });
        let mut provenance = Provenance::new(direction.file().cloned().as_slice(), &settings);
        provenance.model = Some(direction.model().into());
        let report =
            Report { header: run.header("trimtab.refusal.export/1", provenance), tensor, strength: self.strength };
        run.print(&report, || {
            format!(
                "Wrote {shown}: {} times the direction, as `{}`. It adds; llama.cpp cannot ablate.\n\
                 Use it with: llama-cli --model MODEL.gguf --control-vector {shown}",
                self.strength, report.tensor
            )
        })?;
        Ok(Goal::Met)
    }
}
