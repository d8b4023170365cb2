use std::collections::HashMap;
use std::path::Path;

use trimtab_core::data::{Numbers, Request, excerpt};
use trimtab_core::progress::Progress;
use trimtab_core::report::InputFile;

use super::{Layout, each_row, id_in};
use crate::Error;

/// An automatic judge's score for each item.
#[derive(Debug, Clone, Default)]
pub struct Scores {
    /// With the line of each.
    pub(crate) by_item: HashMap<String, (f64, usize)>,
    pub(crate) input: Option<InputFile>,
}

impl Scores {
    /// From each item and its score.
    ///
    /// # Errors
    /// An item may have one score, which must be finite.
    pub fn from_rows(rows: impl IntoIterator<Item = (impl ToString, f64)>) -> Result<Self, Error> {
        let mut scores = Self::default();
        for (line, (item, score)) in (1..).zip(rows) {
            scores
                .add(item.to_string().trim(), score, line)
                .map_err(|cause| Error::data(format!("row {line}"), cause))?;
        }
        Ok(scores)
    }

    /// Reads a file with one item a row. An empty score is none.
    ///
    /// # Errors
    /// As for [`from_rows`](Self::from_rows).
    pub fn read(path: impl AsRef<Path>, layout: &Layout, progress: &mut dyn Progress) -> Result<Self, Error> {
        let (mut scores, mut numbers) = (Self::default(), Numbers::new(&layout.score_col));
        let request = Request::new().needs([&layout.item_col]).needs([&layout.score_col]);
        let input = each_row(path.as_ref(), &request, progress, |row| {
            let item = id_in(row, &layout.item_col)?;
            numbers
                .cell(&row.required(&layout.score_col)?, row.line)?
                .map_or(Ok(()), |score| scores.add(&item, score, row.line))
        })?;
        Numbers::check_marks([&numbers], path.as_ref())?;
        Ok(Self { input: Some(input), ..scores })
    }

    fn add(&mut self, item: &str, score: f64, line: usize) -> Result<(), String> {
        if !score.is_finite() {
            return Err(format!("a score must be finite, but is {score}"));
        }
        // Adding 0 makes -0 tie with 0.
        match self.by_item.insert(item.into(), (score + 0.0, line)) {
            Some((_, first)) => Err(format!("{} has two scores, the first on line {first}", excerpt(item))),
            None => Ok(()),
        }
    }
}
