//! The cases that are explained.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use trimtab_core::data::{Cell, DataFile, MAX_RECORD_BYTES, Numbers, Request, excerpt, tidy};
use trimtab_core::progress::Silent;
use trimtab_core::report::InputFile;

use crate::model::{Feature, Identity, Kind, MISSING, Spot};
use crate::{Error, Gam};

/// A feature's value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// None.
    Missing,
    /// A number.
    Number(f64),
    /// A category.
    Category(String),
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Value {
    fn from(category: &str) -> Self {
        Self::Category(category.into())
    }
}

/// One case, which belongs to the model that made it.
#[derive(Debug, Clone)]
pub struct Row {
    pub(crate) owner: Identity,
    pub(crate) line: usize,
    pub(crate) values: Vec<Value>,
    pub(crate) spots: Vec<Spot>,
}

/// Some cases.
#[derive(Debug, Clone)]
pub struct Rows {
    pub(crate) all: Vec<Row>,
    pub(crate) input: Option<InputFile>,
}

impl Rows {
    pub(crate) fn check_owner(&self, model: &Identity) -> Result<(), Error> {
        self.all.iter().try_for_each(|row| model.check(&row.owner, "the rows"))
    }
}

impl FromIterator<Row> for Rows {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        Self { all: (1..).zip(rows).map(|(line, row)| Row { line, ..row }).collect(), input: None }
    }
}

impl Feature {
    /// The error is a cause.
    pub(crate) fn spot(&self, value: &Value, takes_anything: bool) -> Result<Spot, String> {
        let fault = |cause: String| Err(format!("`{}` {cause}", self.name));
        match (&self.kind, value) {
            (_, Value::Missing) if takes_anything => Ok(Spot::Cell(MISSING)),
            (_, Value::Missing) => fault("is empty, and this model has no score for a missing value".into()),
            (_, Value::Number(x)) if !x.is_finite() => fault(format!("must be finite, but is {x}")),
            (Kind::Numeric { cuts, .. }, Value::Number(x)) => Ok(Spot::Cell(1 + cuts.partition_point(|cut| cut <= x))),
            (Kind::Smooth(spline), &Value::Number(x)) => match spline.range() {
                [low, high] if low <= x && x <= high => Ok(Spot::At(x)),
                [low, high] => fault(format!("is {x}, outside its range of {low} to {high}")),
            },
            (Kind::Categorical(_), Value::Number(x)) => self.spot(&Value::Category(x.to_string()), takes_anything),
            (Kind::Categorical(categories), Value::Category(text)) => match place_of(text, categories) {
                Some(place) => Ok(Spot::Cell(1 + place)),
                None if takes_anything => Ok(Spot::Cell(1 + categories.len())),
                None => fault(format!("is {}, a category for which this model has no score", excerpt(text))),
            },
            (_, Value::Category(text)) => fault(format!("must be a number, but is {}", excerpt(text))),
        }
    }
}

/// A category is found as it is written. Failing that it may be one that a spreadsheet or JSON spells otherwise: 1 for
/// 1.0, or TRUE for True.
fn place_of(text: &str, categories: &[String]) -> Option<usize> {
    let is_flag = ["true", "false"].iter().any(|flag| text.eq_ignore_ascii_case(flag));
    let is_alike = |category: &String| {
        tidy(category) == tidy(text)
            || is_flag && category.eq_ignore_ascii_case(text)
            || text.parse::<f64>().is_ok_and(|number| category.parse() == Ok(number))
    };
    categories.iter().position(|category| category == text).or_else(|| categories.iter().position(is_alike))
}

impl Gam {
    /// A row from each feature's name and value.
    ///
    /// # Errors
    /// Every feature needs a value that fits it.
    pub fn row<'a>(&self, values: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Row, Error> {
        let mut given: BTreeMap<_, _> = values.into_iter().collect();
        let value = |feature: &Feature| {
            given.remove(feature.name.as_str()).ok_or_else(|| format!("`{}` has no value", feature.name))
        };
        let values: Result<_, _> = self.features.iter().map(value).collect();
        values.and_then(|values| self.locate(values, 1)).map_err(|cause| Error::data("the row", cause))
    }

    fn locate(&self, values: Vec<Value>, line: usize) -> Result<Row, String> {
        let spots = self.features.iter().zip(&values).map(|(feature, value)| feature.spot(value, self.takes_anything));
        Ok(Row { owner: self.identity.clone(), line, spots: spots.collect::<Result<_, _>>()?, values })
    }

    /// Reads a table with a column for each feature. Only an empty cell or a null is missing.
    ///
    /// # Errors
    /// A missing column, text in a numeric one, or a value outside a smooth feature's range.
    pub fn read_rows(&self, path: impl AsRef<Path>) -> Result<Rows, Error> {
        let mut all = Vec::new();
        let is_category = |place: usize| matches!(self.features[place].kind, Kind::Categorical(_));
        let input = read_table(path.as_ref(), &self.feature_names(), is_category, |values, line| {
            self.locate(values, line).map(|row| all.push(row))
        })?;
        let unseen = self.features.iter().enumerate().flat_map(|(place, feature)| {
            let Kind::Categorical(categories) = &feature.kind else { return None };
            let mut rows = all.iter().filter(|row| row.spots[place] == Spot::Cell(1 + categories.len()));
            let first = rows.next()?;
            let Value::Category(text) = &first.values[place] else { return None };
            let (count, name) = (1 + rows.count(), &feature.name);
            Some(format!(
                "{}: rows with an unseen category of `{name}`: {count}, the first {} on line {}",
                input.name,
                excerpt(text),
                first.line
            ))
        });
        let warnings: Vec<_> = unseen.collect();
        Ok(Rows { all, input: Some(input.with_warnings(warnings)) })
    }
}

/// Hands `take` each row's values in some columns, and its line. Its error is a cause.
pub(crate) fn read_table(
    path: &Path,
    columns: &[String],
    is_category: impl Fn(usize) -> bool,
    mut take: impl FnMut(Vec<Value>, usize) -> Result<(), String>,
) -> Result<InputFile, Error> {
    let request = columns.iter().fold(Request::new(), |request, name| request.needs([name]));
    let rows = DataFile::open(path, MAX_RECORD_BYTES)?.rows(&request)?;
    let places: Vec<_> = columns.iter().map(|name| rows.place(name)).collect::<Result<_, _>>()?;
    let mut numbers: Vec<_> = columns.iter().map(|name| Numbers::new(name)).collect();
    let mut is_empty = true;
    let input = rows.for_each(&mut Silent, |row| {
        let value = |(column, numbers): (usize, &mut Numbers)| {
            let cell = match places[column] {
                Some(place) => Cell::Text(row.at(place).into()),
                None => row.required(&columns[column])?,
            };
            let category = || Some(cell.to_text().into_owned()).filter(|text| !text.is_empty()).map(Value::Category);
            let value =
                if is_category(column) { category() } else { numbers.cell(&cell, row.line)?.map(Value::Number) };
            Ok(value.unwrap_or(Value::Missing))
        };
        let values: Result<_, String> = numbers.iter_mut().enumerate().map(value).collect();
        is_empty = false;
        take(values?, row.line)
    })?;
    Numbers::check_marks(&numbers, path)?;
    if is_empty {
        return Err(trimtab_core::Error::file(path, "the file is empty: it has no rows").into());
    }
    Ok(input)
}
