//! The rules for an output folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::paths::{holds, is_mount_point, is_same_path, parent, resolve};
use super::staging;
use crate::Error;
use crate::report::InputFile;

/// The report in every folder that trimtab writes. It also marks the folder as one that may be replaced.
pub const REPORT_FILE: &str = "trimtab-report.json";
/// The one subfolder that a written checkpoint can have.
pub(crate) const TEMPLATES_FOLDER: &str = "additional_chat_templates";

/// The formats of reports that mark a folder as ours even though they are not `redacted`: a direction's, and those of
/// checkpoints from release 0.1.
const FOLDER_FORMATS: [&str; 6] = [
    "trimtab.refusal.find/1",
    "trimtab.eigenshift/1",
    "trimtab.patch/1",
    "trimtab.prograd/1",
    "trimtab.refusal.ablate/1",
    "trimtab.unlearn/1",
];

/// Where a folder is to be written.
#[derive(Debug, Clone)]
pub struct Destination {
    path: PathBuf,
    force: bool,
    inputs: Vec<PathBuf>,
}

impl Destination {
    /// A folder that must not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), force: false, inputs: Vec::new() }
    }

    /// Allows replacing a folder that trimtab wrote, or an empty one.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Adds files that the run reads. A folder that holds one is never replaced, and none is copied into the output.
    /// The inputs that a report lists count too, from when it is written.
    #[must_use]
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks that a run which makes the folder from `source` and reads `inputs` may write it. Call it before a long
    /// run; writing checks again.
    ///
    /// # Errors
    /// The path may not be replaced, or cannot be written.
    pub fn check(&self, source: &Path, inputs: &[InputFile]) -> Result<(), Error> {
        let path = self.path.clone();
        let target = resolve(&path).map_err(Error::write(&path))?;
        if fs::canonicalize(source).is_ok_and(|source| source.starts_with(&target) || target.starts_with(&source)) {
            return Err(Error::OutputIsSource { path });
        }
        if target.symlink_metadata().is_ok() {
            self.clone().reading(inputs.iter().map(InputFile::path)).check_replaced(&target)?;
        }
        let existing = parent(&target).ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(existing).map(drop).map_err(Error::write(&path))
    }

    fn check_replaced(&self, target: &Path) -> Result<(), Error> {
        let path = self.path.clone();
        if target.is_dir() && is_mount_point(target) {
            return Err(Error::OutputIsMountPoint { path });
        }
        if !self.force {
            return Err(Error::OutputExists { path });
        }
        if let Some(input) = self.inputs.iter().find(|input| input.exists() && holds(target, input)) {
            return Err(Error::OutputIsInput { path, input: input.clone() });
        }
        let Ok(entries) = fs::read_dir(target) else { return Err(Error::OutputNotOurs { path }) };
        let entries: Vec<_> = entries.flatten().collect();
        let names: Vec<_> = entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        if !is_ours(target, &names) {
            return Err(Error::OutputNotOurs { path });
        }
        let is_foreign_folder = |(entry, name): &(&fs::DirEntry, &String)| {
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && *name != TEMPLATES_FOLDER
                && !name.starts_with(staging::PREFIX)
        };
        match entries.iter().zip(&names).find(is_foreign_folder) {
            Some((_, name)) => Err(Error::OutputHoldsFolder { path, name: name.clone() }),
            None => Ok(()),
        }
    }

    #[cfg_attr(not(feature = "burn"), allow(dead_code))]
    pub(crate) fn is_input(&self, path: &Path) -> bool {
        self.inputs.iter().any(|input| is_same_path(input, path))
    }
}

fn read_report(folder: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(folder.join(REPORT_FILE)).ok()?).ok()
}

/// Whether a report is the one that came with its folder, and not one that someone saved there from standard output.
fn is_of_a_write(report: &Value) -> bool {
    let is_of_a_folder = report["format"].as_str().is_some_and(|format| FOLDER_FORMATS.contains(&format));
    let wrote = |status: &str| ["written", "edited", "found", "unlearned"].contains(&status);
    report["redacted"] == true || (is_of_a_folder && report["status"].as_str().is_none_or(wrote))
}

/// The report of the run that wrote a folder, if trimtab did.
#[cfg(feature = "burn")]
pub(crate) fn report_of(folder: &Path) -> Option<Value> {
    read_report(folder).filter(is_of_a_write)
}

/// Whether a folder with these entries is empty, or was written by trimtab.
fn is_ours(folder: &Path, names: &[String]) -> bool {
    let Some(report) = read_report(folder) else { return names.is_empty() };
    let has_weights = names.len() == 1 || names.iter().any(|name| name.ends_with(".safetensors"));
    has_weights && is_of_a_write(&report)
}
