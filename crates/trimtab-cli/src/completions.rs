//! `trimtab completions`.

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::run::{Goal, Run};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "In bash, `source <(trimtab completions bash)` turns it on.\n\nExample:\n  trimtab completions bash"
)]
pub struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub fn execute(&self, mut command: clap::Command, run: &Run) -> Result<Goal> {
        // The generators panic if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "trimtab", &mut script);
        run.console.print(String::from_utf8(script)?.trim_end(), true).context("cannot write to stdout")?;
        Ok(Goal::Met)
    }
}
