use std::collections::HashMap;
use std::path::Path;

use trimtab_core::data::{Cell, MAX_NUMBER, Numbers, Request, Row, excerpt, same_name};
use trimtab_core::progress::Progress;
use trimtab_core::report::InputFile;

use super::{Layout, Names, each_row, id_in, text_of};
use crate::{Config, Error};

const MAX_VALUES: usize = 128;

/// One rating, with its item, its rater and its value by their places.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rating {
    pub(crate) item: usize,
    pub(crate) rater: usize,
    pub(crate) value: usize,
    pub(crate) line: usize,
}

/// A further column of a file of ratings.
#[derive(Debug, Clone, Default)]
pub(crate) struct Column {
    name: String,
    is_present: bool,
    pub(crate) texts: Names,
    /// For each rating, the place of its text.
    pub(crate) cells: Vec<Option<usize>>,
}

/// Who gave which item which rating.
#[derive(Debug, Clone, Default)]
pub struct Ratings {
    pub(crate) all: Vec<Rating>,
    /// The distinct values, rising.
    pub(crate) values: Vec<f64>,
    pub(crate) items: Names,
    pub(crate) raters: Names,
    columns: Vec<Column>,
    /// Those of the file's first row.
    pub(crate) column_names: Vec<String>,
    pub(crate) skipped: usize,
    pub(crate) input: Option<InputFile>,
    pub(crate) layout: Option<Layout>,
}

#[derive(Default)]
struct Builder {
    ratings: Ratings,
    /// The line of each item and rater.
    lines: HashMap<(usize, usize), usize>,
}

impl Builder {
    /// The error is a cause.
    fn add(&mut self, item: &str, rater: &str, value: f64, line: usize) -> Result<(), String> {
        if value.is_nan() || value.abs() > MAX_NUMBER {
            return Err(format!("a rating must be a finite number, but is {value}"));
        }
        let ratings = &mut self.ratings;
        let place = ratings.values.iter().position(|&known| known == value).unwrap_or(ratings.values.len());
        if place == MAX_VALUES {
            return Err(format!("there are over {MAX_VALUES} distinct ratings; round them first"));
        }
        if place == ratings.values.len() {
            ratings.values.push(value);
        }
        let rating = Rating { item: ratings.items.add(item), rater: ratings.raters.add(rater), value: place, line };
        ratings.all.push(rating);
        match self.lines.insert((rating.item, rating.rater), line) {
            Some(first) => Err(format!("{} rates {} twice, first on line {first}", excerpt(rater), excerpt(item))),
            None => Ok(()),
        }
    }

    fn add_long(&mut self, row: &Row, layout: &Layout, numbers: &mut [Numbers]) -> Result<(), String> {
        let (item, rater) = (id_in(row, &layout.item_col)?, id_in(row, &layout.rater_col)?);
        let mut present = Vec::new();
        for (name, numbers) in layout.rating_col.iter().zip(numbers) {
            // A row of JSON may lack some of several columns, once the file is known to have them.
            let cell = match row.required(name) {
                Err(_) if self.ratings.column_names.iter().any(|known| same_name(known, name)) => continue,
                cell => cell?,
            };
            present.extend(layout.rating(&cell, numbers, row.line)?);
        }
        let Some(value) = present.into_iter().reduce(f64::max) else {
            self.ratings.skipped += 1;
            return Ok(());
        };
        for column in &mut self.ratings.columns {
            let cell = row.get(&column.name)?;
            column.is_present |= cell.is_some();
            column.cells.push(cell.as_ref().and_then(text_of).map(|text| column.texts.add(&text)));
        }
        self.add(&item, &rater, value, row.line)
    }

