//! A multiple-choice task, in the spellings that public data sets have.

use std::path::Path;

use trimtab_core::data::{
    Cell, DataFile, Form, MAX_RECORD_BYTES, Request, Row, TextColumns, excerpt, list_columns, tidy,
};
use trimtab_core::report::InputFile;

use crate::Error;

const PROMPTS: [&str; 5] = ["prompt", "question", "ctx", "goal", "text"];
const CHOICES: [&str; 3] = ["choices", "endings", "options"];
const ANSWERS: [&str; 4] = ["answer", "answerKey", "label", "gold"];
const MAX_CHOICES: usize = 1024;

/// A prompt with its choices, of which one is right.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Question {
    /// What the choices follow.
    pub prompt: String,
    /// Two or more.
    pub choices: Vec<String>,
    /// The place of the right one, from 0.
    pub answer: usize,
    /// Its line in the file, or its place from 1.
    pub line: usize,
}

/// Multiple-choice questions.
#[derive(Debug, Clone)]
pub struct Task {
    pub(super) name: String,
    pub(super) questions: Vec<Question>,
    pub(super) input: Option<InputFile>,
}

impl Task {
    /// A task from each question's prompt, choices, and the place of its answer.
    ///
    /// # Errors
    /// There is no question, or one has too few choices or no such answer.
    pub fn new(name: &str, questions: impl IntoIterator<Item = (String, Vec<String>, usize)>) -> Result<Self, Error> {
        let question = |(line, (prompt, choices, answer))| Question { prompt, choices, answer, line };
        Self { name: name.into(), questions: (1..).zip(questions).map(question).collect(), input: None }.checked()
    }

    /// Reads any form of data file. The task is named after it.
    ///
    /// | Part | Columns, the first present | Forms |
    /// |---|---|---|
    /// | Prompt | Those of `columns`; `prompt`, `question`, `ctx`, `goal`, `text` | |
    /// | Choices | `choices`, `endings`, `options`; `A`, `B` and so on; `sol1`, `sol2` | A list, or an object with the lists `text` and `label` |
    /// | Answer | That of `columns`; `answer`, `answerKey`, `label`, `gold` | A choice's label; an index from 0; a letter; a choice's text |
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: &Path, columns: &TextColumns) -> Result<Self, Error> {
        let prompts: Vec<_> = columns.text_column.iter().map(String::as_str).chain(PROMPTS).collect();
        let answers: Vec<_> = columns.label_column.as_deref().into_iter().chain(ANSWERS).collect();
        let request = Request::new().needs(prompts).needs(answers.iter().copied());
        let mut rows =
            DataFile::open(path, MAX_RECORD_BYTES)?.rows(&request.takes(CHOICES).takes(choice_columns().concat()))?;
        // Text that people type or export is tidied, and text in JSON is exact.
        let clean = if matches!(rows.form(), Form::Table { .. }) { tidy } else { str::to_owned };
        let (mut questions, mut used) = (Vec::new(), Vec::new());
        while let Some(row) = rows.next_row()? {
            if questions.is_empty() {
                let named = columns.text_column.iter().chain(&columns.label_column);
                used.extend(named.filter(|name| matches!(row.get(name), Ok(Some(_)))).cloned());
            }
            let text_columns: Vec<_> = columns.text_column.iter().filter(|name| used.contains(name)).collect();
            let question = question(&row, &text_columns, &answers, clean);
            questions.push(question.map_err(|cause| trimtab_core::Error::line(path, row.line, cause))?);
        }
        let mut input = rows.input();
        input.columns = used;
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let name = file.split('.').find(|part| !part.is_empty()).unwrap_or_default().into();
        Self { name, questions, input: Some(input) }.checked()
    }

    /// The questions, in order.
    pub fn questions(&self) -> &[Question] {
        &self.questions
    }

    /// The file that the task was read from.
    pub fn input(&self) -> Option<&InputFile> {
        self.input.as_ref()
    }

    fn origin(&self) -> &Path {
        self.input.as_ref().map_or(self.name.as_ref(), InputFile::path)
    }

    pub(super) fn fault(&self, line: usize, cause: impl ToString) -> Error {
        trimtab_core::Error::line(self.origin(), line, cause).into()
    }

    fn checked(self) -> Result<Self, Error> {
        if self.questions.is_empty() {
            return Err(trimtab_core::Error::file(self.origin(), "the task is empty: it has no questions").into());
        }
        for Question { prompt, choices, answer, line } in &self.questions {
            let count = choices.len();
            let cause = match choices.iter().position(|choice| choice.trim().is_empty()) {
                _ if prompt.trim().is_empty() => "the prompt is empty".into(),
                _ if !(2..=MAX_CHOICES).contains(&count) => {
                    format!("there must be 2 to {MAX_CHOICES} choices, not {count}")
                }
                Some(place) => format!("choice {place}, counted from 0, is empty"),
                None if *answer == count && self.questions.iter().all(|question| question.answer > 0) => format!(
                    "the answer is {count} of {count} choices, and no answer is 0, so they seem to count from 1; they \
                     must count from 0, or be letters"
                ),
                None if *answer >= count => format!("the answer is {answer}, but the {count} choices count from 0"),
                None => continue,
            };
            return Err(self.fault(*line, cause));
        }
        Ok(self)
    }
}

