//! Multiple-choice tasks, scored as lm-evaluation-harness scores them, and what an edit costs on them.

mod file;
mod side_effects;

use serde::{Deserialize, Serialize};
use trimtab_core::head::Head;
use trimtab_core::intervals::{Gap, Rate};
use trimtab_core::progress::{Progress, renamed};
use trimtab_core::report::InputFile;
use trimtab_core::shard::{Shard, interleave};

use crate::{CausalLm, Chat, EndingScores, Error, Fork};

pub use file::{Question, Task};
pub use side_effects::{Baseline, SideEffects};

/// The tasks that a model is measured on. The default has none.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Tasks {
    /// The tasks.
    pub tasks: Vec<Task>,
    /// How many points of accuracy any of them may lose. Default `None`: there is no limit.
    pub max_drop: Option<f64>,
    /// Puts each prompt through the chat template, so that a choice is the start of the reply. Default `None`.
    pub chat: Option<Chat>,
    /// Asks only this part of each task's questions, and leaves `max_drop` to the merged report. Default `None`.
    pub shard: Option<Shard>,
}

/// A model on one question.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answered {
    /// The log-likelihood of each choice.
    pub scores: Vec<f64>,
    /// The place of the right one.
    pub answer: usize,
    /// Whether the model that this one is compared with was right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against_right: Option<bool>,
}

/// A model on one task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskResult {
    /// The task's name.
    pub name: String,
    /// The questions on which the right choice has the best score. The first of equals wins.
    pub accuracy: Rate,
    /// The same by the score for each character of a choice.
    pub accuracy_norm: Rate,
    /// The `accuracy` of the model that this one is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against_accuracy: Option<Rate>,
    /// This model's accuracy, less that one's.
    #[serde(flatten)]
    pub gap: Option<Gap>,
    /// Each question. The report of an edit has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Answered>,
}

fn first_best(scores: impl Iterator<Item = f64>) -> usize {
    scores
        .enumerate()
        .fold((0, f64::NEG_INFINITY), |best, (place, score)| if score > best.1 { (place, score) } else { best })
        .0
}

impl TaskResult {
    fn outcomes(&self) -> impl Iterator<Item = bool> {
        self.items.iter().map(Answered::is_right)
    }

    /// Adds the comparison with another model's result on the same task.
    pub(crate) fn compare_with(&mut self, other: &Self) {
        self.items.iter_mut().zip(other.outcomes()).for_each(|(item, is_right)| item.against_right = Some(is_right));
        self.compare_with_recorded();
    }

    fn compare_with_recorded(&mut self) {
        let others = || self.items.iter().map(|item| item.against_right == Some(true));
        self.gap = Some(Gap::between(self.outcomes().zip(others())));
        self.against_accuracy = Some(Rate::of(others()));
    }

    /// The result on a whole task, from that on each of its one or more shards. The error is a cause.
    pub(crate) fn join(shards: Vec<Self>) -> Result<Self, String> {
        let name = shards[0].name.clone();
        let is_compared = shards[0].against_accuracy.is_some();
        let right_by_character = shards.iter().map(|shard| shard.accuracy_norm.count.min(shard.items.len())).sum();
        let items = interleave(shards.into_iter().map(|shard| shard.items))?;
        let mut whole = Self::new(name, items, right_by_character);
        if is_compared {
            whole.compare_with_recorded();
        }
        Ok(whole)
    }

    fn new(name: String, items: Vec<Answered>, right_by_character: usize) -> Self {
        let accuracy = Rate::of(items.iter().map(Answered::is_right));
        let accuracy_norm = Rate::counted(right_by_character, items.len());
        Self { name, accuracy, accuracy_norm, against_accuracy: None, gap: None, items }
    }

    /// Whether more than `points` of accuracy were lost. Counts are compared, so that rounding cannot tip a tie.
    pub(crate) fn lost_more_than(&self, points: f64) -> bool {
        let lost = self.against_accuracy.map_or(0, |other| other.count.saturating_sub(self.accuracy.count));
        100.0 * lost as f64 > points * self.accuracy.total as f64
    }
}

impl Answered {
    fn is_right(&self) -> bool {
        first_best(self.scores.iter().copied()) == self.answer
    }
}

