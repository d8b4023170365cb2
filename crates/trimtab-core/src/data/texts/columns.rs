//! Which columns of a row hold its text and its label.

use serde::{Deserialize, Serialize};

use crate::data::{Cell, Request, Row};

/// The columns that can complete a `prompt`. The first one present is taken.
const COMPLETIONS: [&str; 6] = ["completion", "response", "answer", "output", "gt", REPLY];
/// The columns that can hold a list of chat turns.
const CONVERSATIONS: [&str; 3] = ["messages", "conversations", "conversation"];
pub(super) const LABEL: &str = "label";
pub(super) const REPLY: &str = "reply";

/// What a file is read for. That decides where its text is, unless [`TextColumns`] say so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// Whole texts: `text`; or `prompt` joined with its completion; or all the turns of a conversation; or `prompt`.
    Text,
    /// Texts as above, unless the file has a `reply` column and no text column is named. Every row then needs a `prompt`,
    /// which is its text, and a `reply`.
    TextOrPair,
    /// Texts as above, each with a `label`. A row whose label is empty or null is skipped.
    Labelled,
    /// Prompts: `prompt`; or `text`; or a conversation's first user turn.
    Prompt,
    /// Prompts as above, which may also be called `question`.
    Question,
}

impl Column {
    /// The columns that hold the text by themselves. The first one present is taken.
    pub(super) fn own_names(self) -> &'static [&'static str] {
        match self {
            Self::Text | Self::TextOrPair | Self::Labelled => &["text"],
            Self::Prompt => &["prompt", "text"],
            Self::Question => &["prompt", "question", "text"],
        }
    }
}

/// The names of columns, for files that do not use the usual ones. A name applies to each file that has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TextColumns {
    /// The columns or dotted paths that hold the text. Several are joined in order, with one space unless white space
    /// already stands at the join. Default: none.
    pub text_column: Vec<String>,
    /// The column or dotted path that holds the label. Default `None`.
    pub label_column: Option<String>,
}

impl TextColumns {
    /// Adds a column to `text_column`.
    #[must_use]
    pub fn text_column(mut self, name: &str) -> Self {
        self.text_column.push(name.into());
        self
    }

    /// Sets `label_column`.
    #[must_use]
    pub fn label_column(mut self, name: &str) -> Self {
        self.label_column = Some(name.into());
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.text_column.iter().chain(&self.label_column)
    }

    /// Those of the names that `has` accepts.
    pub(super) fn filtered(&self, has: impl Fn(&str) -> bool) -> Self {
        Self {
            text_column: self.text_column.iter().filter(|name| has(name)).cloned().collect(),
            label_column: self.label_column.clone().filter(|name| has(name)),
        }
    }

    pub(super) fn request(&self, column: Column) -> Request {
        let request = Request::new()
            .needs(
                self.text_column
                    .iter()
                    .map(String::as_str)
                    .chain(["text", "prompt"])
                    .chain((column == Column::Question).then_some("question")),
            )
            .takes(self.label_column.as_deref().into_iter().chain([LABEL]).chain(CONVERSATIONS))
            .or_plain_text();
        match column {
            Column::Text => request.takes(COMPLETIONS).takes_texts_beside("prompt"),
            Column::TextOrPair | Column::Labelled => request.takes(COMPLETIONS),
            Column::Prompt | Column::Question => request,
        }
    }
}

/// A cell, with the name that found it.
pub(super) type Named<'a> = (&'a str, Cell<'a>);

/// The cells that make up a row's text under the usual names. Empty if the row has none.
pub(super) fn usual_cells<'a>(row: &'a Row, column: Column) -> Result<Vec<Named<'a>>, String> {
    let first_of = |names: &[&'static str]| {
        let cells = names.iter().map(|&name| Ok(row.get(name)?.map(|cell| (name, cell))));
        cells.flat_map(Result::<_, String>::transpose).next().transpose()
    };
    let conversation = || Ok::<_, String>(first_of(&CONVERSATIONS)?.filter(|(_, cell)| cell.as_str().is_none()));
    let own = first_of(column.own_names())?;
    if let Some(own) = own {
        return Ok(vec![own]);
    }
    let prompt = first_of(&["prompt"])?;
    if prompt.is_some()
        && let Some(completion) = first_of(&COMPLETIONS)?
    {
        return Ok(prompt.into_iter().chain([completion]).collect());
    }
    Ok(conversation()?.or(prompt).into_iter().collect())
}
