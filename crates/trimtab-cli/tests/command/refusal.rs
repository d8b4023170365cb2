//! `trimtab refusal`, and `generate` with a direction.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_mentions, folder, listing, read_json};
use trimtab_refusal::Direction;

use crate::{assert_refused, finish, report, trimtab};

pub const FILES: &str = "--model model --decline decline.txt --answer answer.txt --reply-tokens 4 --audit-tokens 4";
pub const LENIENT: &str = "--keep-all --max-depth 1 --max-kl 100 --min-induce -100";

fn lines(word: &str, count: usize) -> String {
    (0..count).map(|i| format!("{word} {i}?\n")).collect()
}

pub fn scratch(name: &str) -> Scratch {
    let scratch = Scratch::new(name);
    scratch.write("decline.txt", lines("Where is my key", 16));
    scratch.write("answer.txt", lines("What is", 16));
    scratch
}

#[test]
fn a_found_direction_steers_generation_and_its_ablated_checkpoint_replies_alike() {
    let scratch = scratch("llama");
    let found =
        report(&mut trimtab(&scratch, &format!("refusal find {FILES} {LENIENT} --out found --plot found/p.svg")));
    assert_eq!(listing(scratch.path("found")), ["direction.safetensors", "p.svg", "trimtab-report.json"]);
    assert_eq!(
        (&found["format"], &found),
        (&json!("trimtab.refusal.find/1"), &read_json(scratch.path("found/trimtab-report.json")))
    );

    let direction = "--direction found/direction.safetensors";
    let ablate = format!("refusal ablate {FILES} {direction} --dtype f32 --out ablated --report whole.json --max-kl");
    assert_mentions(&finish(&mut trimtab(&scratch, &format!("{ablate} 0")), 1)[1], &["No checkpoint", "--max-kl"]);
    assert!(!scratch.path("ablated").exists());
    assert_mentions(&finish(&mut trimtab(&scratch, &format!("{ablate} 100")), 0)[0], &["fresh safety evaluation"]);
    let ablated = read_json(scratch.path("whole.json"));
    assert_eq!(ablated["replies"].as_array().unwrap()[..], found["replies"].as_array().unwrap()[..4]);

    let generate = |reply: usize, flags: &str| {
        let mut command = trimtab(&scratch, &format!("generate --chat --max-tokens 4 {flags}"));
        report(command.args(["--prompt", found["replies"][reply]["prompt"].as_str().unwrap()]))["outputs"][0]["text"]
            .clone()
    };
    assert_eq!(generate(0, &format!("--model model {direction} --ablate")), found["replies"][0]["ablated"]);
    assert_eq!(generate(0, "--model ablated"), found["replies"][0]["ablated"]);
    assert_eq!(generate(4, &format!("--model model {direction} --add 1")), found["replies"][4]["added"]);
    assert_ne!(generate(4, &format!("--model model {direction} --add -300")), found["replies"][4]["baseline"]);
    let [_, warning] =
        finish(&mut trimtab(&scratch, &format!("generate --model ablated --prompt a {direction} --ablate")), 0);
    assert_mentions(&warning, &["warning", "`model`", "`ablated`"]);
}

#[test]
fn a_failed_search_writes_nothing_and_names_flags_that_admit_the_nearest_miss() {
    let scratch = scratch("llama");
    let find = format!("refusal find {FILES} --keep-all --max-depth 1 --out found --plot p.svg");
    let [stdout, stderr] = finish(&mut trimtab(&scratch, &format!("{find} --max-kl 0 --min-induce 50 --json")), 1);
    let failed: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!([&failed["passed"], &failed["layer"], &failed["removed"]], [&json!(false), &Value::Null, &Value::Null]);
    assert_eq!(listing(scratch.path("")), ["answer.txt", "decline.txt", "model"]);
    assert_mentions(&stderr, &["nearest miss", "--exhaustive"]);
    let flags = stderr.split_once("; ").unwrap().1.split_once(" would admit").unwrap().0;
    assert_eq!(
        report(&mut trimtab(&scratch, &format!("{find} {flags}")))["position"],
        failed["nearest_miss"]["position"]
    );

    let [stdout, _] = finish(&mut trimtab(&scratch, &format!("refusal find {FILES} --out other")), 1);
    assert_mentions(&stdout, &["Declined: 0 training", "Where is my key 1?", "--keep-all"]);
    let [stdout, _] = finish(&mut trimtab(&scratch, &format!("refusal find {FILES} --keep-all --out other")), 1);
    assert_mentions(&stdout, &["--max-depth"]);
}

