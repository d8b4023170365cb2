//! The command, run as users run it, on tiny checkpoints and without the network.
#![allow(clippy::unwrap_used)]

mod alike;
mod bad_input;
mod contrast;
#[cfg(feature = "wgpu")]
mod devices;
mod features;
mod files;
mod hedge;
mod hub;
mod leaks;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(unix)]
mod losses;
mod models;
mod pricing;
mod prograd;
mod refusal;
mod reports;
mod served;
mod shards;
#[cfg(unix)]
mod signals;
mod tables;
mod tasks;
mod unlearn;

use std::process::{Command, Output};

use serde_json::Value;
use trimtab_fixtures::{Scratch, assert_mentions};

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab");

/// Runs `program` in the scratch folder, offline and with an empty cache.
fn isolated(scratch: &Scratch, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(scratch.path("")).env("HF_HOME", scratch.path("home")).env("HF_HUB_OFFLINE", "1");
    // Without this, Mesa's Vulkan drivers complain on stderr.
    command.env("XDG_RUNTIME_DIR", scratch.path(""));
    let tokens = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"];
    for name in
        ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ENDPOINT", "TRANSFORMERS_OFFLINE"].into_iter().chain(tokens)
    {
        command.env_remove(name);
    }
    command
}

/// The command with arguments that are split at spaces.
fn trimtab(scratch: &Scratch, args: &str) -> Command {
    let mut command = isolated(scratch, BINARY);
    command.args(args.split(' '));
    command
}

/// Checks the exit status, and gives stdout and stderr.
#[track_caller]
fn finish(command: &mut Command, status: i32) -> [String; 2] {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(found.code(), Some(status), "{command:?}\n{stdout}{stderr}");
    [stdout, stderr]
}

#[track_caller]
fn report(command: &mut Command) -> Value {
    let [stdout, stderr] = finish(command.arg("--json"), 0);
    assert_eq!(stderr, "", "stderr is no terminal, so it gets no progress");
    serde_json::from_str(&stdout).unwrap()
}

#[track_caller]
fn assert_refused(command: &mut Command, parts: &[&str]) {
    let [stdout, stderr] = finish(command, 2);
    assert_eq!(stdout, "");
    assert_mentions(&stderr, parts);
}

const EDIT: &str = "eigenshift edit --model model --out out";

/// The report of a run that may warn.
#[track_caller]
fn quiet_report(command: &mut Command) -> Value {
    report(command.arg("--quiet"))
}

/// A scratch folder that also has the ProGrad example's network and constraints.
fn with_controller() -> Scratch {
    let scratch = Scratch::new("gpt2");
    for name in ["controller.json", "controller.safetensors"] {
        scratch.write(name, std::fs::read(trimtab_fixtures::example(name)).unwrap());
    }
    scratch
}
