//! Writing one file.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use super::access::Access;
use super::paths::{is_same_path, parent};
use super::staging::Staging;
use crate::Error;

/// Where one file is to be written. By default it replaces only an empty file.
#[derive(Debug, Clone)]
#[must_use]
pub struct OutputFile {
    path: PathBuf,
    own_kind: Option<Kind>,
    /// `None` if the caller offers no such choice.
    force: Option<bool>,
    inputs: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy)]
struct Kind {
    name: &'static str,
    recognises: fn(BufReader<File>) -> bool,
}

impl OutputFile {
    /// A file that must be absent or empty.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), own_kind: None, force: None, inputs: Vec::new() }
    }

    /// Allows replacing an earlier output of the same kind, going by its contents. `name` is that kind in a message,
    /// such as "a control vector".
    pub fn replacing(self, name: &'static str, recognises: fn(BufReader<File>) -> bool) -> Self {
        Self { own_kind: Some(Kind { name, recognises }), ..self }
    }

    /// Allows replacing any plain file that is no input.
    pub fn force(self, force: bool) -> Self {
        Self { force: Some(force), ..self }
    }

    /// Adds files that the run reads, which are never replaced.
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks that the file may be written. Call it before a long run; writing checks again.
    ///
    /// # Errors
    /// The path may not be replaced, or cannot be written.
    pub fn check(&self) -> Result<(), Error> {
        self.check_replaced()?;
        tempfile::tempfile_in(parent(&self.path)).map(drop).map_err(Error::write(&self.path))
    }

    fn check_replaced(&self) -> Result<(), Error> {
        let path = self.path.clone();
        if let Some(input) = self.inputs.iter().find(|input| is_same_path(input, &path)) {
            return Err(Error::OutputIsInput { path, input: input.clone() });
        }
        let Ok(old) = path.symlink_metadata() else { return Ok(()) };
        if !old.is_file() {
            return Err(Error::OutputNotPlain { path });
        }
        let is_own = |kind: Kind| File::open(&path).is_ok_and(|file| (kind.recognises)(BufReader::new(file)));
        if old.len() == 0 || self.force == Some(true) || self.own_kind.is_some_and(is_own) {
            return Ok(());
        }
        let expected = self.own_kind.map_or("empty", |kind| kind.name);
        Err(Error::OutputHoldsWork { path, expected, can_force: self.force.is_some() })
    }

    /// Writes the file in one step. One that it replaces passes on its mode.
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
    pub fn write(&self, contents: &[u8]) -> Result<(), Error> {
        self.check_replaced()?;
        let failed = Error::write(&self.path);
        let staging = Staging::beside(&self.path).map_err(&failed)?;
        let fill = || {
            let mut file = Access::USUAL.within(&self.path).create_file(&staging.new_path())?;
            file.write_all(contents)?;
            file.sync_all()
        };
        fill().map_err(&failed)?;
        if !staging.create(&self.path).map_err(&failed)? {
            self.check_replaced()?;
            Access::USUAL.inherit(&self.path, &staging.new_path()).map_err(&failed)?;
            staging.replace(&self.path).map_err(&failed)?;
        }
        Ok(())
    }
}

/// Writes a file in one step, in the place of any plain file. It is for paths that a program chose itself.
///
/// # Errors
/// The path may not be replaced, or the write fails.
pub fn write_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    OutputFile::new(path).force(true).write(contents)
}
