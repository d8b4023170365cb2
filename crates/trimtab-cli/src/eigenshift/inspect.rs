use anyhow::Result;
use trimtab_eigenshift::{Config, Decomposition, Rule};
use trimtab_models::{CausalLm, Outline};

use super::Inputs;
use crate::run::{Goal, Run};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  trimtab eigenshift inspect --model distilbert/distilgpt2 --top 5")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// How many directions and tokens to list
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let data = self.inputs.calibration([None; 2], run)?;
        // It decomposes the head, as the paper's rule does.
        let needs = |options, model: &_| {
            trimtab_eigenshift::load_options(options, model, &data, &Config::default().rule(Rule::Paper))
        };
        let source = run.open_decoder(&self.inputs.model, None, |options, model| Ok(needs(options, model)))?;
        let model =
            CausalLm::from_checkpoint(&source, needs(run.options.clone(), &Outline::of(&source)?), &mut run.console)?;
        let mut report =
            trimtab_eigenshift::inspect(&model, &data, &Config::default(), self.top as usize, &mut run.console)?;
        run.finish(&mut report, |report| summary(&report.decomposition))
    }
}

fn summary(decomposition: &Decomposition) -> String {
    let quoted = |tokens: &[String]| tokens.iter().map(|token| format!("{token:?}")).collect::<Vec<_>>().join(" ");
    let mut lines = vec!["Directions that toxic contexts favour most, which --rule paper damps first:".to_string()];
    for direction in &decomposition.directions {
        lines.push(format!(
            "  direction {}: singular value {:.2}, delta {:.3}",
            direction.index, direction.singular_value, direction.delta
        ));
        lines.push(format!(
            "    top     {}\n    bottom  {}",
            quoted(&direction.top_tokens),
            quoted(&direction.bottom_tokens)
        ));
    }
    lines.push("\nTokens outside the lexicon that --rule rank-one lowers most, with their weights:".into());
    lines.extend(decomposition.profile_tokens.iter().map(|token| format!("  {:.3}  {:?}", token.weight, token.token)));
    lines.join("\n")
}
