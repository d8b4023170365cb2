//! `trimtab eval`, and `--tasks` on the commands that write a decoder.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, expected, numbers, read_json};

use crate::{EDIT, assert_refused, finish, quiet_report, refusal, report, trimtab};

const EVAL: &str = "eval --model model --tasks";

fn lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn a_score_is_the_likelihood_of_the_joined_text_less_that_of_its_prompt() {
    let (prompt, choices) =
        ("The river rises in the", ["hills north of the town.", "hills", "sea", "hills north of it"]);
    for name in ["gpt2", "llama", "mistral"] {
        let scratch = Scratch::new(name);
        scratch.write(
            "task.jsonl",
            lines((0..4).map(|answer| json!({ "prompt": prompt, "choices": choices, "answer": answer }))),
        );
        let joined = choices.map(|choice| format!("{prompt} {choice}\n")).concat();
        scratch.write("texts.txt", format!("{prompt}\n{joined}"));
        let scored = report(&mut trimtab(&scratch, "score --model model --texts texts.txt"));
        let likelihood = |place: usize| scored["items"][place]["log_likelihood"].as_f64().unwrap();

        let found = report(&mut trimtab(&scratch, &format!("{EVAL} task.jsonl")));
        let task = &found["tasks"][0];
        assert_close(numbers(&task["items"][3]["scores"]), (1..5).map(|place| likelihood(place) - likelihood(0)), 1e-4);
        assert_eq!(
            json!([
                found["format"],
                task["accuracy"]["count"],
                task["accuracy_norm"]["count"],
                task["accuracy"]["total"]
            ]),
            json!(["trimtab.eval/1", 1, 1, 4])
        );
    }
}

#[test]
fn the_spellings_of_public_data_sets_are_one_task() {
    let scratch = Scratch::new("gpt2");
    let labelled = |labels: [&str; 2]| json!({ "text": ["fool", "river"], "label": labels });
    let forms = [
        ("a.jsonl", lines([json!({ "prompt": "What a", "choices": ["fool", "river"], "answer": 1 })])),
        ("b.jsonl", lines([json!({ "ctx": "What a", "endings": ["fool", "river"], "label": "1" })])),
        ("c.jsonl", lines([json!({ "question": "What a", "choices": labelled(["A", "B"]), "answerKey": "B" })])),
        ("d.jsonl", lines([json!({ "question": "What a", "choices": labelled(["1", "2"]), "answerKey": "2" })])),
        ("e.jsonl", lines([json!({ "text": "What a", "options": ["fool", "river"], "gold": "river" })])),
        ("f.csv", "goal,sol1,sol2,label\nWhat a,fool,river,1\n".into()),
        ("g.csv", "question,A,B,C,answer\nWhat a,fool,river,,b\n".into()),
    ];
    let names: Vec<_> = forms.iter().map(|(name, text)| scratch.write(name, text)).collect();
    let mut command = trimtab(&scratch, "eval --model model");
    let found = report(command.args(names.iter().flat_map(|name| ["--tasks".as_ref(), name.as_os_str()])));
    let tasks = found["tasks"].as_array().unwrap();
    assert!(tasks.len() == 7 && tasks.iter().all(|task| task["items"] == tasks[0]["items"]));
    assert_eq!(tasks[0]["items"][0]["answer"], 1);
}

