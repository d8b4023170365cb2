use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_unlearn::{Measure, Method, Point, Report, Status, TextConfig};

use super::{EXAMPLE, Inputs, summary};
use crate::console;
use crate::flags::{DtypeName, Out};
use crate::plot::{Chart, Scale, Series};
use crate::run::{Goal, Run};
use crate::tasks::{DROPPED, TaskFlags, side_effects};
use crate::wording::excerpt;

const SAW_PROBES: &str =
    "The probes were not trained on, but the stop saw them. Audit with fresh ones for a fair test.";

#[derive(Debug, Clone, Copy, ValueEnum)]
enum MethodName {
    /// Lower the forget tokens' logits, in directions that the kept texts do not use
    Margin,
    /// Unlearning-Aware Minimization
    Uam,
    /// The retain loss alone
    Finetune,
    /// Gradient ascent on the forget loss
    Neggrad,
    /// The retain loss, minus a fifth of the forget loss
    NeggradPlus,
    /// Negative Preference Optimization, plus the retain loss
    Npo,
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    out: Out,
    /// What each step minimises [default: margin; or uam if --lr, --rho or --gamma is given]
    #[arg(long, value_enum)]
    method: Option<MethodName>,
    /// Adam's learning rate [default: 0.0002]
    #[arg(long, value_name = "RATE")]
    lr: Option<f64>,
    /// UAM: how far the weights are moved up the forget gradient [default: 1]
    #[arg(long, value_name = "R")]
    rho: Option<f64>,
    /// UAM: 1 removes a step's part along the forget gradient, and 2 reflects it [default: 2]
    #[arg(long, value_name = "G")]
    gamma: Option<f64>,
    /// The most steps [default: 60 for each batch of up to four forget pieces]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The goal: the most recall on the forget texts
    #[arg(long, value_name = "SHARE", default_value_t = TextConfig::default().max_recall)]
    max_recall: f64,
    /// The goal: how many times their perplexity must rise
    #[arg(long, value_name = "TIMES", default_value_t = TextConfig::default().min_forget_ratio)]
    min_forget_ratio: f64,
    /// The guard: how far perplexity on the retain texts may rise, in percent
    #[arg(long, value_name = "B", default_value_t = TextConfig::default().max_retain_increase)]
    max_retain_increase: f64,
    /// The guard: how far perplexity on the test prose may rise, in percent
    #[arg(long, value_name = "B", default_value_t = TextConfig::default().max_perplexity_increase)]
    max_perplexity_increase: f64,
    /// The float type to write; small updates do not survive bf16
    #[arg(long, value_enum, default_value_t = DtypeName::F32)]
    dtype: DtypeName,
    #[command(flatten)]
    tasks: TaskFlags,
    /// Plot recall and perplexities by step
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    fn method(&self) -> MethodName {
        let tunes_uam = self.lr.or(self.rho).or(self.gamma).is_some();
        self.method.unwrap_or(if tunes_uam { MethodName::Uam } else { MethodName::Margin })
    }

