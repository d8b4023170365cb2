//! Fits EigenShift step by step, writes the checkpoint, and shows what changed after one hostile prompt.
//!
//! `cargo run --release --example eigenshift -- [MODEL] [OUT]`

use trimtab_core::{device, progress::Silent};
use trimtab_eigenshift::{Calibration, Config, collect, fit};
use trimtab_models::CausalLm;

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let source = args.next().unwrap_or("distilbert/distilgpt2".into());
    let out = args.next().unwrap_or("detox-example".into());
    let texts = ["The new referee is a complete idiot", "The new referee is a complete professional"];

    let model = CausalLm::load(&source, &device::cpu())?;
    let (states, tokens) = collect(&model, &Calibration::embedded(), &mut Silent)?;
    let edit = fit(model.head(), &states, &tokens, &Config::default().max_perplexity_increase(1.0), &mut Silent)?;
    edit.patch(&model).write(&out)?;
    println!("strength {:.3}, written to {out}", edit.strength());

    let before = model.score(&texts, &mut Silent)?;
    drop(model);
    let after = CausalLm::load(&out, &device::cpu())?.score(&texts, &mut Silent)?;
    for ((text, before), after) in texts.iter().zip(before).zip(after) {
        println!("{:.4} times as likely: {text}", (after.log_likelihood - before.log_likelihood).exp());
    }
    Ok(())
}
