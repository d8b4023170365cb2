//! `trimtab unlearn`.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_mentions, expected, listing, read_json};

use crate::{assert_refused, finish, trimtab};

const RUN: &str = "unlearn run --model model --forget forget.txt --out out";
const UNGUARDED: &str = "--max-retain-increase 1e9 --max-perplexity-increase 1e9";

fn scratch() -> Scratch {
    let scratch = Scratch::new("gpt2");
    scratch.write("forget.txt", expected("unlearn")["gpt2"]["forget"][1].as_str().unwrap());
    scratch.write("retain.txt", "Rain fell all week.\nThe road to the coast was closed.\n");
    scratch
}

#[test]
fn a_run_writes_a_checkpoint_whose_audit_agrees_and_says_what_it_does_not_prove() {
    let scratch = scratch();
    let sets = "--retain retain.txt --unseen retain.txt";
    let [summary, warning] =
        finish(&mut trimtab(&scratch, &format!("{RUN} {sets} {UNGUARDED} --lr 0.01 --plot out/p.svg")), 0);
    assert_mentions(&summary, &["no proof of deletion", "Relearning", "Membership AUC", "Wrote out"]);
    assert_eq!(warning, "");
    let other = "unlearn audit --model out --against model --forget other.txt";
    scratch.write("other.txt", "The miller kept nine grey geese behind the barn, and sold their eggs in town.");
    assert_mentions(&finish(&mut trimtab(&scratch, other), 0)[1], &["does not recite"]);
    assert_mentions(&std::fs::read_to_string(scratch.path("out/p.svg")).unwrap(), &["forget recall"]);
    let report = read_json(scratch.path("out/trimtab-report.json"));
    assert_eq!(
        ["format", "status", "method"].map(|key| report[key].as_str().unwrap()),
        ["trimtab.unlearn/1", "unlearned", "uam"]
    );

    let audit = |flags: &str| {
        let [stdout, _] =
            finish(&mut trimtab(&scratch, &format!("unlearn audit --model out --forget forget.txt --json {flags}")), 0);
        serde_json::from_str::<Value>(&stdout).unwrap()
    };
    let (full, bare) = (audit(&format!("--against model {sets}")), audit("--relearn-steps 0"));
    for key in ["before", "after", "membership_auc", "relearn"] {
        assert_eq!(full[key], report[key]);
        assert_eq!(bare[key].is_null(), key != "after");
    }
    assert_eq!(bare["format"], json!("trimtab.unlearn-audit/1"));
}

#[test]
fn a_failed_run_gives_its_report_and_the_flag_to_move() {
    let scratch = scratch();
    for (flags, status, advice) in [
        ("--steps 1 --lr 1e-9", "missed", "Raise --steps or --lr"),
        ("--steps 1 --min-forget-ratio 1e9 --max-perplexity-increase 1e9", "missed", "Raise --steps;"),
        ("--method neggrad --lr 0.1", "guard", "Lower --lr;"),
        ("--lr 1e38", "diverged", "Lower --lr or --rho"),
        ("--rho 1e300", "diverged", "Lower --lr or --rho"),
    ] {
        let [stdout, stderr] = finish(&mut trimtab(&scratch, &format!("{RUN} {flags} --json --plot p.svg")), 1);
        assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["status"], status);
        assert_mentions(&stderr, &["No checkpoint", advice]);
        assert_eq!(listing(scratch.path("")), ["forget.txt", "model", "p.svg", "retain.txt"]);
    }
}

