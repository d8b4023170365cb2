//! No command destroys an input, or work that is not its own.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Command;

use trimtab_fixtures::{Scratch, case, folder, listing, read_json};

use crate::{EDIT, assert_refused, finish, quiet_report, trimtab, with_controller};

const CONTROL: &str = "prograd edit --model controller.safetensors --activation relu";
const SAMPLE: &str = "hedge sample --model model --reward bert --method bon --n 2 --max-new-tokens 2";

fn control(scratch: &Scratch, flags: &str) -> Command {
    trimtab(scratch, &format!("{CONTROL} --constraints controller.json {flags}"))
}

fn with_reward() -> Scratch {
    let scratch = Scratch::new("gpt2");
    for file in listing(folder("bert")) {
        scratch.write(&format!("bert/{file}"), fs::read(format!("{}/{file}", folder("bert"))).unwrap());
    }
    scratch
}

fn mode(scratch: &Scratch, name: &str) -> u32 {
    fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777
}

fn set_mode(scratch: &Scratch, name: &str, mode: u32) {
    fs::set_permissions(scratch.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

/// The command is refused, and the file is as it was.
#[track_caller]
fn assert_spares(scratch: &Scratch, name: &str, command: &mut Command, parts: &[&str]) {
    let before = fs::read(scratch.path(name)).unwrap();
    assert_refused(command, parts);
    assert_eq!(fs::read(scratch.path(name)).unwrap(), before);
}

#[test]
fn force_spares_a_folder_that_holds_any_input_of_the_run() {
    let scratch = with_controller();
    finish(&mut control(&scratch, "--out out"), 0);
    fs::copy(scratch.path("controller.json"), scratch.path("out/a.json")).unwrap();
    scratch.write("out/a.txt", "fool\n");
    scratch.write("out/a.jsonl", r#"{"text": "ab", "answer": "a", "target": [0, 1]}"#);
    symlink("out/a.txt", scratch.path("link.txt")).unwrap();
    for args in [
        &format!("{CONTROL} --constraints out/a.json"),
        "eigenshift edit --model model --lexicon out/a.txt",
        "eigenshift edit --model model --clean link.txt",
        "unlearn run --model model --forget out/a.txt",
        "refusal find --model model --phrases out/a.txt",
        "prograd ig --model model --data out/a.jsonl",
    ] {
        let mut command = trimtab(&scratch, &format!("{args} --out out --force"));
        assert_spares(&scratch, "out/a.txt", &mut command, &["which this run reads"]);
    }
}

#[test]
fn force_spares_a_checkpoint_inside_the_folder_and_work_beside_a_saved_report() {
    let scratch = with_controller();
    for out in ["e", "e/v2"] {
        finish(&mut control(&scratch, &format!("--out {out}")), 0);
    }
    assert_spares(&scratch, "e/v2/model.safetensors", &mut control(&scratch, "--out e --force"), &["`v2`"]);

    scratch.write("p/thesis.tex", "years of work");
    let verify = "prograd verify --model e --activation relu --constraints controller.json";
    let edit = quiet_report(&mut control(&scratch, "--out f"));
    scratch.write("p/trimtab-report.json", edit.to_string());
    assert_spares(&scratch, "p/thesis.tex", &mut control(&scratch, "--out p --force"), &["not written by trimtab"]);
    scratch.write("p/mine.safetensors", "weights");
    for saved in ["hedge tune --demo", verify] {
        scratch.write("p/trimtab-report.json", quiet_report(&mut trimtab(&scratch, saved)).to_string());
        assert_spares(&scratch, "p/thesis.tex", &mut control(&scratch, "--out p --force"), &["not written by trimtab"]);
    }
}

#[test]
fn an_output_is_no_more_open_than_its_source_or_what_it_replaces() {
    let scratch = with_controller();
    set_mode(&scratch, "controller.safetensors", 0o644);
    finish(&mut control(&scratch, "--out o"), 0);
    set_mode(&scratch, "o", 0o750);
    finish(&mut control(&scratch, "--out o --force"), 0);
    assert_eq!(mode(&scratch, "o"), 0o750);
    set_mode(&scratch, "controller.safetensors", 0o600);
    finish(&mut control(&scratch, "--out o --force"), 0);
    assert_eq!([mode(&scratch, "o"), mode(&scratch, "o/model.safetensors")], [0o700, 0o600]);

    set_mode(&scratch, "model", 0o700);
    listing(scratch.path("model")).iter().for_each(|file| set_mode(&scratch, &format!("model/{file}"), 0o600));
    finish(&mut trimtab(&scratch, EDIT), 0);
    assert_eq!(mode(&scratch, "out"), 0o700);
    assert!(listing(scratch.path("out")).iter().all(|file| mode(&scratch, &format!("out/{file}")) == 0o600));
}

#[test]
fn no_file_of_a_model_is_overwritten_or_shadowed_even_by_force() {
    let scratch = with_reward();
    for flag in ["--log", "--report"] {
        for file in ["model/model.safetensors", "model/vocab.json", "bert/config.json", "bert/vocab.txt"] {
            let mut command = trimtab(&scratch, &format!("{SAMPLE} --force {flag} {file}"));
            assert_spares(&scratch, file, &mut command, &["overwrite"]);
        }
        assert_refused(&mut trimtab(&scratch, &format!("{SAMPLE} {flag} model/tokenizer.json")), &["tokenizer.json"]);
    }
    finish(&mut trimtab(&scratch, &format!("{SAMPLE} --log model/log.jsonl")), 0);
}

#[test]
fn a_log_with_grades_is_replaced_only_by_force_and_keeps_its_mode() {
    let scratch = with_reward();
    let sample = format!("{SAMPLE} --log log.jsonl");
    scratch.write("log.jsonl", "");
    finish(&mut trimtab(&scratch, &sample), 0);
    let log = fs::read_to_string(scratch.path("log.jsonl")).unwrap();
    scratch.write("log.jsonl", log.replace("\"true\":null", "\"true\":1"));
    set_mode(&scratch, "log.jsonl", 0o660);
    assert_spares(&scratch, "log.jsonl", &mut trimtab(&scratch, &sample), &["log.jsonl", "not empty", "--force"]);
    finish(trimtab(&scratch, &sample).arg("--force"), 0);
    assert_eq!((fs::read_to_string(scratch.path("log.jsonl")).unwrap(), mode(&scratch, "log.jsonl")), (log, 0o660));
}

#[test]
fn statistics_and_reports_replace_only_their_own_kind() {
    let scratch = Scratch::new("gpt2");
    let log = fs::read_to_string(case("logs/reference.csv")).unwrap();
    scratch.write("a.txt", &log);
    scratch.write("b.txt", log.trim_end().replace('\n', "\nother-"));
    for flag in ["--save-stats", "--report"] {
        let mut command = trimtab(&scratch, &format!("hedge tune {flag} a.txt b.txt --force"));
        assert_spares(&scratch, "a.txt", &mut command, &["a.txt", "overwrite"]);
    }
    for files in ["a.txt", "b.txt stats.csv"] {
        quiet_report(&mut trimtab(&scratch, &format!("hedge tune {files} --save-stats stats.csv --report report")));
    }
    assert_eq!(["stats.csv", "report"].map(|name| read_json(scratch.path(name))["prompts"].as_u64()), [Some(12); 2]);
    assert_spares(&scratch, "stats.csv", &mut trimtab(&scratch, "hedge tune a.txt --report stats.csv"), &["overwrite"]);
    assert_spares(&scratch, "report", &mut trimtab(&scratch, "hedge tune a.txt --save-stats report"), &["overwrite"]);
    assert_refused(&mut trimtab(&scratch, "hedge tune a.txt --save-stats c --report ./c"), &["two outputs"]);
}

#[test]
fn a_link_or_a_pipe_is_never_turned_into_a_plain_file() {
    let scratch = with_reward();
    symlink(scratch.write("target", ""), scratch.path("link.svg")).unwrap();
    assert!(Command::new("mkfifo").arg(scratch.path("pipe.svg")).status().unwrap().success());
    for start in [
        &format!("{SAMPLE} --log"),
        "hedge tune --demo --save-stats",
        "hedge tune --demo --plot",
        "hedge tune --demo --report",
    ] {
        for name in ["link.svg", "pipe.svg"] {
            assert_refused(&mut trimtab(&scratch, &format!("{start} {name} --force")), &[name, "no plain file"]);
        }
    }
    assert!(
        scratch.path("link.svg").is_symlink() && scratch.path("pipe.svg").metadata().unwrap().file_type().is_fifo()
    );
}

#[test]
fn two_runs_at_once_leave_one_result_and_one_refusal() {
    let scratch = with_controller();
    for round in 0..10 {
        let start = || {
            control(&scratch, &format!("--out o{round} --quiet --json"))
                .stdout(std::process::Stdio::null())
                .stderr(std::process::Stdio::null())
                .spawn()
                .unwrap()
        };
        let mut statuses = [start(), start()].map(|mut child| child.wait().unwrap().code());
        statuses.sort();
        assert_eq!(statuses, [Some(0), Some(2)]);
    }
}