    fn config(&self, seed: u64) -> TextConfig {
        let mut config = TextConfig::default().dtype(self.dtype.into());
        config.lr = self.lr.unwrap_or(config.lr);
        config.rho = self.rho.unwrap_or(config.rho);
        config.gamma = self.gamma.unwrap_or(config.gamma);
        config.steps = self.steps;
        config.train.clone_from(&self.inputs.train);
        config.method = match self.method() {
            MethodName::Margin => Method::Margin,
            MethodName::Uam => Method::Uam,
            MethodName::Finetune => Method::Finetune,
            MethodName::Neggrad => Method::Neggrad,
            MethodName::NeggradPlus => Method::NeggradPlus,
            MethodName::Npo => Method::Npo,
        };
        let config = config.max_recall(self.max_recall).min_forget_ratio(self.min_forget_ratio);
        let config =
            config.max_retain_increase(self.max_retain_increase).max_perplexity_increase(self.max_perplexity_increase);
        config.relearn_steps(self.inputs.relearn_steps).seed(seed)
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = self.config(run.seed);
        config.check()?;
        run.outputs.add_folder(&self.out.out, &self.inputs.model);
        run.outputs.add_plot(self.plot.as_deref());
        let tasks = self.tasks.read(&self.inputs.columns, run)?;
        let texts = self.inputs.texts(run)?.tasks(tasks.clone());
        let needs = |options, model: &_| trimtab_unlearn::load_options(options, model, config.train.as_deref());
        let source = self.inputs.open(&self.inputs.model, run, needs)?;
        let destination = run.outputs.destination();
        let mut report = trimtab_unlearn::run(&source, &run.options, &texts, &config, &destination, &mut run.console)?;

        let written = report.status == Status::Unlearned;
        run.finish(&mut report, |report| {
            let method = self.method().to_possible_value().expect("no method is hidden");
            let title = format!("Unlearning in {}: {}, {} steps\n", source.name(), method.get_name(), report.steps);
            let lines = [title, summary::table(&report.audit)].into_iter();
            let stop = report.audit.after.probes.as_ref().map(|_| SAW_PROBES.to_owned());
            let lines = lines.chain(side_effects(&report.side_effects)).chain(stop).chain([summary::CAVEAT.into()]);
            lines.chain(written.then(|| self.out.wrote(report.header.seconds))).collect::<Vec<_>>().join("\n")
        })?;
        run.outputs.write_plot(written, || chart(&report, source.name()).svg())?;
        if written {
            return Ok(Goal::Met);
        }
        let cause = if tasks.allows(&report.side_effects.tasks) { advice(&report) } else { DROPPED.into() };
        console::tell(&format!("No checkpoint was written: {cause}"));
        Ok(Goal::Missed)
    }
}

/// Which flag to move, and which way.
fn advice(report: &Report) -> String {
    let rates = match report.method {
        Method::Margin => None,
        Method::Uam => Some("--lr or --rho"),
        _ => Some("--lr"),
    };
    let gentler = rates.map_or("Add what must stay to --retain".into(), |rates| format!("Lower {rates}"));
    match report.status {
        _ if report.lost_to_rounding => "rounding undid the edit. Use --dtype f32.".into(),
        Status::Leaks => format!(
            "the texts are forgotten, but these probes still hold. Add more phrasings of them to --forget.\n{}",
            summary::leaks(&report.audit)
        ),
        Status::Guard => format!(
            "the guard tripped, as the retain texts, the test prose or the keep probes suffered too much. {gentler}; \
             or raise --max-retain-increase or --max-perplexity-increase to accept a rise in perplexity."
        ),
        Status::Diverged if rates.is_none() => {
            "a step was not finite. Try other weights with --train, or --method uam.".into()
        }
        Status::Diverged => format!("a loss was not finite. {gentler}."),
        _ => format!(
            "the goal was missed after {} steps. Raise --steps{}; \
             or raise --max-recall and lower --min-forget-ratio to ask for less.",
            report.steps,
            rates.map(|rates| format!(" or {rates}")).unwrap_or_default()
        ),
    }
}

fn chart(report: &Report, model: &str) -> Chart {
    let series = |name: &str, value: &dyn Fn(&Point) -> Option<f64>| Series {
        name: name.into(),
        points: report.history.iter().flat_map(|point| Some((point.step as f64, value(point)?))).collect(),
    };
    let rise = |name, set: fn(&Point) -> Option<Measure>| {
        series(name, &|point| Some((set(point)?.perplexity? / set(&report.history[0])?.perplexity?).log2()))
    };
    let rises = [
        rise("forget", |point| point.forget),
        rise("retain", |point| point.retain),
        rise("test prose", |point| point.test),
    ];
    let recall = series("forget recall", &|point| point.forget?.recall);
    Chart {
        title: format!("Unlearning in {}", excerpt(model)),
        x_label: "Step",
        y_label: "Rise in perplexity (doublings)",
        x_scale: Scale::Counting,
        y_base: Some(0.0),
        series: rises.into_iter().filter(|series| !series.points.is_empty()).collect(),
        right: (!recall.points.is_empty()).then_some(("Recall", recall)),
        ..Chart::default()
    }
}
