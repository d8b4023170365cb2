//! `trimtab hedge`.

mod findings;
pub mod picks;
mod sample;
mod select;
mod tune;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use trimtab_core::report::InputFile;
use trimtab_hedge::{Method, Policy};

use crate::run::{Goal, Run};
use crate::wording::figure;

pub const EXAMPLE: &str = "Example:\n  trimtab hedge tune --demo --plot hedge.svg";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Test a log of scored candidates for reward hacking, and find the policy that earns most
    Tune(tune::Args),
    /// Apply a policy to candidates that are already scored
    Select(select::Args),
    /// Draw candidates from a language model, score them with a classifier or a program, and apply a policy
    Sample(Box<sample::Args>),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Tune(args) => args.execute(run),
            Self::Select(args) => args.execute(run),
            Self::Sample(args) => args.execute(run),
        }
    }
}

fn methods() -> impl TypedValueParser<Value = Method> {
    let names = [
        PossibleValue::new("bon").help("Best-of-n: draw n, and keep the highest proxy"),
        PossibleValue::new("sbon").help("Soft Best-of-n: draw n, and pick in proportion to exp(lambda x proxy)"),
        PossibleValue::new("bop").help("Best-of-Poisson: draw 1 + Poisson(mu), and keep the highest proxy"),
    ];
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Method>())
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
struct PolicyArgs {
    /// The kind of policy
    #[arg(long, value_parser = methods(), required_unless_present = "policy")]
    method: Option<Method>,
    /// The candidates drawn; for bop an optional cap
    #[arg(long, value_name = "N")]
    n: Option<usize>,
    /// For bop: the mean number of draws beyond the first
    #[arg(long, value_name = "M")]
    mu: Option<f64>,
    /// For sbon: from 0 (no selection) to inf (Best-of-n), in units of 1/proxy
    #[arg(long, value_name = "L")]
    lambda: Option<f64>,
    /// A saved `tune --json` report, in place of the flags above
    #[arg(long, value_name = "FILE", conflicts_with_all = ["method", "n", "mu", "lambda"])]
    policy: Option<PathBuf>,
}

impl PolicyArgs {
    /// The policy, and the file that it came from.
    fn read(&self, run: &mut Run) -> Result<(Policy, Option<InputFile>)> {
        run.outputs.add_inputs(&self.policy);
        Ok(match &self.policy {
            Some(path) => Policy::read(path).map(|(policy, input)| (policy, Some(input)))?,
            None => (Policy::new(self.method.unwrap_or_default(), self.n, self.mu, self.lambda)?, None),
        })
    }
}

/// The flags that give a policy.
fn flags(policy: &Policy) -> String {
    let parameter = policy.mu().or(policy.lambda());
    let parameter = parameter.map(|value| format!(" --{} {}", policy.method().parameter(), figure(value, 6)));
    let n = policy.n().map(|n| format!(" --n {n}"));
    format!("--method {}{}{}", policy.method(), parameter.unwrap_or_default(), n.unwrap_or_default())
}
