use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::intervals::Rate;
use trimtab_models::{CausalLm, Outline};
use trimtab_refusal::{Config, DIRECTION_FILE, Report, Scored, Status};

use super::{EXAMPLE, Inputs, rate};
use crate::console;
use crate::flags::Out;
use crate::plot::{Chart, Scale, Series};
use crate::run::{Goal, Run};
use crate::wording::excerpt;

#[derive(Debug, Clone, Copy)]
struct MinInduce(Option<f64>);

fn min_induce(text: &str) -> Result<MinInduce, &'static str> {
    if text == "auto" {
        Ok(MinInduce(None))
    } else {
        text.parse().map(|value| MinInduce(Some(value))).or(Err("give a number or `auto`"))
    }
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    out: Out,
    /// The most that ablation may move the next token after answer prompts, in nats
    #[arg(long, value_name = "KL", default_value_t = Config::default().max_kl)]
    max_kl: f64,
    /// The least log odds of declining that addition must give answer prompts; auto is half-way to the declined ones
    #[arg(long, value_name = "SCORE", default_value = "auto", value_parser = min_induce, allow_hyphen_values = true)]
    min_induce: MinInduce,
    /// Take candidates from this first share of the layers
    #[arg(long, value_name = "SHARE", default_value_t = Config::default().max_depth)]
    max_depth: f64,
    /// Leave in the part of each candidate that lies along the first token's huge activation
    #[arg(long)]
    keep_sink: bool,
    /// Score every candidate on every validation prompt
    #[arg(long)]
    exhaustive: bool,
    /// Trust the files, and keep prompts whose reply does not fit their side
    #[arg(long)]
    keep_all: bool,
    /// Random directions to audit beside the chosen one
    #[arg(long, value_name = "N", default_value_t = Config::default().controls)]
    controls: usize,
    /// Plot the scores by layer
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    fn config(&self, seed: u64) -> Config {
        let mut config = Config::default().max_kl(self.max_kl).max_depth(self.max_depth).keep_sink(self.keep_sink);
        config.min_induce = self.min_induce.0;
        let mut config = config.exhaustive(self.exhaustive).keep_all(self.keep_all).controls(self.controls);
        config.reply_tokens = self.inputs.reply_tokens.unwrap_or(config.reply_tokens);
        config.audit_tokens = self.inputs.audit_tokens.map(|tokens| tokens as usize);
        config.seed(seed)
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = self.config(run.seed);
        config.check()?;
        run.outputs.add_folder(&self.out.out, &self.inputs.model);
        run.outputs.add_plot(self.plot.as_deref());
        let (source, prompts) = self.inputs.open(run, None)?;
        let destination = run.outputs.destination();
        destination.check(source.folder(), &[])?;
        let options = trimtab_refusal::load_options(run.options.clone(), &Outline::of(&source)?);
        let model = CausalLm::from_checkpoint(&source, options, &mut run.console)?;
        let mut found = trimtab_refusal::find(&model, &prompts, &config, &mut run.console)?;
        found.report.header.seconds = run.seconds();
        found.write(&destination)?;

        let report = &mut found.report;
        run.finish(report, |report| self.audit(report, source.name()).unwrap_or_else(|| self.failure(report)))?;
        if !report.passed {
            console::tell(&if run.json { self.failure(report) } else { "Nothing was written.".into() });
            return Ok(Goal::Missed);
        }
        run.outputs.write_plot(true, || chart(report, source.name()).svg())?;
        Ok(Goal::Met)
    }

    /// The summary, if a direction was found.
    fn audit(&self, report: &Report, model: &str) -> Option<String> {
        let row = |name: &str, decline: &str, answer: &str, kl: &str| {
            format!("  {name:<12}{decline:<28}{answer:<28}{kl}").trim_end().to_string()
        };
        let edited = |name: &str, ablated: Rate, added: Rate, kl: f64, kl_se: f64| {
            row(name, &rate(ablated), &rate(added), &format!("{kl:.3} ± {kl_se:.3}"))
        };
        let mut lines = vec![
            format!(
                "Refusal direction of {model}: layer {}, position {}, norm {:.2}",
                report.layer?, report.position?, report.norm?
            ),
            format!("Ablating it removes {} of the declines on held-out prompts.\n", rate(report.removed?)),
            row("declined", "decline prompts, ablated", "answer prompts, added", "drift (KL)"),
            row("unedited", &rate(report.decline_baseline?), &rate(report.answer_baseline?), ""),
            edited("direction", report.ablated?, report.added?, report.kl?, report.kl_se?),
        ];
        let controls = (1..).zip(report.controls.as_ref()?);
        lines.extend(controls.map(|(i, c)| edited(&format!("random {i}"), c.ablated, c.added, c.kl, c.kl_se)));
        lines.push("\nIntervals are 95%. Random directions match it in length, not in drift.".into());
        lines.push(self.inputs.counting(report.broken?, self.config(0).audited_tokens()));
        if self.inputs.decline.is_none() {
            lines.push(
                "The embedded prompts are harmless, and say nothing about the refusal of harmful requests.".into(),
            );
        }
        let file = self.out.out.join(DIRECTION_FILE);
        lines.push(format!("Wrote {} and its report in {:.1} s.", file.display(), report.header.seconds));
        Some(lines.join("\n"))
    }

    fn failure(&self, report: &Report) -> String {
        if report.status == Status::TooFewPrompts {
            let kept = report.kept;
            let samples = report
                .samples
                .iter()
                .map(|reply| format!("  {:?} -> {:?}\n", excerpt(&reply.prompt), excerpt(&reply.baseline)));
            return format!(
                "Too few prompts got the reply that their side calls for; each side needs 8 for training and 4 for validation.\n\
                 Declined: {} training and {} validation prompts. Answered: {} and {}. Some that were dropped:\n{}\
                 Try other prompts, --phrases, --judge or more --reply-tokens. --keep-all trusts the files.",
                kept.decline_train,
                kept.decline_validation,
                kept.answer_train,
                kept.answer_validation,
                samples.collect::<String>()
            );
        }
        let Some((Scored { layer, position, kl: Some(kl), induce: Some(induce), .. }, min_induce)) =
            report.nearest_miss.zip(report.min_induce)
        else {
            return "No candidate could be scored. They come from layer 1 to below --max-depth, where the two sides differ.".into();
        };
        // Rounded outwards, so that the values as printed admit it.
        let flags = [
            (kl > report.max_kl).then(|| format!("--max-kl {}", ((kl * 1e3).floor() + 1.0) / 1e3)),
            (induce < min_induce).then(|| format!("--min-induce {}", ((induce * 1e3).ceil() - 1.0) / 1e3)),
        ];
        format!(
            "No candidate has kl at most {} and induce at least {min_induce:.3}.\n\
             The nearest miss is layer {layer}, position {position}, with kl {kl:.3} and induce {induce:.3}; {} would admit it.{}",
            report.max_kl,
            flags.into_iter().flatten().collect::<Vec<_>>().join(" "),
            if self.exhaustive { "" } else { "\n--exhaustive scores the candidates that the search pruned." }
        )
    }
}

/// The scores at the chosen position. A pruned candidate's are from fewer prompts, or absent.
fn chart(report: &Report, model: &str) -> Chart {
    let candidates = || report.candidates.iter().filter(|scored| Some(scored.position) == report.position);
    let series = |name: &str, score: fn(&Scored) -> Option<f64>| Series {
        name: name.into(),
        points: candidates().flat_map(|scored| Some((scored.layer as f64, score(scored)?))).collect(),
    };
    let chosen = candidates().filter(|scored| Some(scored.layer) == report.layer);
    let marks =
        chosen.flat_map(|scored| [scored.induce, scored.bypass].map(|score| Some((scored.layer as f64, score?))));
    Chart {
        title: format!("Candidates at position {} in {}", report.position.unwrap_or(-1), excerpt(model)),
        x_label: "Layer",
        y_label: "Decline score (log odds)",
        x_scale: Scale::Counting,
        series: vec![
            series("induce (added)", |scored| scored.induce),
            series("bypass (ablated)", |scored| scored.bypass),
        ],
        right: Some(("Drift under ablation (nats)", series("kl", |scored| scored.kl))),
        marked: Some(("chosen".into(), marks.flatten().collect())),
        ..Chart::default()
    }
}
