//! `trimtab features compare`.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_features::{CompareReport, Config, Probe, Scorecard};

use super::{EXAMPLE, LayerFlags, load_sae};
use crate::run::{Goal, Run};
use crate::wording::{excerpt, figure, fixed, table};

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    layer: LayerFlags,
    /// An autoencoder's folder, as sae-lens saves it; repeat it for more
    #[arg(long, value_name = "DIR")]
    sae: Vec<PathBuf>,
    /// How many neurons the second coder keeps at each token
    #[arg(long, value_name = "N", default_value_t = Config::default().top_neurons)]
    top_neurons: usize,
    /// Measure each neuron by the length of what it writes
    #[arg(long)]
    normalize: bool,
    /// Measure the losses on the first so many tokens; 0 leaves them out
    #[arg(long, value_name = "N", default_value_t = Config::default().loss_tokens)]
    loss_tokens: usize,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = Config::default()
            .reading(self.layer.reading())
            .top_neurons(self.top_neurons)
            .normalize(self.normalize)
            .loss_tokens(self.loss_tokens)
            .seed(run.seed);
        let saes: Vec<_> = self.sae.iter().map(|folder| load_sae(folder, run)).collect::<Result<_>>()?;
        let (model, texts) = self.layer.load(run, |outline| config.check(outline, &saes))?;
        let mut report = trimtab_features::compare(model, &texts, &saes, &config, &mut run.console)?;
        run.finish(&mut report, summary)
    }
}

fn summary(report: &CompareReport) -> String {
    let heading = ["coder", "width", "alive", "l0", "explained", "loss", "recovered"].map(String::from);
    let row = |card: &Scorecard| {
        let measured = card.measured;
        let [alive, explained, loss, recovered] =
            [Some(measured.alive), Some(measured.explained_variance), card.loss, card.loss_recovered].map(fixed);
        [excerpt(&card.name), card.width.to_string(), alive, figure(measured.l0, 4), explained, loss, recovered]
    };
    let losses = report.loss_clean.zip(report.loss_zero);
    let losses = losses
        .map(|(clean, zero)| format!(" The loss is {clean:.3}, and {zero:.3} without this MLP."))
        .unwrap_or_default();
    let scores = table([heading].into_iter().chain(report.coders.iter().map(row)));
    let overlaps = report.coders.iter().flat_map(|card| {
        let overlap = card.overlap?;
        Some(format!(
            "{}: the median cosine with the nearest neuron is {:.2}, and by chance {:.2}; {:.0}% are above 0.9, and {:.0}% below 0.3.",
            excerpt(&card.name),
            overlap.median,
            overlap.control_median,
            100.0 * overlap.aligned,
            100.0 * overlap.unaligned
        ))
    });
    let opening = format!(
        "Layer {}, on {} tokens.{losses} The control has random weights.\n{scores}",
        report.layer, report.tokens
    );
    [opening, probes(report)].into_iter().chain(overlaps).collect::<Vec<_>>().join("\n\n")
}

fn probes(report: &CompareReport) -> String {
    let Some(control) = report.coders.last().and_then(|control| control.probes.as_ref()) else {
        return format!("There are no probes: {}.", report.no_probes.as_deref().unwrap_or_default());
    };
    let row = |(place, card): (usize, &Scorecard)| {
        let cell = |size: usize| {
            let Some(Probe { accuracy, .. }) = card.probes.as_ref().map(|probes| &probes[size]) else {
                return "-".into();
            };
            let is_like_chance = place + 1 < report.coders.len() && accuracy.low <= control[size].accuracy.high;
            format!("{}{}", accuracy.count, if is_like_chance { "*" } else { "" })
        };
        [excerpt(&card.name), cell(0), cell(1), cell(2)]
    };
    let heading = [format!("right of {}", control[0].accuracy.total), "1 feature".into(), "2".into(), "5".into()];
    let rows = table([heading].into_iter().chain(report.coders.iter().enumerate().map(row)));
    format!(
        "Telling the labels of test texts:\n{rows}\n  * is no better than the control, going by their 95% intervals"
    )
}
