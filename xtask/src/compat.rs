//! A program that followed the released docs must still compile.
//!
//! Each program is checked by `rustc` against what `cargo check` has built of the workspace. A project of its own would
//! resolve other features, and so build burn once more.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use cargo_metadata::camino::Utf8PathBuf;

use crate::tools::{blocks, cargo, output, target};

/// Release 0.1.0.
const RELEASED: &str = "a022317f7ba38c1dd2260d4b5c36a080590efc42";
/// What the released examples and manual could use besides our crates.
const THIRD_PARTY: [&str; 3] = ["anyhow", "burn", "rand"];

struct Program {
    /// Its file, and which of that file's blocks it is.
    origin: String,
    code: String,
    /// For a crate's README, that crate: its programs may use nothing else.
    only_crate: Option<String>,
}

fn git(args: &[&str]) -> Result<String> {
    output(Command::new("git").args(args)).context("the released commit is needed; fetch the whole history")
}

fn released_programs() -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for path in git(&["ls-tree", "-r", "--name-only", RELEASED])?.lines() {
        let read = || git(&["show", &format!("{RELEASED}:{path}")]);
        if path.starts_with("examples/") && path.ends_with(".rs") && path != "examples/manual.rs" {
            programs.push(Program { origin: path.into(), code: read()?, only_crate: None });
        } else if path.ends_with("README.md") || (path.starts_with("docs/") && path.ends_with(".md")) {
            let only_crate = path.strip_prefix("crates/").and_then(|rest| rest.split('/').next());
            for (index, (_, code)) in blocks(&read()?, "rust").enumerate() {
                programs.push(Program {
                    origin: format!("{path}, program {}", index + 1),
                    code: code.into(),
                    only_crate: only_crate.map(|name| name.replace('-', "_")),
                });
            }
        }
    }
    Ok(programs)
}

/// The metadata file of each library that a program may use.
fn libraries() -> Result<BTreeMap<String, Utf8PathBuf>> {
    let metadata = cargo_metadata::MetadataCommand::new().current_dir(crate::tools::root()).exec()?;
    let resolved = metadata.resolve.context("cargo metadata resolved nothing")?;
    let examples =
        metadata.packages.iter().find(|package| package.name == "trimtab-examples").context("no examples")?;
    // The workspace has several versions of rand, and the examples say which is ours.
    let is_usable = |dependency: &&cargo_metadata::NodeDep| {
        dependency.name.starts_with("trimtab_") || THIRD_PARTY.contains(&dependency.name.as_str())
    };
    let usable: Vec<_> = resolved[&examples.id].deps.iter().filter(is_usable).collect();

    let messages = output(&mut cargo(
        "check --locked --package trimtab-cli --package trimtab-examples --lib --message-format json-render-diagnostics",
    ))?;
    let mut libraries = BTreeMap::new();
    for message in Message::parse_stream(messages.as_bytes()) {
        // Crates that build scripts and macros use are built whole, and so have a second file.
        if let Message::CompilerArtifact(artifact) = message?
            && let [file] = &artifact.filenames[..]
            && file.extension() == Some("rmeta")
            && let Some(dependency) = usable.iter().find(|dependency| dependency.pkg == artifact.package_id)
        {
            libraries.insert(dependency.name.clone(), file.clone());
        }
    }
    Ok(libraries)
}

fn compiles(program: &Program, libraries: &BTreeMap<String, Utf8PathBuf>, folder: &Path) -> Result<bool> {
    let source = folder.join("program.rs");
    std::fs::write(&source, &program.code)?;
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    // As a library, since a block that only defines a function has no `main`.
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--cap-lints=allow"]);
    rustc.arg("--out-dir").arg(folder).arg(source);
    rustc.arg("-L").arg(format!("dependency={}", target().join("debug/deps").display()));
    for (name, file) in libraries {
        if program.only_crate.as_ref().is_none_or(|only| only == name) {
            rustc.arg("--extern").arg(format!("{name}={file}"));
        }
    }
    Ok(rustc.status().context("cannot start rustc")?.success())
}

pub fn compat() -> Result<()> {
    let programs = released_programs()?;
    ensure!(!programs.is_empty(), "the released commit has no programs");
    let libraries = libraries()?;
    let folder = tempfile::tempdir()?;
    let mut broken = Vec::new();
    for program in &programs {
        if !compiles(program, &libraries, folder.path())? {
            broken.push(program.origin.as_str());
        }
    }
    ensure!(broken.is_empty(), "these released programs no longer compile: {}", broken.join("; "));
    eprintln!("all {} released programs compile", programs.len());
    Ok(())
}
