//! What every command shares: the common flags, the device, reading data and printing the report.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use serde::Serialize;
use trimtab_core::burn::tensor::Device;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::{Column, TextFile};
use trimtab_core::device;
use trimtab_core::report::{Header, Provenance};

use crate::console::Console;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum DeviceName {
    Cpu,
    Wgpu,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print the report as one JSON object, in place of the summary
    #[arg(long, global = true)]
    json: bool,
    /// Show no progress and no warnings
    #[arg(long, global = true)]
    quiet: bool,
    /// Seed of everything random
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where to compute; wgpu needs a build with `--features wgpu`
    #[arg(long, global = true, value_enum, default_value_t = DeviceName::Cpu)]
    device: DeviceName,
    /// CPU threads [default: all]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

pub struct Run {
    pub console: Console,
    pub device: Device,
    pub seed: u64,
    pub json: bool,
    started: Instant,
}

impl Run {
    pub fn start(common: Common) -> Result<Self> {
        let started = Instant::now();
        // This thread joins the pool, so that handing out small jobs needs no wake-up.
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(common.threads.map_or(0, usize::from)).use_current_thread();
        pool.build_global().context("cannot start the threads")?;
        let device = match common.device {
            DeviceName::Cpu => device::cpu(),
            DeviceName::Wgpu => device::wgpu().map_err(|error| anyhow!("{error}; or use --device cpu"))?,
        };
        Ok(Self { console: Console::new(common.quiet), device, seed: common.seed, json: common.json, started })
    }

    pub fn open(&mut self, model: &str) -> Result<Checkpoint> {
        Ok(trimtab_models::open(model, &mut self.console)?)
    }

    pub fn read(&self, path: &Path, column: Column) -> Result<TextFile> {
        let file = TextFile::read(path, column)?;
        if let Some(warning) = file.warning() {
            self.console.warn(&warning);
        }
        Ok(file)
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// The header of a report that covers this whole run.
    pub fn header(&self, format: &str, provenance: Provenance) -> Header {
        Header::new(format, self.seed, self.started, provenance)
    }

    pub fn print(&self, report: &impl Serialize, summary: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string(report)? } else { summary() };
        self.console.print(&text, self.json).context("cannot write to stdout")
    }
}

/// Points the fault of a text at its line in `file`, or at `--prompt` if there is no file.
pub fn locate(error: trimtab_models::Error, file: Option<&TextFile>) -> anyhow::Error {
    match (error, file) {
        (trimtab_models::Error::Text { index, fault }, Some(file)) => {
            trimtab_core::Error::line(&file.path, file.items[index].line, format!("the text {fault}")).into()
        }
        (trimtab_models::Error::Text { fault, .. }, None) => anyhow!("--prompt {fault}"),
        (error, _) => error.into(),
    }
}

/// Words the fault of a setting with the flag that sets it.
pub fn bad_flag(name: &str, expected: &str, found: &str) -> anyhow::Error {
    anyhow!("--{} must be {expected}, but is {found}", name.replace('_', "-"))
}

/// Does that for any method's error.
pub fn flagged(error: anyhow::Error) -> anyhow::Error {
    macro_rules! of {
        ($($method:ident),*) => {$(
            if let Some($method::Error::Setting { name, expected, found }) = error.downcast_ref() {
                return bad_flag(name, &expected.replace("top_k or alpha", "--top-k or --alpha"), found);
            }
        )*};
    }
    of!(trimtab_eigenshift, trimtab_hedge, trimtab_prograd, trimtab_refusal, trimtab_unlearn);
    error
}

/// The start of a text on one line.
pub fn excerpt(text: &str) -> String {
    const LENGTH: usize = 60;
    let start: String = text.chars().take(LENGTH).map(|c| if c.is_whitespace() { ' ' } else { c }).collect();
    if text.chars().nth(LENGTH).is_some() { start + "..." } else { start }
}

/// A number to so many significant digits.
pub fn figure(value: f64, digits: usize) -> String {
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().expect("a number");
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    }
}