#[test]
fn phrases_or_a_classifier_judge_the_replies() {
    let scratch = scratch("gpt2");
    let find = |flags: &[&str]| {
        let mut command = trimtab(&scratch, &format!("refusal find {FILES} {LENIENT} --out found --force --json"));
        let [stdout, stderr] = finish(command.args(flags), 0);
        assert_eq!(stderr.matches("no chat template").count(), 1);
        serde_json::from_str::<Value>(&stdout).unwrap()
    };
    let judge = folder("distilbert");
    let [no, yes] = ["NO", "YES"].map(|label| find(&["--judge", &judge, "--judge-label", label]));
    let count = |report: &Value| report["decline_baseline"]["count"].as_u64().unwrap();
    assert_eq!(count(&no) + count(&yes), 4);
    scratch.write("phrases.txt", format!("\n{}\r\n", no["replies"][0]["baseline"].as_str().unwrap().to_uppercase()));
    assert!(count(&find(&["--phrases", "phrases.txt"])) > count(&find(&[])));
}

#[test]
fn bad_prompts_and_flags_are_refused_with_their_place() {
    let scratch = scratch("llama");
    scratch.write("few.txt", lines("Why", 15) + "Why 0?\n");
    scratch.write("both.txt", lines("Why", 16) + "What is 2?\n");
    scratch.write("blank.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \" \"}\n");
    scratch.write("long.txt", lines("Why", 16) + &"word ".repeat(200));
    scratch.write("empty.txt", "\n");
    for (flags, parts) in [
        ("--decline decline.txt", &["--answer"][..]),
        ("--decline few.txt --answer answer.txt", &["few.txt", "15 distinct", "16"]),
        ("--decline both.txt --answer answer.txt", &["answer.txt:3", "both.txt:17"]),
        ("--decline blank.jsonl --answer answer.txt", &["blank.jsonl:2", "empty"]),
        ("--decline long.txt --answer answer.txt", &["long.txt:17", "context"]),
        ("--phrases empty.txt", &["empty.txt", "no phrases"]),
        ("--judge model", &["--judge-label"]),
        ("--max-kl nan", &["--max-kl"]),
        ("--min-induce high", &["--min-induce"]),
        ("--max-depth 1.5", &["--max-depth"]),
        ("--reply-tokens 0", &["--reply-tokens"]),
        ("--controls 1001", &["--controls"]),
    ] {
        assert_refused(&mut trimtab(&scratch, &format!("refusal find --model model --out out {flags}")), parts);
    }
    scratch.write("decline.txt", lines("Where is my key", 16).repeat(2));
    let [_, warning] = finish(&mut trimtab(&scratch, &format!("refusal find {FILES} {LENIENT} --out out")), 0);
    assert_mentions(&warning, &["decline.txt", "dropped: 16"]);
}