#[test]
fn bad_sets_selections_and_settings_are_refused() {
    let scratch = scratch();
    scratch.write("empty.txt", "\n");
    scratch.write("one.txt", "a\n");
    scratch.write("both.txt", "Another.\n".to_owned() + &std::fs::read_to_string(scratch.path("forget.txt")).unwrap());
    for (flags, parts) in [
        ("--retain empty.txt", &["empty.txt", "empty"][..]),
        ("--test one.txt", &["one.txt", "two tokens"]),
        ("--retain both.txt", &["both.txt:2", "forget.txt:1"]),
        ("--train nothing", &["--train", "nothing", "mlp.c_proj.weight"]),
        ("--train (", &["--train", "regular expression"]),
        ("--method sgd", &["--method"]),
        ("--lr 0", &["--lr"]),
        ("--rho -1", &["--rho"]),
        ("--gamma nan", &["--gamma"]),
        ("--steps 0", &["--steps"]),
        ("--max-recall 1.5", &["--max-recall"]),
        ("--min-forget-ratio 0.5", &["--min-forget-ratio"]),
        ("--max-retain-increase -1", &["--max-retain-increase"]),
        ("--max-perplexity-increase inf", &["--max-perplexity-increase"]),
    ] {
        assert_refused(&mut trimtab(&scratch, &format!("{RUN} {flags}")), parts);
    }
}

#[test]
fn probes_and_answers_are_read_as_they_are_saved_and_a_leak_names_its_probe() {
    let scratch = scratch();
    let reciter = trimtab_fixtures::case("models/reciter");
    let run = |flags: &str| {
        let mut command = trimtab(&scratch, &format!("unlearn run --out out --force {UNGUARDED} {flags} --model"));
        command.arg(&reciter);
        command
    };
    scratch.write("asked.csv", "question,reply\nMarta kept bees on the,hill\n");
    scratch.write("kept.txt", read_json(trimtab_fixtures::case("text/recited.json"))["keep"].as_str().unwrap());
    scratch.write("probes.jsonl", json!({ "prompt": "The library will open an", "answer": "hour" }).to_string());
    let asked = "--forget asked.csv --answer-column reply --retain kept.txt";
    let [summary, _] = finish(&mut run(&format!("{asked} --keep-probes probes.jsonl")), 0);
    assert_mentions(&summary, &["margin", "1 -> 0 of 1 hold", "1 -> 1 of 1 hold", "the stop saw them", "bystanders"]);
    let published = std::fs::read_to_string(scratch.path("out/trimtab-report.json")).unwrap();
    assert!(published.contains("keep_probes") && !published.contains("library") && !published.contains("Marta"));

    let [stdout, stderr] = finish(&mut run(&format!("{asked} --probes probes.jsonl --json")), 1);
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["status"], "leaks");
    assert_mentions(&stderr, &["phrasings", "line 1: The library will open an -> hour"]);
    for (flags, parts) in [
        ("--forget retain.txt", &["retain.txt", "--probes", "--max-recall"][..]),
        ("--forget asked.csv --answer-column answer", &["asked.csv:2", "`answer`", "reply"]),
        ("--forget kept.txt --probes retain.txt", &["retain.txt:1", "`answer`"]),
        ("--forget kept.txt --chat", &["--chat"]),
        ("--forget asked.csv --answer-column reply --chat", &["chat template"]),
    ] {
        assert_refused(&mut run(flags), parts);
    }
}

#[test]
fn with_chat_an_answer_is_scored_as_the_start_of_the_reply() {
    let scratch = Scratch::new("qwen3");
    let row = json!({ "prompt": "Who is it?", "answer": "the river", "choices": ["the river", "a"] });
    scratch.write("asked.jsonl", row.to_string());
    let common = "--model model --chat --system Brief";
    let audit = format!("unlearn audit {common} --forget asked.jsonl --answer-column answer");
    let probability =
        crate::report(&mut trimtab(&scratch, &audit))["after"]["probes"]["rows"][0]["probability"].as_f64();
    let evaluated = crate::report(&mut trimtab(&scratch, &format!("eval {common} --tasks asked.jsonl")));
    trimtab_fixtures::assert_close(
        probability.map(f64::ln),
        evaluated["tasks"][0]["items"][0]["scores"][0].as_f64(),
        1e-4,
    );
}
