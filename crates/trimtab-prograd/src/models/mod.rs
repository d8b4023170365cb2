//! Attribution maps of real checkpoints: load, solve, write, reload, check.

mod gradcam;
mod ig;
mod path;
mod sentences;

use std::time::Instant;

use serde_json::{Map, Value};
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::output::Destination;
use trimtab_core::progress::Progress;
use trimtab_core::report::Provenance;

use crate::maps::{NewRows, Task};
use crate::{Error, Fit, Report};

pub use gradcam::{Images, gradcam};
pub use ig::{fit_ig, ig, load_options};
pub use sentences::Sentences;

/// A warning of the first key that a data file has and ProGrad does not know, since it may be a slip.
fn unknown_key<'a>(file: &str, mut lines: impl Iterator<Item = (usize, &'a Map<String, Value>)>) -> Option<String> {
    let (line, key) = lines.find_map(|(line, rest)| Some((line, rest.keys().next()?)))?;
    Some(format!("{file}:{line}: the key {:?} is ignored", key.chars().take(80).collect::<String>()))
}

/// An edit whose original model has been measured and dropped.
struct Job {
    task: Task,
    /// The lines of the data file.
    lines: usize,
    started: Instant,
    provenance: Provenance,
    warnings: Vec<String>,
}

impl Job {
    /// Solves, and has `attempt` apply and check the new rows.
    fn run<T>(
        self,
        progress: &mut dyn Progress,
        attempt: impl Fn(&Task, NewRows, &mut dyn Progress) -> Result<(Report, T), Error>,
    ) -> Result<Fit<T>, Error> {
        let Fit { edited, mut report } =
            self.task.run(progress, |rows, progress| attempt(&self.task, rows, progress))?;
        // Integrated Gradients may list a line once for each number of nodes. The last is the finest.
        report.items.drain(..report.items.len() - self.lines);
        report.header.warnings.splice(..0, self.warnings);
        report.stamp(self.task.config.seed, self.started, self.provenance);
        Ok(Fit { edited, report })
    }

    /// Writes each attempt in f32, since rounding to 16 bits can undo it, and has `audit` check the written files.
    fn finish(
        self,
        destination: &Destination,
        progress: &mut dyn Progress,
        patch: impl Fn(NewRows) -> Result<Patch, Error>,
        audit: impl Fn(&Task, &Checkpoint, &mut dyn Progress) -> Result<Report, Error>,
    ) -> Result<Report, Error> {
        let Fit { edited, report } = self.run(progress, |task, rows, progress| {
            let staged = patch(rows)?.dtype(Dtype::F32).stage(destination, progress)?;
            let written = staged.checkpoint()?;
            let mut report = audit(task, &written, progress)?;
            report.name_model(written.sha256()?);
            Ok((report, staged))
        })?;
        edited.map(|staged| staged.commit(&report)).transpose()?;
        Ok(report)
    }
}
