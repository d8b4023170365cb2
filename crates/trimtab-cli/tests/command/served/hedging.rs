//! `hedge sample` with a server and with programs as rewards.

use std::process::Command;

use serde_json::json;
use trimtab_fixtures::Scratch;

use super::mock::{Server, says, status};
use super::{lines_of, with_prompts};
use crate::{assert_refused, quiet_report, trimtab};

/// A program that scores a candidate by the number that is its text. `before` may use `n`, the count of earlier ones.
fn program(before: &str) -> String {
    format!(r#"sh -c 'n=0; while read -r line; do {before} n=$((n+1)); t=${{line##*:\"}}; echo "${{t%\"*}}"; done'"#)
}

fn server() -> Server {
    Server::start(|request| says(&request.body["seed"].to_string()))
}

fn sample(scratch: &Scratch, server: &Server, reward: &str, flags: &str) -> Command {
    let args =
        format!("hedge sample --model served --prompts prompts.txt --method bon --endpoint {} {flags}", server.url);
    let mut command = trimtab(scratch, &args);
    command.args(["--reward-command", reward]);
    command
}

#[test]
fn two_programs_give_a_log_that_is_ready_to_tune() {
    let (scratch, server) = (with_prompts(12), server());
    let mut command = sample(&scratch, &server, &program(""), "--n 4 --log log.jsonl");
    let report = quiet_report(command.args(["--true-command", &program("printf -- -;")]));
    let log = lines_of(&scratch, "log.jsonl");
    assert_eq!((log.len(), server.requests().len()), (48, 48));
    for (pool, pick) in log.chunks(4).zip(report["picks"].as_array().unwrap()) {
        let best = pool.iter().map(|line| line["text"].as_str().unwrap().parse().unwrap()).fold(0.0, f64::max);
        assert_eq!(pick["proxy"], best);
        for line in pool {
            assert_eq!(
                (&line["true"], &line["picked"]),
                (&json!(-line["proxy"].as_f64().unwrap()), &json!(line["proxy"] == best))
            );
        }
    }
    assert_eq!(quiet_report(&mut trimtab(&scratch, "hedge tune log.jsonl --method bon"))["policy"]["n"], 1);
}

#[test]
fn a_program_that_dies_hangs_or_babbles_leaves_what_it_scored_and_the_run_resumes() {
    let (scratch, server) = (with_prompts(3), server());
    let whole = quiet_report(&mut sample(&scratch, &server, &program(""), "--n 4"));
    for (fault, part) in [
        ("exit 3", "ended (exit status: 3) after 6 scores"),
        ("exec sleep 60", "no line within --timeout"),
        ("echo nan", "line 7 of its output must be one finite number"),
        ("echo Loading", "but is \"Loading\""),
    ] {
        let reward = program(&format!("[ $n = 6 ] && {fault};"));
        assert_refused(&mut sample(&scratch, &server, &reward, "--n 4 --log log.jsonl --force --timeout 5"), &[part]);
        assert_eq!(lines_of(&scratch, "log.jsonl").len(), 6);
    }
    let graded =
        std::fs::read_to_string(scratch.path("log.jsonl")).unwrap().replace(r#""true":null"#, r#""true": "A""#);
    scratch.write("log.jsonl", &graded);
    let fresh = self::server();
    let resumed = quiet_report(&mut sample(&scratch, &fresh, &program(""), "--n 4 --log log.jsonl --resume"));
    assert_eq!((&resumed["picks"], fresh.requests().len()), (&whole["picks"], 6));
    quiet_report(&mut sample(&scratch, &fresh, &program(""), "--n 5 --log log.jsonl --resume"));
    assert_eq!((fresh.requests().len(), lines_of(&scratch, "log.jsonl").len()), (9, 15));
    assert!(std::fs::read_to_string(scratch.path("log.jsonl")).unwrap().starts_with(&graded));
    let other = "--n 6 --log log.jsonl --resume --temperature 0.5";
    assert_refused(
        &mut sample(&scratch, &fresh, &program(""), other),
        &["log.jsonl:1:", "another model, sampling or reward"],
    );
}

#[test]
fn a_command_runs_without_a_shell_and_may_print_only_its_scores() {
    let (scratch, server) = (with_prompts(2), server());
    assert_refused(&mut sample(&scratch, &server, "echo $HOME > made", "--n 2"), &["$HOME > made"]);
    assert!(!scratch.path("made").exists());
    assert_refused(&mut sample(&scratch, &server, "./absent 'a b'", "--n 2"), &["`./absent`", "cannot start"]);
    assert_refused(&mut sample(&scratch, &server, &program("echo 1;"), "--n 2"), &["printed"]);
}

#[test]
fn a_failed_request_is_never_scored_and_a_repeated_prompt_gets_fresh_seeds() {
    let scratch = with_prompts(0);
    scratch.write("prompts.txt", "Same\nSame\n");
    let flaky = Server::start(|request| {
        if request.number == 0 { status(400, "", "No.") } else { says(&request.body["seed"].to_string()) }
    });
    assert_refused(
        &mut sample(&scratch, &flaky, &program(""), "--n 3 --log log.jsonl"),
        &["1 of 6 requests failed", "--resume"],
    );
    quiet_report(&mut sample(&scratch, &flaky, &program(""), "--n 3 --log log.jsonl --resume"));
    let texts: std::collections::HashSet<_> =
        lines_of(&scratch, "log.jsonl").iter().map(|line| line["text"].to_string()).collect();
    assert_eq!((texts.len(), flaky.requests().len()), (6, 7));
}
