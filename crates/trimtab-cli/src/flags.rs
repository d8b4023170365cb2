//! Flags that several commands take.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use trimtab_core::checkpoint::{Checkpoint, Dtype};
use trimtab_core::output::{Destination, REPORT_FILE};
use trimtab_models::{Chat, Tokenizer};

use crate::plot;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum DtypeName {
    /// The source's types
    Keep,
    /// f32 throughout, so that rounding loses none of the edit
    F32,
}

impl From<DtypeName> for Dtype {
    fn from(name: DtypeName) -> Self {
        match name {
            DtypeName::Keep => Self::Keep,
            DtypeName::F32 => Self::F32,
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Out {
    /// The folder for the result and its report
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Replace --out if trimtab wrote it
    #[arg(long)]
    force: bool,
}

impl Out {
    pub fn destination(&self) -> Destination {
        Destination::new(&self.out).force(self.force)
    }

    /// Refuses, before any download, a folder or a plot that could not be written.
    pub fn check(&self, model: &str, plot: Option<&Path>) -> Result<Destination> {
        let destination = self.destination();
        destination.check(Path::new(model))?;
        plot.map(|path| plot::check_beside(path, &self.out)).transpose()?;
        Ok(destination)
    }

    /// Where to plot. A plot inside a folder that was not written is left out.
    pub fn plot<'a>(&self, path: &'a Option<PathBuf>, written: bool) -> Option<&'a Path> {
        path.as_deref().filter(|path| written || !plot::is_in(path, &self.out))
    }

    /// The last line of a summary.
    pub fn wrote(&self, seconds: f64) -> String {
        format!("Wrote {} and {} in {seconds:.1} s.", self.out.display(), self.out.join(REPORT_FILE).display())
    }
}

#[derive(Debug, clap::Args)]
pub struct Turns {
    /// The system turn, for a model with a chat template
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Let a reasoning model think before it replies
    #[arg(long)]
    thinking: bool,
}

impl Turns {
    /// How prompts are wrapped, if the checkpoint has a template. A broken one is found before the weights are read.
    pub fn chat(&self, checkpoint: &Checkpoint) -> Result<Option<Chat>> {
        let (tokenizer, mut chat) = (Tokenizer::from_checkpoint(checkpoint)?, Chat::default().thinking(self.thinking));
        chat.system.clone_from(&self.system);
        if !tokenizer.has_chat_template() {
            let name = checkpoint.name();
            ensure!(chat == Chat::default(), "`{name}` has no chat template, which --system and --thinking need");
            return Ok(None);
        }
        tokenizer.render_chat(&chat.messages("Hello"), chat.thinking)?;
        Ok(Some(chat))
    }
}
