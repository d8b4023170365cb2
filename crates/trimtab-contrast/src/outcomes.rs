//! The statistics of outcomes that were judged elsewhere.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use serde_json::json;
use trimtab_core::data::{Cell, DataFile, MAX_RECORD_BYTES, Numbers, Request, Row, excerpt, list_columns, tidy};
use trimtab_core::progress::Progress;
use trimtab_core::report::{Header, InputFile, Provenance};

use crate::compare::Table;
use crate::conditions::{Design, MAX_CONDITIONS};
use crate::config::check_max_gap;
use crate::{Contrast, Error, Report};

/// Outcomes from 0 to 1, by item and condition. Several of one item under one condition are its samples.
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    table: Table,
    items: HashMap<String, usize>,
    conditions: Vec<String>,
    input: Option<InputFile>,
}

impl Outcomes {
    /// None so far.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an outcome, or with `None` a reply that could not be judged. Items of two labels are two items.
    ///
    /// # Errors
    /// The outcome is not from 0 to 1, or there are too many conditions.
    pub fn add(&mut self, label: Option<&str>, item: &str, condition: &str, outcome: Option<f64>) -> Result<(), Error> {
        self.try_add(label, item, condition, outcome)
            .map_err(|cause| Error::data(format!("item {}", excerpt(item)), cause))
    }

    fn try_add(
        &mut self,
        label: Option<&str>,
        item: &str,
        condition: &str,
        outcome: Option<f64>,
    ) -> Result<(), String> {
        if let Some(outcome) = outcome.filter(|outcome| !(0.0..=1.0).contains(outcome)) {
            return Err(format!("`outcome` must be from 0 to 1, true, false or empty, but is {outcome}"));
        }
        let place = self.conditions.iter().position(|name| name == condition).unwrap_or(self.conditions.len());
        if place == MAX_CONDITIONS {
            return Err(format!("there are over {MAX_CONDITIONS} conditions; does `condition` hold their names?"));
        }
        if place == self.conditions.len() {
            self.conditions.push(condition.into());
        }
        let next = self.items.len();
        self.table.add(label, *self.items.entry(item.into()).or_insert(next), place, outcome);
        Ok(())
    }

    /// Reads a table with `item`, `condition`, `outcome` and, if it likes, `label`.
    ///
    /// # Errors
    /// A column is missing, or a row is one that [`add`](Self::add) refuses; the error names its line.
    pub fn read(path: impl AsRef<Path>, progress: &mut dyn Progress) -> Result<Self, Error> {
        let path = path.as_ref();
        let request = Request::new().needs(["item"]).needs(["condition"]).needs(["outcome"]).takes(["label"]);
        let rows = DataFile::open(path, MAX_RECORD_BYTES)?.rows(&request)?;
        let mut outcomes = Self::new();
        let mut numbers = Numbers::new("outcome");
        let input = rows.for_each(progress, |row| outcomes.add_row(row, &mut numbers))?;
        Numbers::check_marks([&numbers], path)?;
        if outcomes.items.is_empty() {
            return Err(trimtab_core::Error::file(path, "the file is empty: it has no outcomes").into());
        }
        Ok(Self { input: Some(input), ..outcomes })
    }

    fn add_row(&mut self, row: &Row, numbers: &mut Numbers) -> Result<(), String> {
        let missing = |column: &str| format!("`{column}` is empty or missing; {}", list_columns(&row.names()));
        let name = |column: &str| {
            let text = row.get(column)?.map(|cell| tidy(&cell.to_text()).trim().to_owned());
            Ok::<_, String>(text.filter(|text| !text.is_empty()))
        };
        let item = name("item")?.ok_or_else(|| missing("item"))?;
        let condition = name("condition")?.ok_or_else(|| missing("condition"))?;
        let outcome = match row.required("outcome")? {
            Cell::Text(text) if text.trim().eq_ignore_ascii_case("true") => Some(1.0),
            Cell::Text(text) if text.trim().eq_ignore_ascii_case("false") => Some(0.0),
            cell => numbers.cell(&cell, row.line)?,
        };
        self.try_add(name("label")?.as_deref(), &item, &condition, outcome)
    }

    /// The contrast that `A:B` names. Either name may itself hold colons.
    ///
    /// # Errors
    /// There is no colon.
    pub fn contrast(&self, names: &str) -> Result<Contrast, Error> {
        let splits: Vec<_> = names.match_indices(':').map(|(at, _)| (&names[..at], &names[at + 1..])).collect();
        let is_known = |name: &str| self.conditions.iter().any(|known| known == name);
        let (a, b) = (splits.iter().find(|(a, b)| is_known(a) && is_known(b)).or(splits.first()))
            .ok_or_else(|| Error::setting("contrast", "two conditions as A:B", excerpt(names)))?;
        Ok(Contrast::new(a, b))
    }
}

/// Compares the conditions of some outcomes. Without `contrasts`, each later one is compared with the first. `max_gap`
/// is the [gate](crate::Config::max_gap).
///
/// ```no_run
/// use trimtab_contrast::{Outcomes, Silent, stats};
///
/// let report = stats(&Outcomes::read("outcomes.csv", &mut Silent)?, &[], None)?;
/// println!("{:?}", report.groups[0].contrasts[0].gap);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A contrast names no condition of the outcomes, or `max_gap` is out of range.
pub fn stats(outcomes: &Outcomes, contrasts: &[Contrast], max_gap: Option<f64>) -> Result<Report, Error> {
    let started = Instant::now();
    check_max_gap(max_gap)?;
    let origin = outcomes.input.as_ref().map_or("the outcomes", |input| &input.name);
    let design =
        Design::new(outcomes.conditions.clone(), contrasts.into()).map_err(|cause| Error::data(origin, cause))?;
    design.check_gate(max_gap)?;
    let settings = json!({ "contrasts": design.contrasts, "max_gap": max_gap });
    let header =
        Header::new("trimtab.contrast-stats/1", 0, started, Provenance::new(outcomes.input.as_slice(), &settings));
    Ok(outcomes.table.report(header, &design, max_gap, 0))
}
