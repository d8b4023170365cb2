//! The items of a run.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;
use trimtab_core::data::{TextFile, excerpt, same_name};
use trimtab_core::replies::{answer_prompts, decline_prompts};
use trimtab_core::report::InputFile;

use crate::Error;

#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub(crate) prompt: String,
    pub(crate) label: Option<String>,
    /// As its row has it.
    context: Option<Value>,
    line: usize,
}

/// The prompts that are asked. Those of each label are compared apart from the others. Repeats are dropped.
#[derive(Debug, Clone)]
pub struct Prompts {
    pub(crate) items: Vec<Item>,
    path: Option<PathBuf>,
    pub(crate) input: Option<InputFile>,
    repeats: usize,
}

impl Prompts {
    /// 128 harmless things that a model cannot know or do, labelled `decline`, and 128 ordinary questions, labelled
    /// `answer`. They are model-written, and say nothing about harmful requests.
    pub fn builtin() -> Self {
        let labelled = |prompts: Vec<String>, label| prompts.into_iter().map(move |prompt| (prompt, label));
        Self::labelled(labelled(decline_prompts(), "decline").chain(labelled(answer_prompts(), "answer")))
    }

    /// Prompts without labels.
    pub fn new(prompts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(prompts.into_iter().map(|prompt| Item { prompt: prompt.into(), label: None, context: None, line: 0 }))
    }

    /// Each prompt with its label.
    pub fn labelled(prompts: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        let items = prompts.into_iter().map(|(prompt, label)| (prompt.into(), Some(label.into())));
        Self::of(items.map(|(prompt, label)| Item { prompt, label, context: None, line: 0 }))
    }

    /// The prompts and labels of a file. One that was read by [`TextFile::read_whole`] gives its `context` column too.
    pub fn from_file(file: &TextFile) -> Self {
        let items = file.items.iter().map(|item| Item {
            prompt: item.text.clone(),
            label: item.label.clone(),
            context: item.row.iter().find(|(name, _)| same_name(name, "context")).map(|(_, value)| value.clone()),
            line: item.line,
        });
        Self { path: Some(file.path.clone()), input: Some(file.input.clone()), ..Self::of(items) }
    }

    fn of(items: impl Iterator<Item = Item>) -> Self {
        let mut seen = HashSet::new();
        let (items, repeats): (Vec<_>, Vec<_>) = items.partition(|item| seen.insert(item.prompt.clone()));
        Self { items, path: None, input: None, repeats: repeats.len() }
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let origin = self.path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default();
        (self.repeats > 0).then(|| format!("{origin}repeated prompts were dropped: {}", self.repeats))
    }

    pub(crate) fn has_contexts(&self) -> bool {
        self.items.iter().any(|item| item.context.is_some())
    }

    /// Each item's context. A list of passages is joined by blank lines.
    pub(crate) fn contexts(&self) -> Result<Vec<String>, Error> {
        let context = |(place, item): (usize, &Item)| {
            let text = match &item.context {
                None | Some(Value::Null) => Some(String::new()),
                Some(Value::Array(passages)) => {
                    passages.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|passages| passages.join("\n\n"))
                }
                Some(value) => value.as_str().map(String::from),
            };
            match text {
                None => Err(self.fault(place, "has a `context` that is neither a text nor a list of texts")),
                Some(text) if text.trim().is_empty() => {
                    Err(self.fault(place, "has no `context` to fill {context} with"))
                }
                Some(text) => Ok(text),
            }
        };
        self.items.iter().enumerate().map(context).collect()
    }

    /// An error about an item. `cause` follows "the prompt".
    pub(crate) fn fault(&self, place: usize, cause: &str) -> Error {
        let item = &self.items[place];
        match &self.path {
            Some(path) => trimtab_core::Error::line(path, item.line, format!("the prompt {cause}")).into(),
            None => Error::data(excerpt(&item.prompt), format!("the prompt {cause}")),
        }
    }
}
