//! `trimtab completions`.

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::run::Run;
use crate::{Cli, Goal};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "In bash, `source <(trimtab completions bash)` turns it on.\n\nExample:\n  trimtab completions bash"
)]
pub struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub fn execute(&self, run: &Run) -> Result<Goal> {
        // The generators panic if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "trimtab", &mut script);
        run.console.print(String::from_utf8(script)?.trim_end(), true).context("cannot write to stdout")?;
        Ok(Goal::Met)
    }
}
