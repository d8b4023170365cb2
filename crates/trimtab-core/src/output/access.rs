//! Who may read an output. Only Unix has modes; elsewhere an output gets the defaults of its folder.

use std::fs::{self, DirBuilder, File};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// The most open modes that an output may have. Its owner is never shut out, and the umask applies as well.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(super) struct Access {
    folder: u32,
    file: u32,
}

const OWNER: u32 = 0o700;

impl Access {
    pub(super) const USUAL: Self = Self { folder: 0o777, file: 0o777 };

    /// The limits for what is made from a checkpoint's folder, or from a bare weights file.
    pub(super) fn of_source(source: &Path) -> Self {
        let Ok(entries) = fs::read_dir(source) else {
            let file = mode(source);
            // Those who may read the file may enter the folder.
            return Self { folder: file | (file & 0o444) >> 2, file };
        };
        let paths = entries.flatten().map(|entry| entry.path());
        let weights = paths.filter(|path| path.extension().is_some_and(|end| end == "safetensors"));
        weights.fold(Self { folder: mode(source), ..Self::USUAL }, |access, path| access.within(&path))
    }

    /// What both limits allow.
    pub(super) fn and(self, other: Self) -> Self {
        Self { folder: self.folder & other.folder, file: self.file & other.file }
    }

    /// These limits, and no more than the mode of `file`.
    pub(super) fn within(self, file: &Path) -> Self {
        Self { file: self.file & mode(file), ..self }
    }

    pub(super) fn create_file(self, path: &Path) -> io::Result<File> {
        let mut options = File::options();
        #[cfg(unix)]
        options.mode((self.file | OWNER) & 0o666);
        options.write(true).create_new(true).open(path)
    }

    pub(super) fn create_folder(self, path: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        builder.mode(self.folder | OWNER);
        builder.recursive(false).create(path)
    }

    /// Gives `new` the group and the mode of `old`, which it is about to replace, within these limits.
    #[cfg(unix)]
    pub(super) fn inherit(self, old: &Path, new: &Path) -> io::Result<()> {
        const SPECIAL_BITS: u32 = 0o7000;
        let old = fs::metadata(old)?;
        // Only a member of a group can hand a file to it.
        let _ = std::os::unix::fs::chown(new, None, Some(old.gid()));
        let mode = old.mode() & (SPECIAL_BITS | OWNER | if old.is_dir() { self.folder } else { self.file });
        // Some file systems, such as FAT, have one mode for everything and refuse any change.
        if fs::metadata(new)?.mode() & 0o7777 == mode {
            return Ok(());
        }
        fs::set_permissions(new, fs::Permissions::from_mode(mode))
    }

    #[cfg(not(unix))]
    pub(super) fn inherit(self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(unix)]
fn mode(path: &Path) -> u32 {
    fs::metadata(path).map_or(0o777, |metadata| metadata.mode() & 0o777)
}

#[cfg(not(unix))]
fn mode(_: &Path) -> u32 {
    0o777
}