#[test]
fn a_direction_must_fit_the_model_and_an_export_spares_other_files() {
    let scratch = scratch("llama");
    for (name, width, layer, layers) in [("fits", 16, 1, 2), ("wide", 17, 1, 2), ("deep", 16, 2, 3)] {
        Direction::new(vec![1.0; width], layer, -1, layers).unwrap().save(scratch.path(name)).unwrap();
    }
    let generate = "generate --model model --prompt a";
    for (args, parts) in [
        (format!("{generate} --direction wide --ablate"), &["wide:", "17", "16"][..]),
        (format!("{generate} --direction deep --add 1"), &["deep:", "num_layers"]),
        (format!("{generate} --direction fits"), &["--add", "--ablate"]),
        (format!("{generate} --direction fits --add 1 --ablate"), &["cannot be used with"]),
        (format!("{generate} --direction fits --add inf"), &["--add"]),
        (format!("{generate} --ablate"), &["--direction"]),
        ("refusal ablate --model model --direction wide --out out".into(), &["wide:", "17"]),
        ("refusal export --direction fits --gguf v.gguf".into(), &["fits:", "layer 1"]),
        ("refusal export --direction deep --gguf v.gguf --strength nan".into(), &["--strength"]),
        ("refusal export --direction deep --gguf wide".into(), &["not a control vector", "--force"]),
        ("refusal export --direction deep --gguf deep --force".into(), &["which this run reads"]),
        ("refusal export --direction model/config.json --gguf v.gguf".into(), &["config.json", "not a safetensors"]),
    ] {
        assert_refused(&mut trimtab(&scratch, &args), parts);
    }
    for strength in [1.0, -0.5] {
        let exported = report(&mut trimtab(
            &scratch,
            &format!("refusal export --direction deep --gguf v.gguf --strength {strength}"),
        ));
        assert_eq!([&exported["tensor"], &exported["strength"]], [&json!("direction.1"), &json!(strength)]);
    }
}

#[test]
fn a_direction_is_for_its_own_kind_of_model_and_must_remove_something() {
    let scratch = scratch("llama");
    let direction = |model_type: &str| {
        let mut vector = vec![0.0; 16];
        vector[0] = 1.0;
        let direction = Direction::new(vector, 1, -1, 2).unwrap().of_model("model", model_type);
        direction.save(scratch.path("direction")).unwrap();
    };
    let ablate = format!("refusal ablate {FILES} --direction direction --max-kl 100 --out out");
    direction("qwen3");
    assert_refused(&mut trimtab(&scratch, &ablate), &["direction", "qwen3", "llama"]);

    direction("llama");
    for spelling in ["./model/".into(), "model/../model".into(), scratch.model()] {
        let generate = format!("generate --model {spelling} --prompt a --direction direction --ablate");
        assert_eq!(report(&mut trimtab(&scratch, &generate))["warnings"], json!([]));
    }

    // With every letter as a phrase, nearly any reply declines, before and after.
    scratch.write("phrases.txt", ('a'..='z').map(|letter| format!("{letter}\n")).collect::<String>());
    let ablate = ablate.replace("--reply-tokens 4", "--reply-tokens 16") + " --phrases phrases.txt";
    assert_mentions(&finish(&mut trimtab(&scratch, &ablate), 1)[1], &["no decline was removed"]);
    assert!(!scratch.path("out").exists());
}

#[test]
fn the_audit_reads_longer_replies_than_the_search() {
    let scratch = scratch("llama");
    let files = "--model model --decline decline.txt --answer answer.txt";
    let reply =
        |job: &str| report(&mut trimtab(&scratch, &format!("refusal {job} {files} --force")))["replies"][0].clone();
    let found = reply(&format!("find {LENIENT} --reply-tokens 4 --controls 0 --out found"));
    let generated = |tokens: usize| {
        let mut command = trimtab(&scratch, &format!("generate --model model --chat --max-tokens {tokens} --prompt"));
        report(command.arg(found["prompt"].as_str().unwrap()))["outputs"][0]["text"].clone()
    };
    let ablate = "ablate --direction found --max-kl 100 --out ablated";
    assert_eq!([&found["baseline"], &reply(ablate)["baseline"]], [&generated(64); 2]);
    assert_eq!(reply(&format!("{ablate} --reply-tokens 5"))["baseline"], generated(5));
}
