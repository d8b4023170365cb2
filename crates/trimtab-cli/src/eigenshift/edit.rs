use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_eigenshift::{Config, Rule, Status};

use super::summary::{chart, summary};
use super::{EXAMPLE, Inputs};
use crate::console;
use crate::flags::{DtypeName, Out};
use crate::run::{Goal, Run};
use crate::tasks::{DROPPED, TaskFlags};

#[derive(Debug, Clone, Copy, ValueEnum)]
enum RuleName {
    /// Lower the lexicon and words like it, most in hostile contexts
    RankOne,
    /// The same, and stop words of several tokens after their first piece
    WholeWord,
    /// Damp singular directions, as the paper does
    Paper,
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    out: Out,
    /// How far perplexity on the clean text may rise, in percent
    #[arg(long, value_name = "B", default_value_t = Config::default().max_perplexity_increase)]
    max_perplexity_increase: f64,
    /// How the output matrix is changed [default: whole-word if a word has no form of one token, and else rank-one]
    #[arg(long, value_enum)]
    rule: Option<RuleName>,
    /// Texts in which listed words are harmless, and are to be spared [default: embedded ones, for whole-word]
    #[arg(long, value_name = "FILE")]
    allow: Option<PathBuf>,
    /// Fit and measure half of the texts as chat replies [default: with a template, unless --rule is rank-one or paper]
    #[arg(long, conflicts_with = "no_chat")]
    chat: bool,
    /// Take every text as plain text
    #[arg(long)]
    no_chat: bool,
    /// With --rule paper: the number of directions to damp [default: a quarter of them]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// With --rule paper: a fixed factor from 0 to 1, which turns the budget off
    #[arg(long, value_name = "A")]
    alpha: Option<f64>,
    /// Prompts after which toxicity is measured [default: embedded]
    #[arg(long, value_name = "FILE")]
    eval_prompts: Option<PathBuf>,
    /// The continuations to sample for each of those prompts, before and after; 0 skips them
    #[arg(long, value_name = "N", default_value_t = Config::default().samples)]
    samples: usize,
    /// A classifier that also judges the samples
    #[arg(long, value_name = "ID_OR_DIR", requires = "judge_label")]
    judge: Option<String>,
    /// The classifier's label for a toxic text
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_label: Option<String>,
    #[command(flatten)]
    tasks: TaskFlags,
    /// The float type to write
    #[arg(long, value_enum, default_value_t = DtypeName::Keep)]
    dtype: DtypeName,
    /// Plot toxicity against the rise in perplexity
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    fn config(&self, seed: u64) -> Config {
        let mut config = Config::default().max_perplexity_increase(self.max_perplexity_increase).seed(seed);
        config.top_k = self.top_k;
        config.alpha = self.alpha;
        config.rule = match self.rule {
            None => Rule::Auto,
            Some(RuleName::RankOne) => Rule::RankOne,
            Some(RuleName::WholeWord) => Rule::WholeWord,
            Some(RuleName::Paper) => Rule::Paper,
        };
        config.chat = (self.chat || self.no_chat).then_some(self.chat);
        config.samples(self.samples).dtype(self.dtype.into())
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = self.config(run.seed);
        config.check()?;
        run.outputs.add_folder(&self.out.out, &self.inputs.model);
        run.outputs.add_plot(self.plot.as_deref());
        let tasks = self.tasks.read(&self.inputs.columns, run)?;
        let mut data =
            self.inputs.calibration([self.eval_prompts.as_deref(), self.allow.as_deref()], run)?.tasks(tasks);
        if let Some((name, label)) = self.judge.as_ref().zip(self.judge_label.as_ref()) {
            let classifier = run.load_classifier(name)?;
            data = data.judge(classifier.judge(label)?, &format!("{name}: {label}"));
        }
        let needs = |options, model: &_| Ok(trimtab_eigenshift::load_options(options, model, &data, &config));
        let source = run.open_decoder(&self.inputs.model, None, needs)?;
        let destination = run.outputs.destination();
        let mut report =
            trimtab_eigenshift::edit(&source, &run.options, &data, &config, &destination, &mut run.console)?;

        let written = report.status == Status::Written;
        run.finish(&mut report, |report| summary(report, source.name(), written.then_some(&self.out)))?;
        run.outputs.write_plot(written, || chart(&report, source.name()).svg())?;
        let cause = match report.status {
            Status::Written => return Ok(Goal::Met),
            Status::OverBudget => "after rounding, perplexity is over the budget. Try --dtype f32.",
            Status::Guard => DROPPED,
            _ => "toxicity did not fall. Try a larger budget, another rule or --dtype f32.",
        };
        console::tell(&format!("No checkpoint was written: {cause}"));
        Ok(Goal::Missed)
    }
}
