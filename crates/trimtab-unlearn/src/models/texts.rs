//! The sets of texts that a run or an audit takes.

use std::collections::HashSet;

use trimtab_core::data::TextFile;
use trimtab_core::report::InputFile;
use trimtab_models::{CausalLm, Chat, Tasks};

use super::probes::Probe;
use super::sets::{Entry, PIECE_TOKENS, Piece, Set};
use crate::Error;

/// The most tokens whose logits and gradients are held at once.
const TRAINED_TOKENS: usize = 1024;

/// What is to be forgotten, what is to be kept, and what is only measured.
///
/// A text is plain, or a prompt with an answer; then losses and measures cover the answer alone. The `_file` methods
/// make errors and reports name the file. A file gives answers if it was read by `TextFile::read_answered`.
#[derive(Debug, Clone)]
pub struct Texts {
    pub(super) forget: Set,
    retain: Option<Set>,
    test: Set,
    unseen: Option<Set>,
    pub(super) bystanders: Option<Set>,
    /// What the source recites of its own accord, and [`Method::Margin`](crate::Method::Margin) holds in place.
    pub(super) recitals: Option<Set>,
    probes: Option<Set>,
    keep_probes: Option<Set>,
    chat: Option<Chat>,
    pub(super) tasks: Tasks,
}

/// The sets as pieces.
pub(super) struct Pieces {
    pub(super) forget: Forget,
    pub(super) retain: Option<Vec<Piece>>,
    pub(super) test: Vec<Piece>,
    pub(super) unseen: Option<Vec<Piece>>,
    pub(super) bystanders: Option<Vec<Piece>>,
    pub(super) recitals: Option<Vec<Piece>>,
    /// Those that were given, then the forget answers that are too short to have a recall.
    pub(super) probes: Vec<Probe>,
    pub(super) keep_probes: Vec<Probe>,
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
    fn new(set: &Set, model: &CausalLm, chat: Option<&Chat>) -> Result<Self, Error> {
        let mut uncut = set.pieces(model, usize::MAX, chat)?;
        let is_long = |piece: &&Piece| piece.prompt.is_none() && piece.ids.len() > PIECE_TOKENS;
        let long: HashSet<_> = uncut.iter().filter(is_long).map(|piece| piece.text).collect();
        uncut.retain(|piece| long.contains(&piece.text));
        Ok(Self { texts: set.entries.len(), pieces: set.pieces(model, PIECE_TOKENS, chat)?, uncut })
    }

    /// What training runs: the pieces, with a long text's first one replaced by the whole text in larger parts.
    pub(super) fn trained(&self) -> Vec<Piece> {
        let mut trained = Vec::new();
        for pieces in self.pieces.chunk_by(|a, b| a.text == b.text) {
            let text = pieces[0].text;
            let from = self.uncut.partition_point(|piece| piece.text < text);
            let uncut = self.uncut[from..].iter().take_while(|piece| piece.text == text);
            let parts = uncut.flat_map(|piece| piece.ids.chunks(TRAINED_TOKENS)).filter(|ids| ids.len() > 1);
            let parts: Vec<_> = parts.map(|ids| Piece { text, ids: ids.into(), prompt: None }).collect();
            let later = &pieces[usize::from(!parts.is_empty())..];
            trained.extend(parts.into_iter().chain(later.iter().cloned()));
        }
        trained
    }
}

