//! Texts that are offered or validated on, and their tokens.

use std::path::PathBuf;

use serde_json::Value;
use trimtab_core::data::{Item, TextFile, list_columns, same_name, tidy};
use trimtab_core::report::InputFile;
use trimtab_models::CausalLm;

use crate::Error;

/// The most tokens of a text. It is never cut, and its gradient needs memory for all of them.
pub const MAX_TOKENS: usize = 2048;
const SELLER: &str = "seller";
const EVERYONE: &str = "all";

#[derive(Debug, Clone)]
pub(super) struct Text {
    pub(super) seller: String,
    pub(super) line: usize,
    opening: String,
    completion: Option<String>,
}

/// A text's tokens, the last `scored` of which count for its loss.
pub(super) struct Encoded {
    pub(super) ids: Vec<u32>,
    pub(super) scored: usize,
}

/// Texts, each with its seller. Of one with a completion, only that is scored.
#[derive(Debug, Clone, Default)]
pub struct Texts {
    pub(super) texts: Vec<Text>,
    path: Option<PathBuf>,
    pub(super) input: Option<InputFile>,
}

/// A string as it is, and a number as it is written.
fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(Into::into).or_else(|| (value.is_number() || value.is_boolean()).then(|| value.to_string()))
}

impl Texts {
    /// Texts of the seller `all`.
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        texts.into_iter().fold(Self::default(), |all, text| all.with(EVERYONE, text.as_ref(), None))
    }

    /// Adds a text.
    #[must_use]
    pub fn with(mut self, seller: &str, text: &str, completion: Option<&str>) -> Self {
        let line = self.texts.len() + 1;
        self.texts.push(Text {
            seller: seller.into(),
            line,
            opening: text.into(),
            completion: completion.map(Into::into),
        });
        self
    }

    /// The texts of a file that was read by [`TextFile::read_whole`], all of the seller `all`.
    ///
    /// # Errors
    /// A row has no usable text or seller; the error names its line.
    pub fn from_file(file: &TextFile) -> Result<Self, Error> {
        let text = |item: &Item| {
            let (opening, completion) =
                split(item, file).map_err(|cause| trimtab_core::Error::line(&file.path, item.line, cause))?;
            Ok(Text { seller: EVERYONE.into(), line: item.line, opening, completion })
        };
        let texts = file.items.iter().map(text).collect::<Result<_, Error>>()?;
        Ok(Self { texts, path: Some(file.path.clone()), input: Some(file.input.clone()) })
    }

    /// The same, with the sellers that the column `seller_col` names, or else the column `seller` if any row has that.
    ///
    /// # Errors
    /// A row has no usable text or seller; the error names its line.
    pub fn with_sellers(file: &TextFile, seller_col: Option<&str>) -> Result<Self, Error> {
        let mut texts = Self::from_file(file)?;
        let column = seller_col.unwrap_or(SELLER);
        if seller_col.is_none() && file.items.iter().all(|item| item.cell(column).is_none()) {
            return Ok(texts);
        }
        for (text, item) in texts.texts.iter_mut().zip(&file.items) {
            let name = item.cell(column).and_then(text_of).map(|name| tidy(&name)).filter(|name| !name.is_empty());
            let cause =
                || format!("the row names no seller in `{column}`; {}", list_columns(&Vec::from_iter(item.row.keys())));
            text.seller = name.ok_or_else(|| trimtab_core::Error::line(&file.path, item.line, cause()))?;
        }
        Ok(texts)
    }

    /// `cause` follows "the text".
    pub(super) fn fault(&self, place: usize, cause: impl std::fmt::Display) -> Error {
        let (line, cause) = (self.texts[place].line, format!("the text {cause}"));
        match &self.path {
            Some(path) => trimtab_core::Error::line(path, line, cause).into(),
            None => Error::data(format!("text {line}"), cause),
        }
    }

    pub(super) fn encode(&self, model: &CausalLm) -> Result<Vec<Encoded>, Error> {
        let tokenizer = model.tokenizer();
        let encode = |(place, text): (usize, &Text)| {
            let (mut ids, ending) = match &text.completion {
                Some(completion) => (tokenizer.encode_prompt(&text.opening)?, Some(tokenizer.encode_bare(completion)?)),
                None => (tokenizer.encode(&text.opening)?, None),
            };
            ids.extend(ending.iter().flatten());
            let scored = ending.map_or(usize::MAX, |ending| ending.len()).min(ids.len().saturating_sub(1));
            if scored == 0 {
                return Err(self.fault(place, "has no token to score, as the first is never predicted"));
            }
            match model.body().check(place, &ids) {
                Err(trimtab_models::Error::Text { fault, .. }) => Err(self.fault(place, fault)),
                _ if ids.len() > MAX_TOKENS => {
                    Err(self.fault(place, format!("has {} tokens, past the limit of {MAX_TOKENS}", ids.len())))
                }
                checked => Ok(checked.map(|()| Encoded { ids, scored })?),
            }
        };
        self.texts.iter().enumerate().map(encode).collect()
    }
}

/// A row's text, and its completion if it has one. The error is a cause.
fn split(item: &Item, file: &TextFile) -> Result<(String, Option<String>), String> {
    const COMPLETION: &str = "completion";
    let is_named = file.input.columns.iter().any(|name| same_name(name, COMPLETION));
    let Some(completion) = item.cell(COMPLETION).filter(|_| !is_named) else { return Ok((item.text.clone(), None)) };
    let completion = text_of(completion).ok_or("`completion` must be a string")?;
    // The reader joins a `prompt` with its completion, and takes any other text as it is.
    let is_joined = file.input.columns.is_empty() && item.cell("text").is_none();
    let prompt =
        || item.cell("prompt").and_then(text_of).ok_or("a row with a `completion` needs a string as its `prompt`");
    let opening = if is_joined { prompt()? } else { item.text.clone() };
    // A table's cells have lost the white space around them.
    Ok(if file.is_exact {
        (opening, Some(completion))
    } else {
        (tidy(&opening), Some(format!(" {}", tidy(&completion))))
    })
}
