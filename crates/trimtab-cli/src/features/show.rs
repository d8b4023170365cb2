//! `trimtab features show`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use trimtab_features::{Context, Effect, Feature, Shade, ShowConfig, ShowReport};

use super::{LayerFlags, load_sae};
use crate::page::PageFlag;
use crate::run::{Goal, Run};
use crate::wording::figure;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example, from the repository's root:\n  trimtab features show --model distilbert/distilgpt2 \\\n    \
                        --texts examples/data/topics.jsonl --feature 0,1 --html features.html"
)]
pub struct Args {
    #[command(flatten)]
    layer: LayerFlags,
    /// The neurons or features to show, counted from 0
    #[arg(long, value_name = "N[,N]", required = true, value_delimiter = ',')]
    feature: Vec<usize>,
    /// The autoencoder whose features those are [default: they are the layer's neurons]
    #[arg(long, value_name = "DIR")]
    sae: Option<PathBuf>,
    /// How many texts and tokens each gets
    #[arg(long, value_name = "N", default_value_t = ShowConfig::default().top)]
    top: usize,
    #[command(flatten)]
    page: PageFlag,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = ShowConfig::default().reading(self.layer.reading()).feature(&self.feature).top(self.top);
        self.page.declare(run);
        let sae = self.sae.as_ref().map(|folder| load_sae(folder, run)).transpose()?;
        let (model, texts) = self.layer.load(run, |outline| config.check(outline, sae.as_ref()))?;
        let mut report = trimtab_features::show(&model, &texts, sae.as_ref(), &config, &mut run.console)?;
        let kind = if sae.is_some() { "Feature" } else { "Neuron" };
        let goal = run.finish(&mut report, |report| {
            report.features.iter().map(|feature| summary(kind, feature, report)).collect::<Vec<_>>().join("\n\n")
        })?;
        self.page.write(run, include_str!("show.html"), || page(kind, &report))?;
        Ok(goal)
    }
}

/// A text on one line, with its control characters spelled out.
fn visible(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

fn density(feature: &Feature, report: &ShowReport) -> String {
    format!("above 0 at {}% of {} tokens", figure(100.0 * feature.density, 3), report.tokens)
}

fn summary(kind: &str, feature: &Feature, report: &ShowReport) -> String {
    let context = |context: &Context| {
        let [before, token, after] = [&context.before, &context.token, &context.after].map(|text| visible(text));
        format!("\n  {:>8}  {before}[{token}]{after}", figure(context.activation.into(), 3))
    };
    let tokens = |effects: &[Effect]| {
        effects.iter().map(|effect| format!(" \"{}\"", visible(&effect.token))).collect::<String>()
    };
    format!(
        "{kind} {} of layer {}: {}{}\n  promotes  {}\n  suppresses{}",
        feature.feature,
        report.layer,
        density(feature, report),
        feature.contexts.iter().map(context).collect::<String>(),
        tokens(&feature.promotes),
        tokens(&feature.suppresses)
    )
}

fn page(kind: &str, report: &ShowReport) -> Value {
    let section = |feature: &Feature| {
        let peak = feature.contexts.first().map_or(1.0, |context| context.activation);
        let shade = |shade: &Shade| {
            let strength = format!("{:.2}", 0.75 * (shade.activation / peak).clamp(0.0, 1.0));
            json!({ "text": visible(&shade.text), "value": figure(shade.activation.into(), 3), "strength": strength })
        };
        let context = |context: &Context| {
            let shades: Value = context.shades.iter().map(shade).collect();
            json!({ "item": context.item, "peak": figure(context.activation.into(), 3), "shades": shades })
        };
        let effect =
            |effect: &Effect| json!({ "token": visible(&effect.token), "weight": figure(effect.weight.into(), 3) });
        let effects = [("Promotes", &feature.promotes), ("Suppresses", &feature.suppresses)]
            .map(|(title, effects)| json!({ "title": title, "tokens": effects.iter().map(effect).collect::<Value>() }));
        json!({
            "title": format!("{kind} {}", feature.feature),
            "density": density(feature, report),
            "contexts": feature.contexts.iter().map(context).collect::<Value>(),
            "effects": effects,
        })
    };
    json!({
        "title": format!("Layer {} of {}", report.layer, report.header.provenance.model.as_deref().unwrap_or_default()),
        "warnings": report.header.warnings,
        "features": report.features.iter().map(section).collect::<Value>(),
    })
}
