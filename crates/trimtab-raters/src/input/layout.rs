use serde::{Deserialize, Serialize};
use trimtab_core::data::{Cell, Numbers, excerpt, tidy};

use super::text_of;
use crate::Error;

/// How the files hold their values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Layout {
    /// The column of items. Default `item`.
    pub item_col: String,
    /// The column of raters. Default `rater`.
    pub rater_col: String,
    /// The columns of ratings, of which the largest that is present counts. Default `rating`.
    pub rating_col: Vec<String>,
    /// The column of a judge's scores. Default `score`.
    pub score_col: String,
    /// Whether a row is one item, and every other column a rater. Default false.
    pub wide: bool,
    /// Ratings are these words, in any case, and count as 0, 1, 2 and so on. Default: they are numbers.
    pub order: Vec<String>,
    /// Words that are no rating. Default: none.
    pub skip: Vec<String>,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            item_col: "item".into(),
            rater_col: "rater".into(),
            rating_col: vec!["rating".into()],
            score_col: "score".into(),
            wide: false,
            order: Vec::new(),
            skip: Vec::new(),
        }
    }
}

fn place_among(words: &[String], word: &str) -> Option<usize> {
    words.iter().position(|own| tidy(own).to_lowercase() == tidy(word).to_lowercase())
}

impl Layout {
    trimtab_core::setters!(item_col: &str, rater_col: &str, rating_col: Vec<String>, score_col: &str, wide: bool, order: Vec<String>, skip: Vec<String>);

    /// A threshold that is a number, or a word of the order.
    ///
    /// # Errors
    /// It is neither.
    pub fn threshold(&self, text: &str) -> Result<f64, Error> {
        let value = place_among(&self.order, text).map(|place| place as f64).or(text.trim().parse().ok());
        value.ok_or_else(|| Error::setting("threshold", "a number, or a word of the setting `order`", excerpt(text)))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let is_repeated = |(place, word): &(usize, &String)| place_among(&self.order, word) != Some(*place);
        match self.order.iter().enumerate().find(is_repeated) {
            Some((_, word)) => {
                Err(Error::setting("order", "a list of distinct words", format!("{} twice", excerpt(word))))
            }
            None => Ok(()),
        }
    }

    /// The rating in a cell, unless that is empty or a word to skip. The error is a cause.
    pub(super) fn rating(&self, cell: &Cell, numbers: &mut Numbers, line: usize) -> Result<Option<f64>, String> {
        let Some(text) = text_of(cell).filter(|text| place_among(&self.skip, text).is_none()) else { return Ok(None) };
        let advice = "name the words of the scale with the setting `order`, and those that are no rating with the setting `skip`";
        if self.order.is_empty() {
            return numbers.cell(cell, line).map_err(|cause| format!("{cause}; {advice}"));
        }
        let place = place_among(&self.order, &text);
        place
            .map(|place| Some(place as f64))
            .ok_or_else(|| format!("the rating {} is not on the scale; {advice}", excerpt(&text)))
    }
}
