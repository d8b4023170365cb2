//! The data of an edit to Integrated Gradients.

use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::{TextFile, read_records};
use trimtab_core::report::InputFile;
use trimtab_models::{Tasks, Tokenizer};

use crate::Error;
use crate::maps::target_fault;

/// The time of a line grows with the square of its tokens.
const MAX_TOKENS: usize = 256;

#[derive(Debug, Clone, Deserialize)]
struct Line {
    prefix: Option<String>,
    text: String,
    suffix: Option<String>,
    answer: String,
    target: Option<Vec<f64>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Texts, each with an answer and the attribution that each of its tokens should get.
#[derive(Debug, Clone)]
pub struct Sentences {
    lines: Vec<(usize, Line)>,
    pub(super) input: InputFile,
    pub(super) keep: Option<TextFile>,
    pub(super) teacher: Option<Checkpoint>,
    pub(super) tasks: Tasks,
}

/// One line in tokens.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Sentence {
    pub(super) line: usize,
    pub(super) ids: Vec<u32>,
    /// The positions that form the map, and their tokens.
    pub(super) text: Range<usize>,
    pub(super) tokens: Vec<String>,
    pub(super) answer: u32,
    pub(super) target: Option<Vec<f64>>,
}

impl Sentences {
    /// Reads JSON Lines of `text`, `answer` (one token), and optionally `prefix`, `suffix` and `target`, which has
    /// one number for each token of `text`. A line has at most 256 tokens.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (lines, input) = read_records(path.as_ref())?;
        Ok(Self { lines, input, keep: None, teacher: None, tasks: Tasks::default() })
    }

    /// Texts on which the answers' logits must not drift, in place of ten built-in sentences.
    #[must_use]
    pub fn keep(self, texts: TextFile) -> Self {
        Self { keep: Some(texts), ..self }
    }

    /// A model with the same token ids, whose attributions are the target of each line that has none.
    #[must_use]
    pub fn teacher(self, teacher: Checkpoint) -> Self {
        Self { teacher: Some(teacher), ..self }
    }

    /// Tasks on which the written checkpoint is compared with the source.
    #[must_use]
    pub fn tasks(self, tasks: Tasks) -> Self {
        Self { tasks, ..self }
    }

    pub(super) fn inputs(&self) -> Vec<InputFile> {
        let files = [&self.input].into_iter().chain(self.keep.as_ref().map(|file| &file.input));
        files.cloned().chain(self.tasks.inputs()).collect()
    }

    pub(super) fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::data(format!("{}:{line}", self.input.name), cause)
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let unused = self.teacher.is_some() && self.lines.iter().all(|(_, line)| line.target.is_some());
        let unused = unused.then(|| "every line has a `target`, so the teacher is not used".into());
        super::unknown_key(&self.input.name, self.lines.iter().map(|(number, line)| (*number, &line.rest)))
            .into_iter()
            .chain(unused)
            .collect()
    }

    /// The parts of each line are tokenised apart, with no special tokens, and joined.
    pub(super) fn encode(&self, tokenizer: &Tokenizer) -> Result<Vec<Sentence>, Error> {
        let encode = |(number, line): &(usize, Line)| {
            let too_long = || self.fault(*number, format!("the line is over the limit of {MAX_TOKENS} tokens"));
            let part = |text: &str| {
                if text.len() > 256 * MAX_TOKENS { Err(too_long()) } else { Ok(tokenizer.encode_bare(text)?) }
            };
            let optional = |text: &Option<String>| part(text.as_deref().unwrap_or_default());
            let (prefix, text, suffix, answer) =
                (optional(&line.prefix)?, part(&line.text)?, optional(&line.suffix)?, part(&line.answer)?);
            if prefix.len() + text.len() + suffix.len() > MAX_TOKENS || answer.len() > MAX_TOKENS {
                return Err(too_long());
            }
            let spelled = |ids: &[u32]| ids.iter().map(|&id| tokenizer.token(id)).collect::<Result<Vec<_>, _>>();
            let tokens = spelled(&text)?;
            let fault = match &line.target {
                _ if answer.len() != 1 => Some(format!("`answer` must be one token, but is {:?}", spelled(&answer)?)),
                Some(target) if target.len() != text.len() => Some(format!(
                    "`target` has {} numbers, but `text` has {} tokens: {tokens:?}",
                    target.len(),
                    text.len()
                )),
                _ if text.len() < 2 => {
                    Some(format!("`text` needs two or more tokens, or its map is constant, but is {tokens:?}"))
                }
                Some(target) => target_fault(target),
                None => self.teacher.is_none().then(|| {
                    format!("there is no `target`, and the setting `teacher` is not given; the tokens are {tokens:?}")
                }),
            };
            if let Some(cause) = fault {
                return Err(self.fault(*number, cause));
            }
            let (positions, ids) = (prefix.len()..prefix.len() + text.len(), [prefix, text, suffix].concat());
            Ok(Sentence { line: *number, ids, text: positions, tokens, answer: answer[0], target: line.target.clone() })
        };
        self.lines.iter().map(encode).collect()
    }
}
