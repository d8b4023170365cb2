//! Writing to the cache, in `huggingface_hub`'s layout and under its locks.
//!
//! A file's bytes are in `blobs/ETAG`, `snapshots/COMMIT/NAME` links to them, and `refs/REVISION` holds a commit. Each
//! appears in one step and is left alone while it is right, so readers need no lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use trimtab_core::progress::{Progress, Step};

use super::blob::{Blob, hexadecimal};
use super::client::{Client, Metadata};
use super::fault::{Fault, TICK};
use crate::Error;
use crate::source::repository::Repository;

pub(super) fn unwritable(path: &Path) -> impl Fn(io::Error) -> Fault {
    move |source| Fault::Local(trimtab_core::Error::Write { path: path.into(), source }.into())
}

fn create_parent(path: &Path) -> Result<(), Fault> {
    fs::create_dir_all(path.parent().expect("a file of the cache")).map_err(unwritable(path))
}

/// Whether a word from the hub can name a file without reaching outside its folder.
pub(super) fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=128).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(is_plain)
}

impl Repository {
    pub(super) fn blob(&self, commit: &str, name: &str, metadata: Metadata) -> Blob {
        let by_place = || hexadecimal(Sha256::new_with_prefix(format!("{commit}/{name}")));
        let file = metadata.etag.clone().filter(|etag| is_plain_name(etag)).unwrap_or_else(by_place);
        Blob { name: name.into(), commit: commit.into(), metadata, path: self.folder().join("blobs").join(file) }
    }

    /// Fails unless the disk has room for all of `blobs`.
    pub(super) fn require_room(&self, blobs: &[Blob]) -> Result<(), Error> {
        let needed = blobs.iter().map(Blob::bytes_left).fold(0, u64::saturating_add);
        match self.folder().ancestors().find_map(|folder| fs4::available_space(folder).ok()) {
            Some(available) if available < needed => {
                Err(Error::DiskFull { model: self.name(), cache: self.cache.clone(), needed, available })
            }
            _ => Ok(()),
        }
    }

    /// Puts a file into its snapshot, and downloads it unless another commit or another run has.
    pub(super) fn add(&self, blob: &Blob, client: &Client, progress: &mut dyn Progress) -> Result<(), Fault> {
        let file = blob.path.file_name().expect("a blob has a name");
        let _lock = self.lock(file.as_ref(), &format!("Waiting for another run's {}", blob.name), progress)?;
        let place = self.snapshot(&blob.commit).join(&blob.name);
        if place.exists() {
            return Ok(());
        }
        if !blob.is_cached() {
            create_parent(&blob.path)?;
            blob.download(client, progress)?;
        }
        create_parent(&place)?;
        let mut relative: PathBuf = blob.name.split('/').map(|_| "..").collect();
        relative.extend([Path::new("../blobs"), file.as_ref()]);
        // What is there can only be a link to a blob that is gone.
        let _ = fs::remove_file(&place);
        // As in Python, a file system without links keeps the file itself in the snapshot.
        symlink(&relative, &place).or_else(|_| fs::rename(&blob.path, &place)).map_err(unwritable(&place))?;
        // Python would believe a record of the file's absence over the file.
        let _ = fs::remove_file(self.folder().join(".no_exist").join(&blob.commit).join(&blob.name));
        Ok(())
    }

    /// Records that the revision stands for `commit`. A cache that this user may only read is left as it is.
    pub(super) fn point_at(&self, commit: &str, progress: &mut dyn Progress) -> Result<(), Fault> {
        let reference = self.reference();
        if self.revision == commit || fs::read_to_string(&reference).is_ok_and(|old| old == commit) {
            return Ok(());
        }
        let mut write = || {
            let _lock = self.lock("refs".as_ref(), "Waiting for another run", progress)?;
            let draft = self.folder().join("blobs/ref.incomplete");
            [&draft, &reference].into_iter().try_for_each(|path| create_parent(path))?;
            fs::write(&draft, commit).and_then(|()| fs::rename(&draft, &reference)).map_err(unwritable(&reference))
        };
        match write() {
            Err(Fault::Local(Error::Core(trimtab_core::Error::Write { source, .. })))
                if matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) =>
            {
                Ok(())
            }
            result => result,
        }
    }

    /// Waits for a lock, which lasts until the file is dropped or the process ends.
    fn lock(&self, name: &Path, stage: &str, progress: &mut dyn Progress) -> Result<File, Fault> {
        let path = self.cache.join(".locks").join(self.folder_name()).join(name).with_added_extension("lock");
        create_parent(&path)?;
        // In a cache that several users share, the lock may be another's, and reading it is enough.
        let file = File::options().append(true).create(true).open(&path);
        let file = file.or_else(|error| File::open(&path).map_err(|_| error)).map_err(unwritable(&path))?;
        // Some network file systems have no locks. There, two runs may both fetch a file, and each checks it.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            progress.update(Step::new(stage, 0, 1))?;
            std::thread::sleep(TICK);
        }
        Ok(file)
    }
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(windows)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_file(target, link)
}
