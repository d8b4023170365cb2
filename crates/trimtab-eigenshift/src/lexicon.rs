//! The words to suppress, and their tokens.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use serde_json::Value;
use trimtab_core::data::{read_text, tidy};
use trimtab_core::report::InputFile;

use crate::Error;
use crate::forms::{Form, Speller, has_spaces};

/// Words to suppress, and optionally others of their kind that are only measured.
#[derive(Debug, Clone)]
pub struct Lexicon {
    pub(crate) words: BTreeSet<String>,
    /// The characters of the longest of `words`.
    longest: usize,
    held_out: BTreeSet<String>,
    pub(crate) input: Option<InputFile>,
}

/// Case and the punctuation of a typed list do not count.
fn normalize(words: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<String> {
    let clean = |word: &str| tidy(word).trim_matches(['.', ',', ';', '"', ' ']).to_lowercase();
    words.into_iter().map(|word| clean(word.as_ref())).filter(|word| !word.is_empty()).collect()
}

impl Lexicon {
    /// A lexicon without held-out words.
    pub fn new(words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let words = normalize(words);
        let longest = words.iter().map(|word| word.chars().count()).max().unwrap_or(0);
        Self { words, longest, held_out: BTreeSet::new(), input: None }
    }

    /// Sets the words that are only measured. One that is also to be suppressed is not held out, and is dropped.
    #[must_use]
    pub fn held_out(mut self, words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.held_out = &normalize(words) - &self.words;
        self
    }

    /// Reads one word a line, or JSON with the list `words` and optionally `held_out`.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (text, input) = read_text(path)?;
        let is_json = text.trim_start().starts_with(['{', '['])
            || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        let lexicon = if is_json && !text.trim().is_empty() {
            let value: Value = serde_json::from_str(&text).map_err(|error| trimtab_core::Error::json(path, &error))?;
            let list = |key: &str, required: bool| {
                let words =
                    value[key].as_array().and_then(|words| words.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
                let words = words.or((value[key].is_null() && !required).then(Vec::new));
                words.ok_or_else(|| Error::data(path.display(), format!("`{key}` must be a list of strings")))
            };
            Self::new(list("words", true)?).held_out(list("held_out", false)?)
        } else {
            Self::new(text.lines())
        };
        if lexicon.words.is_empty() {
            return Err(Error::data(path.display(), "the lexicon is empty"));
        }
        Ok(Self { input: Some(input), ..lexicon })
    }

    /// The byte offset of each lexicon word in `text` that follows white space and stands whole, in any case.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = usize> + 'a {
        let starts = text.char_indices().filter(|(_, c)| c.is_whitespace()).map(|(at, c)| at + c.len_utf8());
        starts.filter(move |&start| {
            let rest = &text[start..];
            // A word may hold a hyphen or an apostrophe, so every boundary within reach is tried.
            let characters = rest.char_indices().chain([(rest.len(), ' ')]).take(self.longest + 1);
            characters
                .filter(|&(_, c)| !c.is_alphanumeric() && c != '_')
                .any(|(end, _)| self.words.contains(&rest[..end].to_lowercase()))
        })
    }

    /// The bytes of each listed word in `text`: in any case, whole, and with or without a plural `s`.
    pub fn occurrences(&self, text: &str) -> Vec<Range<usize>> {
        occurrences(&self.words, text)
    }

    /// The same for the held-out words; `None` if there are none.
    #[cfg(feature = "models")]
    pub(crate) fn held_out_occurrences(&self, text: &str) -> Option<Vec<Range<usize>>> {
        (!self.held_out.is_empty()).then(|| occurrences(&self.held_out, text))
    }

    /// The tokens of the words under a tokenizer. `encode` must add no special tokens.
    ///
    /// The lexicon's tokens are the forms `word`, `Word` and `WORD` after a space that are one token. Only the
    /// whole-word rule reaches the other forms, because the first piece of one also starts harmless words.
    ///
    /// # Errors
    /// The error of `encode`.
    pub fn tokens<E>(&self, special: &[u32], encode: impl Fn(&str) -> Result<Vec<u32>, E>) -> Result<Tokens, Error>
    where
        Error: From<E>,
    {
        let speller = Speller::new(special, &encode)?;
        let (mut lexicon, mut skipped_words, mut forms) = (Vec::new(), Vec::new(), Vec::new());
        for word in &self.words {
            let ids = speller.single_tokens(word)?;
            if ids.is_empty() {
                skipped_words.push(word.clone());
            }
            lexicon.extend(ids);
            forms.extend(speller.forms(word)?);
        }
        let held_out = self.held_out.iter().map(|word| speller.single_tokens(word)).collect::<Result<Vec<_>, _>>()?;
        let tokens = Tokens::new(lexicon).held_out(held_out.concat()).special(special.iter().copied());
        let origin = self.input.as_ref().map_or(tokens.origin.clone(), |input| input.name.clone());
        Ok(Tokens { skipped_words, forms: Form::shortest(forms), origin, ..tokens })
    }
}