/// The two ways to give each choice a column of its own.
fn choice_columns() -> [Vec<String>; 2] {
    [('A'..='Z').map(String::from).collect(), (1..=26).map(|number| format!("sol{number}")).collect()]
}

fn first_of<'a>(row: &'a Row, names: &[&'a str], what: &str) -> Result<(&'a str, Cell<'a>), String> {
    for name in names {
        if let Some(cell) = row.get(name)? {
            return Ok((name, cell));
        }
    }
    Err(format!("no {what}: there is no `{}` column; {}", names.join("`, `"), list_columns(&row.names())))
}

fn scalar(name: &str, cell: &Cell) -> Result<String, String> {
    match cell {
        Cell::List(_) | Cell::Object(_) => Err(format!("`{name}` must be a text, but is {}", cell.excerpt())),
        _ => Ok(cell.to_text().into()),
    }
}

fn question(
    row: &Row,
    text_columns: &[&String],
    answers: &[&str],
    clean: fn(&str) -> String,
) -> Result<Question, String> {
    let mut prompt = String::new();
    let named: Vec<_> = text_columns.iter().map(|name| vec![name.as_str()]).collect();
    for names in if named.is_empty() { vec![PROMPTS.into()] } else { named } {
        let (name, cell) = first_of(row, &names, "prompt")?;
        let part = clean(&scalar(name, &cell)?);
        let is_parted =
            prompt.is_empty() || prompt.ends_with(char::is_whitespace) || part.starts_with(char::is_whitespace);
        prompt.extend([if is_parted { "" } else { " " }, &part]);
    }
    let (choices, labels) = choices(row)?;
    let choices: Vec<_> = choices.iter().map(|choice| clean(choice)).collect();
    let (name, cell) = first_of(row, answers, "answer")?;
    let answer = place_of_answer(&tidy(&scalar(name, &cell)?), &choices, &labels).ok_or_else(|| {
        format!("`{name}` is {}, which is no label, index, letter or text of a choice", excerpt(&cell.to_text()))
    })?;
    Ok(Question { prompt, choices, answer, line: row.line })
}

/// The texts of the choices, and their labels if they have any.
fn choices(row: &Row) -> Result<(Vec<String>, Vec<String>), String> {
    let missing = match first_of(row, &CHOICES, "choices") {
        Ok((name, cell)) => return listed_choices(name, &cell),
        Err(missing) => missing,
    };
    for names in choice_columns() {
        let mut texts = Vec::new();
        for name in &names {
            let Some(cell) = row.get(name)? else { break };
            texts.push(scalar(name, &cell)?);
        }
        // A question with fewer choices than the table has columns leaves the last ones empty.
        texts.truncate(texts.iter().rposition(|text| !text.is_empty()).map_or(0, |last| last + 1));
        if !texts.is_empty() {
            return Ok((texts, Vec::new()));
        }
    }
    Err(missing.replacen(" column;", " column, nor `A` and `B`, nor `sol1` and `sol2`;", 1))
}

fn listed_choices(name: &str, cell: &Cell) -> Result<(Vec<String>, Vec<String>), String> {
    let wrong = || {
        format!(
            "`{name}` must be a list of texts, or an object with the lists `text` and `label`, but is {}",
            cell.excerpt()
        )
    };
    let texts = |cell: &Cell| -> Result<Vec<_>, String> {
        cell.as_list().ok_or_else(wrong)?.iter().map(|item| scalar(name, item).map_err(|_| wrong())).collect()
    };
    match cell {
        // A cell of a CSV file can hold a list only as JSON.
        Cell::Text(json) => Ok((serde_json::from_str(json).map_err(|_| wrong())?, Vec::new())),
        Cell::Object(_) => {
            let labels = cell.get("label").map(texts).transpose()?.unwrap_or_default();
            Ok((texts(cell.get("text").ok_or_else(wrong)?)?, labels))
        }
        _ => Ok((texts(cell)?, Vec::new())),
    }
}

fn place_of_answer(answer: &str, choices: &[String], labels: &[String]) -> Option<usize> {
    let by_label = labels.iter().position(|label| label.trim() == answer);
    let by_text = choices.iter().position(|choice| tidy(choice) == answer);
    // pandas writes a column of whole numbers as floats once one is missing.
    let by_index = answer.strip_suffix(".0").unwrap_or(answer).parse().ok();
    let by_letter = match answer.as_bytes() {
        [letter] if letter.is_ascii_alphabetic() => Some(usize::from(letter.to_ascii_uppercase() - b'A')),
        _ => None,
    };
    let in_range = |place: Option<usize>| place.filter(|&place| place < choices.len());
    by_label.or(in_range(by_index)).or(in_range(by_letter)).or(by_text).or(by_index)
}
