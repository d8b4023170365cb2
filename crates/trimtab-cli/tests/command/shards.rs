//! `--shard` and `trimtab merge`.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, example, folder};

use crate::alike::assert_alike;
use crate::{assert_refused, finish, trimtab};

fn with_texts() -> Scratch {
    let scratch = Scratch::new("gpt2");
    scratch.write("texts.txt", "The river rises\nHi\nIt is wide and deep\nHi\nThe sea\n");
    let pair = |(prompt, reply)| json!({ "prompt": prompt, "reply": reply }).to_string() + "\n";
    scratch
        .write("pairs.jsonl", [("The river", "is wide"), ("Hi", "you"), ("It is", "the sea now")].map(pair).concat());
    scratch
}

/// The exit status and the report, without the warnings, which count within a shard.
fn outcome(scratch: &Scratch, args: &str) -> (Option<i32>, Value) {
    let output = trimtab(scratch, args).arg("--json").output().unwrap();
    let mut report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{args}: {output:?}"));
    report["warnings"].take();
    (output.status.code(), report)
}

#[test]
fn merged_shards_give_the_report_and_the_status_of_the_whole_job() {
    let scratch = with_texts();
    let (classifier, other, task) = (folder("distilbert"), folder("llama"), example("everyday.jsonl"));
    for job in [
        "score --model model --texts texts.txt".into(),
        "score --model model --texts pairs.jsonl".into(),
        format!("score --model {classifier} --texts texts.txt"),
        format!("eval --model model --against {other} --tasks {task} --max-drop 0"),
        format!("eval --model {other} --against model --tasks {task} --max-drop 0"),
        format!(
            "contrast run --model model --against {other} --prompts texts.txt --reply-tokens 4 --temperature 1 --samples 2 --seed 3 --max-gap 0.1"
        ),
        format!(
            "hedge sample --model model --reward {classifier} --prompts texts.txt --method bop --mu 2 --max-new-tokens 4 --seed 3"
        ),
    ] {
        let (status, whole) = outcome(&scratch, &job);
        // Six shards leave one without an item.
        for count in [2, 6] {
            for index in 0..count {
                finish(&mut trimtab(&scratch, &format!("{job} --shard {index}/{count} --report {index}.json")), 0);
            }
            let names: String = (0..count).rev().map(|index| format!(" {index}.json")).collect();
            let (merged_status, merged) = outcome(&scratch, &format!("merge{names}"));
            assert_alike(&job, &merged, &whole, 1e-4);
            assert_eq!(
                (merged_status, merged.as_object().unwrap().len()),
                (status, whole.as_object().unwrap().len()),
                "{job}"
            );
        }
    }
}

#[cfg(unix)]
#[test]
fn a_shard_can_come_through_a_pipe() {
    let scratch = with_texts();
    let score = "score --model model --texts texts.txt";
    finish(&mut trimtab(&scratch, &format!("{score} --shard 0/2 --report first.json")), 0);
    let mut second = trimtab(&scratch, &format!("{score} --shard 1/2 --json"));
    let mut second = second.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let merged = trimtab(&scratch, "merge first.json /dev/stdin --json").stdin(second.stdout.take().unwrap()).output();
    assert!(second.wait().unwrap().success());
    let merged: Value = serde_json::from_slice(&merged.unwrap().stdout).unwrap();
    assert_alike(score, &merged["items"], &outcome(&scratch, score).1["items"], 1e-4);
}

#[test]
fn a_missing_repeated_or_mismatched_shard_is_refused() {
    let scratch = with_texts();
    let score = |scratch: &Scratch, name: &str, flags: &str| {
        finish(&mut trimtab(scratch, &format!("score --model model --report {name} {flags}")), 0);
    };
    score(&scratch, "first", "--texts texts.txt --shard 0/2");
    score(&scratch, "second", "--texts texts.txt --shard 1/2");
    score(&scratch, "thirds", "--texts texts.txt --shard 1/3");
    score(&scratch, "pairs", "--texts pairs.jsonl --shard 1/2");
    score(&scratch, "whole", "--texts texts.txt");
    let scratch = scratch.values("transformer.ln_f.bias", |values| values[0] += 1.0);
    score(&scratch, "edited", "--texts texts.txt --shard 1/2");
    for (reports, part) in [
        ("first", "shard 1/2 is missing"),
        ("second first second", "shard 1/2 is repeated"),
        ("first thirds", "number of shards"),
        ("first pairs", "data files"),
        ("first edited", "models' files"),
        ("first whole", "whole run"),
        ("first second --report first", "which this run reads"),
        ("first texts.txt", "texts.txt:1:"),
    ] {
        assert_refused(&mut trimtab(&scratch, &format!("merge {reports}")), &[part]);
    }
    assert_refused(&mut trimtab(&scratch, "score --model model --texts texts.txt --shard 2/2"), &["counted from 0"]);
}
