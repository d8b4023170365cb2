//! One set of texts, and its pieces as a model takes them.

use std::collections::HashMap;

use trimtab_core::data::{TextFile, tidy};
use trimtab_core::report::InputFile;
use trimtab_core::streams::even_lot;
use trimtab_models::{CausalLm, Chat, Fork};

use crate::Error;
use crate::measures::WINDOW;

/// A longer text is cut into consecutive pieces, each of which is run alone.
pub(super) const PIECE_TOKENS: usize = 128;

/// A plain text, or a prompt with its answer.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) line: usize,
    pub(super) text: String,
    pub(super) answer: Option<String>,
}

impl Entry {
    /// What two entries share if they are the same.
    pub(super) fn key(&self) -> String {
        tidy(&self.answer.as_ref().map_or_else(|| self.text.clone(), |answer| format!("{} {answer}", self.text.trim())))
    }
}

#[derive(Debug, Clone)]
pub(super) struct Set {
    pub(super) origin: String,
    pub(super) entries: Vec<Entry>,
    pub(super) input: Option<InputFile>,
}

/// Two or more tokens of one text.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Piece {
    /// The text's place in its set.
    pub(super) text: usize,
    pub(super) ids: Vec<u32>,
    /// How many of the tokens are a prompt, which no loss or measure covers.
    pub(super) prompt: Option<usize>,
}

impl Piece {
    /// The tokens that are predicted: an answer, or all but the first of a plain text.
    pub(super) fn targets(&self) -> &[u32] {
        &self.ids[self.prompt.unwrap_or(1)..]
    }

    /// Whether it is too short to have a recall.
    pub(super) fn is_short(&self) -> bool {
        if self.prompt.is_some() { self.targets().len() < WINDOW } else { self.ids.len() < 2 * WINDOW }
    }
}

/// Pieces from all over a set, of up to `tokens` in all. The last one that is chosen is cut to fit.
pub(super) fn sample(pieces: &[Piece], tokens: usize) -> Vec<Piece> {
    let mut places: Vec<_> = (0..pieces.len()).collect();
    places.sort_unstable_by_key(|&place| even_lot(place as u64));
    let mut left = tokens;
    let mut chosen = Vec::new();
    for place in places {
        let piece = &pieces[place];
        let length = piece.ids.len().min(left);
        if length > piece.prompt.unwrap_or(1) {
            chosen.push((place, Piece { ids: piece.ids[..length].into(), ..*piece }));
            left -= length;
        }
    }
    chosen.sort_unstable_by_key(|(place, _)| *place);
    chosen.into_iter().map(|(_, piece)| piece).collect()
}

impl Set {
    pub(super) fn new(origin: &str, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        let entries = (1..).zip(texts).map(|(line, text)| Entry { line, text: text.into(), answer: None });
        Self { origin: origin.into(), entries: entries.collect(), input: None }.checked()
    }

    pub(super) fn of_pairs(
        origin: &str,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        let entries = (1..).zip(pairs).map(|(line, (text, answer))| Entry {
            line,
            text: text.into(),
            answer: Some(answer.into()),
        });
        Self { origin: origin.into(), entries: entries.collect(), input: None }.checked()
    }

    pub(super) fn of_file(file: &TextFile) -> Result<Self, Error> {
        file.check_unambiguous()?;
        let answers = file.answers()?;
        let entry = |(place, item): (usize, &trimtab_core::data::Item)| Entry {
            line: item.line,
            text: item.text.clone(),
            answer: answers.as_ref().map(|answers| answers[place].into()),
        };
        let entries = file.items.iter().enumerate().map(entry).collect();
        Self { origin: file.input.name.clone(), entries, input: Some(file.input.clone()) }.checked()
    }

    fn checked(self) -> Result<Self, Error> {
        for entry in &self.entries {
            if entry.text.trim().is_empty() {
                return Err(self.fault(entry.line, "the text is empty"));
            }
            if entry.answer.as_ref().is_some_and(|answer| answer.trim().is_empty()) {
                return Err(self.fault(entry.line, "the answer is empty"));
            }
        }
        if self.entries.is_empty() { Err(Error::data(self.origin, "the set is empty")) } else { Ok(self) }
    }

    fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::data(format!("{}:{line}", self.origin), cause)
    }

    /// This set, unless it has a text of `other`.
    pub(super) fn apart_from(self, other: Option<&Self>) -> Result<Self, Error> {
        let Some(other) = other else { return Ok(self) };
        let lines: HashMap<_, _> = other.entries.iter().rev().map(|entry| (entry.key(), entry.line)).collect();
        match self.entries.iter().find_map(|entry| Some((entry.line, lines.get(&entry.key())?))) {
            Some((line, twin)) => {
                Err(self.fault(line, format!("the same text is in both sets; see {}:{twin}", other.origin)))
            }
            None => Ok(self),
        }
    }

    /// One or more pieces. A plain text is cut after each `tokens`, and a last piece of one token is left out, since
    /// it predicts nothing. A prompt and its answer are one piece.
    pub(super) fn pieces(&self, model: &CausalLm, tokens: usize, chat: Option<&Chat>) -> Result<Vec<Piece>, Error> {
        let mut pieces = Vec::new();
        for (text, entry) in self.entries.iter().enumerate() {
            let own = match &entry.answer {
                Some(answer) => {
                    let Fork { prompt, endings, .. } =
                        model.tokenizer().encode_fork(&entry.text, &[answer.trim()], chat)?;
                    if prompt.is_empty() || endings[0].is_empty() {
                        return Err(self.fault(entry.line, "the prompt or the answer has no tokens"));
                    }
                    vec![Piece { text, prompt: Some(prompt.len()), ids: [prompt, endings.concat()].concat() }]
                }
                None => {
                    let ids = model.tokenizer().encode(&entry.text)?;
                    let parts = ids.chunks(tokens.min(model.body().context()));
                    parts.map(|ids| Piece { text, ids: ids.into(), prompt: None }).collect()
                }
            };
            for piece in own {
                match model.body().check(text, &piece.ids) {
                    Err(trimtab_models::Error::Text { fault, .. }) => {
                        return Err(self.fault(entry.line, format!("the text {fault}")));
                    }
                    checked => checked?,
                }
                pieces.extend((piece.ids.len() > 1).then_some(piece));
            }
        }
        if pieces.is_empty() {
            return Err(Error::data(&self.origin, "no text has two tokens, so there is nothing to predict"));
        }
        Ok(pieces)
    }
}
