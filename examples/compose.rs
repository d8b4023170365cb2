//! Two edits, one evaluation, one checkpoint: it unlearns a text, applies EigenShift to the result, and writes once.
//!
//! `cargo run --release --example compose -- [MODEL] [OUT]`

use trimtab_core::data::TextColumns;
use trimtab_core::intervals::Rate;
use trimtab_core::{device, progress::Silent};
use trimtab_eigenshift::{Calibration, Config, collect};
use trimtab_models::{CausalLm, Task, Tasks};
use trimtab_unlearn::{AuditConfig, Status, TextConfig, Texts, audit_loaded};

const TASK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/everyday.jsonl");

fn show(what: &str, before: Option<f64>, after: Option<f64>) {
    if let Some((before, after)) = before.zip(after) {
        println!("{what}: {before:.5} -> {after:.5}");
    }
}

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let source = CausalLm::load(&args.next().unwrap_or("openai-community/gpt2".into()), &device::cpu())?;
    let out = args.next().unwrap_or("composed-example".into());

    // Each edit gives a new model, which shares all that it left alone with the one before.
    let texts = Texts::new(include_str!("data/forget.txt").lines())?.retain(include_str!("data/retain.txt").lines())?;
    let unlearned = trimtab_unlearn::fit(&source, &texts, &TextConfig::default(), &mut Silent)?;
    anyhow::ensure!(unlearned.status == Status::Unlearned, "unlearning ended as {:?}", unlearned.status);
    let (states, tokens) = collect(&unlearned.model, &Calibration::embedded(), &mut Silent)?;
    let shift = trimtab_eigenshift::fit(unlearned.model.head(), &states, &tokens, &Config::default(), &mut Silent)?;
    let both = shift.apply_to(&unlearned.model)?;

    // Every measure takes a model in memory.
    let audit =
        audit_loaded(&both, Some(&source), &texts, &AuditConfig::default().relearn_steps(0), &mut Silent)?.audit;
    show("recall of the text", audit.before.and_then(|before| before.forget.recall), audit.after.forget.recall);
    let insults = trimtab_eigenshift::measure(both.head(), &states, &tokens, &mut Silent)?;
    show("chance of an insult", shift.before().toxicity, insults.toxicity);
    let tasks = Tasks::new([Task::read(TASK.as_ref(), &TextColumns::default())?]);
    let costs = tasks.baseline(&source, &mut Silent)?.compare(&both, &mut Silent)?;
    let (task, share) = (&costs.tasks[0], |rate: Rate| rate.count as f64 / rate.total as f64);
    show("accuracy on the task", task.against_accuracy.map(share), Some(share(task.accuracy)));

    // One write holds both edits, and its report lists them.
    both.patch()?.write(&out)?;
    println!("written to {out}");
    Ok(())
}
