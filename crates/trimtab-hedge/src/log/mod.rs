//! Logs of scored candidates, grouped by the prompt that they answer.

mod pools;
mod records;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;

use trimtab_core::Error;
use trimtab_core::data::{DataFile, Form, MAX_NUMBER, Numbers, Request};
use trimtab_core::progress::Progress;
use trimtab_core::report::InputFile;

pub use pools::MAX_CANDIDATES;
pub(crate) use pools::{Names, Pool};

/// The largest magnitude of a score.
pub const MAX_SCORE: f64 = MAX_NUMBER;
/// The longest line or record of a log, in bytes. One line may hold all of a prompt's answers.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// Opens a log, or a stored report or statistics.
pub(crate) fn open(path: &Path) -> Result<DataFile, Error> {
    DataFile::open(path, MAX_RECORD_BYTES)
}

/// A whole log.
#[derive(Debug, Clone)]
pub(crate) struct Log {
    /// The prompts that have a candidate with a proxy, in order of first appearance; at least one.
    pub(crate) pools: Vec<Pool>,
    /// The candidates that were left out because a score is empty, absent or null.
    pub(crate) rows_skipped: usize,
    /// `FILE:LINE` of the first of those.
    pub(crate) first_skipped: Option<String>,
    pub(crate) input: InputFile,
}

impl Log {
    pub(crate) fn read(file: DataFile, names: Names, progress: &mut dyn Progress) -> Result<Self, Error> {
        let request = names.needed().fold(Request::new(), |request, name| request.needs([name]));
        let request = if names.keeps_rows { request.takes_all() } else { request.takes(names.texts.iter().copied()) };
        let mut rows = file.rows(&request)?;
        let mut pools = pools::Pools::new(names);
        match rows.form() {
            Form::Table { .. } => table::read(&mut rows, names, &mut pools, progress)?,
            _ => records::read(&mut rows, names, &mut pools, progress)?,
        }
        // Spreadsheets separate cells with semicolons where the comma is their decimal mark.
        if rows.form() != (Form::Table { delimiter: b';' }) {
            Numbers::check_marks(&pools.numbers, rows.path())?;
        }
        let input = rows.input();
        let rows_skipped = pools.skipped;
        let first_skipped = pools.first_skipped.map(|line| format!("{}:{line}", input.name));
        let pools = pools.finish(names).map_err(|cause| Error::file(rows.path(), cause))?;
        Ok(Self { pools, rows_skipped, first_skipped, input })
    }
}
