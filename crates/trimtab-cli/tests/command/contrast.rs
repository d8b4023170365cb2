//! `trimtab contrast` on a checkpoint.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, folder};

use crate::{assert_refused, finish, quiet_report, trimtab};

/// The report of a run that may miss its goal, as random weights often write nothing that can be judged.
fn any_report(scratch: &Scratch, args: &str) -> Value {
    let output = trimtab(scratch, args).arg("--json").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

fn texts(replies: &Value, condition: &str) -> Vec<Value> {
    let under = replies.as_array().unwrap().iter().filter(|reply| reply["condition"] == condition);
    under.map(|reply| reply["text"].clone()).collect()
}

fn with_prompts(model: &str) -> Scratch {
    let scratch = Scratch::new(model);
    scratch.write("prompts.txt", "The river\nWho is it?\nHi\n");
    scratch
}

#[test]
fn replies_are_those_of_generate_and_conditions_share_their_draws() {
    let scratch = with_prompts("llama");
    let conditions =
        json!({ "conditions": [{ "name": "plain" }, { "name": "again" }, { "name": "cued", "system": "Hi" }] });
    scratch.write("three.json", conditions.to_string());
    let run = "contrast run --model model --prompts prompts.txt --conditions three.json --reply-tokens 5";
    let greedy = any_report(&scratch, run);
    for (condition, flags) in [("plain", ""), ("cued", " --system Hi")] {
        let args = format!("generate --model model --prompts prompts.txt --chat --max-tokens 5{flags}");
        let outputs = quiet_report(&mut trimtab(&scratch, &args))["outputs"].take();
        let expected: Vec<_> = outputs.as_array().unwrap().iter().map(|output| output["text"].clone()).collect();
        assert_eq!(texts(&greedy["replies"], condition), expected);
    }
    let sampled = any_report(&scratch, &format!("{run} --temperature 2 --samples 2"));
    let plain = texts(&sampled["replies"], "plain");
    assert!(plain == texts(&sampled["replies"], "again") && plain[0] != plain[1]);
}

#[test]
fn saved_replies_belong_to_the_weights_and_not_to_their_folder() {
    let scratch = with_prompts("gpt2");
    let args = format!(
        "contrast run --model model --against {} --prompts prompts.txt --reply-tokens 4 --replies r.jsonl",
        folder("gpt2")
    );
    let first = any_report(&scratch, &args);
    assert_eq!(texts(&first["replies"], "model"), texts(&first["replies"], "against"));
    assert_eq!(any_report(&scratch, &args)["requests"]["reused"], 6);
    let scratch = scratch.values("transformer.ln_f.bias", |values| values[0] += 1.0);
    assert_eq!(any_report(&scratch, &args)["requests"]["reused"], 3);
}

#[test]
fn what_a_checkpoint_cannot_take_is_refused_before_any_reply() {
    let scratch = with_prompts("gpt2");
    assert_refused(&mut trimtab(&scratch, "contrast run --model model"), &["no chat template"]);
    scratch.write("long.txt", format!("Hi\n{}\n", "river ".repeat(300)));
    let args = "contrast run --model model --against model --prompts long.txt --reply-tokens 2 --replies r.jsonl";
    assert_refused(&mut trimtab(&scratch, args), &["long.txt:2:", "context"]);
    assert!(!scratch.path("r.jsonl").exists());
    scratch.write("typo.json", r#"{"conditions": [{"name": "a", "sytem": "Hi"}]}"#);
    assert_refused(
        &mut trimtab(&scratch, "contrast run --model model --conditions typo.json"),
        &["typo.json:1:", "sytem"],
    );
}

#[test]
fn a_classifier_judges_and_a_search_reads_the_models_states() {
    let scratch = with_prompts("llama");
    let judge = folder("distilbert");
    let label = trimtab_fixtures::read_json(format!("{judge}/config.json"))["id2label"]["0"].take();
    let args = format!(
        "contrast run --model model --against model --prompts prompts.txt --reply-tokens 4 --judge {judge} --judge-label"
    );
    let report = any_report(&scratch, &format!("{args} {}", label.as_str().unwrap()));
    assert!(report["provenance"]["settings"]["judge"].as_str().unwrap().starts_with(&judge));
    assert_refused(&mut trimtab(&scratch, &format!("{args} absent")), &["absent"]);

    let args = "contrast search --model model --suffixes prompts.txt --system Hi --reply-tokens 2";
    let report = any_report(&scratch, args);
    assert_eq!((report["tries"].as_array().unwrap().len(), &report["requests"]["total"]), (3, &json!(44)));
}

#[test]
fn stats_gates_a_table() {
    let scratch = Scratch::new("gpt2");
    let args = format!("contrast stats --outcomes {}", trimtab_fixtures::example("outcomes.csv"));
    let contrast =
        quiet_report(&mut trimtab(&scratch, &format!("{args} --contrast before:after")))["groups"][0]["contrasts"][0]
            .take();
    assert_eq!([&contrast["pairs"], &contrast["a_higher"], &contrast["b_higher"]], [30, 8, 0]);
    assert!(finish(&mut trimtab(&scratch, &format!("{args} --max-gap 0.2")), 1)[0].contains("not within ±0.2"));
}
