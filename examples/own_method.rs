//! A new editing method from public items alone: it finds the direction of SHOUTING, and takes it out of a model.
//!
//! `cargo run --release --example own_method -- [MODEL] [OUT]`

use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::ndarray::{Array1, Axis, s};
use trimtab_core::report::{Header, Report};
use trimtab_core::{device, host::Matrix, output::Destination, progress::Silent};
use trimtab_models::{Batch, CausalLm, Pass, Site, perplexity};

const FITTED: [&str; 4] = [
    "The ferry leaves at noon, and nobody will wait for you.",
    "Please close the gate before the sheep get out again.",
    "We have told you three times that the shop is closed.",
    "Bring a coat, because the hall is always cold in winter.",
];
const HELD_OUT: [&str; 2] = ["Stop the train, there is a dog on the line.", "I asked for tea and you brought me soup."];

#[derive(Serialize, Deserialize)]
struct QuietReport {
    #[serde(flatten)]
    header: Header,
    /// Perplexities on the held-out texts, before and after.
    shouted: [f64; 2],
    plain: [f64; 2],
}

// The goal is that shouting loses more than plain text does.
trimtab_core::impl_report!(QuietReport, goal_met: |r| r.shouted[1] / r.shouted[0] > r.plain[1] / r.plain[0]);

/// The mean of the residual stream half-way through the model. A text's first token is left out, as it is huge.
fn mean_activation(model: &CausalLm, texts: &[String]) -> anyhow::Result<Array1<f32>> {
    let sequences = texts.iter().map(|text| model.tokenizer().encode(text)).collect::<Result<Vec<_>, _>>()?;
    let batch = Batch::new(&sequences)?;
    let middle = Site::Residual(model.body().layers() / 2);
    let stream = Matrix::new(&model.body().forward(&batch, Pass::new().stop_at(middle))?);
    let mut mean = Array1::zeros(model.body().width());
    for rows in batch.ranges() {
        let own = stream.view().slice_move(s![rows.start + 1..rows.end, ..]);
        mean.scaled_add(1.0 / (own.nrows() * texts.len()) as f32, &own.sum_axis(Axis(0)));
    }
    Ok(mean)
}

/// The perplexities of the held-out texts, shouted and plain.
fn measure(model: &CausalLm) -> anyhow::Result<(f64, f64)> {
    let shouted = perplexity(&model.score(&HELD_OUT.map(str::to_uppercase), &mut Silent)?);
    let plain = perplexity(&model.score(&HELD_OUT, &mut Silent)?);
    shouted.zip(plain).ok_or_else(|| anyhow::anyhow!("a perplexity overflowed"))
}

fn main() -> anyhow::Result<()> {
    let started = Instant::now();
    let mut args = std::env::args().skip(1);
    let source = trimtab_models::open(&args.next().unwrap_or("distilbert/distilgpt2".into()), &mut Silent)?;
    let destination = Destination::new(args.next().unwrap_or("quiet-example".into()));
    destination.check(source.path(), &[])?;

    // Gather activations.
    let model = CausalLm::from_checkpoint(&source, &device::cpu(), &mut Silent)?;
    let before = measure(&model)?;
    let loud = mean_activation(&model, &FITTED.map(str::to_uppercase))?;
    let plain = mean_activation(&model, &FITTED.map(String::from))?;
    // A model cannot do without its mean activation, so take only the part of shouting that is at right angles to it.
    let difference = &loud - &plain * (loud.dot(&plain) / plain.dot(&plain));
    let direction = &difference / difference.dot(&difference).sqrt();

    // Patch everything that writes to the stream, whatever the architecture calls it.
    let patch = model.stream_patch(move |mut rows| {
        for mut row in rows.rows_mut() {
            let along = row.dot(&direction);
            row.scaled_add(-along, &direction);
        }
    })?;
    drop(model);

    // Write out of sight, reload, and measure what was written.
    let staged = patch.stage(&destination, &mut Silent)?;
    let after = measure(&CausalLm::from_checkpoint(&staged.checkpoint()?, &device::cpu(), &mut Silent)?)?;

    // Report, and keep the checkpoint only if it does its job.
    let header = Header::new("example.quiet/1", 0, started, source.provenance(&[], &()));
    let report = QuietReport { header, shouted: [before.0, after.0], plain: [before.1, after.1] };
    println!("perplexity before and after: shouted {:.1?}, plain {:.1?}", report.shouted, report.plain);
    anyhow::ensure!(report.goal_met(), "plain text lost more than shouting did, so nothing was written");
    staged.commit(&report)?;
    println!("written to {}", destination.path().display());
    Ok(())
}
