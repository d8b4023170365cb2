//! The readers of users' data: [`TextFile`] for texts, and the one behind trimtab-hedge's logs of candidates.
//!
//! Both take JSON Lines, CSV and TSV, and texts may also stand one a line. Text in JSON is taken exactly. In the
//! other forms, which people type or export, it is trimmed, accents are composed (NFC) and no-break spaces become
//! spaces.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("reviews.csv");
//! std::fs::write(&path, "Label;Text\r\n1;\"Dull; far too long\"\r\n")?;
//! let file = trimtab_core::data::TextFile::read(&path, trimtab_core::data::Column::Text)?;
//! assert_eq!(file.items[0].text, "Dull; far too long");
//! assert_eq!(file.binary_labels()?, [true]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod json;
mod lines;
mod number;
mod row;
mod scores;
mod table;
mod text;
mod typed;

use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use crate::Error;
use crate::report::InputFile;
use lines::Lines;

pub use number::MAX_SCORE;
pub use scores::MAX_CANDIDATES;
#[doc(hidden)]
pub use scores::{MAX_SCORE_RECORD_BYTES, Pool, ScoreFile, ScoreReader};
pub use text::{Column, Item, TextFile, TextReader};
#[doc(hidden)]
pub use typed::{read_document, read_records};

/// The longest line or record of a file of texts, in bytes.
#[doc(hidden)]
pub const MAX_RECORD_BYTES: usize = 4 << 20;

/// Reads a small file in any of the encodings that data files may have. Lines end in `\n` and keep their numbers.
pub fn read_text(path: &Path) -> Result<(String, InputFile), Error> {
    read_limited(path, MAX_RECORD_BYTES)
}

fn read_limited(path: &Path, limit: usize) -> Result<(String, InputFile), Error> {
    let mut lines = Lines::open(path, limit)?;
    let mut text = String::new();
    while let Some(line) = lines.next_line()? {
        text.push_str(&line.text);
        text.push('\n');
        if text.len() > limit {
            return Err(Error::file(path, format!("the file is over the limit of {} MiB", limit >> 20)));
        }
    }
    Ok((text, lines.input()))
}

const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Removes the differences that editors and spreadsheets bring into typed text: outer white space, no-break
/// spaces and decomposed accents.
#[doc(hidden)]
pub fn tidy(text: &str) -> String {
    if text.is_ascii() {
        return text.trim().into();
    }
    text.trim().nfc().map(|c| if NO_BREAK_SPACES.contains(&c) { ' ' } else { c }).collect()
}

/// The start of a user's text, quoted and escaped for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

/// Column names and keys match after trimming, and in any case.
fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.trim().eq_ignore_ascii_case(b.trim());
    }
    tidy(a).to_lowercase() == tidy(b).to_lowercase()
}

/// The place of `wanted` among column names or keys. It may stand only once.
fn place_of(names: &[impl AsRef<str>], wanted: &str) -> Result<Option<usize>, String> {
    let mut found = (0..names.len()).filter(|&place| same_name(names[place].as_ref(), wanted));
    match (found.next(), found.next()) {
        (_, Some(_)) => Err(format!("`{wanted}` is present twice; {}", list_columns(names))),
        (first, None) => Ok(first),
    }
}

fn list_columns(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 40;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| excerpt(name.as_ref())).collect();
    format!("the columns are [{}{}]", shown.join(", "), if names.len() > SHOWN { ", ..." } else { "" })
}
