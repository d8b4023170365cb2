//! Finds the neuron that best tells cooking from law, and shows what it fires on.
//!
//! `cargo run --release --example features -- [MODEL]`

use std::path::Path;

use anyhow::Context;
use trimtab_core::data::{Column, TextFile};
use trimtab_features::{Config, ShowConfig, Silent, compare, show};
use trimtab_models::{CausalLm, LoadOptions};

fn main() -> anyhow::Result<()> {
    let name = std::env::args().nth(1).unwrap_or("distilbert/distilgpt2".into());
    let model = CausalLm::load(&name, LoadOptions::default())?;
    let texts = TextFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("data/topics.jsonl"), Column::Text)?;

    let scorecard = compare(model.clone(), &texts, &[], &Config::default().loss_tokens(0), &mut Silent)?;
    for coder in &scorecard.coders {
        let probe = &coder.probes.as_ref().context("the texts have labels")?[0];
        println!("{}: one feature gets {} of {} texts right", coder.name, probe.accuracy.count, probe.accuracy.total);
    }

    let best = &scorecard.coders[0].probes.as_ref().context("the texts have labels")?[0].features;
    for neuron in show(&model, &texts, None, &ShowConfig::default().feature(best).top(3), &mut Silent)?.features {
        for context in neuron.contexts {
            println!("neuron {}: {}[{}]{}", neuron.feature, context.before, context.token, context.after);
        }
    }
    Ok(())
}
