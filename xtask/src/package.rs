//! Uses the packages as people will: outside the checkout, with no lock file. Only build caches are in `target`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::crates;
use crate::tools::{blocks, cargo, root, run, target};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The README's first command. It fails unless the edit meets its goal.
const MAIN_JOB: &str = "eigenshift edit --model distilbert/distilgpt2 --out detox";

/// Unpacks a crate into `folder`, and gives the line that makes Cargo take it in place of the registry's.
fn unpack(name: &str, folder: &Path) -> Result<String> {
    let archive = target().join(format!("package/{name}-{VERSION}.crate"));
    run(Command::new("tar").arg("-xzf").arg(&archive).current_dir(folder))?;
    let unpacked = folder.join(format!("{name}-{VERSION}"));
    // In the checkout these are links, which some systems check out as a line of text.
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        let packaged = fs::read(unpacked.join(licence)).ok();
        ensure!(packaged == Some(fs::read(root().join(licence))?), "{name} lacks the text of {licence}");
    }
    eprintln!("{name}: {} kB", archive.metadata()?.len().div_ceil(1000));
    Ok(format!("{name} = {{ path = {unpacked:?} }}\n"))
}

/// Builds the programs of a crate's README with the dependency that it gives, and runs those that need no download.
fn use_crate(name: &str, folder: &Path) -> Result<()> {
    let readme = fs::read_to_string(folder.join(format!("{name}-{VERSION}/README.md")))?.replace('\r', "");
    let (_, dependency) = blocks(&readme, "toml").next().with_context(|| format!("{name}: no dependency in README"))?;
    let (project, mut runnable) = (folder.join(format!("uses-{name}")), Vec::new());
    fs::create_dir_all(project.join("src/bin"))?;
    let package = format!("[package]\nname = \"uses-{name}\"\nedition = \"2024\"\n[profile.dev]\ndebug = false\n");
    fs::write(project.join("Cargo.toml"), package + dependency)?;
    for (index, (flags, code)) in blocks(&readme, "rust").enumerate() {
        let program = format!("{name}-{index}");
        fs::write(project.join(format!("src/bin/{program}.rs")), code)?;
        runnable.extend(flags.is_empty().then_some(program));
    }
    ensure!(!runnable.is_empty(), "{name}: the README has no program that runs");
    // Unoptimised, because each crate alone gives burn other features, and so another build.
    for job in ["build".into()].into_iter().chain(runnable.iter().map(|program| format!("run --quiet --bin {program}")))
    {
        run(cargo(&job).arg("--target-dir").arg(target().join("package-users")).current_dir(&project))?;
    }
    Ok(())
}

/// Installs the command into an empty folder, and runs it there.
fn install(source: &mut Command, folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    run(source.arg("--root").arg(folder).arg("--target-dir").arg(target()).current_dir(folder))?;
    run(Command::new(folder.join("bin/trimtab")).args(MAIN_JOB.split(' ')).current_dir(folder))
}

pub fn package() -> Result<()> {
    let all = crates::published()?;
    let published: Vec<_> = all.iter().map(|package| format!("--package={}", package.name)).collect();
    // Cargo's own check would build burn once more for each crate; the programs below build them all.
    run(cargo("package --locked --no-verify --allow-dirty").args(&published))?;
    let scratch = tempfile::tempdir()?;
    let packages = scratch.path().join("packages");
    fs::create_dir_all(packages.join(".cargo"))?;
    let patches = all.iter().map(|package| unpack(&package.name, &packages)).collect::<Result<String>>()?;
    fs::write(packages.join(".cargo/config.toml"), format!("[patch.crates-io]\n{patches}"))?;

    for method in all.iter().filter(|package| crates::is_method(package, &all)) {
        use_crate(&method.name, &packages)?;
    }
    let command = packages.join(format!("trimtab-cli-{VERSION}"));
    install(cargo("install --path").arg(command), &scratch.path().join("from-packages"))?;
    // This one is of the last commit. Cargo gives its crates the same build files as the checkout's, and never sees a
    // git source as changed, so each would pass for the other unless those files go first and last.
    let clean = || run(cargo("clean --release").args(&published));
    let url = format!("file://{}", root().display());
    clean()?;
    let installed = install(cargo("install trimtab-cli --git").arg(url), &scratch.path().join("from-git"));
    installed.and(clean())
}
