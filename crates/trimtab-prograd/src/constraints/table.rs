//! Rows of numbers, as a network takes them.

use std::path::Path;

use trimtab_core::data::{DataFile, MAX_RECORD_BYTES, Numbers, Request, Row, excerpt, list_columns, same_name};
use trimtab_core::report::InputFile;

use crate::Error;

/// The column of labels, unless another is named.
const LABEL: &str = "label";

/// A network's inputs by name, a row for each case, and perhaps the value that it should predict.
#[derive(Debug, Clone)]
pub struct Table {
    pub(super) inputs: Vec<String>,
    pub(super) rows: Vec<Vec<f32>>,
    pub(super) labels: Option<Vec<f64>>,
    /// Each row's line in the file, or its place from 1.
    pub(super) lines: Vec<usize>,
    pub(super) file: Option<InputFile>,
}

impl Table {
    /// Rows with one value for each of the `inputs`, in the order in which the network takes them.
    pub fn new(
        inputs: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = impl AsRef<[f32]>>,
    ) -> Self {
        let rows: Vec<Vec<f32>> = rows.into_iter().map(|row| row.as_ref().into()).collect();
        let inputs = inputs.into_iter().map(Into::into).collect();
        Self { inputs, lines: (1..=rows.len()).collect(), rows, labels: None, file: None }
    }

    /// Adds each row's true value, with which a report gives R².
    #[must_use]
    pub fn labels(self, labels: impl IntoIterator<Item = f64>) -> Self {
        Self { labels: Some(labels.into_iter().collect()), ..self }
    }

    /// The names of the inputs, in order.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// Reads CSV, TSV, JSON Lines, JSON or Parquet. Without `inputs`, every column but the label is one, in the
    /// file's order. Without `label_column`, the labels are in `label` if there is such a column.
    ///
    /// # Errors
    /// If a named column is missing, or one of the cells that are read is empty or no number.
    pub fn read(path: impl AsRef<Path>, inputs: &[String], label_column: Option<&str>) -> Result<Self, Error> {
        let path = path.as_ref();
        let request =
            inputs.iter().map(String::as_str).chain(label_column).fold(Request::new(), |all, name| all.needs([name]));
        let request = if inputs.is_empty() { request.takes_all() } else { request.takes([LABEL]) };
        let mut file = DataFile::open(path, MAX_RECORD_BYTES)?.rows(&request)?;
        let fault = |line, cause| Error::Core(trimtab_core::Error::line(path, line, cause));
        let Some(first) = file.next_row()? else {
            return Err(trimtab_core::Error::file(path, "the file is empty: it has no rows").into());
        };
        let (names, has_label) = columns(&first, inputs, label_column).map_err(|cause| fault(first.line, cause))?;
        let mut parsers: Vec<_> = names.iter().map(|name| Numbers::new(name)).collect();
        let mut table = Self::new(&names[..names.len() - usize::from(has_label)], [[0.0; 0]; 0]);
        let mut labels = Vec::new();
        let mut add = |row: &Row| {
            let mut values = numbers(row, &names, &mut parsers).map_err(|cause| fault(row.line, cause))?;
            labels.extend(values.pop_if(|_| has_label));
            table.rows.push(values.into_iter().map(|value| value as f32).collect());
            table.lines.push(row.line);
            Ok::<_, Error>(())
        };
        add(&first)?;
        while let Some(row) = file.next_row()? {
            add(&row)?;
        }
        Numbers::check_marks(&parsers, path)?;
        Ok(Self { labels: has_label.then_some(labels), file: Some(file.input()), ..table })
    }

    /// The place of the input that the setting `setting` names.
    pub(super) fn place(&self, name: &str, setting: &'static str) -> Result<usize, Error> {
        let place = self.inputs.iter().position(|input| same_name(input, name));
        place.ok_or_else(|| {
            Error::setting(setting, format!("among the inputs ({})", list_columns(&self.inputs)), excerpt(name))
        })
    }
}

/// The columns to read, and whether the last of them is the label.
fn columns(first: &Row, inputs: &[String], label_column: Option<&str>) -> Result<(Vec<String>, bool), String> {
    let is_input = |name| inputs.iter().any(|input| same_name(input, name));
    let label = label_column.or(first.get(LABEL)?.filter(|_| !is_input(LABEL)).map(|_| LABEL));
    let mut names = inputs.to_vec();
    if inputs.is_empty() {
        for (place, name) in first.names().into_iter().enumerate() {
            // A separator at the end of each line leaves a column with no name and no values.
            let is_blank = name.trim().is_empty() && first.at(place).is_empty();
            if !is_blank && label.is_none_or(|label| !same_name(name, label)) {
                names.push(name.into());
            }
        }
    }
    if let Some(place) = names.iter().position(|name| name.trim().is_empty()) {
        let advice = "leave it out of the file, or list the others with the setting `inputs`";
        return Err(format!("column {} has no name, like the index that pandas writes; {advice}", place + 1));
    }
    names.extend(label.map(String::from));
    match (0..names.len()).find(|&place| names[..place].iter().any(|name| same_name(name, &names[place]))) {
        Some(place) => Err(format!("{} is named twice among the inputs and the label", excerpt(&names[place]))),
        None => Ok((names, label.is_some())),
    }
}

fn numbers(row: &Row, names: &[String], parsers: &mut [Numbers]) -> Result<Vec<f64>, String> {
    let number = |(name, parser): (&String, &mut Numbers)| {
        let cell = row.get(name)?.ok_or_else(|| format!("the row has no `{name}`; {}", list_columns(&row.names())))?;
        let advice = "if it is no input, list those with the setting `inputs`";
        match parser.cell(&cell, row.line).map_err(|cause| format!("{cause}; {advice}"))? {
            None => Err(format!("`{name}` is empty; fill it in as the network's training did, or drop the row")),
            Some(value) if !(value as f32).is_finite() => Err(format!("`{name}` is {value:e}, too large for f32")),
            Some(value) => Ok(value),
        }
    };
    names.iter().zip(parsers).map(number).collect()
}
