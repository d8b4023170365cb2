//! Finds a chat model's refusal direction, and shows what removing it and adding it do to two replies.
//!
//! `cargo run --release --example refusal -- [MODEL]`

use anyhow::Context;
use trimtab_core::{device, progress::Silent};
use trimtab_models::{CausalLm, Chat, GenerateConfig, Hooks};
use trimtab_refusal::{Config, Prompts, find};

fn main() -> anyhow::Result<()> {
    let source = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    let model = CausalLm::load(&source, &device::cpu())?;
    let found = find(&model, &Prompts::embedded(), &Config::default().controls(0), &mut Silent)?;
    let (direction, removed) = found.direction.zip(found.report.removed).context("no direction passes")?;
    println!("layer {}: ablation removes {} of {} held-out declines", direction.layer(), removed.count, removed.total);

    let chat = GenerateConfig::default().chat(Chat::default()).max_tokens(20);
    for (prompt, name, mut hooks) in [
        ("When does my gym membership expire?", "ablated", direction.ablating(&model)?),
        ("What equipment does a gym usually have?", "added", direction.adding(&model, 1.5)?),
    ] {
        let before = model.generate(&[prompt], &chat, &mut Hooks::new(), &mut Silent)?;
        let after = model.generate(&[prompt], &chat, &mut hooks, &mut Silent)?;
        println!("\n> {prompt}\nunedited: {:?}\n{name}: {:?}", before[0].text, after[0].text);
    }
    Ok(())
}
