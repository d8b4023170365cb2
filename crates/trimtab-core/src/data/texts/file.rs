//! A whole file of texts in memory.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::columns::{Column, LABEL, TextColumns};
use super::reader::{Item, TextReader};
use crate::Error;
use crate::data::{excerpt, list_columns};
use crate::report::InputFile;

/// A whole data file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TextFile {
    /// Where it was read from.
    pub path: PathBuf,
    /// Its items, in order; at least one.
    pub items: Vec<Item>,
    /// Its name, hash and warnings, for a report.
    pub input: InputFile,
    /// Whether its texts are taken exactly, as in JSON and Parquet, and not [tidied](crate::data::tidy).
    pub is_exact: bool,
    names: Vec<String>,
    used: TextColumns,
    unread: Option<String>,
    /// The column of answers, if those were asked for.
    answer_column: Option<String>,
}

impl TextFile {
    /// Reads every item from the usual columns. A file without any is an error.
    ///
    /// # Errors
    /// The file cannot be read, has no items, or has a faulty row; the error names it, and any line.
    pub fn read(path: &Path, column: Column) -> Result<Self, Error> {
        Self::read_with(path, column, &TextColumns::default())
    }

    /// The same, from those of the named columns that the file has. [`TextColumns::check_used`] finds a misspelt name.
    ///
    /// # Errors
    /// The file cannot be read, has no items, or has a faulty row; the error names it, and any line.
    pub fn read_with(path: &Path, column: Column, names: &TextColumns) -> Result<Self, Error> {
        Self::from_reader(path, column, TextReader::open(path, column, names)?)
    }

    /// The same, with each item's whole [row](Item::row).
    ///
    /// # Errors
    /// The file cannot be read, has no items, or has a faulty row; the error names it, and any line.
    pub fn read_whole(path: &Path, column: Column, names: &TextColumns) -> Result<Self, Error> {
        Self::from_reader(path, column, TextReader::open_keeping(path, column, names, true)?)
    }

    /// Reads questions, with their [answers](Self::answers) from the column `answer_column`.
    ///
    /// # Errors
    /// The file cannot be read, has no items, or has a faulty row; the error names it, and any line.
    pub fn read_answered(path: &Path, names: &TextColumns, answer_column: &str) -> Result<Self, Error> {
        let file = Self::read_with(path, Column::Question, &names.clone().label_column(answer_column))?;
        Ok(Self { answer_column: Some(answer_column.into()), ..file })
    }

    fn from_reader(path: &Path, column: Column, mut reader: TextReader) -> Result<Self, Error> {
        let items = reader.by_ref().collect::<Result<Vec<_>, _>>()?;
        if items.is_empty() {
            let what = if column == Column::Labelled { "with both a text and a label" } else { "of text" };
            return Err(Error::file(path, format!("the file is empty: it has no rows {what}")));
        }
        let input = reader.input();
        let state = reader.state;
        Ok(Self {
            path: path.into(),
            items,
            input,
            is_exact: state.is_exact(),
            names: state.names,
            used: state.used,
            unread: state.unread,
            answer_column: None,
        })
    }

    /// The texts alone.
    pub fn texts(&self) -> Vec<&str> {
        self.items.iter().map(|item| item.text.as_str()).collect()
    }

    /// Each item's reply, if the file has [pairs](Column::TextOrPair).
    pub fn replies(&self) -> Option<Vec<&str>> {
        self.items.iter().map(|item| item.reply.as_deref()).collect()
    }

