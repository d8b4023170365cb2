//! Running Cargo and Python.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Runs a command in the root of the workspace, unless it has a folder of its own.
pub fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let line = words.join(" ");
    eprintln!("> {line}");
    if command.get_current_dir().is_none() {
        command.current_dir(root());
    }
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed: {status}");
    Ok(())
}

pub fn cargo(args: &str) -> Command {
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
pub fn python(name: &str) -> Result<PathBuf> {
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

/// The command that runs `benches/peers/NAME.py`.
pub fn script(python: &Path, name: &str) -> Command {
    let mut command = Command::new(python);
    command
        .arg(format!("benches/peers/{name}.py"))
        .env("TRIMTAB_BIN", target().join("release"))
        .env("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        .env("PYTHONUNBUFFERED", "1");
    command
}

pub fn peer(name: &str, args: &[String]) -> Result<()> {
    run(script(&python("requirements")?, name).args(args))
}

/// The fenced blocks of a page whose language starts with `language`, each with the rest of its first line.
pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    page.split("```").skip(1).step_by(2).flat_map(move |block| block.strip_prefix(language)?.split_once('\n'))
}

/// Runs a command in the root of the workspace, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.current_dir(root()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
