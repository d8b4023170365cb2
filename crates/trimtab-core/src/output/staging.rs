//! The hidden folder in which an output is made, and the one rename that puts it in place.
//!
//! ```text
//! .trimtab-partial-XXXXXX/
//!     .lock       locked while its writer lives, and removed last
//!     new         the output; after an exchange, what it replaced
//!     old/NAME    what it replaces, only where the file system cannot exchange
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::paths::parent;

pub(super) const PREFIX: &str = ".trimtab-partial-";
const LOCK: &str = ".lock";
const NEW: &str = "new";
const OLD: &str = "old";

/// Dropping this removes the hidden folder with all that is still in it.
#[derive(Debug)]
pub(super) struct Staging {
    folder: PathBuf,
    lock: Option<File>,
}

impl Staging {
    /// Makes a hidden folder beside `target`, after removing those that killed writers left there.
    pub(super) fn beside(target: &Path) -> io::Result<Self> {
        const ATTEMPTS: usize = 8;
        remove_abandoned(parent(target));
        // Until it is locked, another writer may take a fresh folder for an abandoned one and remove it.
        for _ in 0..ATTEMPTS {
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent(target))?.keep();
            let mut staging = Self { folder, lock: None };
            let lock = match File::create(staging.folder.join(LOCK)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                lock => staging.lock.insert(lock?),
            };
            // On a file system without locks nobody else can lock it either, so the folder is safe.
            if !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && staging.folder.join(LOCK).exists() {
                return Ok(staging);
            }
        }
        Err(io::Error::other("other processes keep removing the temporary folder"))
    }

    /// Where to make the output.
    pub(super) fn new_path(&self) -> PathBuf {
        self.folder.join(NEW)
    }

    /// Moves the output to `target` if nothing is there, and says whether it did.
    pub(super) fn create(&self, target: &Path) -> io::Result<bool> {
        let result = rename_with(&self.new_path(), target, Rename::NoReplace).unwrap_or_else(|| {
            if target.symlink_metadata().is_ok() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            fs::rename(self.new_path(), target)
        });
        match result {
            Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty) => Ok(false),
            result => result.map(|()| sync_folder(parent(target))).map(|()| true),
        }
    }

    /// Puts the output in the place of `target`.
    pub(super) fn replace(&self, target: &Path) -> io::Result<()> {
        let new = self.new_path();
        if new.is_dir() {
            rename_with(&new, target, Rename::Exchange).unwrap_or_else(|| self.replace_in_two_steps(target))?;
        } else {
            fs::rename(new, target)?;
        }
        sync_folder(parent(target));
        Ok(())
    }

    /// A folder cannot be renamed over a full one, so the old one steps aside first.
    fn replace_in_two_steps(&self, target: &Path) -> io::Result<()> {
        fs::create_dir(self.folder.join(OLD))?;
        fs::rename(target, self.folder.join(OLD).join(target.file_name().unwrap_or_default()))?;
        fs::rename(self.new_path(), target)
    }

    fn remove(&mut self) -> io::Result<()> {
        // If the second of the two steps never came, the old folder goes back.
        if self.new_path().exists() {
            for old in fs::read_dir(self.folder.join(OLD)).into_iter().flatten().flatten() {
                fs::rename(old.path(), parent(&self.folder).join(old.file_name()))?;
            }
        }
        for entry in fs::read_dir(&self.folder)?.flatten().filter(|entry| entry.file_name() != LOCK) {
            if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
        }
        // Windows and NFS cannot remove a folder with an open file in it.
        if self.lock.take().is_some() {
            fs::remove_file(self.folder.join(LOCK))?;
        }
        fs::remove_dir(&self.folder)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What cannot be removed keeps its lock file, so the next writer tries again.
        let _ = self.remove();
    }
}

fn remove_abandoned(beside: &Path) {
    let entries = fs::read_dir(beside).into_iter().flatten().flatten();
    let hidden = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    for folder in hidden.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()) {
        match File::options().write(true).open(folder.join(LOCK)) {
            Ok(lock) if lock.try_lock().is_ok() => drop(Staging { folder, lock: Some(lock) }),
            Ok(_) => {}
            // Without its lock file a folder is empty.
            Err(_) => drop(fs::remove_dir(folder)),
        }
    }
}

#[derive(Clone, Copy)]
enum Rename {
    NoReplace,
    Exchange,
}

/// `None` if the system or the file system has no such rename.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn rename_with(from: &Path, to: &Path, kind: Rename) -> Option<io::Result<()>> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use rustix::io::Errno;
    let flags = match kind {
        Rename::NoReplace => RenameFlags::NOREPLACE,
        Rename::Exchange => RenameFlags::EXCHANGE,
    };
    match renameat_with(CWD, from, CWD, to, flags) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => None,
        result => Some(result.map_err(io::Error::from)),
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn rename_with(_: &Path, _: &Path, _: Rename) -> Option<io::Result<()>> {
    None
}

/// Best effort: not every platform can sync a folder.
pub(super) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Leaves the folder as a killed writer would.
    fn abandon(mut staging: Staging) -> PathBuf {
        staging.lock = None;
        std::mem::ManuallyDrop::new(staging).folder.clone()
    }

    fn staged(target: &Path, contents: &str) -> Staging {
        let staging = Staging::beside(target).unwrap();
        fs::create_dir(staging.new_path()).unwrap();
        fs::write(staging.new_path().join("file"), contents).unwrap();
        staging
    }

    #[test]
    fn a_new_writer_removes_abandoned_folders_and_spares_live_ones() {
        let root = tempfile::tempdir().unwrap();
        let live = staged(&root.path().join("a"), "");
        let killed = abandon(staged(&root.path().join("b"), ""));
        let emptied = root.path().join(format!("{PREFIX}empty"));
        fs::create_dir(&emptied).unwrap();
        let _next = staged(&root.path().join("c"), "");
        assert!(live.new_path().exists() && !killed.exists() && !emptied.exists());
    }

    #[test]
    fn without_an_exchange_a_kill_between_the_two_steps_loses_nothing() {
        let root = tempfile::tempdir().unwrap();
        let target = root.path().join("out");
        let contents = || fs::read_to_string(target.join("file")).unwrap();
        assert!(staged(&target, "first").create(&target).unwrap());
        assert!(!staged(&target, "late").create(&target).unwrap());
        staged(&target, "second").replace_in_two_steps(&target).unwrap();
        assert_eq!(contents(), "second");

        let killed = staged(&target, "third");
        fs::create_dir(killed.folder.join(OLD)).unwrap();
        fs::rename(&target, killed.folder.join(OLD).join("out")).unwrap();
        abandon(killed);
        drop(Staging::beside(&root.path().join("other")).unwrap());
        assert_eq!((contents().as_str(), fs::read_dir(root.path()).unwrap().count()), ("second", 1));
    }
}
