//! The ways in which a word is written, as tokens.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

/// One way to write a word.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Form {
    pub(crate) ids: Vec<u32>,
    /// Whether it follows a space. If not, it opens a line or a quotation.
    pub(crate) has_space: bool,
}

impl Form {
    /// Drops repeats, and each form that begins with all of another, since that one already blocks it.
    pub(crate) fn shortest(mut forms: Vec<Self>) -> Vec<Self> {
        let all: HashSet<_> = forms.iter().map(|form| form.ids.clone()).collect();
        let mut seen = HashSet::new();
        forms.retain(|form| {
            !(1..form.ids.len()).any(|end| all.contains(&form.ids[..end])) && seen.insert(form.ids.clone())
        });
        forms
    }
}

/// Whether a text is in a script that puts spaces between words.
pub(crate) fn has_spaces(text: &str) -> bool {
    static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]").expect("a valid pattern")
    });
    text.is_ascii() || !UNSPACED.is_match(text)
}

fn title(word: &str) -> String {
    let first = word.chars().next().map_or(0, char::len_utf8);
    word[..first].to_uppercase() + &word[first..]
}

/// A text after which a word is encoded, so that no tokenizer takes the word for the start of a text.
struct Stem {
    text: &'static str,
    ids: Vec<u32>,
}

/// Encodes words as they stand inside a text.
pub(crate) struct Speller<'a, E> {
    special: &'a [u32],
    encode: &'a dyn Fn(&str) -> Result<Vec<u32>, E>,
    before_space: Stem,
    before_line: Stem,
}

impl<'a, E> Speller<'a, E> {
    pub(crate) fn new(special: &'a [u32], encode: &'a dyn Fn(&str) -> Result<Vec<u32>, E>) -> Result<Self, E> {
        let before_space = Stem { text: "the ", ids: encode("the")? };
        let before_line = Stem { text: "the\n", ids: encode("the\n")? };
        Ok(Self { special, encode, before_space, before_line })
    }

    /// `None` if the word has no tokens of its own, or an unknown one.
    fn spell(&self, word: &str, has_space: bool) -> Result<Option<Form>, E> {
        let stem = if has_space { &self.before_space } else { &self.before_line };
        let whole = (self.encode)(&format!("{}{word}", stem.text))?;
        let ids = whole.strip_prefix(&stem.ids[..]).filter(|ids| !ids.is_empty());
        Ok(ids
            .filter(|ids| !ids.iter().any(|id| self.special.contains(id)))
            .map(|ids| Form { ids: ids.into(), has_space }))
    }

    /// The word in lower, title and upper case after a space; or in a script without spaces, the bare word.
    pub(crate) fn cases(&self, word: &str) -> Result<Vec<Form>, E> {
        let cases =
            if has_spaces(word) { vec![word.into(), title(word), word.to_uppercase()] } else { vec![word.into()] };
        cases.iter().filter_map(|case| self.spell(case, has_spaces(word)).transpose()).collect()
    }

    /// Those of its [`cases`](Self::cases) that are one token.
    pub(crate) fn single_tokens(&self, word: &str) -> Result<Vec<u32>, E> {
        Ok(self.cases(word)?.iter().filter(|form| form.ids.len() == 1).map(|form| form.ids[0]).collect())
    }

    /// The word and its plural in `s`, in each case after a space, and in title case with none.
    pub(crate) fn forms(&self, word: &str) -> Result<Vec<Form>, E> {
        if !has_spaces(word) {
            return self.cases(word);
        }
        let mut forms = Vec::new();
        for word in [word.into(), format!("{word}s")] {
            forms.extend(self.cases(&word)?);
            forms.extend(self.spell(&title(&word), false)?);
        }
        Ok(forms)
    }
}
