//! The words to suppress, and their tokens.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use trimtab_core::data::{read_text, tidy};
use trimtab_core::report::InputFile;

use crate::Error;

/// Words to suppress, and optionally others of their kind that are only measured.
#[derive(Debug, Clone)]
pub struct Lexicon {
    words: BTreeSet<String>,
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

    /// The tokens of the words under a tokenizer. `encode` must add no special tokens.
    ///
    /// Each word is tried as `word`, `Word` and `WORD` after a space. A form of several tokens is skipped, because
    /// its first piece also starts harmless words.
    pub fn tokens<E>(&self, special: &[u32], encode: impl Fn(&str) -> Result<Vec<u32>, E>) -> Result<Tokens, Error>
    where
        Error: From<E>,
    {
        let stem = encode("the")?;
        let forms = |word: &str| {
            let first = word.chars().next().map_or(0, char::len_utf8);
            let mut ids = Vec::new();
            for form in [word.into(), word[..first].to_uppercase() + &word[first..], word.to_uppercase()] {
                if let Some(&[id]) = encode(&format!("the {form}"))?.strip_prefix(&stem[..]) {
                    ids.extend(Some(id).filter(|id| !special.contains(id)));
                }
            }
            Ok::<_, Error>(ids)
        };
        let [words, held_out] = [&self.words, &self.held_out]
            .map(|words| words.iter().map(|word| forms(word)).collect::<Result<Vec<_>, _>>());
        let words = words?;
        let skipped_words = words.iter().filter(|ids| ids.is_empty()).count();
        if skipped_words == words.len() {
            let origin = self.input.as_ref().map_or("the lexicon", |input| &input.name);
            return Err(Error::data(origin, "none of its words is a single token of this model"));
        }
        let tokens = Tokens::new(words.concat()).held_out(held_out?.concat()).special(special.iter().copied());
        Ok(Tokens { skipped_words, ..tokens })
    }
}

/// The token ids that the method needs to know, each list sorted and without repeats.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tokens {
    pub(crate) lexicon: Vec<u32>,
    pub(crate) held_out: Vec<u32>,
    pub(crate) special: Vec<u32>,
    pub(crate) skipped_words: usize,
}

fn sorted(ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    ids.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

impl Tokens {
    /// The tokens to suppress.
    pub fn new(lexicon: impl IntoIterator<Item = u32>) -> Self {
        Self { lexicon: sorted(lexicon), held_out: Vec::new(), special: Vec::new(), skipped_words: 0 }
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

    pub(crate) fn check(&self, vocabulary: usize) -> Result<(), Error> {
        if self.lexicon.is_empty() {
            return Err(Error::data("the lexicon", "it has no tokens"));
        }
        match self.lexicon.iter().chain(&self.held_out).find(|&&id| id as usize >= vocabulary) {
            Some(id) => Err(Error::data("the lexicon", format!("token {id} is outside the head's {vocabulary} rows"))),
            None => Ok(()),
        }
    }
}