    /// Each item's label as true or false. A share of raters counts as true from 0.5 on. A label outside 0 to 1, or
    /// none, is an error.
    ///
    /// # Errors
    /// The error names the first such line.
    pub fn binary_labels(&self) -> Result<Vec<bool>, Error> {
        let name = self.used.label_column.as_deref().unwrap_or(LABEL);
        let parse = |item: &Item| {
            let fault = |cause: String| Error::line(&self.path, item.line, cause);
            let Some(label) = &item.label else {
                let advice = "the setting `label_column` names another";
                return Err(fault(format!("`{name}` is missing; {}; {advice}", list_columns(&self.names))));
            };
            let plain = label.nfkc().collect::<String>().to_lowercase().replace(',', ".");
            match (plain.as_str(), plain.parse::<f64>()) {
                ("true", _) => Ok(true),
                ("false", _) => Ok(false),
                (_, Ok(share @ 0.0..=1.0)) => Ok(share >= 0.5),
                _ => Err(fault(format!("`{name}` must be 0 or 1, or a share between them, but is {}", excerpt(label)))),
            }
        };
        self.items.iter().map(parse).collect()
    }

    /// Whether the file was read by [`read_answered`](Self::read_answered), and has that column.
    pub fn has_answers(&self) -> bool {
        self.answer_column.is_some() && self.used.label_column.is_some()
    }

    /// Each item's answer, if the file was read by [`read_answered`](Self::read_answered). A row without one is an
    /// error.
    ///
    /// # Errors
    /// The error names the first such line.
    pub fn answers(&self) -> Result<Option<Vec<&str>>, Error> {
        let Some(name) = &self.answer_column else { return Ok(None) };
        let missing = |line| {
            Error::line(&self.path, line, format!("`{name}` is empty or missing; {}", list_columns(&self.names)))
        };
        let answers = self
            .items
            .iter()
            .map(|item| item.label.as_deref().filter(|_| self.has_answers()).ok_or_else(|| missing(item.line)));
        answers.collect::<Result<_, _>>().map(Some)
    }

    /// Refuses a file whose `prompt` was taken as the text although another column has sentences too. Call it where
    /// reading the wrong column would give a false verdict.
    ///
    /// # Errors
    /// The error names the columns.
    pub fn check_unambiguous(&self) -> Result<(), Error> {
        let Some(other) = &self.unread else { return Ok(()) };
        let cause = format!(
            "there is no `text` column, and {} has sentences as well as `prompt`; {}; \
             name each that is part of the text with the setting `text_column`",
            excerpt(other),
            list_columns(&self.names)
        );
        Err(Error::file(&self.path, cause))
    }
}

impl TextColumns {
    /// Refuses a name that none of a job's `files` has.
    ///
    /// # Errors
    /// The error names the setting and the columns that there are.
    pub fn check_used<'a>(&self, files: impl IntoIterator<Item = &'a TextFile>) -> Result<(), Error> {
        let files: Vec<_> = files.into_iter().collect();
        let is_used = |name: &String| files.iter().any(|file| file.used.names().any(|used| used == name));
        let Some(name) = self.names().find(|name| !is_used(name)) else { return Ok(()) };
        let setting = if self.text_column.contains(name) { "text_column" } else { "label_column" };
        let columns = files.iter().map(|file| format!("in {}, {}", file.path.display(), list_columns(&file.names)));
        let columns = if files.is_empty() { vec!["no file of texts is given".into()] } else { columns.collect() };
        Err(Error::UnknownColumn { setting, name: name.clone(), columns: columns.join("; ") })
    }
}

/// Texts for a job: a [`TextFile`], or a slice or array of strings.
pub trait TextSource {
    /// The texts, in order.
    fn texts(&self) -> Vec<&str>;

    /// The file that they came from, which errors and reports then name.
    fn file(&self) -> Option<&TextFile> {
        None
    }

    /// That file, for a report.
    fn inputs(&self) -> Vec<InputFile> {
        self.file().map(|file| file.input.clone()).into_iter().collect()
    }
}

impl TextSource for TextFile {
    fn texts(&self) -> Vec<&str> {
        self.texts()
    }

    fn file(&self) -> Option<&TextFile> {
        Some(self)
    }
}

impl<S: AsRef<str>> TextSource for [S] {
    fn texts(&self) -> Vec<&str> {
        self.iter().map(AsRef::as_ref).collect()
    }
}

impl<S: AsRef<str>, const N: usize> TextSource for [S; N] {
    fn texts(&self) -> Vec<&str> {
        self.as_slice().texts()
    }
}
