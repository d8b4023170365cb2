//! Matching the names of columns, and showing users' text in messages.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

pub(super) const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Removes the differences that editors and spreadsheets bring into typed text: outer white space, no-break
/// spaces and decomposed accents.
pub fn tidy(text: &str) -> String {
    if text.is_ascii() {
        return text.trim().into();
    }
    text.trim().nfc().map(|c| if NO_BREAK_SPACES.contains(&c) { ' ' } else { c }).collect()
}

/// The start of a user's text, quoted and escaped for a message.
pub fn excerpt(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 80;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The words with which a message lists a file's columns.
pub fn list_columns(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 40;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| excerpt(name.as_ref())).collect();
    format!("the columns are [{}{}]", shown.join(", "), if names.len() > SHOWN { ", ..." } else { "" })
}

/// Column names and keys match after trimming, and in any case.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.trim().eq_ignore_ascii_case(b.trim());
    }
    tidy(a).to_lowercase() == tidy(b).to_lowercase()
}

/// A warning if two of some distinct `names` may be one name that was typed in two ways. `plural` says what they name.
pub fn lookalike_warning<'a>(names: impl IntoIterator<Item = &'a str>, plural: &str) -> Option<String> {
    let mut seen = HashMap::new();
    names.into_iter().find_map(|name| {
        let earlier = seen.insert(plain_spelling(name), name)?;
        let pair = format!("{} and {}", excerpt(earlier), excerpt(name));
        Some(format!("{pair} count as two {plural}, though they differ only in case, width or punctuation"))
    })
}

/// A name in narrow lower case, without spaces and punctuation. Marks that tell numbers apart, as in `-1` and `1.5`, stay.
fn plain_spelling(name: &str) -> String {
    let characters: Vec<_> = name.nfkc().flat_map(char::to_lowercase).collect();
    let counts = |place: usize| match characters[place] {
        '.' | ',' | '-' => characters.get(place + 1).is_some_and(char::is_ascii_digit),
        '_' | '\'' | '’' | '"' | '!' | '(' | ')' => false,
        other => !other.is_whitespace(),
    };
    (0..characters.len()).filter(|&place| counts(place)).map(|place| characters[place]).collect()
}

/// The place of `wanted` among column names or keys. It may stand only once.
pub(super) fn place_of<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> Result<Option<usize>, String> {
    let mut places = names.clone().enumerate().filter(|(_, name)| same_name(name, wanted)).map(|(place, _)| place);
    let first = places.next();
    if places.next().is_some() {
        return Err(format!("`{wanted}` is present twice; {}", list_columns(&names.collect::<Vec<_>>())));
    }
    Ok(first)
}

/// Each way to cut a dotted path into a key and the rest, longest key first. The whole path has no rest.
pub(super) fn cuts(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let at_dots = path.rmatch_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    std::iter::once((path, None)).chain(at_dots)
}
