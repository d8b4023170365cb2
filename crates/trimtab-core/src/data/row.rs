use jiter::JsonValue;

use super::cell::Cell;
use super::names::{list_columns, place_of, same_name};
use super::split::Cells;

/// One row of a data file. Its methods give a fault as a cause; [`Error::line`](crate::Error::line) adds the place.
#[derive(Debug)]
pub struct Row<'a> {
    /// The line, from 1, on which the row starts. In a Parquet file it is the number of the row.
    pub line: usize,
    /// The file's columns, unless each row names its own.
    pub(super) names: Option<&'a [String]>,
    pub(super) content: Content<'a>,
}

#[derive(Debug)]
pub(super) enum Content<'a> {
    Table(Cells<'a>),
    Tree(JsonValue<'a>),
}

impl Row<'_> {
    /// The cell of a column, or `None` if the row lacks it. Names match in any case, and may stand only once.
    ///
    /// In JSON and Parquet a name may be a path with dots: `prompt.text` is a key of an object, `turns.0` an item of a
    /// list, and `responses.score` a list of that key's value in each item. A key with the very name wins.
    ///
    /// # Errors
    /// The name stands twice; the error is a cause.
    pub fn get(&self, name: &str) -> Result<Option<Cell<'_>>, String> {
        match &self.content {
            Content::Tree(value) => Cell::find(value, name),
            Content::Table(cells) => {
                let place = place_of(self.names.unwrap_or_default().iter().map(String::as_str), name)?;
                Ok(place.and_then(|place| cells.get(place)).map(text_cell))
            }
        }
    }

    /// The cell of a column that the row must have. It is null if a table's row ends before that column.
    ///
    /// # Errors
    /// If there is no such column, the cause lists those that there are.
    pub fn required(&self, name: &str) -> Result<Cell<'_>, String> {
        match self.get(name)? {
            Some(cell) => Ok(cell),
            None if self.names().iter().any(|own| same_name(own, name)) => Ok(Cell::Null),
            None => Err(format!("there is no column `{name}`; {}", list_columns(&self.names()))),
        }
    }

    /// The cell of a table at a [place](super::Rows::place), which is quicker than [`get`](Self::get). It is exact if
    /// it was quoted, and else trimmed. It is empty if the row is too short, or is not a table's.
    #[inline]
    pub fn at(&self, place: usize) -> &str {
        match &self.content {
            Content::Table(cells) => cells.get(place).unwrap_or_default(),
            Content::Tree(_) => "",
        }
    }

    /// The names of the columns.
    pub fn names(&self) -> Vec<&str> {
        match (self.names, &self.content) {
            (Some(names), _) => names.iter().map(String::as_str).collect(),
            (None, Content::Tree(JsonValue::Object(entries))) => entries.iter().map(|(key, _)| key.as_ref()).collect(),
            (None, _) => Vec::new(),
        }
    }

    /// The string that is all of the row, if it is a line of plain text or a string in JSON.
    pub(crate) fn bare_text(&self) -> Option<&str> {
        if let Content::Tree(JsonValue::Str(text)) = &self.content { Some(text) } else { None }
    }

    /// All of the row as one value.
    pub fn whole(&self) -> Cell<'_> {
        match &self.content {
            Content::Tree(value) => Cell::new(value),
            Content::Table(cells) => Cell::Object(self.names().into_iter().zip(cells.iter().map(text_cell)).collect()),
        }
    }
}

fn text_cell(text: &str) -> Cell<'_> {
    if text.is_empty() { Cell::Null } else { Cell::Text(text.into()) }
}
