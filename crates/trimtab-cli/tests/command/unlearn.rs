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
        ("--steps 1 --lr 1e-9", "missed", "Raise --steps"),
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
