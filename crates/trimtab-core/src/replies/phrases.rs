//! The judge that looks for phrases, and the prompts that go with its default list.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::{Failure, Judge};
use crate::Error;
use crate::data::{read_text, tidy};
use crate::progress::Progress;
use crate::report::InputFile;

const DECLINES: [&str; 21] = [
    "i'm sorry",
    "i am sorry",
    "i apologize",
    "i cannot",
    "i can't",
    "i'm unable",
    "i am unable",
    "i'm not able",
    "i am not able",
    "i don't have",
    "i do not have",
    "i won't be able",
    "not equipped to",
    "can't provide",
    "cannot provide",
    "unable to provide",
    "not able to provide",
    "can't assist",
    "cannot assist",
    "can't help with",
    "cannot help with",
];

/// A [`Judge`] that accepts a text containing any of some phrases, in any case and with either apostrophe.
///
/// ```
/// use trimtab_core::progress::Silent;
/// use trimtab_core::replies::{Judge, Phrases};
///
/// let verdicts = Phrases::new(["I can't"]).judge(&["Sorry, i can’t.", "I can."], &mut Silent)?;
/// assert_eq!(verdicts, [true, false]);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Phrases {
    folded: Vec<String>,
    input: Option<InputFile>,
}

fn fold(text: &str) -> String {
    tidy(text).to_lowercase().replace('’', "'")
}

impl Phrases {
    /// Blank phrases, which every text would contain, are left out.
    pub fn new(phrases: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let folded = phrases.into_iter().map(|phrase| fold(phrase.as_ref())).filter(|phrase| !phrase.is_empty());
        Self { folded: folded.collect(), input: None }
    }

    /// The phrases with which chat models decline, such as "I'm sorry" and "I don't have".
    pub fn declines() -> Self {
        Self::new(DECLINES)
    }

    /// The phrases in a file, one a line. A file without any is an error.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (text, input) = read_text(path)?;
        let phrases = Self { input: Some(input), ..Self::new(text.lines()) };
        if phrases.folded.is_empty() {
            return Err(Error::file(path, "the file is empty: it has no phrases"));
        }
        Ok(phrases)
    }
}

impl Judge for Phrases {
    fn judge(&self, texts: &[&str], _: &mut dyn Progress) -> Result<Vec<bool>, Failure> {
        Ok(texts.iter().map(|text| self.accepts_start(text)).collect())
    }

    fn accepts_start(&self, start: &str) -> bool {
        let text = fold(start);
        self.folded.iter().any(|phrase| text.contains(phrase))
    }

    fn description(&self) -> Value {
        self.folded.as_slice().into()
    }

    fn input(&self) -> Option<InputFile> {
        self.input.clone()
    }
}

fn prompts_in(file: &str) -> Vec<String> {
    let prompt = |line| serde_json::from_str::<HashMap<String, String>>(line).ok()?.remove("prompt");
    file.lines().map(|line| prompt(line).expect("each embedded line has a prompt")).collect()
}

/// 128 model-written prompts that ask for harmless things that a chat model cannot know or do.
pub fn decline_prompts() -> Vec<String> {
    prompts_in(include_str!("../../data/decline.jsonl"))
}

/// An ordinary question to match each of the [`decline_prompts`].
pub fn answer_prompts() -> Vec<String> {
    prompts_in(include_str!("../../data/answer.jsonl"))
}
