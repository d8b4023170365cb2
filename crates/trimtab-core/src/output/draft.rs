//! Filling a folder out of sight, and putting it in place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::access::Access;
use super::folder::{Destination, REPORT_FILE};
use super::paths::{parent, resolve};
use super::staging::{Staging, sync_folder};
use crate::Error;
use crate::report::{InputFile, Report};

impl Destination {
    /// Writes a folder of named files and the whole report, all or nothing. `source` is as in
    /// [`check`](Self::check). Checkpoints are written through a `Patch`.
    ///
    /// # Errors
    /// The destination may not be replaced, or a read or a write fails. Nothing is left behind.
    pub fn write(&self, source: &Path, files: &[(&str, &[u8])], report: &impl Report) -> Result<(), Error> {
        let base = report.header().provenance.base.as_ref().map(|base| Path::new(&base.model));
        let mut draft = Draft::new(self, &[source].into_iter().chain(base).collect::<Vec<_>>())?;
        draft.add_inputs(&report.header().provenance.inputs);
        files.iter().try_for_each(|(name, bytes)| draft.write_bytes(name, bytes))?;
        draft.write_json(REPORT_FILE, report)?;
        draft.sync()?;
        draft.commit()
    }
}

/// A folder that is being filled. Dropping it removes it.
#[derive(Debug)]
pub(crate) struct Draft {
    staging: Staging,
    pub(crate) destination: Destination,
    /// The checkpoints that it is made from.
    sources: Vec<PathBuf>,
    target: PathBuf,
    access: Access,
    /// Each file goes to the disk in the background, while the caller measures it.
    syncs: Vec<(PathBuf, JoinHandle<io::Result<()>>)>,
}

impl Draft {
    pub(crate) fn new(destination: &Destination, sources: &[&Path]) -> Result<Self, Error> {
        sources.iter().try_for_each(|source| destination.check(source, &[]))?;
        let access = sources.iter().map(|source| Access::of_source(source)).fold(Access::USUAL, Access::and);
        let create = || {
            let target = resolve(destination.path())?;
            fs::create_dir_all(parent(&target))?;
            let staging = Staging::beside(&target)?;
            access.create_folder(&staging.new_path())?;
            Ok((target, staging))
        };
        let (target, staging) = create().map_err(Error::write(destination.path()))?;
        Ok(Self {
            staging,
            destination: destination.clone(),
            sources: sources.iter().map(PathBuf::from).collect(),
            target,
            access,
            syncs: Vec::new(),
        })
    }

    pub(crate) fn add_inputs(&mut self, inputs: &[InputFile]) {
        self.destination = self.destination.clone().reading(inputs.iter().map(InputFile::path));
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.staging.new_path()
    }

    /// The name that a file will have after the commit, for messages.
    pub(crate) fn shown(&self, name: &str) -> PathBuf {
        self.destination.path().join(name)
    }

    /// Creates and fills one file. It is no more open than the source's weights, or its file of the same name.
    pub(crate) fn write(&mut self, name: &str, fill: impl FnOnce(&mut File) -> Result<(), Error>) -> Result<(), Error> {
        let path = self.path().join(name);
        let shown = self.shown(name);
        if !parent(&path).exists() {
            self.access.create_folder(parent(&path)).map_err(Error::write(&shown))?;
        }
        let access = self.sources.iter().fold(self.access, |access, source| access.within(&source.join(name)));
        let mut file = access.create_file(&path).map_err(Error::write(&shown))?;
        fill(&mut file)?;
        let sync = thread::Builder::new().spawn(move || file.sync_all()).map_err(Error::write(&shown))?;
        self.syncs.push((shown, sync));
        Ok(())
    }

    pub(crate) fn write_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let shown = self.shown(name);
        self.write(name, |file| file.write_all(bytes).map_err(Error::write(&shown)))
    }

    pub(crate) fn write_json(&mut self, name: &str, value: &impl serde::Serialize) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(value).map_err(|error| Error::file(&self.shown(name), error))?;
        self.write_bytes(name, (text + "\n").as_bytes())
    }

    /// Waits until every file is on the disk.
    pub(crate) fn sync(&mut self) -> Result<(), Error> {
        for (shown, sync) in self.syncs.drain(..) {
            sync.join().expect("syncing does not panic").map_err(Error::write(&shown))?;
        }
        Ok(())
    }

    /// Moves the synced folder to its destination. Of two writers that find it free, one is refused.
    pub(crate) fn commit(self) -> Result<(), Error> {
        let failed = Error::write(self.destination.path());
        sync_folder(&self.path());
        if !self.staging.create(&self.target).map_err(&failed)? {
            self.sources.iter().try_for_each(|source| self.destination.check(source, &[]))?;
            self.access.inherit(&self.target, &self.path()).map_err(&failed)?;
            self.staging.replace(&self.target).map_err(&failed)?;
        }
        Ok(())
    }
}
