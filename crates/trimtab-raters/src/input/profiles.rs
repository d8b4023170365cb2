use std::collections::HashMap;
use std::path::Path;

use trimtab_core::data::{Cell, Request, excerpt, same_name};
use trimtab_core::progress::Silent;
use trimtab_core::report::InputFile;

use super::{Layout, Names, each_row, id_in, text_of};
use crate::Error;

/// The raters' attributes. With the default, which has none, attributes are columns of the file of ratings.
#[derive(Debug, Clone, Default)]
pub struct Profiles {
    pub(crate) attributes: Names,
    /// For each rater, the values that are known, by the attribute's place.
    pub(crate) by_rater: HashMap<String, HashMap<usize, String>>,
    pub(crate) input: Option<InputFile>,
}

impl Profiles {
    /// From each rater, attribute and value. An empty value is unknown.
    ///
    /// # Errors
    /// A rater may have one value for each attribute.
    pub fn from_rows(
        rows: impl IntoIterator<Item = (impl ToString, impl ToString, impl ToString)>,
    ) -> Result<Self, Error> {
        let mut profiles = Self::default();
        for (line, (rater, attribute, value)) in (1..).zip(rows) {
            let value = text_of(&Cell::Text(value.to_string().into()));
            let added = profiles.add(rater.to_string().trim(), &attribute.to_string(), value);
            added.map_err(|cause| Error::data(format!("row {line}"), cause))?;
        }
        Ok(profiles)
    }

    /// Reads a file with one rater a row.
    ///
    /// # Errors
    /// A rater with two rows is refused.
    pub fn read(path: impl AsRef<Path>, layout: &Layout) -> Result<Self, Error> {
        let (mut profiles, mut lines) = (Self::default(), HashMap::new());
        let request = Request::new().needs([&layout.rater_col]).takes_all();
        let input = each_row(path.as_ref(), &request, &mut Silent, |row| {
            let rater = id_in(row, &layout.rater_col)?;
            if let Some(first) = lines.insert(rater.clone(), row.line) {
                return Err(format!("{} has two profiles, the first on line {first}", excerpt(&rater)));
            }
            let Cell::Object(cells) = row.whole() else { return Ok(()) };
            cells
                .iter()
                .filter(|(name, _)| !name.is_empty())
                .try_for_each(|(name, cell)| profiles.add(&rater, name, text_of(cell)))
        })?;
        if lines.is_empty() {
            return Err(Error::data(input.name, "the file is empty: it has no profiles"));
        }
        Ok(Self { input: Some(input), ..profiles })
    }

    fn add(&mut self, rater: &str, attribute: &str, value: Option<String>) -> Result<(), String> {
        let place = self.place(attribute).unwrap_or_else(|| self.attributes.add(attribute));
        let known = self.by_rater.entry(rater.into()).or_default();
        match value.and_then(|value| known.insert(place, value)) {
            Some(_) => Err(format!("{} has {} twice", excerpt(rater), excerpt(attribute))),
            None => Ok(()),
        }
    }

    pub(crate) fn place(&self, attribute: &str) -> Option<usize> {
        self.attributes.all.iter().position(|name| same_name(name, attribute))
    }
}