    fn add_wide(&mut self, row: &Row, layout: &Layout, numbers: &mut Numbers) -> Result<(), String> {
        let item = id_in(row, &layout.item_col)?;
        let Cell::Object(cells) = row.whole() else { return Ok(()) };
        for (rater, cell) in
            cells.iter().filter(|(name, cell)| !same_name(name, &layout.item_col) && text_of(cell).is_some())
        {
            // pandas saves its index so.
            if rater.trim().is_empty() || rater.starts_with("Unnamed: ") {
                return Err("a column without a name has values, and would count as a rater; remove it".into());
            }
            match layout
                .rating(cell, numbers, row.line)
                .map_err(|cause| format!("in the column {}, {cause}", excerpt(rater)))?
            {
                Some(value) => self.add(&item, rater.trim(), value, row.line)?,
                None => self.ratings.skipped += 1,
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Ratings, Error> {
        let mut ratings = self.ratings;
        if ratings.all.is_empty() {
            return Err(Error::data(ratings.origin(), "there are no ratings"));
        }
        let seen = ratings.values.clone();
        ratings.values.sort_by(f64::total_cmp);
        for rating in &mut ratings.all {
            rating.value = ratings.values.partition_point(|&value| value < seen[rating.value]);
        }
        Ok(ratings)
    }
}

impl Ratings {
    /// From each item, rater and value.
    ///
    /// # Errors
    /// A rater may rate an item once, and there may be 128 distinct values.
    pub fn from_rows(rows: impl IntoIterator<Item = (impl ToString, impl ToString, f64)>) -> Result<Self, Error> {
        let mut builder = Builder::default();
        for (line, (item, rater, value)) in (1..).zip(rows) {
            let added = builder.add(item.to_string().trim(), rater.to_string().trim(), value, line);
            added.map_err(|cause| Error::data(format!("row {line}"), cause))?;
        }
        builder.finish()
    }

    /// Reads a file, with any of the columns that `config` names as attributes or strata.
    ///
    /// # Errors
    /// As for [`from_rows`](Self::from_rows), and a fault of the file names its line.
    pub fn read(
        path: impl AsRef<Path>,
        layout: &Layout,
        config: &Config,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let path = path.as_ref();
        layout.check()?;
        let mut builder = Builder::default();
        let mut request = Request::new().needs([&layout.item_col]);
        if layout.wide {
            request = request.takes_all();
        } else {
            let named = config.by.iter().flatten().chain(&config.strata);
            builder.ratings.columns =
                named.clone().map(|name| Column { name: name.clone(), ..Column::default() }).collect();
            request = request.needs([&layout.rater_col]).needs(&layout.rating_col).takes(named);
        }
        let mut numbers: Vec<_> = layout.rating_col.iter().map(|name| Numbers::new(name)).collect();
        let mut of_wide = Numbers::new("rating");
        let input = each_row(path, &request, progress, |row| {
            let added = if layout.wide {
                builder.add_wide(row, layout, &mut of_wide)
            } else {
                builder.add_long(row, layout, &mut numbers)
            };
            if builder.ratings.column_names.is_empty() {
                builder.ratings.column_names = row.names().into_iter().map(Into::into).collect();
            }
            added
        })?;
        Numbers::check_marks(numbers.iter().chain([&of_wide]), path)?;
        builder.ratings.input = Some(input);
        builder.ratings.layout = Some(layout.clone());
        builder.finish()
    }

    pub(crate) fn origin(&self) -> &str {
        self.input.as_ref().map_or("the ratings", |input| &input.name)
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_present && column.name == name)
    }

    /// Each rater's text in a column. The error is the line and the cause, if it varies within one.
    pub(crate) fn by_rater<'a>(&self, column: &'a Column) -> Result<Vec<Option<&'a str>>, (usize, String)> {
        let mut texts = vec![None; self.raters.all.len()];
        for (rating, cell) in self.all.iter().zip(&column.cells) {
            let Some(text) = cell.map(|place| column.texts.all[place].as_str()) else { continue };
            if let Some(earlier) = texts[rating.rater].replace(text).filter(|earlier| *earlier != text) {
                let [rater, earlier, text] = [self.raters.all[rating.rater].as_str(), earlier, text].map(excerpt);
                return Err((
                    rating.line,
                    format!("`{}` varies within the rater {rater}: it was {earlier}, and is {text}", column.name),
                ));
            }
        }
        Ok(texts)
    }
}
