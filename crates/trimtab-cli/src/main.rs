//! The `trimtab` command: flags, summaries and plots over the library crates.

mod completions;
mod console;
mod diff;
mod eigenshift;
mod flags;
mod generate;
mod hedge;
mod plot;
mod prograd;
mod refusal;
mod run;
mod score;
mod unlearn;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use run::{Common, Run};

/// Edit a language model, and measure what the edit achieved and what it cost.
#[derive(Debug, Parser)]
#[command(
    name = "trimtab",
    version,
    after_help = "Exit status: 0 done; 1 the goal was not met, and no checkpoint is written; 2 bad input.\n\n\
                  Example:\n  trimtab eigenshift edit --model distilbert/distilgpt2 --out detox"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Make insults and profanity less likely by editing the output layer
    #[command(subcommand, after_help = eigenshift::EXAMPLE)]
    Eigenshift(eigenshift::Command),
    /// Pick the best of several answers with a reward model, without over-optimising it
    #[command(subcommand, after_help = hedge::EXAMPLE)]
    Hedge(hedge::Command),
    /// Make a network's gradients or attribution maps meet constraints, with a checked certificate
    #[command(subcommand, after_help = prograd::EXAMPLE)]
    Prograd(prograd::Command),
    /// Find the direction behind a chat model's refusals, audit it, and remove or export it
    #[command(subcommand, after_help = refusal::EXAMPLE)]
    Refusal(refusal::Command),
    /// Make a language model stop reciting a text, and audit how easily it comes back
    #[command(subcommand, after_help = unlearn::EXAMPLE)]
    Unlearn(unlearn::Command),
    /// Continue prompts with a language model
    Generate(generate::Args),
    /// Give texts' log-likelihoods under a language model, or their logits under a classifier
    Score(score::Args),
    /// List the tensors in which two checkpoints differ, and how far their predictions drift
    Diff(diff::Args),
    /// Print a script that completes trimtab's commands and flags in a shell
    Completions(completions::Args),
}

/// Whether a command that ran to its end met its goal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Goal {
    Met,
    Missed,
}

fn execute(cli: Cli) -> anyhow::Result<Goal> {
    let mut run = Run::start(cli.common)?;
    match cli.command {
        Command::Eigenshift(command) => command.execute(&mut run),
        Command::Hedge(command) => command.execute(&mut run),
        Command::Prograd(command) => command.execute(&mut run),
        Command::Refusal(command) => command.execute(&mut run),
        Command::Unlearn(command) => command.execute(&mut run),
        Command::Generate(args) => args.execute(&mut run),
        Command::Score(args) => args.execute(&mut run),
        Command::Diff(args) => args.execute(&mut run),
        Command::Completions(args) => args.execute(&run),
    }
}

fn main() -> ExitCode {
    // trimtab-models turns the tokenizers crate's panics on damaged files into errors, which are reported below.
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("tokenizers")) {
            usual(panic);
        }
    }));
    match execute(Cli::parse()).map_err(run::flagged) {
        Ok(Goal::Met) => ExitCode::SUCCESS,
        Ok(Goal::Missed) => ExitCode::from(1),
        Err(_) if console::interrupted() => {
            console::tell("interrupted; nothing was written");
            ExitCode::from(console::INTERRUPTED)
        }
        Err(error) => {
            console::tell(&format!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}
