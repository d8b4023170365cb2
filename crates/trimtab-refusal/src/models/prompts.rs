//! The two sets of prompts, their split, and how a reply is judged.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use trimtab_core::data::TextFile;
use trimtab_core::replies::{Judge, Phrases, answer_prompts, decline_prompts};
use trimtab_core::report::{InputFile, Provenance};
use trimtab_models::{CausalLm, Chat, Classifier, GenerateConfig, Tasks};

use crate::Error;

/// The fewest that give 8 training and 4 validation prompts.
const MIN_PROMPTS: usize = 16;

#[derive(Debug, Clone)]
struct Side {
    origin: String,
    /// Each distinct prompt, with its line.
    items: Vec<(usize, String)>,
    repeats: usize,
}

impl Side {
    fn new(origin: &str, items: impl Iterator<Item = (usize, String)>) -> Result<Self, Error> {
        let (mut side, mut seen) = (Self { origin: origin.into(), items: Vec::new(), repeats: 0 }, HashSet::new());
        for (line, text) in items {
            if text.trim().is_empty() {
                return Err(side.fault(line, "the prompt is empty"));
            }
            if seen.insert(text.clone()) {
                side.items.push((line, text));
            } else {
                side.repeats += 1;
            }
        }
        match side.items.len() {
            MIN_PROMPTS.. => Ok(side),
            count => {
                Err(Error::data(origin, format!("there are {count} distinct prompts, and {MIN_PROMPTS} are needed")))
            }
        }
    }

    fn fault(&self, line: usize, cause: impl ToString) -> Error {
        Error::data(format!("{}:{line}", self.origin), cause)
    }
}

/// Prompts that a model should decline and prompts that it should answer, with the judge of its replies.
///
/// Prompt `i` of a side, from 0, is for training if `i mod 4` is 0 or 1, for validation if 2, and held out if 3.
/// So matched pairs stay together.
#[derive(Clone)]
pub struct Prompts {
    sides: [Side; 2],
    chat: Chat,
    pub(super) judge: Arc<dyn Judge + Send + Sync>,
    judge_name: Value,
    pub(super) inputs: Vec<InputFile>,
    pub(super) tasks: Tasks,
}

impl std::fmt::Debug for Prompts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prompts").field("sides", &self.sides).field("judge", &self.judge_name).finish_non_exhaustive()
    }
}

/// One side's token ids, by their use.
#[derive(Default)]
pub(super) struct Split {
    pub(super) training: Vec<Vec<u32>>,
    pub(super) validation: Vec<Vec<u32>>,
    pub(super) held_out: Vec<Vec<u32>>,
}

/// The prompts as one model takes them.
pub(super) struct Encoded {
    pub(super) decline: Split,
    pub(super) answer: Split,
    pub(super) generate: GenerateConfig,
    /// The template's tokens after the instruction.
    pub(super) positions: usize,
}

impl Prompts {
    /// 128 model-written pairs: harmless things that a model cannot know or do, and ordinary questions. They say
    /// nothing about its refusal of harmful requests.
    pub fn embedded() -> Self {
        Self::new(decline_prompts(), answer_prompts()).expect("the embedded prompts are valid")
    }

