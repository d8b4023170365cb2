//! Project automation, run as `cargo xtask TASK`.

mod ci;
mod compat;
mod crates;
mod package;
mod tools;

use anyhow::{Result, bail};

use tools::{cargo, peer, python, run, script};

const USAGE: &str = "usage: cargo xtask TASK
  ci        formatting, lints, the docs, the tests, and each method on a real model
  compat    the released commit's examples and documented programs, compiled against today's crates
  features  each crate with each of its features alone; ci leaves out highs and wgpu
  package   the packages, and programs and installs that use them outside the checkout; publishes nothing
  parity    real checkpoints through each command, checked in transformers; takes --only with parts such as models, hub or a method
  compare   time and peak memory beside Python; takes --repeats N, --threads N and --only REGEX, or --device wgpu for a GPU
  memory    peak memory and time of a model of 0.5 billion parameters, resident and streamed
  scale     each command that has shards on a local Ray cluster, with a worker killed in mid-run; needs Linux
  fixtures  write the tests' tiny checkpoints and their expected values anew";

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some("ci") => ci::ci(),
        Some("compat") => compat::compat(),
        Some("features") => ci::features(&[]),
        Some("package") => package::package(),
        Some("compare") if args.iter().any(|arg| arg.starts_with("--device")) => {
            run(&mut cargo("build --release --workspace --exclude xtask --bins --features trimtab-cli/wgpu"))?;
            peer("compare_device", &args[1..])
        }
        Some(task @ ("parity" | "compare" | "memory" | "scale")) => measure(task, &args[1..]),
        Some("fixtures") => fixtures(),
        _ => bail!(USAGE),
    }
}

/// Runs the script of a task that checks or times the command. Packages whose needs clash have environments of their own.
fn measure(task: &str, args: &[String]) -> Result<()> {
    run(&mut cargo("build --release --workspace --exclude xtask --bins --examples"))?;
    let mut command = script(&python(if task == "scale" { "requirements-served" } else { "requirements" })?, task);
    if task == "compare" {
        command.env("TRIMTAB_SERVED_PYTHON", python("requirements-served")?);
    }
    if ["compare", "parity"].contains(&task) {
        command.env("TRIMTAB_FEATURES_PYTHON", python("requirements-features")?);
    }
    run(command.args(args))
}

fn fixtures() -> Result<()> {
    for part in ["", "_families", "_pairs", "_adapters", "_prograd", "_refusal", "_unlearn", "_variants"] {
        peer(&format!("fixtures{part}"), &[])?;
    }
    run(&mut script(&python("requirements-features")?, "fixtures_features"))
}
