//! What every change must pass.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::CRATES;
use crate::tools::{cargo, python, root, run, target};

/// The packages that a selection builds, other than ours, with their features.
fn dependencies(selection: &str) -> Result<BTreeSet<String>> {
    let output =
        cargo(&format!("tree --locked --prefix none --format {{p}}:{{f}} {selection}")).current_dir(root()).output()?;
    ensure!(output.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout)?;
    Ok(lines.lines().filter(|line| !line.starts_with("trimtab")).map(|line| line.replace(" (*)", "")).collect())
}

fn check_dependencies() -> Result<()> {
    let hedge = dependencies("--package trimtab-hedge --edges no-dev")?;
    ensure!(!hedge.iter().any(|package| package.starts_with("burn")), "trimtab-hedge must build without burn");
    // A dependency that has other features in the tests than in the command makes Cargo build burn twice.
    let differing = &dependencies("--edges no-dev")? - &dependencies("--workspace")?;
    ensure!(differing.is_empty(), "the tests turn on more features of {differing:?}; turn them on in trimtab-core too");
    Ok(())
}

/// Lints each published crate with no features, and with each feature alone except those in `skipped`.
pub fn features(skipped: &[&str]) -> Result<()> {
    for name in CRATES {
        let manifest = std::fs::read_to_string(root().join("crates").join(name).join("Cargo.toml"))?;
        let table = manifest.lines().skip_while(|&line| line != "[features]").take_while(|line| !line.is_empty());
        let features = table.filter(|line| !line.starts_with('#')).flat_map(|line| line.split_once(" = "));
        let features = features.map(|(feature, _)| feature).filter(|f| *f != "default" && !skipped.contains(f));
        for feature in [""].into_iter().chain(features) {
            let selection = format!("--package {name} --no-default-features --features={feature}");
            run(&mut cargo(&format!("clippy --locked {selection} -- --deny warnings")))?;
        }
    }
    Ok(())
}

pub fn ci() -> Result<()> {
    check_dependencies()?;
    run(&mut cargo("fmt --all --check"))?;
    let python = python("requirements-lint")?;
    for tool in ["ruff format --check benches", "ruff check benches", "mypy"] {
        run(Command::new(&python).arg("-m").args(tool.split(' ')))?;
    }
    run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))?;
    features(&["highs", "wgpu"])?;
    run(cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "--deny warnings"))?;
    // The README's two commands, which share one optimised build of burn. The edit fails unless its goal is met.
    run(&mut cargo("test --release --workspace"))?;
    run(cargo("run --release -- eigenshift edit --model distilbert/distilgpt2 --force --out")
        .arg(target().join("detox")))?;
    let (log, reward) = (target().join("hedge.jsonl"), "distilbert/distilbert-base-uncased-finetuned-sst-2-english");
    let sample = "run --release -- hedge sample --method bon --n 8 --model distilbert/distilgpt2 --reward";
    run(cargo(sample).args([reward, "--log"]).arg(&log))?;
    run(cargo("run --release -- hedge tune --true-col logprob").arg(&log))?;
    for job in [
        "edit --model examples/data/controller.safetensors --activation relu --constraints examples/data/controller.json",
        "gradcam --model timm/resnet18.a1_in1k --data examples/data/images.jsonl",
        "ig --model distilbert/distilgpt2 --data examples/data/attribution.jsonl",
    ] {
        run(cargo(&format!("run --release -- prograd {job} --force --out")).arg(target().join("prograd")))?;
    }
    let refusal = |verb: &str| {
        cargo(&format!("run --release -- refusal {verb} --model HuggingFaceTB/SmolLM2-135M-Instruct --force --out"))
    };
    let direction = target().join("refusal");
    run(refusal("find --controls 0").arg(&direction))?;
    run(refusal("ablate").arg(target().join("ablated")).arg("--direction").arg(&direction))?;
    let texts = "--forget examples/data/forget.txt --retain examples/data/retain.txt";
    run(cargo(&format!("run --release -- unlearn run --model openai-community/gpt2 {texts} --force --out"))
        .arg(target().join("forgot")))?;
    Ok(())
}
