//! Every file and folder that trimtab writes goes through this module.
//!
//! - An output appears whole or not at all, even if the process is killed or another one writes the same path. A
//!   [`Journal`] does so a line at a time.
//! - It never replaces an input of its run, and replaces other work only if that is of its own kind or is forced.
//! - It is no more open to other users than what it replaces, and a checkpoint no more than its source.
//!
//! ```
//! use trimtab_core::output::OutputFile;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("grades.txt");
//! OutputFile::new(&path).write(b"A")?;
//! assert!(OutputFile::new(&path).write(b"B").is_err());
//! OutputFile::new(&path).force(true).write(b"B")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod draft;
mod file;
mod folder;
mod journal;
mod paths;
mod staging;

#[cfg(feature = "burn")]
pub(crate) use draft::Draft;
pub use file::{OutputFile, write_file};
#[cfg(feature = "burn")]
pub(crate) use folder::TEMPLATES_FOLDER;
#[cfg(feature = "burn")]
pub(crate) use folder::report_of;
pub use folder::{Destination, REPORT_FILE};
pub use journal::Journal;
pub use paths::is_same_path;