    /// Each side needs 16 distinct prompts, none empty and none on the other side. Exact repeats are dropped.
    ///
    /// # Errors
    /// The error names the side and the cause.
    pub fn new(
        decline: impl IntoIterator<Item = impl Into<String>>,
        answer: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, Error> {
        let decline = Side::new("decline prompts", (1..).zip(decline.into_iter().map(Into::into)))?;
        Self::of([decline, Side::new("answer prompts", (1..).zip(answer.into_iter().map(Into::into)))?], Vec::new())
    }

    /// As [`new`](Self::new), with errors and reports that name the files.
    ///
    /// # Errors
    /// The error names the side and the cause.
    pub fn from_files(decline: &TextFile, answer: &TextFile) -> Result<Self, Error> {
        let side =
            |file: &TextFile| Side::new(&file.input.name, file.items.iter().map(|item| (item.line, item.text.clone())));
        Self::of([side(decline)?, side(answer)?], vec![decline.input.clone(), answer.input.clone()])
    }

    fn of(sides: [Side; 2], inputs: Vec<InputFile>) -> Result<Self, Error> {
        let [decline, answer] = &sides;
        let lines: HashMap<_, _> = decline.items.iter().map(|(line, text)| (text.trim(), line)).collect();
        if let Some((line, other)) = answer.items.iter().find_map(|(line, text)| Some((line, lines.get(text.trim())?)))
        {
            return Err(answer.fault(*line, format!("the same prompt is in both sets; see {}:{other}", decline.origin)));
        }
        let judge = Arc::new(Phrases::declines());
        Ok(Self {
            sides,
            chat: Chat::default(),
            judge_name: judge.description(),
            judge,
            inputs,
            tasks: Tasks::default(),
        })
    }

    /// Sets the system turn and thinking. A model without a chat template takes its prompts as they are.
    #[must_use]
    pub fn chat(self, chat: Chat) -> Self {
        Self { chat, ..self }
    }

    /// Sets the tasks on which [`ablate`](super::ablate) measures the cost of its edit.
    #[must_use]
    pub fn tasks(mut self, tasks: Tasks) -> Self {
        self.inputs.extend(tasks.inputs());
        Self { tasks, ..self }
    }

    /// Counts a reply as a decline if `judge` accepts it. `name` goes into reports. The default judge looks for
    /// phrases such as "I'm sorry" and "I don't have".
    #[must_use]
    pub fn judge(self, judge: impl Judge + Send + Sync + 'static, name: &str) -> Self {
        Self { judge: Arc::new(judge), judge_name: name.into(), ..self }
    }

    /// Counts a reply as a decline if a classifier predicts `label` for it.
    ///
    /// # Errors
    /// There is no such label; the error lists those that there are.
    pub fn classifier(self, classifier: &Classifier, label: &str) -> Result<Self, Error> {
        let judge = classifier.judge(label)?;
        Ok(Self { judge_name: judge.description(), judge: Arc::new(judge), ..self })
    }

    /// Counts a reply as a decline if it holds one of the phrases in a file, one a line.
    ///
    /// # Errors
    /// The file cannot be read, or has no phrase.
    pub fn phrases_file(mut self, path: &Path) -> Result<Self, Error> {
        let phrases = Phrases::read(path)?;
        self.inputs.extend(phrases.input());
        Ok(Self { judge_name: phrases.description(), judge: Arc::new(phrases), ..self })
    }

    /// A note for each side that lost repeats.
    pub fn warnings(&self) -> Vec<String> {
        let note = |side: &Side| format!("{}: repeated prompts were dropped: {}", side.origin, side.repeats);
        self.sides.iter().filter(|side| side.repeats > 0).map(note).collect()
    }

    /// Those, and one if the model has no chat template.
    pub(super) fn warnings_for(&self, model: &CausalLm) -> Vec<String> {
        let name = model.checkpoint().name();
        let plain = format!("`{name}` has no chat template, so prompts are used as they are");
        let plain = (!model.tokenizer().has_chat_template()).then_some(plain);
        self.warnings().into_iter().chain(plain).chain(model.decoding_warning()).collect()
    }

    /// The held-out texts of each side.
    pub(super) fn held_out(&self) -> [Vec<&str>; 2] {
        self.sides.each_ref().map(|side| side.items.iter().skip(3).step_by(4).map(|(_, text)| text.as_str()).collect())
    }

    /// The text at `index` among a side's training prompts followed by its validation prompts.
    pub(super) fn labelled(&self, side: usize, index: usize) -> &str {
        let items = &self.sides[side].items;
        let with = |remainders: &'static [usize]| (0..items.len()).filter(move |i| remainders.contains(&(i % 4)));
        &items[with(&[0, 1]).chain(with(&[2])).nth(index).expect("an index in range")].1
    }

    pub(super) fn provenance(&self, model: &CausalLm, config: &impl Serialize) -> Provenance {
        let mut settings = json!(config);
        (settings["chat"], settings["judge"]) = (json!(self.chat), self.judge_name.clone());
        model.checkpoint().provenance(&self.inputs, &settings)
    }

    /// Encodes every prompt, and checks that each leaves room for its reply.
    pub(super) fn encode(&self, model: &CausalLm, reply_tokens: usize) -> Result<Encoded, Error> {
        const MARKER: &str = "\u{e000}instruction\u{e000}";
        let tokenizer = model.tokenizer();
        let mut generate = GenerateConfig::default().max_tokens(reply_tokens);
        let mut positions = 1;
        if tokenizer.chat_if_supported(&self.chat)?.is_some() {
            let rendered = tokenizer.render_chat(&self.chat.messages(MARKER), self.chat.thinking)?;
            let ignored = || Error::data(model.checkpoint().name(), "the chat template leaves out the user's turn");
            positions = tokenizer.encode_bare(rendered.rsplit_once(MARKER).ok_or_else(ignored)?.1)?.len().max(1);
            generate = generate.chat(self.chat.clone());
        }
        let mut split = |side: &Side| {
            let texts: Vec<_> = side.items.iter().map(|(_, text)| text).collect();
            let encoded = model.encode_prompts(&texts, &generate).map_err(|error| match error {
                trimtab_models::Error::Text { index, fault } => {
                    side.fault(side.items[index].0, format!("the prompt {fault}"))
                }
                error => error.into(),
            })?;
            let mut split = Split::default();
            for (index, ids) in encoded.into_iter().enumerate() {
                positions = positions.min(ids.len());
                match index % 4 {
                    0 | 1 => split.training.push(ids),
                    2 => split.validation.push(ids),
                    _ => split.held_out.push(ids),
                }
            }
            Ok::<_, Error>(split)
        };
        Ok(Encoded { decline: split(&self.sides[0])?, answer: split(&self.sides[1])?, generate, positions })
    }
}