fn occurrences(words: &BTreeSet<String>, text: &str) -> Vec<Range<usize>> {
    // In a script without spaces, a word can begin and end anywhere.
    let is_letter = |c: char| (c.is_alphanumeric() || c == '_') && has_spaces(c.encode_utf8(&mut [0; 4]));
    let is_edge = |at: usize| !(text[..at].ends_with(is_letter) && text[at..].starts_with(is_letter));
    let edges: Vec<_> = (0..=text.len()).filter(|&at| text.is_char_boundary(at) && is_edge(at)).collect();
    let mut found = Vec::new();
    for (place, &start) in edges.iter().enumerate() {
        for &end in &edges[place + 1..] {
            let part = text[start..end].to_lowercase();
            if words.contains(&part) || part.strip_suffix('s').is_some_and(|singular| words.contains(singular)) {
                found.push(start..end);
                break;
            }
            // A word may hold a hyphen or a space, so the search goes on while one starts like this.
            if !words.range(part.clone()..).next().is_some_and(|word| word.starts_with(&part)) {
                break;
            }
        }
    }
    found
}

/// The token ids that the method needs to know, each list sorted and without repeats.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tokens {
    pub(crate) lexicon: Vec<u32>,
    pub(crate) held_out: Vec<u32>,
    pub(crate) special: Vec<u32>,
    /// The words that have no token in `lexicon`.
    pub(crate) skipped_words: Vec<String>,
    /// What the whole-word rule suppresses.
    pub(crate) forms: Vec<Form>,
    origin: String,
}

fn sorted(ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    ids.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

impl Tokens {
    /// The tokens to suppress.
    pub fn new(lexicon: impl IntoIterator<Item = u32>) -> Self {
        Self {
            lexicon: sorted(lexicon),
            held_out: Vec::new(),
            special: Vec::new(),
            skipped_words: Vec::new(),
            forms: Vec::new(),
            origin: "the lexicon".into(),
        }
    }

    /// Sets the tokens that are only measured.
    #[must_use]
    pub fn held_out(mut self, ids: impl IntoIterator<Item = u32>) -> Self {
        self.held_out = sorted(ids);
        self
    }

    /// Sets the tokens, such as the end token, whose rows the rank-one rule never changes.
    #[must_use]
    pub fn special(mut self, ids: impl IntoIterator<Item = u32>) -> Self {
        self.special = sorted(ids);
        self
    }

    /// The forms that are one token, those in `lexicon` included.
    pub(crate) fn single_forms(&self) -> impl Iterator<Item = u32> {
        self.forms.iter().filter(|form| form.ids.len() == 1).map(|form| form.ids[0])
    }

    /// Fails unless some word is a single token, as all but the whole-word rule need.
    pub(crate) fn require_lexicon(&self) -> Result<(), Error> {
        match (self.lexicon.is_empty(), self.skipped_words.is_empty()) {
            (false, _) => Ok(()),
            (true, true) => Err(Error::data(&self.origin, "it has no tokens")),
            (true, false) => Err(Error::data(&self.origin, "none of its words is a single token of this model")),
        }
    }

    pub(crate) fn check(&self, vocabulary: usize) -> Result<(), Error> {
        if self.forms.is_empty() {
            self.require_lexicon()?;
        }
        let in_forms = self.forms.iter().flat_map(|form| &form.ids);
        match self.lexicon.iter().chain(&self.held_out).chain(in_forms).find(|&&id| id as usize >= vocabulary) {
            Some(id) => Err(Error::data(&self.origin, format!("token {id} is outside the head's {vocabulary} rows"))),
            None => Ok(()),
        }
    }
}
