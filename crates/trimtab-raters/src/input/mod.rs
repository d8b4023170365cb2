//! Ratings, the raters' profiles, and a judge's scores.

mod layout;
mod profiles;
mod ratings;
mod scores;

use std::collections::HashMap;
use std::path::Path;

use trimtab_core::data::{Cell, DataFile, MAX_RECORD_BYTES, Request, Row, tidy};
use trimtab_core::progress::Progress;
use trimtab_core::report::InputFile;

use crate::Error;

pub use layout::Layout;
pub use profiles::Profiles;
pub(crate) use ratings::Rating;
pub use ratings::Ratings;
pub use scores::Scores;

/// Texts, numbered in the order of first appearance.
#[derive(Debug, Clone, Default)]
pub(crate) struct Names {
    pub(crate) all: Vec<String>,
    places: HashMap<String, usize>,
}

impl Names {
    pub(crate) fn add(&mut self, name: &str) -> usize {
        self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.into(), self.all.len());
            self.all.push(name.into());
            self.all.len() - 1
        })
    }
}

/// Hands `take` each row of a file. Its error is a cause.
fn each_row(
    path: &Path,
    request: &Request,
    progress: &mut dyn Progress,
    take: impl FnMut(&Row) -> Result<(), String>,
) -> Result<InputFile, Error> {
    Ok(DataFile::open(path, MAX_RECORD_BYTES)?.rows(request)?.for_each(progress, take)?)
}

/// A cell as trimmed text, unless it is empty.
fn text_of(cell: &Cell) -> Option<String> {
    Some(tidy(&cell.to_text())).filter(|text| !text.is_empty())
}

fn id_in(row: &Row, column: &str) -> Result<String, String> {
    text_of(&row.required(column)?).ok_or_else(|| format!("`{column}` is empty"))
}
