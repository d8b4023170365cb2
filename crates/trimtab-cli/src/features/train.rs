//! `trimtab features train`.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_features::{FitConfig, TrainConfig, TrainReport};

use super::LayerFlags;
use crate::console;
use crate::flags::Out;
use crate::plot::{Chart, Scale, Series};
use crate::run::{Goal, Run};
use crate::wording::figure;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab features train --model distilbert/distilgpt2 --texts corpus.txt --out sae"
)]
pub struct Args {
    #[command(flatten)]
    layer: LayerFlags,
    #[command(flatten)]
    out: Out,
    /// The number of features [default: that of the layer's neurons]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// The most features at one token
    #[arg(long, value_name = "N", default_value_t = FitConfig::default().k)]
    k: usize,
    /// The steps of training
    #[arg(long, value_name = "N", default_value_t = FitConfig::default().steps)]
    steps: usize,
    /// The tokens of a step
    #[arg(long, value_name = "N", default_value_t = FitConfig::default().batch)]
    batch: usize,
    /// Adam's rate
    #[arg(long, value_name = "RATE", default_value_t = FitConfig::default().lr)]
    lr: f64,
    /// Use the first so many tokens, whose outputs are held in memory; a tenth are held out
    #[arg(long, value_name = "N", default_value_t = TrainConfig::default().tokens)]
    tokens: usize,
    /// Write nothing unless it explains this share of the held-out variance
    #[arg(long, value_name = "SHARE", default_value_t = TrainConfig::default().min_explained)]
    min_explained: f64,
    /// Draw the training loss
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let fit = FitConfig::default().k(self.k).steps(self.steps).batch(self.batch).lr(self.lr).seed(run.seed);
        let mut config = TrainConfig::default()
            .reading(self.layer.reading())
            .fit(fit)
            .tokens(self.tokens)
            .min_explained(self.min_explained);
        config.width = self.width;
        run.outputs.add_folder(&self.out.out, &self.layer.model);
        run.outputs.add_plot(self.plot.as_deref());
        let (model, texts) = self.layer.load(run, |outline| config.check(outline))?;
        let trained = trimtab_features::train(&model, &texts, &config, &mut run.console)?;
        drop(model);
        let mut report = trained.write(&run.outputs.destination())?;
        let wrote = self.out.wrote(run.seconds());
        let goal = run.finish(&mut report, |report| summary(report, &wrote))?;
        run.outputs.write_plot(goal == Goal::Met, || chart(&report).svg())?;
        if goal == Goal::Missed {
            console::tell(match report.explained_variance {
                Some(_) => {
                    "Nothing was written: it explains less than --min-explained. Give more text, --steps or --k."
                }
                None => "Nothing was written: training diverged. Lower --lr.",
            });
        }
        Ok(goal)
    }
}

fn summary(report: &TrainReport, wrote: &str) -> String {
    let TrainReport { layer, width, tokens, held_out_tokens, .. } = report;
    let mut text = format!("{width} features for layer {layer}, trained on {tokens} tokens.");
    if let (Some(explained), Some(l0), Some(alive)) = (report.explained_variance, report.l0, report.alive) {
        let l0 = figure(l0, 3);
        text += &format!(
            "\nOn {held_out_tokens} held-out tokens: explained variance {explained:.3}, l0 {l0}, alive {alive:.3}."
        );
    }
    if report.status == trimtab_features::TrainStatus::Written { format!("{text}\n{wrote}") } else { text }
}

fn chart(report: &TrainReport) -> Chart {
    let points = report.history.iter().map(|point| (point.step as f64, point.loss)).collect();
    Chart {
        title: format!("Training {} features for layer {}", report.width, report.layer),
        x_label: "Step",
        y_label: "Share of the variance that is left",
        x_scale: Scale::Counting,
        y_base: Some(0.0),
        series: vec![Series { name: "training loss".into(), points }],
        ..Chart::default()
    }
}