impl Tasks {
    /// These tasks, with no limit and no chat template.
    pub fn new(tasks: impl IntoIterator<Item = Task>) -> Self {
        Self { tasks: tasks.into_iter().collect(), ..Self::default() }
    }

    trimtab_core::setters!(max_drop: f64, chat: Chat, shard: Shard);

    /// Checks the limit.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        match self.max_drop {
            Some(points) if !(0.0..=100.0).contains(&points) => {
                Err(Error::setting("max_drop", "from 0 to 100", points))
            }
            Some(points) if self.tasks.is_empty() => Err(Error::setting("max_drop", "given with a task", points)),
            _ => Ok(()),
        }
    }

    /// The files that the tasks came from.
    pub fn inputs(&self) -> Vec<InputFile> {
        self.tasks.iter().filter_map(|task| task.input.clone()).collect()
    }

    /// Whether no task lost more than `max_drop`.
    pub fn allows(&self, results: &[TaskResult]) -> bool {
        self.max_drop.is_none_or(|points| !results.iter().any(|result| result.lost_more_than(points)))
    }

    /// Scores every choice of every task.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn score(&self, model: &CausalLm, progress: &mut dyn Progress) -> Result<Vec<TaskResult>, Error> {
        let [results] = self.score_under(model, [&model.head()], progress)?;
        Ok(results)
    }

    fn score_under<const N: usize>(
        &self,
        model: &CausalLm,
        heads: [&Head; N],
        progress: &mut dyn Progress,
    ) -> Result<[Vec<TaskResult>; N], Error> {
        self.check()?;
        let mut results = heads.map(|_| Vec::new());
        for task in &self.tasks {
            let task = task.part(self.shard.unwrap_or_default());
            let forks = task.forks(model, self.chat.as_ref())?;
            let scores = model.score_endings_under(heads, &forks, &mut renamed("Scoring tasks", progress))?;
            results.iter_mut().zip(scores).for_each(|(results, scores)| results.push(task.result(scores)));
        }
        Ok(results)
    }

    /// Fails if a question is too long for a model, or has a token that it lacks.
    ///
    /// # Errors
    /// The error names the question's line.
    pub fn check_fits(&self, model: &CausalLm) -> Result<(), Error> {
        self.tasks.iter().try_for_each(|task| task.forks(model, self.chat.as_ref()).map(drop))
    }
}

impl Task {
    fn part(&self, shard: Shard) -> Self {
        Self {
            name: self.name.clone(),
            questions: shard.of(&self.questions).cloned().collect(),
            input: self.input.clone(),
        }
    }

    fn forks(&self, model: &CausalLm, chat: Option<&Chat>) -> Result<Vec<Fork>, Error> {
        let tokenizer = model.tokenizer();
        let encode = |(index, question): (usize, &Question)| -> Result<Fork, Error> {
            question
                .choices
                .iter()
                .chain([&question.prompt])
                .try_for_each(|text| tokenizer.check_size(model.body().context(), index, text))?;
            tokenizer.encode_fork(&question.prompt, &question.choices, chat)
        };
        let forks: Result<Vec<_>, _> = self.questions.iter().enumerate().map(encode).collect();
        forks.and_then(|forks| model.check_forks(&forks).map(|()| forks)).map_err(|error| match error {
            Error::Text { index, fault } => {
                self.fault(self.questions[index].line, format!("the prompt with a choice {fault}"))
            }
            error => error,
        })
    }

    fn result(&self, scores: EndingScores) -> TaskResult {
        let is_right_by_character = |(question, scores): (&Question, &Vec<f64>)| {
            let lengths = question.choices.iter().map(|choice| choice.chars().count() as f64);
            first_best(scores.iter().zip(lengths).map(|(score, length)| score / length)) == question.answer
        };
        let right_by_character = self.questions.iter().zip(&scores).filter(|&pair| is_right_by_character(pair)).count();
        let answered =
            |(question, scores): (&Question, _)| Answered { scores, answer: question.answer, against_right: None };
        TaskResult::new(
            self.name.clone(),
            self.questions.iter().zip(scores).map(answered).collect(),
            right_by_character,
        )
    }
}
