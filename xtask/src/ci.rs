//! What every change must pass.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::tools::{cargo, output, python, run, target};
use crate::{compat, crates};

/// The packages that a selection builds, other than ours, with their features.
fn dependencies(selection: &str) -> Result<BTreeSet<String>> {
    let lines = output(&mut cargo(&format!("tree --locked --prefix none --format {{p}}:{{f}} {selection}")))?;
    Ok(lines.lines().filter(|line| !line.starts_with("trimtab")).map(|line| line.replace(" (*)", "")).collect())
}

fn check_dependencies() -> Result<()> {
    let changes_json = |package: &String| {
        package.starts_with("serde_json ")
            && ["preserve_order", "float_roundtrip"].iter().any(|name| package.contains(name))
    };
    for name in [
        "trimtab-contrast",
        "trimtab-explain",
        "trimtab-hedge --features endpoint",
        "trimtab-pricing",
        "trimtab-raters",
    ] {
        let used = dependencies(&format!("--package {name} --edges no-dev"))?;
        ensure!(!used.iter().any(|package| package.starts_with("burn")), "{name} must build without burn");
        ensure!(!used.iter().any(changes_json), "{name} must not change how its users' serde_json behaves");
    }
    // A dependency that has other features in the tests than in the command makes Cargo build burn twice.
    let differing = &dependencies("--edges no-dev")? - &dependencies("--workspace")?;
    ensure!(differing.is_empty(), "the tests turn on more features of {differing:?}; turn them on in trimtab-core too");
    Ok(())
}

/// Lints each published crate with no features, and with each feature alone except those in `skipped`.
pub fn features(skipped: &[&str]) -> Result<()> {
    for package in crates::published()? {
        let name = &package.name;
        let features = package.features.keys().map(String::as_str);
        for feature in
            [""].into_iter().chain(features.filter(|feature| *feature != "default" && !skipped.contains(feature)))
        {
            let selection = format!("--package {name} --no-default-features --features={feature}");
            run(&mut cargo(&format!("clippy --locked {selection} -- --deny warnings")))?;
        }
    }
    Ok(())
}

type Step = (&'static str, fn() -> Result<()>);

const STEPS: [Step; 10] = [
    ("dependencies", check_dependencies),
    ("formatting", || run(&mut cargo("fmt --all --check"))),
    ("Python lints", lint_python),
    ("clippy", || run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))),
    ("released programs", compat::compat),
    ("features", || features(&["highs", "wgpu"])),
    ("API docs", || run(cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "--deny warnings"))),
    ("building the tests", || run(&mut cargo("test --release --workspace --no-run"))),
    // These two are the README's commands, which share one optimised build of burn.
    ("tests", || run(&mut cargo("test --release --workspace"))),
    ("real models", run_real_models),
];

/// Runs the steps until one fails, and prints the time of each.
pub fn ci() -> Result<()> {
    let mut times = Vec::new();
    let result = STEPS.iter().try_for_each(|(name, step)| {
        let started = Instant::now();
        let result = step();
        times.push((*name, started.elapsed().as_secs_f64()));
        eprintln!("== {name}: {:.0} s", started.elapsed().as_secs_f64());
        result
    });
    times.push(("all steps", times.iter().map(|(_, seconds)| seconds).sum()));
    times.iter().for_each(|(name, seconds)| eprintln!("{seconds:>6.0} s  {name}"));
    result
}

fn lint_python() -> Result<()> {
    let python = python("requirements-lint")?;
    let tools = ["ruff format --check benches examples", "ruff check benches examples", "mypy"];
    tools.iter().try_for_each(|tool| run(Command::new(&python).arg("-m").args(tool.split(' '))))
}

/// Each method once. An edit fails unless its goal is met.
fn run_real_models() -> Result<()> {
    run(cargo("run --release -- eigenshift edit --model distilbert/distilgpt2 --force --out")
        .arg(target().join("detox")))?;
    let log = target().join("hedge.jsonl");
    let reward = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
    let sample = "run --release -- hedge sample --method bon --n 8 --model distilbert/distilgpt2 --reward";
    run(cargo(sample).args([reward, "--force", "--log"]).arg(&log))?;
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
    let contrast = "contrast run --model HuggingFaceTB/SmolLM2-135M-Instruct --reply-tokens 12";
    run(cargo(&format!("run --release -- {contrast} --html")).arg(target().join("contrast.html")))?;
    run(&mut cargo(
        "run --release -- features compare --model distilbert/distilgpt2 --texts examples/data/topics.jsonl",
    ))?;
    let offers = "--data examples/data/offers.jsonl --validation examples/data/validation.txt";
    run(&mut cargo(&format!("run --release -- pricing value --model distilbert/distilgpt2 {offers}")))?;
    // A model of 270 MB, read a block at a time.
    let streamed = "score --model HuggingFaceTB/SmolLM2-135M-Instruct --max-memory 150MB";
    run(&mut cargo(&format!("run --release -- {streamed} --texts examples/data/retain.txt")))
}
