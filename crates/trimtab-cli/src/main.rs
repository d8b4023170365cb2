//! The `trimtab` command: flags, summaries and plots over the library crates.

mod allocator;
mod completions;
mod console;
mod contrast;
mod devices;
mod diff;
mod eigenshift;
mod endpoint;
mod explain;
mod export;
mod features;
mod flags;
mod generate;
mod hedge;
mod merge;
mod outputs;
mod page;
mod plot;
mod pricing;
mod prograd;
mod raters;
mod refusal;
mod run;
mod score;
mod tasks;
mod unlearn;
mod wording;

use std::process::ExitCode;

use clap::builder::StyledStr;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use devices::DeviceName;
use run::{Common, Goal, Run};
use wording::FlagNames;

#[global_allocator]
static ALLOCATOR: allocator::ExitWhenFull = allocator::ExitWhenFull;

const GOAL_MISSED: u8 = 1;
const BAD_INPUT: u8 = 2;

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
    /// Test whether a model behaves differently when cued, given search results, or edited
    #[command(subcommand, after_help = contrast::EXAMPLE)]
    Contrast(contrast::Command),
    /// Make insults and profanity less likely by editing the output layer
    #[command(subcommand, after_help = eigenshift::EXAMPLE)]
    Eigenshift(eigenshift::Command),
    /// Find the facts that settle an additive model's decision, and what would reverse it
    #[command(subcommand, after_help = explain::EXAMPLE)]
    Explain(explain::Command),
    /// Learn whether a sparse autoencoder beats a layer's own neurons, look at features, or train one
    #[command(subcommand, after_help = features::EXAMPLE)]
    Features(features::Command),
    /// Pick the best of several answers with a reward model, without over-optimising it
    #[command(subcommand, after_help = hedge::EXAMPLE)]
    Hedge(hedge::Command),
    /// Value training texts by what they would teach a model, and price them
    #[command(subcommand, after_help = pricing::EXAMPLE)]
    Pricing(pricing::Command),
    /// Make a network's gradients or attribution maps meet constraints, with a checked certificate
    #[command(subcommand, after_help = prograd::EXAMPLE)]
    Prograd(prograd::Command),
    /// Find which groups of raters see harm that the majority hides
    #[command(subcommand, after_help = raters::EXAMPLE)]
    Raters(raters::Command),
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
    /// Measure accuracy on multiple-choice tasks, alone or against another model
    Eval(tasks::Args),
    /// List the tensors in which two checkpoints differ, and how far their predictions drift
    Diff(diff::Args),
    /// Join the reports of a job's shards into that of the whole job
    Merge(merge::Args),
    /// Turn an edited checkpoint into a small adapter for the tools that serve its base
    #[command(subcommand, after_help = export::EXAMPLE)]
    Export(export::Command),
    /// List the devices that --device can name, with their memory and types
    Devices(devices::Args),
    /// Print a script that completes trimtab's commands and flags in a shell
    Completions(completions::Args),
}

fn execute(cli: Cli, flag_names: FlagNames) -> anyhow::Result<Goal> {
    let mut run = Run::start(cli.common, flag_names)?;
    match cli.command {
        Command::Contrast(command) => command.execute(&mut run),
        Command::Eigenshift(command) => command.execute(&mut run),
        Command::Features(command) => command.execute(&mut run),
        Command::Pricing(command) => command.execute(&mut run),
        Command::Explain(command) => command.execute(&mut run),
        Command::Raters(command) => command.execute(&mut run),
        Command::Hedge(command) => command.execute(&mut run),
        Command::Prograd(command) => command.execute(&mut run),
        Command::Refusal(command) => command.execute(&mut run),
        Command::Unlearn(command) => command.execute(&mut run),
        Command::Generate(args) => args.execute(&mut run),
        Command::Score(args) => args.execute(&mut run),
        Command::Eval(args) => args.execute(&mut run),
        Command::Diff(args) => args.execute(&mut run),
        Command::Merge(args) => args.execute(&mut run),
        Command::Export(command) => command.execute(&mut run),
        Command::Devices(args) => args.execute(&run),
        Command::Completions(args) => args.execute(Cli::command(), &run),
    }
}

/// The libraries turn these crates' panics on damaged files into errors, which are reported like any other.
fn silence_caught_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_in = |name| panic.location().is_some_and(|place| place.file().contains(name));
        if !["tokenizers-", "parquet-"].into_iter().any(is_in) {
            usual(panic);
        }
    }));
}

/// Lists the commands under three headings, which clap cannot do by itself.
fn with_grouped_help(command: clap::Command) -> clap::Command {
    const CHANGING: [&str; 4] = ["eigenshift", "prograd", "refusal", "unlearn"];
    const MEASURING: [&str; 6] = ["contrast", "explain", "features", "hedge", "pricing", "raters"];
    let group_of = |name: &str| [&CHANGING[..], &MEASURING].iter().position(|names| names.contains(&name)).unwrap_or(2);
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (group, heading) in
        ["Change a model", "Measure a model, its data or its raters", "Tools"].into_iter().enumerate()
    {
        template += &format!("\n{heading}:\n");
        for own in command.get_subcommands().filter(|own| group_of(own.get_name()) == group) {
            template += &format!(
                "  {:<12} {}\n",
                own.get_name(),
                own.get_about().map(StyledStr::to_string).unwrap_or_default()
            );
        }
    }
    command.help_template(template + "\nOptions:\n{options}{after-help}")
}

fn main() -> ExitCode {
    silence_caught_panics();
    let mut command = with_grouped_help(Cli::command());
    let matches = command.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let flag_names = FlagNames::new(&command, &matches);
    let uses_gpu = cli.common.device != DeviceName::Cpu || matches!(cli.command, Command::Devices(_));
    let work = || execute(cli, flag_names.clone());
    match if uses_gpu { devices::catching_failures(work) } else { work() } {
        Ok(Goal::Met) => ExitCode::SUCCESS,
        Ok(Goal::Missed) => ExitCode::from(GOAL_MISSED),
        Err(error) => {
            console::tell(&flag_names.reword(&format!("error: {error:#}")));
            ExitCode::from(BAD_INPUT)
        }
    }
}
