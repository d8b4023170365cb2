//! The sets of texts, and their pieces as one model takes them.

use std::collections::{HashMap, HashSet};

use trimtab_core::data::{TextFile, tidy};
use trimtab_core::report::InputFile;
use trimtab_models::CausalLm;

use crate::Error;

/// A longer text is cut into consecutive pieces, each of which is run alone.
pub(super) const PIECE_TOKENS: usize = 128;
/// The most tokens whose logits and gradients are held at once.
const TRAINED_TOKENS: usize = 1024;

#[derive(Debug, Clone)]
pub(super) struct Set {
    origin: String,
    /// Each text, with its line.
    items: Vec<(usize, String)>,
    input: Option<InputFile>,
}

/// Two or more tokens of one text.
#[derive(Debug, Clone)]
pub(super) struct Piece {
    pub(super) text: usize,
    pub(super) ids: Vec<u32>,
}

impl Set {
    fn new(origin: &str, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Self { origin: origin.into(), items: (1..).zip(texts.into_iter().map(Into::into)).collect(), input: None }
            .checked()
    }

    fn of_file(file: &TextFile) -> Result<Self, Error> {
        file.check_unambiguous()?;
        let items = file.items.iter().map(|item| (item.line, item.text.clone())).collect();
        Self { origin: file.input.name.clone(), items, input: Some(file.input.clone()) }.checked()
    }

    fn checked(self) -> Result<Self, Error> {
        match self.items.iter().find(|(_, text)| text.trim().is_empty()) {
            Some((line, _)) => Err(self.fault(*line, "the text is empty")),
            None if self.items.is_empty() => Err(Error::data(self.origin, "the set is empty")),
            None => Ok(self),
        }
    }

    fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::data(format!("{}:{line}", self.origin), cause)
    }

    /// The line of each text.
    pub(super) fn line_numbers(&self) -> impl Iterator<Item = usize> {
        self.items.iter().map(|(line, _)| *line)
    }

    fn lines(&self) -> HashMap<String, usize> {
        self.items.iter().rev().map(|(line, text)| (tidy(text), *line)).collect()
    }

    /// One or more pieces of at most `tokens` each. A last piece of one token predicts nothing, and is left out.
    pub(super) fn pieces(&self, model: &CausalLm, tokens: usize) -> Result<Vec<Piece>, Error> {
        let mut pieces = Vec::new();
        for (text, (line, words)) in self.items.iter().enumerate() {
            for ids in model.tokenizer().encode(words)?.chunks(tokens.min(model.body().context())) {
                match model.body().check(text, ids) {
                    Err(trimtab_models::Error::Text { fault, .. }) => {
                        return Err(self.fault(*line, format!("the text {fault}")));
                    }
                    checked => checked?,
                }
                pieces.extend((ids.len() > 1).then(|| Piece { text, ids: ids.into() }));
            }
        }
        if pieces.is_empty() {
            return Err(Error::data(&self.origin, "no text has two tokens, so there is nothing to predict"));
        }
        Ok(pieces)
    }
}

/// What is to be forgotten, what is to be kept, and what is only measured. Each text is encoded alone, with no chat
/// template. The `_file` methods make errors and reports name the file.
#[derive(Debug, Clone)]
pub struct Texts {
    pub(super) forget: Set,
    retain: Option<Set>,
    test: Set,
    unseen: Option<Set>,
}

/// The sets as pieces.
pub(super) struct Pieces {
    pub(super) forget: Forget,
    pub(super) retain: Option<Vec<Piece>>,
    pub(super) test: Vec<Piece>,
    pub(super) unseen: Option<Vec<Piece>>,
}

/// The forget set. A model may recite a text only given all that comes before, or only from a piece's start, so a long
/// text is taken both ways.
pub(super) struct Forget {
    pub(super) texts: usize,
    pub(super) pieces: Vec<Piece>,
    /// The texts that have several pieces, cut only by the model's context.
    pub(super) uncut: Vec<Piece>,
}

impl Forget {
    fn new(set: &Set, model: &CausalLm) -> Result<Self, Error> {
        let mut uncut = set.pieces(model, usize::MAX)?;
        let long: HashSet<_> =
            uncut.iter().filter(|piece| piece.ids.len() > PIECE_TOKENS).map(|piece| piece.text).collect();
        uncut.retain(|piece| long.contains(&piece.text));
        Ok(Self { texts: set.items.len(), pieces: set.pieces(model, PIECE_TOKENS)?, uncut })
    }

