use super::names::same_name;

/// The columns that a reader is after. They tell a table's header from the title lines above it, and spare reading
/// the other columns of a Parquet file.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Request {
    needed: Vec<Vec<String>>,
    optional: Vec<String>,
    pub(super) texts_beside: Option<String>,
    pub(super) plain_text: bool,
    pub(super) every_column: bool,
}

impl Request {
    /// A request for no column in particular, which reads them all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a column that a header must have, under any of these names.
    pub fn needs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.needed.push(names.into_iter().map(Into::into).collect());
        self
    }

    /// Adds columns that are read if the file has them.
    pub fn takes(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.optional.extend(names.into_iter().map(Into::into));
        self
    }

    /// Reads the columns that are not named too.
    pub fn takes_all(mut self) -> Self {
        self.every_column = true;
        self
    }

    /// In a file that has the column `name`, reads every other column of strings too.
    pub(crate) fn takes_texts_beside(mut self, name: &str) -> Self {
        self.texts_beside = Some(name.into());
        self
    }

    /// Reads a file that is neither named nor laid out as a table as plain text, with one row a line.
    pub(crate) fn or_plain_text(mut self) -> Self {
        self.plain_text = true;
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.needed.iter().flatten().chain(&self.optional).map(String::as_str)
    }

    pub(super) fn is_needed(&self, column: &str) -> bool {
        self.needed.iter().flatten().any(|name| same_name(name, column))
    }

    /// How many of the needed columns are not among `columns`.
    pub(super) fn missing(&self, columns: &[impl AsRef<str>]) -> usize {
        let is_present = |name: &String| columns.iter().any(|column| same_name(column.as_ref(), name));
        self.needed.iter().filter(|names| !names.iter().any(is_present)).count()
    }
}