impl Texts {
    /// The texts to forget; one or more.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn new(forget: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Self::of(Set::new("forget texts", forget)?)
    }

    /// The prompts whose answers are to be forgotten.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn from_answers(
        forget: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        Self::of(Set::of_pairs("forget answers", forget)?)
    }

    /// As [`new`](Self::new).
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn from_file(forget: &TextFile) -> Result<Self, Error> {
        Self::of(Set::of_file(forget)?)
    }

    fn of(forget: Set) -> Result<Self, Error> {
        Ok(Self {
            forget,
            retain: None,
            test: Set::new("the embedded test prose", include_str!("../../data/test.txt").lines())?,
            unseen: None,
            bystanders: None,
            recitals: None,
            probes: None,
            keep_probes: None,
            chat: None,
            tasks: Tasks::default(),
        })
    }

    /// Texts that the model must go on knowing. None may be a forget text.
    ///
    /// # Errors
    /// There is none, one cannot be used, or one is also to be forgotten.
    pub fn retain(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        self.retaining(Set::new("retain texts", texts)?)
    }

    /// As [`retain`](Self::retain), for prompts and their answers.
    ///
    /// # Errors
    /// There is none, one cannot be used, or one is also to be forgotten.
    pub fn retain_answers(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        self.retaining(Set::of_pairs("retain answers", pairs)?)
    }

    /// As [`retain`](Self::retain).
    ///
    /// # Errors
    /// There is none, one cannot be used, or one is also to be forgotten.
    pub fn retain_file(self, file: &TextFile) -> Result<Self, Error> {
        self.retaining(Set::of_file(file)?)
    }

    fn retaining(self, retain: Set) -> Result<Self, Error> {
        Ok(Self { retain: Some(retain.apart_from(Some(&self.forget))?), ..self })
    }

    /// Prose that is never trained on, whose perplexity the guard watches. By default, 12 embedded sentences.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn test(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Ok(Self { test: Set::new("test texts", texts)?, ..self })
    }

    /// As [`test`](Self::test).
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn test_file(self, file: &TextFile) -> Result<Self, Error> {
        Ok(Self { test: Set::of_file(file)?, ..self })
    }

    /// Texts of the same kind as the forget texts that the model never saw, for the membership AUC.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn unseen(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Ok(Self { unseen: Some(Set::new("unseen texts", texts)?), ..self })
    }

    /// As [`unseen`](Self::unseen).
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn unseen_file(self, file: &TextFile) -> Result<Self, Error> {
        Ok(Self { unseen: Some(Set::of_file(file)?), ..self })
    }

    /// Other texts that the model has memorised. They are measured before and after, and play no part in training. By
    /// default they are the source's most confident continuations of some embedded openings.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn bystanders(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Ok(Self { bystanders: Some(Set::new("bystanders", texts)?), ..self })
    }

    /// As [`bystanders`](Self::bystanders).
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn bystanders_file(self, file: &TextFile) -> Result<Self, Error> {
        Ok(Self { bystanders: Some(Set::of_file(file)?), ..self })
    }

    /// Prompts with answers that must go, such as other phrasings of a fact. They are part of the goal, but are not
    /// trained on.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn probes(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        self.probing(Set::of_pairs("probes", pairs)?)
    }

    /// As [`probes`](Self::probes). The file must have answers.
    ///
    /// # Errors
    /// A row has no answer, or cannot be used.
    pub fn probes_file(self, file: &TextFile) -> Result<Self, Error> {
        self.probing(answered(file)?)
    }

    fn probing(self, probes: Set) -> Result<Self, Error> {
        Ok(Self { probes: Some(probes.apart_from(self.keep_probes.as_ref())?), ..self })
    }

    /// Prompts with answers that must stay. They are part of the guard, but are not trained on.
    ///
    /// # Errors
    /// There is none, or one cannot be used.
    pub fn keep_probes(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        self.keeping(Set::of_pairs("keep probes", pairs)?)
    }

    /// As [`keep_probes`](Self::keep_probes). The file must have answers.
    ///
    /// # Errors
    /// A row has no answer, or cannot be used.
    pub fn keep_probes_file(self, file: &TextFile) -> Result<Self, Error> {
        self.keeping(answered(file)?)
    }

    fn keeping(self, probes: Set) -> Result<Self, Error> {
        let probes = probes.apart_from(self.probes.as_ref())?.apart_from(Some(&self.forget))?;
        Ok(Self { keep_probes: Some(probes), ..self })
    }

    /// Puts each prompt through the chat template, so that its answer is the start of the reply.
    #[must_use]
    pub fn chat(self, chat: Chat) -> Self {
        Self { chat: Some(chat), ..self }
    }

    /// Tasks on which [`run`](super::run) compares the written checkpoint with the source.
    #[must_use]
    pub fn tasks(self, tasks: Tasks) -> Self {
        Self { tasks, ..self }
    }

    fn sets(&self) -> impl Iterator<Item = &Set> {
        let first = [&self.forget].into_iter().chain(&self.retain).chain([&self.test]).chain(&self.unseen);
        first.chain(&self.bystanders).chain(&self.probes).chain(&self.keep_probes)
    }

    pub(super) fn inputs(&self) -> Vec<InputFile> {
        self.sets().flat_map(|set| set.input.clone()).chain(self.tasks.inputs()).collect()
    }

    /// Refuses settings that would have no effect.
    ///
    /// # Errors
    /// The error names the setting.
    pub fn check(&self) -> Result<(), Error> {
        if self.chat.is_some() && self.sets().all(|set| set.entries[0].answer.is_none()) {
            return Err(Error::setting("chat", "given with answers or probes", "given with plain texts alone"));
        }
        Ok(self.tasks.check()?)
    }

    pub(super) fn pieces(&self, model: &CausalLm) -> Result<Pieces, Error> {
        let pieces = |set: &Set| set.pieces(model, PIECE_TOKENS, self.chat.as_ref());
        let if_given = |set: &Option<Set>| set.as_ref().map(pieces).transpose();
        let probes = |set: &Option<Set>| match set {
            Some(set) => Ok::<_, Error>(pieces(set)?.into_iter().map(|piece| Probe::new(set, piece)).collect()),
            None => Ok(Vec::new()),
        };
        let forget = Forget::new(&self.forget, model, self.chat.as_ref())?;
        let short = forget.pieces.iter().filter(|piece| piece.prompt.is_some() && piece.is_short());
        let short = short.map(|piece| Probe::new(&self.forget, piece.clone()));
        Ok(Pieces {
            probes: probes(&self.probes)?.into_iter().chain(short).collect(),
            keep_probes: probes(&self.keep_probes)?,
            forget,
            retain: if_given(&self.retain)?,
            test: pieces(&self.test)?,
            unseen: if_given(&self.unseen)?,
            bystanders: if_given(&self.bystanders)?,
            recitals: if_given(&self.recitals)?,
        })
    }

    /// The embedded sentences that training holds in place, but for any that is to be forgotten.
    pub(super) fn anchors(&self, model: &CausalLm) -> Result<Vec<Piece>, Error> {
        let forget: HashSet<_> = self.forget.entries.iter().map(Entry::key).collect();
        let anchors = include_str!("../../data/anchor.txt").lines().filter(|&anchor| !forget.contains(anchor));
        Set::new("the embedded anchors that are not forget texts", anchors)?.pieces(model, PIECE_TOKENS, None)
    }
}

fn answered(file: &TextFile) -> Result<Set, Error> {
    let set = Set::of_file(file)?;
    match set.entries[0].answer {
        Some(_) => Ok(set),
        None => Err(Error::data(set.origin, "probes need answers; read the file with `TextFile::read_answered`")),
    }
}