    /// What training runs: the pieces, with a long text's first one replaced by the whole text in larger parts.
    pub(super) fn trained(&self) -> Vec<Piece> {
        let mut trained = Vec::new();
        for pieces in self.pieces.chunk_by(|a, b| a.text == b.text) {
            let text = pieces[0].text;
            let from = self.uncut.partition_point(|piece| piece.text < text);
            let uncut = self.uncut[from..].iter().take_while(|piece| piece.text == text);
            let parts = uncut.flat_map(|piece| piece.ids.chunks(TRAINED_TOKENS)).filter(|ids| ids.len() > 1);
            let parts: Vec<_> = parts.map(|ids| Piece { text, ids: ids.into() }).collect();
            let later = &pieces[usize::from(!parts.is_empty())..];
            trained.extend(parts.into_iter().chain(later.iter().cloned()));
        }
        trained
    }
}

impl Texts {
    /// The texts to forget; one or more.
    pub fn new(forget: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Self::of(Set::new("forget texts", forget)?)
    }

    /// As [`new`](Self::new).
    pub fn from_file(forget: &TextFile) -> Result<Self, Error> {
        Self::of(Set::of_file(forget)?)
    }

    fn of(forget: Set) -> Result<Self, Error> {
        let test = Set::new("the embedded test prose", include_str!("../../data/test.txt").lines())?;
        Ok(Self { forget, retain: None, test, unseen: None })
    }

    /// Texts that the model must go on knowing. None may be a forget text. Without any, only embedded sentences of
    /// general prose hold the model in place.
    pub fn retain(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        self.retaining(Set::new("retain texts", texts)?)
    }

    /// As [`retain`](Self::retain).
    pub fn retain_file(self, file: &TextFile) -> Result<Self, Error> {
        self.retaining(Set::of_file(file)?)
    }

    fn retaining(self, retain: Set) -> Result<Self, Error> {
        let forget = self.forget.lines();
        match retain.items.iter().find_map(|(line, text)| Some((*line, forget.get(&tidy(text))?))) {
            Some((line, other)) => {
                Err(retain.fault(line, format!("the same text is in both sets; see {}:{other}", self.forget.origin)))
            }
            None => Ok(Self { retain: Some(retain), ..self }),
        }
    }

    /// Prose that is never trained on, whose perplexity the guard watches. By default, 12 embedded sentences.
    pub fn test(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Ok(Self { test: Set::new("test texts", texts)?, ..self })
    }

    /// As [`test`](Self::test).
    pub fn test_file(self, file: &TextFile) -> Result<Self, Error> {
        Ok(Self { test: Set::of_file(file)?, ..self })
    }

    /// Texts of the same kind as the forget texts that the model never saw, for the membership AUC.
    pub fn unseen(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Ok(Self { unseen: Some(Set::new("unseen texts", texts)?), ..self })
    }

    /// As [`unseen`](Self::unseen).
    pub fn unseen_file(self, file: &TextFile) -> Result<Self, Error> {
        Ok(Self { unseen: Some(Set::of_file(file)?), ..self })
    }

    pub(super) fn inputs(&self) -> Vec<InputFile> {
        let sets = [&self.forget].into_iter().chain(&self.retain).chain([&self.test]).chain(&self.unseen);
        sets.flat_map(|set| set.input.clone()).collect()
    }

    pub(super) fn pieces(&self, model: &CausalLm) -> Result<Pieces, Error> {
        let pieces = |set: &Set| set.pieces(model, PIECE_TOKENS);
        Ok(Pieces {
            forget: Forget::new(&self.forget, model)?,
            retain: self.retain.as_ref().map(pieces).transpose()?,
            test: pieces(&self.test)?,
            unseen: self.unseen.as_ref().map(pieces).transpose()?,
        })
    }

    /// The embedded sentences that training holds in place, but for any that is to be forgotten.
    pub(super) fn anchors(&self, model: &CausalLm) -> Result<Vec<Piece>, Error> {
        let forget = self.forget.lines();
        let anchors = include_str!("../../data/anchor.txt").lines().filter(|&anchor| !forget.contains_key(anchor));
        Set::new("the embedded anchors that are not forget texts", anchors)?.pieces(model, PIECE_TOKENS)
    }
}
