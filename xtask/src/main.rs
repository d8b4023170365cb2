//! Project automation, run as `cargo xtask TASK`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "usage: cargo xtask TASK
  ci        formatting, lints, the tests, and each method on a real model
  parity    real checkpoints through each command, checked in transformers; takes --only models or a method
  compare   time and peak memory beside Python; takes --repeats N, --threads N and --only WORD
  fixtures  write the tests' tiny checkpoints and their expected values anew";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let line = words.join(" ");
    eprintln!("> {line}");
    let status = command.current_dir(root()).status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed: {status}");
    Ok(())
}

fn cargo(args: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // Cargo describes xtask in these variables. Build scripts that watch them would run again and rebuild all above.
    for (name, _) in std::env::vars_os().filter(|(name, _)| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start))
    }) {
        command.env_remove(name);
    }
    command.args(args.split(' '));
    command
}

/// The Python of an environment under `target` that holds the packages of `benches/peers/NAME.txt`.
fn python(name: &str) -> Result<PathBuf> {
    let (folder, list) = (target().join("python").join(name), root().join(format!("benches/peers/{name}.txt")));
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    let (wanted, installed) = (std::fs::read(&list)?, folder.join("installed.txt"));
    if std::fs::read(&installed).ok().as_ref() != Some(&wanted) {
        run(Command::new(if cfg!(windows) { "python" } else { "python3" }).args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--requirement"]).arg(list))?;
        std::fs::write(installed, wanted)?;
    }
    Ok(python)
}

fn peer(script: &str, args: &[String]) -> Result<()> {
    let mut command = Command::new(python("requirements")?);
    command.arg(format!("benches/peers/{script}.py")).args(args);
    run(command
        .env("TRIMTAB_BIN", target().join("release"))
        .env("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        .env("PYTHONUNBUFFERED", "1"))
}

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

fn ci() -> Result<()> {
    check_dependencies()?;
    run(&mut cargo("fmt --all --check"))?;
    let python = python("requirements-lint")?;
    for tool in ["ruff format --check benches", "ruff check benches", "mypy"] {
        run(Command::new(&python).arg("-m").args(tool.split(' ')))?;
    }
    run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))?;
    for package in
        ["trimtab-core", "trimtab-eigenshift", "trimtab-hedge", "trimtab-prograd", "trimtab-refusal", "trimtab-unlearn"]
    {
        run(&mut cargo(&format!("clippy --locked --package {package} --no-default-features -- --deny warnings")))?;
    }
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

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some("ci") => ci(),
        Some(task @ ("parity" | "compare")) => {
            run(&mut cargo("build --release --workspace --exclude xtask --bins --examples"))?;
            peer(task, &args[1..])
        }
        Some("fixtures") => ["fixtures", "fixtures_prograd", "fixtures_refusal", "fixtures_unlearn"]
            .iter()
            .try_for_each(|script| peer(script, &[])),
        _ => bail!(USAGE),
    }
}
