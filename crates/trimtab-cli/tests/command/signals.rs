//! A signal does to the command what it does to any program.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use trimtab_fixtures::Scratch;

const SIGTERM: i32 = 15;

/// Starts a command that reads the FIFO `pipe`. Opening that returns once the command is under way and has opened it.
fn start(scratch: &Scratch, setup: &str, args: &str) -> (Child, File) {
    let _ = std::fs::remove_file(scratch.path("pipe"));
    assert!(Command::new("mkfifo").arg(scratch.path("pipe")).status().unwrap().success());
    let mut shell = crate::isolated(scratch, "sh");
    let child = shell.args(["-c", &format!("{setup} exec \"$0\" {args}"), crate::BINARY]).stdout(Stdio::null()).spawn();
    (child.unwrap(), File::create(scratch.path("pipe")).unwrap())
}

fn send(signal: &str, child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
}

#[test]
fn an_edit_under_nohup_outlives_a_hangup() {
    let scratch = Scratch::new("gpt2");
    let (mut child, mut pipe) = start(&scratch, "trap '' HUP;", &format!("{} --data pipe", crate::EDIT));
    send("HUP", &child);
    pipe.write_all(&std::fs::read(trimtab_fixtures::comments()).unwrap()).unwrap();
    drop(pipe);
    assert!(child.wait().unwrap().success() && scratch.path("out/model.safetensors").exists());
}

#[test]
fn sigterm_ends_a_command_that_waits_on_a_pipe_or_tokenises_or_runs_one_long_text() {
    let scratch = Scratch::new("qwen3").config(json!({ "max_position_embeddings": 100_000, "rope_parameters": null }));
    for args in ["score --model model --texts pipe", "generate --model model --prompts pipe"] {
        for input in [None, Some("a b\n".repeat(400_000)), Some("a b ".repeat(28_000))] {
            let (mut child, mut pipe) = start(&scratch, "", args);
            if let Some(input) = input {
                pipe.write_all(input.as_bytes()).unwrap();
                drop(pipe);
            }
            send("TERM", &child);
            // A handler that waited for the next step would end with a status of its own, or not at all.
            assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
        }
    }
}

#[test]
fn a_signal_in_mid_run_leaves_the_old_folder_whole() {
    let scratch = Scratch::new("gpt2");
    crate::finish(&mut crate::trimtab(&scratch, crate::EDIT), 0);
    let weights = || std::fs::read(scratch.path("out/model.safetensors")).unwrap();
    let before = weights();
    let comments = std::fs::read_to_string(trimtab_fixtures::comments()).unwrap();
    let (mut child, mut pipe) = start(&scratch, "", &format!("{} --force --data pipe", crate::EDIT));
    pipe.write_all(comments.repeat(1000).as_bytes()).unwrap();
    drop(pipe);
    send("TERM", &child);
    assert!(child.wait().unwrap().signal() == Some(SIGTERM) && weights() == before);
}
