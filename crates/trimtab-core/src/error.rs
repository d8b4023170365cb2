use std::io;
use std::path::{Path, PathBuf};

use crate::progress::Cancelled;

/// Why reading, computing or writing failed.
///
/// In every trimtab crate, a message names a field of a config as ``the setting `name` ``. The command shows the flag in
/// its place.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    /// A fault of a file as a whole.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// A fault in one record. `line` is the physical line, from 1, on which the record starts.
    #[error("{}:{line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: String },
    #[error("{}: tensor `{name}` is missing", path.display())]
    MissingTensor { path: PathBuf, name: String },
    #[error("{}: tensor `{name}` has shape {found:?}, but the model needs {expected:?}", path.display())]
    TensorShape { path: PathBuf, name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("{}: tensor `{name}` is stored as {dtype}; only F32, F16 and BF16 weights are supported", path.display())]
    TensorType { path: PathBuf, name: String, dtype: String },
    #[error("{}: tensor `{name}` holds a non-finite value (NaN or infinity) at index {index}", path.display())]
    NonFinite { path: PathBuf, name: String, index: usize },
    #[error("{}: the file changed while it was in use; run again", path.display())]
    SourceChanged { path: PathBuf },
    #[error("no file has the column {name:?} that the setting `{setting}` names: {columns}")]
    UnknownColumn { setting: &'static str, name: String, columns: String },
    #[error("{} already exists; choose another folder, or use the setting `force` to replace one that trimtab wrote", path.display())]
    OutputExists { path: PathBuf },
    #[error("{} was not written by trimtab, so it is not replaced even with the setting `force`", path.display())]
    OutputNotOurs { path: PathBuf },
    #[error("{} holds the folder `{name}`, which no edit writes, so it is not replaced; move that out first", path.display())]
    OutputHoldsFolder { path: PathBuf, name: String },
    #[error("writing {} would overwrite {}, which this run reads; choose another name", path.display(), input.display())]
    OutputIsInput { path: PathBuf, input: PathBuf },
    #[error("{} is a mount point, which cannot be replaced; name a new folder inside it", path.display())]
    OutputIsMountPoint { path: PathBuf },
    #[error("cannot write {}: it is a folder, a link, a pipe or a device, and no plain file", path.display())]
    OutputNotPlain { path: PathBuf },
    #[error(
        "{} exists and is not {expected}, and this would overwrite it; choose another name{}",
        path.display(),
        if *can_force { ", or use the setting `force`" } else { "" }
    )]
    OutputHoldsWork { path: PathBuf, expected: &'static str, can_force: bool },
    #[error("{} is the source checkpoint, holds it or lies inside it; the source is never modified", path.display())]
    OutputIsSource { path: PathBuf },
    #[error("device `{name}` is not available: {cause}")]
    Device { name: &'static str, cause: String },
    /// Sizes are in bytes. `available` is `None` if it is a limit on the process that forbids them.
    #[error("not enough memory: {what} needs at least {}, but {}", gigabytes(*needed), room(*available))]
    Memory { what: String, needed: u64, available: Option<u64> },
    /// Sizes are in bytes, and `needed` counts what the process holds already.
    #[error(
        "not enough memory: {what} needs at least {} MB, but the setting `max_memory` is {} MB",
        needed.div_ceil(1_000_000), limit / 1_000_000
    )]
    OverMaxMemory { what: String, needed: u64, limit: u64 },
    #[error("{}: tensor `{name}` holds {value}, which f16 cannot; choose another for the setting `precision`", path.display())]
    BeyondF16 { path: PathBuf, name: String, value: f32 },
    /// A GPU reports a fault, which is mostly a lack of memory, only when a result is read.
    #[error(
        "the device failed, and may be out of memory; lower the setting `max_memory`, or use the setting `device` to \
         choose the cpu. It said: {cause}"
    )]
    DeviceFailed { cause: String },
    #[error("{0} failed: the matrix is not finite or is too badly conditioned")]
    Decomposition(&'static str),
    #[error("cannot merge the shards: {0}")]
    Shards(String),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.2} GB", bytes as f64 / 1e9)
}

fn room(available: Option<u64>) -> String {
    available.map_or("this process is limited to less".into(), |bytes| format!("{} is available", gigabytes(bytes)))
}

impl Error {
    pub(crate) fn read(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Read { path: path.into(), source }
    }

    pub(crate) fn write(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Write { path: path.into(), source }
    }

    /// A fault of a GPU. Its own message may go on for pages, of which the start is kept.
    pub fn device_failed(message: &str) -> Self {
        Self::DeviceFailed { cause: message.split_whitespace().take(60).collect::<Vec<_>>().join(" ") }
    }

    /// A fault of the file at `path` as a whole.
    pub fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    /// A fault at one line of the file at `path`.
    pub fn line(path: &Path, line: usize, cause: impl ToString) -> Self {
        Self::Line { path: path.into(), line, cause: cause.to_string() }
    }

    /// A syntax error in the JSON file at `path`.
    pub fn json(path: &Path, error: &serde_json::Error) -> Self {
        Self::line(
            path,
            error.line().max(1),
            format!("invalid JSON at column {}: {}", error.column(), json_message(error)),
        )
    }
}

/// A JSON error without its position, which counts from the start of the parsed text and not of the file.
pub(crate) fn json_message(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.strip_suffix(&format!(" at line {} column {}", error.line(), error.column())).unwrap_or(&message).into()
}
