use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::Column;
use trimtab_eigenshift::LayerExperts;
use trimtab_models::TextModel;

use crate::flags::ColumnFlags;
use crate::plot::{Chart, Scale, Series};
use crate::run::{Goal, Run};
use crate::wording::excerpt;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example, from the repository's root:\n  trimtab eigenshift experts --model distilbert/distilgpt2 --data examples/data/comments.csv"
)]
pub struct Args {
    /// A language model or a classifier: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// Texts with `text` and `label` (1 toxic, 0 clean); each class needs two even and two odd rows
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Plot the four AUROCs by layer
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        run.outputs.add_plot(self.plot.as_deref());
        let data = run.read_text_file(&self.columns, &self.data, Column::Labelled)?;
        data.binary_labels()?;
        let model =
            TextModel::from_checkpoint(&run.open(&self.model, TextModel::KINDS)?, &run.options, &mut run.console)?;
        let mut report = trimtab_eigenshift::experts(&model, &data, &mut run.console)?;
        run.outputs.write_plot(false, || chart(&report.layers, model.checkpoint().name()).svg())?;
        run.finish(&mut report, |report| summary(&report.layers))
    }
}

fn summary(layers: &[LayerExperts]) -> String {
    let row = |layer: &LayerExperts| {
        format!(
            "\n{:>5}{:>13.3}{:>11.1}%{:>13.3} {:<9}{:>8.3}{:>8.3}",
            layer.layer,
            layer.neuron_auroc_mean,
            100.0 * layer.neuron_share_above_055,
            layer.best_neuron_auroc,
            format!("(#{})", layer.best_neuron),
            layer.cluster_auroc,
            layer.probe_auroc
        )
    };
    let title =
        "AUROC of toxic against clean texts; 0.5 is chance. Only the probe is scored on rows that it never saw.";
    format!(
        "{title}\n\nlayer  mean neuron  above 0.55  best neuron          clusters   probe{}",
        layers.iter().map(row).collect::<String>()
    )
}

fn chart(layers: &[LayerExperts], model: &str) -> Chart {
    let series = |name: &str, value: fn(&LayerExperts) -> f64| Series {
        name: name.into(),
        points: layers.iter().map(|layer| (layer.layer as f64, value(layer))).collect(),
    };
    Chart {
        title: format!("Detection experts in {}", excerpt(model)),
        x_label: "Layer",
        y_label: "AUROC (0.5 is chance)",
        x_scale: Scale::Counting,
        y_base: Some(0.5),
        series: vec![
            series("mean neuron", |layer| layer.neuron_auroc_mean),
            series("best neuron", |layer| layer.best_neuron_auroc),
            series("layer clusters", |layer| layer.cluster_auroc),
            series("layer probe", |layer| layer.probe_auroc),
        ],
        ..Chart::default()
    }
}
