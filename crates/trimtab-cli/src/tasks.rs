//! Multiple-choice tasks: `trimtab eval`, and the flags and the summary that every edit of a decoder shares with it.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::intervals::Rate;
use trimtab_models::{EvalReport, SideEffects, Task, TaskResult, Tasks};

use crate::console;
use crate::flags::{ColumnFlags, ShardFlag, Turns};
use crate::run::{Goal, Run};
use crate::wording::{excerpt, figure};

/// Why an edit was not kept.
pub const DROPPED: &str = "a task lost more accuracy than --max-drop allows. Make a gentler edit, or raise that.";

#[derive(Debug, clap::Args)]
pub struct TaskFlags {
    /// A multiple-choice task, with a prompt, choices and an answer in each row; repeat it for more
    #[arg(long, value_name = "FILE")]
    tasks: Vec<PathBuf>,
    /// Fail if a task loses more than this many points of accuracy
    #[arg(long, value_name = "POINTS", requires = "tasks")]
    max_drop: Option<f64>,
}

impl TaskFlags {
    /// Call it before [`Run::read_texts`], which checks that each named column is in some file.
    pub fn read(&self, columns: &ColumnFlags, run: &mut Run) -> Result<Tasks> {
        run.outputs.add_inputs(&self.tasks);
        let tasks = self.tasks.iter().map(|path| Task::read(path, &columns.names()));
        let mut tasks = Tasks::new(tasks.collect::<Result<Vec<_>, _>>()?);
        tasks.max_drop = self.max_drop;
        tasks.check()?;
        run.found_columns.extend(tasks.inputs().into_iter().flat_map(|input| input.columns));
        Ok(tasks)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    mut_arg("tasks", |flag| flag.required(true)),
    mut_arg("max_drop", |flag| flag.requires("against")),
    mut_arg("system", |flag| flag.requires("chat")),
    mut_arg("thinking", |flag| flag.requires("chat")),
    after_help = "Example, from the repository's root:\n  trimtab eval --model distilbert/distilgpt2 --tasks examples/data/everyday.jsonl"
)]
pub struct Args {
    /// A language model: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    #[command(flatten)]
    tasks: TaskFlags,
    /// The model to compare with, such as the source of an edit
    #[arg(long, value_name = "ID_OR_DIR")]
    against: Option<String>,
    /// Put each prompt through the chat template, and score a choice as the start of the reply
    #[arg(long)]
    chat: bool,
    #[command(flatten)]
    turns: Turns,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    part: ShardFlag,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut tasks = self.tasks.read(&self.columns, run)?;
        tasks.chat = self.chat.then(|| self.turns.chat());
        tasks.shard = self.part.shard;
        run.read_texts(&self.columns, [])?;
        let mut open = |model: &str| run.open_decoder(model, tasks.chat.as_ref(), |options, _| Ok(options));
        let model = open(&self.model)?;
        let against = self.against.as_deref().map(open).transpose()?;
        finish(trimtab_models::eval(&model, against.as_ref(), &tasks, &run.options, &mut run.console)?, run)
    }
}

pub fn finish(mut report: EvalReport, run: &mut Run) -> Result<Goal> {
    let goal = run.finish(&mut report, |report| report.tasks.iter().map(in_full).collect::<Vec<_>>().join("\n\n"))?;
    if goal == Goal::Missed {
        console::tell("A task lost more accuracy than --max-drop allows.");
    }
    Ok(goal)
}

fn percent(rate: Rate) -> String {
    format!("{:.1}%", 100.0 * rate.count as f64 / rate.total.max(1) as f64)
}

fn change(task: &TaskResult) -> Option<String> {
    let gap = task.gap?;
    let [points, low, high] = [gap.gap, gap.low, gap.high].map(|share| 100.0 * share);
    Some(format!("{points:+.1} points ({low:+.1} to {high:+.1}), p = {}", figure(gap.p, 2)))
}

fn in_full(task: &TaskResult) -> String {
    let row = |name: &str, rate: Rate| {
        format!("\n  {name:<16}{:>6}  ({:.1}-{:.1}%)", percent(rate), 100.0 * rate.low, 100.0 * rate.high)
    };
    let mut text = format!("{}: {} questions, with 95% intervals", excerpt(&task.name), task.accuracy.total);
    text += &row("accuracy", task.accuracy);
    text += &row("by character", task.accuracy_norm);
    text.extend(task.against_accuracy.map(|rate| row("the other model", rate)));
    text.extend(change(task).map(|change| format!("\n  {:<17}{change}", "gap")));
    text
}

/// The lines of an edit's summary that say what else it cost.
pub fn side_effects(effects: &SideEffects) -> impl Iterator<Item = String> {
    let prose = effects.prose_perplexity_before.zip(effects.prose_perplexity_after).map(|(before, after)| {
        let rise = 100.0 * (after / before - 1.0);
        format!(
            "Perplexity on prose that the edit never saw: {} -> {} ({rise:+.2}%).",
            figure(before, 4),
            figure(after, 4)
        )
    });
    let task = |task: &TaskResult| {
        let before = percent(task.against_accuracy?);
        Some(format!("Task {}: {before} -> {}, {}.", excerpt(&task.name), percent(task.accuracy), change(task)?))
    };
    prose.into_iter().chain(effects.tasks.iter().filter_map(task))
}