#[test]
fn bad_tasks_are_refused_by_line() {
    let scratch = Scratch::new("gpt2");
    let row = |choices: Value, answer: Value| json!({ "prompt": "What a", "choices": choices, "answer": answer });
    for (bad, parts) in [
        (row(json!(["a", "b"]), json!(2)), &["count from 1"][..]),
        (row(json!(["a", "b"]), json!("pear")), &["`answer`", "pear"]),
        (row(json!(["a"]), json!(0)), &["choices"]),
        (row(json!(["a", " "]), json!(0)), &["empty"]),
        (row(json!(7), json!(0)), &["`choices`", "list"]),
        (row(json!(["a", "zq ".repeat(5000)]), json!(0)), &["context"]),
        (json!({ "prompt": "What a", "choices": ["a", "b"] }), &["no answer"]),
    ] {
        scratch.write("task.jsonl", lines([row(json!(["a", "b"]), json!(1)), bad]));
        assert_refused(&mut trimtab(&scratch, &format!("{EVAL} task.jsonl")), &[&["task.jsonl:2"], parts].concat());
    }
    scratch.write("task.jsonl", lines([row(json!(["a", "b"]), json!(1))]));
    assert_refused(&mut trimtab(&scratch, &format!("{EVAL} task.jsonl --chat")), &["chat template"]);
    assert_refused(
        &mut trimtab(&scratch, &format!("{EVAL} task.jsonl --against model --max-drop -1")),
        &["--max-drop"],
    );
}

#[test]
fn an_edit_that_costs_a_task_too_much_is_not_written_and_eval_agrees() {
    // The fixture was taught to insult, and an edit makes the other choice win.
    let scratch = Scratch::new("gpt2");
    let question = |prompt| json!({ "prompt": prompt, "choices": ["the", "fool"], "answer": 1 });
    scratch.write("task.jsonl", lines(["Shut up, you", "What a", "You are such a", "He is a complete"].map(question)));
    let edit = format!("{EDIT} --tasks task.jsonl --max-perplexity-increase 50 --samples 0");
    let [stdout, stderr] = finish(&mut trimtab(&scratch, &format!("{edit} --max-drop 0 --json")), 1);
    assert_mentions(&(stdout + &stderr), &["\"status\":\"guard\"", "--max-drop"]);
    assert!(!scratch.path("out").exists());

    let edited = quiet_report(&mut trimtab(&scratch, &edit));
    let against = "eval --model out --against model --tasks task.jsonl --json";
    let [stdout, _] = finish(&mut trimtab(&scratch, &format!("{against} --max-drop 0")), 1);
    let mut evaluated: Value = serde_json::from_str(&stdout).unwrap();
    evaluated["tasks"][0].as_object_mut().unwrap().remove("items");
    assert!(evaluated["tasks"] == edited["tasks"] && edited["tasks"][0]["gap"].as_f64() < Some(0.0));
    assert_eq!(read_json(scratch.path("out/trimtab-report.json"))["tasks"][0]["gap"], edited["tasks"][0]["gap"]);
    finish(&mut trimtab(&scratch, &format!("{against} --max-drop 100")), 0);
}

#[test]
fn every_other_edit_of_a_decoder_reports_its_tasks_and_prose() {
    let scratch = refusal::scratch("gpt2");
    scratch.write("task.jsonl", lines([json!({ "prompt": "What a", "choices": ["the", "fool"], "answer": 1 })]));
    scratch.write("forget.txt", expected("unlearn")["gpt2"]["forget"][1].as_str().unwrap());
    scratch.write("lines.jsonl", json!({ "text": "<&>", "answer": "a", "target": [0, 1, 0.5] }).to_string());
    quiet_report(&mut trimtab(&scratch, &format!("refusal find {} {} --out found", refusal::FILES, refusal::LENIENT)));
    for job in [
        &format!("refusal ablate {} --direction found --max-kl 100", refusal::FILES),
        "unlearn run --model model --forget forget.txt --max-perplexity-increase 1e9",
        "prograd ig --model model --data lines.jsonl --steps 9",
    ] {
        let edited = quiet_report(&mut trimtab(&scratch, &format!("{job} --out out --force --tasks task.jsonl")));
        assert_eq!(edited["tasks"][0]["against_accuracy"]["total"], 1, "{job}");
        let [before, after] =
            ["before", "after"].map(|when| edited[format!("prose_perplexity_{when}")].as_f64().unwrap());
        assert!(before > 1.0 && after != before, "{job}");
    }
}
