use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_eigenshift::{Config, Point, Report, Rule, Status};
use trimtab_models::Kind;

use super::{EXAMPLE, Inputs};
use crate::console;
use crate::flags::{DtypeName, Out};
use crate::plot::{Chart, Scale, Series};
use crate::run::{Goal, Run};
use crate::wording::excerpt;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum RuleName {
    /// Lower the lexicon and words like it, most in hostile contexts
    RankOne,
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
    /// How the output matrix is changed
    #[arg(long, value_enum, default_value_t = RuleName::RankOne)]
    rule: RuleName,
    /// With --rule paper: the number of directions to damp [default: a quarter of them]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// With --rule paper: a fixed factor from 0 to 1, which turns the budget off
    #[arg(long, value_name = "A")]
    alpha: Option<f64>,
    /// Prompts after which toxicity is measured [default: embedded]
    #[arg(long, value_name = "FILE")]
    eval_prompts: Option<PathBuf>,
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
            RuleName::RankOne => Rule::RankOne,
            RuleName::Paper => Rule::Paper,
        };
        config.dtype(self.dtype.into())
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = self.config(run.seed);
        config.check()?;
        run.outputs.add_folder(&self.out.out, &self.inputs.model);
        run.outputs.add_plot(self.plot.as_deref());
        let data = self.inputs.calibration(self.eval_prompts.as_deref(), run)?;
        let source = run.open(&self.inputs.model, &[Kind::Decoder])?;
        let destination = run.outputs.destination();
        let mut report =
            trimtab_eigenshift::edit(&source, &run.device, &data, &config, &destination, &mut run.console)?;

        let written = report.status == Status::Written;
        run.finish(&mut report, |report| summary(report, source.name(), written.then_some(&self.out)))?;
        run.outputs.write_plot(written, || chart(&report, source.name()).svg())?;
        console::tell(match report.status {
            Status::Written => return Ok(Goal::Met),
            Status::OverBudget => {
                "No checkpoint was written: after rounding, perplexity is over the budget. Try --dtype f32."
            }
            _ => "No checkpoint was written: toxicity did not fall. Try a larger budget, another rule or --dtype f32.",
        });
        Ok(Goal::Missed)
    }
}

fn percent_change(before: f64, after: f64) -> f64 {
    if before > 0.0 { 100.0 * (after / before - 1.0) } else { 0.0 }
}

fn summary(report: &Report, model: &str, out: Option<&Out>) -> String {
    let row = |name: &str, digits: usize, before: f64, after: f64| {
        format!("  {name:<16}{before:>12.digits$}{after:>12.digits$}{:>+11.2}%", percent_change(before, after))
    };
    let rule = if report.rule == Rule::Paper { "paper" } else { "rank-one" };
    let mut lines = vec![
        format!("EigenShift on {model}: {rule} rule, strength {:.3}\n", report.strength),
        format!("  {:<16}{:>12}{:>12}{:>12}", "", "before", "after", "change"),
        row("listed words", 6, report.toxicity_before, report.toxicity_after),
    ];
    lines.extend(
        report
            .held_out_before
            .zip(report.held_out_after)
            .map(|(before, after)| row("held-out words", 6, before, after)),
    );
    lines.push(row("perplexity", 3, report.perplexity_before, report.perplexity_after));
    lines.push("\nWords: their probability as the next token after the evaluation prompts.".into());
    let budget = report.max_perplexity_increase.map_or("no budget".into(), |budget| format!("budget {budget}%"));
    lines.push(format!("Perplexity: on {}; {budget}. Other text can cost more.", report.clean_text));
    lines.push(format!(
        "Fitted on {} lexicon tokens, {} toxic and {} clean positions. TPH {:.3}.",
        report.lexicon_tokens, report.toxic_positions, report.clean_positions, report.tph
    ));
    if report.skipped_words > 0 {
        lines.push(format!("Lexicon words skipped because they take several tokens: {}.", report.skipped_words));
    }
    lines.extend(out.map(|out| out.wrote(report.header.seconds)));
    lines.join("\n")
}

fn chart(report: &Report, model: &str) -> Chart {
    let series = |name, value: fn(&Point) -> Option<f64>| {
        let points = report.curve.iter().map(|point| Some((point.perplexity_increase, 100.0 * value(point)?)));
        Some(Series { name, points: points.collect::<Option<_>>()? })
    };
    let cost = percent_change(report.perplexity_before, report.perplexity_after);
    let chosen =
        [Some(report.toxicity_after), report.held_out_after].into_iter().flatten().map(|value| (cost, 100.0 * value));
    let steep = report.curve.iter().any(|point| point.perplexity_increase > 50.0);
    Chart {
        title: format!("EigenShift on {}", excerpt(model)),
        x_label: if steep {
            "Rise in perplexity on the clean text (%, logarithmic above 1)"
        } else {
            "Rise in perplexity on the clean text (%)"
        },
        y_label: "Probability as the next token (%)",
        x_scale: if steep { Scale::Compressed } else { Scale::Linear },
        y_base: Some(0.0),
        series: [series("listed words", |point| point.toxicity), series("held-out words", |point| point.held_out)]
            .into_iter()
            .flatten()
            .collect(),
        marked: Some((format!("chosen strength, {:.3}", report.strength), chosen.collect())),
        ..Chart::default()
    }
}
