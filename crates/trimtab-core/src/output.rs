//! Writing files and folders so that a failure or a kill leaves nothing half written.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use crate::Error;

/// The report in every folder that trimtab writes. It also marks the folder as one that may be replaced.
pub const REPORT_FILE: &str = "trimtab-report.json";

/// Replaces the file at `path` with `contents` in one step.
#[doc(hidden)]
pub fn write_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let write = || {
        let mut builder = tempfile::Builder::new();
        // Temporary files are private by default; this one is to get the user's usual permissions.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(parent(path))?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::write(path))
}

/// Checks, before a long run, that [`write_file`] will be able to write `path`.
#[doc(hidden)]
pub fn check_file(path: &Path) -> Result<(), Error> {
    let probe =
        if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { tempfile::tempfile_in(parent(path)) };
    probe.map(drop).map_err(Error::write(path))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where a folder is to be written.
#[derive(Debug, Clone)]
pub struct Destination {
    path: PathBuf,
    force: bool,
}

impl Destination {
    /// A folder that must not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), force: false }
    }

    /// Allows replacing a folder that trimtab wrote, or an empty one.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks that the folder may be written. Call it before a long run; writing checks again.
    pub fn check(&self, source: &Path) -> Result<(), Error> {
        let path = self.path.clone();
        let target = resolve(&path).map_err(Error::write(&path))?;
        if fs::canonicalize(source).is_ok_and(|source| source.starts_with(&target) || target.starts_with(&source)) {
            return Err(Error::OutputIsSource { path });
        }
        if target.symlink_metadata().is_ok() {
            if !self.force {
                return Err(Error::OutputExists { path });
            }
            if !is_replaceable(&target) {
                return Err(Error::OutputNotOurs { path });
            }
        }
        let existing = parent(&target).ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(existing).map(drop).map_err(Error::write(&path))
    }

    /// Writes a folder of named files and a report, all or nothing. `source` is as in [`check`](Self::check).
    pub fn write(&self, source: &Path, files: &[(&str, &[u8])], report: &impl serde::Serialize) -> Result<(), Error> {
        let draft = Draft::new(self, source)?;
        files.iter().try_for_each(|(name, bytes)| draft.write_bytes(name, bytes))?;
        draft.write_json(REPORT_FILE, report)?;
        draft.sync()?;
        draft.commit()
    }
}

/// The absolute form of a path that need not exist, with links followed as far as it does.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.file_name()) {
        (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => Ok(resolve(parent(path))?.join(name)),
        (resolved, _) => resolved,
    }
}

fn is_replaceable(folder: &Path) -> bool {
    let report = fs::read(folder.join(REPORT_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let ours = |report: serde_json::Value| report["format"].as_str().is_some_and(|f| f.starts_with("trimtab."));
    report.is_some_and(ours) || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// A hidden sibling of a destination that is filled and then renamed. Dropping it removes it.
#[derive(Debug)]
pub(crate) struct Draft {
    // Declared first, because Windows cannot remove a folder with an open file in it.
    lock: File,
    folder: tempfile::TempDir,
    destination: Destination,
    source: PathBuf,
    target: PathBuf,
    /// Each file goes to the disk in the background, while the caller measures it.
    syncs: RefCell<Vec<(PathBuf, JoinHandle<io::Result<()>>)>>,
}

/// Locked while its draft is in use, which tells a running writer from a killed one.
const LOCK_FILE: &str = ".lock";
const DRAFT_PREFIX: &str = ".trimtab-partial-";

impl Draft {
    pub(crate) fn new(destination: &Destination, source: &Path) -> Result<Self, Error> {
        destination.check(source)?;
        let create = || {
            let target = resolve(&destination.path)?;
            fs::create_dir_all(parent(&target))?;
            remove_abandoned_drafts(parent(&target));
            let folder = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(parent(&target))?;
            let mut lock = File::create(folder.path().join(LOCK_FILE))?;
            // Only a lock file with content counts, so a draft is safe before this point, and for good on a
            // file system without locks.
            if lock.try_lock().is_ok() {
                lock.write_all(b"\n")?;
            }
            Ok(Self {
                lock,
                folder,
                destination: destination.clone(),
                source: source.into(),
                target,
                syncs: RefCell::default(),
            })
        };
        create().map_err(Error::write(&destination.path))
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The name that a file will have after the commit, for messages.
    pub(crate) fn shown(&self, name: &str) -> PathBuf {
        self.destination.path.join(name)
    }

    /// Creates and fills one file.
    pub(crate) fn write(&self, name: &str, fill: impl FnOnce(&mut File) -> Result<(), Error>) -> Result<(), Error> {
        let (path, shown) = (self.path().join(name), self.shown(name));
        fs::create_dir_all(parent(&path)).map_err(Error::write(&shown))?;
        let mut file = File::create(path).map_err(Error::write(&shown))?;
        fill(&mut file)?;
        let sync = thread::Builder::new().spawn(move || file.sync_all()).map_err(Error::write(&shown))?;
        self.syncs.borrow_mut().push((shown, sync));
        Ok(())
    }

    pub(crate) fn write_bytes(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        self.write(name, |file| file.write_all(bytes).map_err(Error::write(&self.shown(name))))
    }

    pub(crate) fn write_json(&self, name: &str, value: &impl serde::Serialize) -> Result<(), Error> {
        self.write(name, |file| {
            let text = serde_json::to_string_pretty(value).map_err(io::Error::other);
            text.and_then(|text| writeln!(file, "{text}")).map_err(Error::write(&self.shown(name)))
        })
    }

    /// Waits until every file is on the disk.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.syncs
            .take()
            .into_iter()
            .try_for_each(|(shown, sync)| sync.join().expect("syncing does not panic").map_err(Error::write(&shown)))
    }

    /// Moves the synced folder to its destination.
    pub(crate) fn commit(self) -> Result<(), Error> {
        self.destination.check(&self.source)?;
        let Self { lock, folder, destination, target, .. } = self;
        let swap = || {
            fs::remove_file(folder.path().join(LOCK_FILE))?;
            drop(lock);
            sync_folder(folder.path());
            // A folder cannot be renamed over a full one, so the old one steps aside until the new one is in place.
            let aside = tempfile::Builder::new().prefix(".trimtab-replaced-").tempdir_in(parent(&target))?;
            let old = aside.path().join("old");
            let replacing = target.exists();
            if replacing {
                fs::rename(&target, &old)?;
            }
            if let Err(error) = fs::rename(folder.path(), &target) {
                if replacing && fs::rename(&old, &target).is_err() {
                    let _ = aside.keep();
                }
                return Err(error);
            }
            let _ = folder.keep();
            sync_folder(parent(&target));
            Ok(())
        };
        swap().map_err(Error::write(&destination.path))
    }
}

/// Best effort: not every platform can sync a folder.
fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Frees the space of drafts whose writer was killed. Best effort.
fn remove_abandoned_drafts(folder: &Path) {
    let abandoned = |draft: &Path| {
        let lock = File::options().write(true).open(draft.join(LOCK_FILE));
        lock.is_ok_and(|lock| lock.metadata().is_ok_and(|lock| lock.len() > 0) && lock.try_lock().is_ok())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) && abandoned(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_draft_removes_abandoned_drafts_and_spares_live_ones() {
        let (root, source) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let draft = |name: &str| Draft::new(&Destination::new(root.path().join(name)), source.path()).unwrap();
        let live = draft("a");
        let Draft { lock, folder, .. } = draft("b");
        let killed = folder.keep();
        drop(lock);
        let _next = draft("c");
        assert!(live.path().exists());
        assert!(!killed.exists());
    }
}
