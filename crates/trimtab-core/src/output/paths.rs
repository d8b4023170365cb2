//! Comparing paths that may be spelled differently, pass through links, or not exist yet.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The absolute form of a path that need not exist, with links followed as far as it does.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.file_name()) {
        (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => Ok(resolve(parent(path))?.join(name)),
        (resolved, _) => resolved,
    }
}

/// Whether two paths lead to one place. Neither needs to exist.
pub fn is_same_path(a: &Path, b: &Path) -> bool {
    resolve(a).is_ok_and(|a| resolve(b).is_ok_and(|b| a == b))
}

/// Whether a resolved folder holds a file, or the link through which it is read.
pub(super) fn holds(folder: &Path, file: &Path) -> bool {
    [file, parent(file)].into_iter().any(|path| fs::canonicalize(path).is_ok_and(|path| path.starts_with(folder)))
}

/// Whether a file system is mounted on a resolved folder, which then cannot be renamed.
pub(super) fn is_mount_point(folder: &Path) -> bool {
    // Only this sees a bind mount, as containers have them.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        let status = statx(CWD, folder, AtFlags::empty(), StatxFlags::empty());
        if status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return true;
        }
    }
    #[cfg(unix)]
    {
        let device = |path| fs::metadata(path).ok().map(|metadata| std::os::unix::fs::MetadataExt::dev(&metadata));
        device(folder) != device(parent(folder))
    }
    #[cfg(not(unix))]
    folder.parent().is_none()
}
