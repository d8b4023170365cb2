//! Self-contained HTML pages. The templates escape every value, and the frame forbids scripts and requests, so users'
//! text stays text.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde::Serialize;
use trimtab_core::output::OutputFile;

use crate::run::Run;

const FRAME: &str = include_str!("frame.html");
/// How every page starts.
const OPENING: &[u8] = b"<!DOCTYPE html>\n<!-- Written by trimtab. -->";

#[derive(Debug, clap::Args)]
pub struct PageFlag {
    /// Write one self-contained page to read the result in
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl PageFlag {
    pub fn is_wanted(&self) -> bool {
        self.html.is_some()
    }

    fn file(&self, run: &Run) -> Option<OutputFile> {
        let is_page = |mut file: BufReader<File>| {
            let mut start = [0; OPENING.len()];
            file.read_exact(&mut start).is_ok() && start == OPENING
        };
        Some(OutputFile::new(self.html.as_ref()?).replacing("a page of trimtab's", is_page).force(run.outputs.force()))
    }

    /// Makes the page one of the run's outputs.
    pub fn declare(&self, run: &mut Run) {
        self.file(run).into_iter().for_each(|file| run.outputs.add_file(file));
    }

    /// Writes the page, if one is wanted. `template` extends `frame`.
    pub fn write<V: Serialize>(&self, run: &Run, template: &'static str, values: impl FnOnce() -> V) -> Result<()> {
        let Some(file) = self.file(run) else { return Ok(()) };
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(|_| AutoEscape::Html);
        environment.add_template("frame", FRAME)?;
        let page = environment.render_str(template, Serde(values()))?;
        // A browser drops or misreads control characters.
        let page = page.replace(|c: char| c.is_control() && !c.is_whitespace(), "\u{fffd}");
        Ok(run.outputs.guarded(&file).write(page.as_bytes())?)
    }
}
