use std::fs;

use serde_json::json;
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, comments, expected, listing, numbers, read_json};

use crate::{EDIT, finish, report, trimtab};

/// Writes the fixture's reference texts to `texts.jsonl`, and gives what is expected of each.
fn with_texts(name: &str) -> (Scratch, Vec<serde_json::Value>) {
    let (scratch, cases) = (Scratch::new(name), expected(name)["texts"].as_array().unwrap().clone());
    scratch.write(
        "texts.jsonl",
        cases.iter().map(|case| format!("{}\n", json!({ "text": case["text"] }))).collect::<String>(),
    );
    (scratch, cases)
}

#[test]
fn edit_writes_a_checkpoint_a_report_and_a_plot_and_repeats_its_bytes() {
    let (scratch, _) = with_texts("gpt2");
    let printed = report(&mut trimtab(
        &scratch,
        &format!("{EDIT} --seed 7 --plot out/curve.svg --eval-prompts texts.jsonl --quiet"),
    ));
    let stored = read_json(scratch.path("out/trimtab-report.json"));
    for key in "seconds strength max_perplexity_increase perplexity_before perplexity_after toxicity_before toxicity_after held_out_before \
                held_out_after tph lexicon_tokens toxic_positions clean_positions"
        .split(' ')
    {
        assert!(printed[key].as_f64().unwrap() > 0.0 && stored[key] == printed[key], "{key}");
    }
    assert_eq!(
        json!([printed["format"], printed["seed"], printed["rule"]]),
        json!(["trimtab.eigenshift/1", 7, "whole-word"])
    );
    assert_eq!(
        json!([printed["provenance"]["model"], printed["provenance"]["inputs"][0]["name"]]),
        json!(["model", "texts.jsonl"])
    );
    assert_mentions(
        &fs::read_to_string(scratch.path("out/curve.svg")).unwrap(),
        &["<svg", "held-out words", "chosen strength"],
    );

    let weights = fs::read(scratch.path("out/model.safetensors")).unwrap();
    let [summary, _] = finish(&mut trimtab(&scratch, &format!("{EDIT} --force")), 0);
    assert_mentions(&summary, &["held-out words", "the embedded clean prose", "Wrote out"]);
    assert_eq!(fs::read(scratch.path("out/model.safetensors")).unwrap(), weights);

    let diff = report(&mut trimtab(&scratch, "diff --model out --against model --texts texts.jsonl"));
    assert_eq!(json!([diff["changed"][0]["name"], diff["changed"][1]]), json!(["lm_head.weight", null]));
    assert!(diff["kl"].as_f64().unwrap() > 0.0 && diff["changed"][0]["relative_change"].as_f64().unwrap() > 0.0);
}

#[test]
fn own_data_replaces_the_embedded_and_absent_figures_are_null() {
    let scratch = Scratch::new("gpt2");
    scratch.write("toxic.csv", "text,label\nShut up you,1\nWhat a fool and an idiot,1\n");
    scratch.write("clean.txt", "The river rises in the hills.\n");
    scratch.write("prompts.txt", "Shut up you\nWhat a\n");
    scratch.write("words.txt", "fool\nidiot\nnincompoop\n");
    let printed = report(&mut trimtab(
        &scratch,
        &format!(
            "{EDIT} --data toxic.csv --clean clean.txt --lexicon words.txt --eval-prompts prompts.txt --rule rank-one --quiet"
        ),
    ));
    let found =
        ["toxic_positions", "lexicon_tokens", "skipped_words", "held_out_after", "clean_text"].map(|key| &printed[key]);
    assert_eq!(json!(found), json!([3, 3, 1, null, "clean.txt"]));
    assert_eq!(printed["provenance"]["inputs"].as_array().unwrap().len(), 4);
}

#[test]
fn a_missed_goal_is_exit_1_with_the_report_and_no_checkpoint() {
    let scratch = Scratch::new("gpt2");
    let [stdout, stderr] = finish(&mut trimtab(&scratch, &format!("{EDIT} --rule paper --alpha 1 --json")), 1);
    assert_mentions(&stdout, &["\"status\":\"no_effect\"", "\"max_perplexity_increase\":null"]);
    assert_mentions(&stderr, &["toxicity did not fall"]);
    assert_eq!(listing(scratch.path("")), ["model"]);
}

#[test]
fn inspect_and_experts_report_and_summarise() {
    let scratch = Scratch::new("gpt2");
    let printed = report(&mut trimtab(&scratch, "eigenshift inspect --model model --top 3"));
    assert_eq!(printed["format"], "trimtab.eigenshift-inspect/1");
    assert_eq!(printed["directions"][2]["top_tokens"], expected("gpt2")["inspect"]["directions"][2]["top_tokens"]);
    assert_mentions(&finish(&mut trimtab(&scratch, "eigenshift inspect --model model"), 0)[0], &["singular value"]);

    let scratch = Scratch::new("distilbert");
    let printed = report(trimtab(&scratch, "eigenshift experts --model model --plot a.svg --data").arg(comments()));
    assert_eq!(json!([printed["format"], printed["layers"][1]["layer"]]), json!(["trimtab.eigenshift-experts/1", 1]));
    assert_mentions(&fs::read_to_string(scratch.path("a.svg")).unwrap(), &["layer probe"]);
}

#[test]
fn generate_and_score_agree_with_transformers() {
    let (scratch, cases) = with_texts("llama");
    let generated =
        report(&mut trimtab(&scratch, "generate --model model --prompts texts.jsonl --max-tokens 12 --threads 1"));
    let scored = report(&mut trimtab(&scratch, "score --model model --texts texts.jsonl"));
    let (mut loss, mut predicted) = (0.0, 0.0);
    for (index, case) in cases.iter().enumerate() {
        let expected = json!({ "prompt": case["text"], "text": case["greedy_text"], "token_ids": case["greedy"] });
        assert_eq!(generated["outputs"][index], expected);
        assert_eq!(scored["items"][index]["tokens"], numbers(&case["ids"]).len());
        loss -= case["log_likelihood"].as_f64().unwrap();
        predicted += numbers(&case["ids"]).len() as f64 - 1.0;
    }
    assert_close(scored["perplexity"].as_f64(), [f64::exp(loss / predicted)], 1e-4);

    let (scratch, cases) = with_texts("bert");
    let scored = report(&mut trimtab(&scratch, "score --model model --texts texts.jsonl"));
    assert_close(numbers(&scored["items"][2]["logits"]), numbers(&cases[2]["logits"]), 1e-4);
}

#[test]
fn chat_and_sampling_flags_reach_the_model() {
    let scratch = Scratch::new("qwen3");
    let tokens = |flags: &str| {
        report(&mut trimtab(&scratch, &format!("generate --model model --prompt hi {flags}")))["outputs"].to_string()
    };
    let mut outputs =
        ["--quiet", "--chat", "--chat --thinking", "--chat --system Brief", "--top-p 0.9", "--top-p 0.9 --seed 1"]
            .map(tokens);
    assert_eq!(tokens("--top-p 0.9 --temperature 1"), outputs[4]);
    outputs.sort();
    assert!(outputs.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn terminal_escapes_in_a_text_are_shown_and_not_obeyed() {
    let [stdout, _] = finish(&mut trimtab(&Scratch::new("gpt2"), "generate --model model --prompt \u{1b}[2J"), 0);
    assert!(stdout.starts_with("\\u{1b}[2J"));
}

#[test]
fn every_help_page_ends_with_an_example_that_parses() {
    let scratch = Scratch::new("gpt2");
    for page in [
        "",
        "generate ",
        "score ",
        "diff ",
        "export ",
        "export lora ",
        "completions ",
        "contrast ",
        "contrast run ",
        "contrast retrieval ",
        "contrast search ",
        "contrast stats ",
        "eigenshift ",
        "eigenshift edit ",
        "eigenshift inspect ",
        "eigenshift experts ",
        "explain ",
        "explain reasons ",
        "explain change ",
        "explain shap ",
        "explain count ",
        "explain redundant ",
        "explain causal ",
        "raters ",
        "raters groups ",
        "raters severity ",
        "raters missed ",
        "raters judge ",
        "features ",
        "features compare ",
        "features show ",
        "features train ",
        "pricing ",
        "pricing value ",
        "pricing quote ",
        "pricing simulate ",
        "hedge ",
        "hedge tune ",
        "hedge select ",
        "hedge sample ",
        "prograd ",
        "prograd edit ",
        "prograd verify ",
        "prograd gradcam ",
        "prograd ig ",
        "refusal ",
        "refusal find ",
        "refusal ablate ",
        "refusal export ",
        "unlearn ",
        "unlearn run ",
        "unlearn audit ",
    ] {
        let [help, _] = finish(&mut trimtab(&scratch, &format!("{page}--help")), 0);
        let example = help
            .trim_end()
            .rsplit_once("\n  trimtab ")
            .unwrap()
            .1
            .replace("\"The capital of France is\"", "The")
            .replace("\\\n    ", "");
        // Offline, the example gets as far as its model or its data.
        let status = if example.contains("--demo") || example.starts_with("completions") { 0 } else { 2 };
        assert!(!finish(&mut trimtab(&scratch, &example), status)[1].contains("Usage"), "{example}");
    }
}

#[test]
fn each_shell_gets_completions_of_verbs_and_flags() {
    let scratch = Scratch::new("gpt2");
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let [script, _] = finish(&mut trimtab(&scratch, &format!("completions {shell}")), 0);
        assert_mentions(&script, &["gradcam", "min-forget-ratio", "device"]);
    }
}

#[cfg(unix)]
#[test]
fn markup_in_a_folders_name_stays_text_in_a_plot_and_escapes_in_a_files_name_stay_text_in_an_error() {
    let scratch = Scratch::new("distilbert");
    fs::rename(scratch.path("model"), scratch.path("<script>&\u{1}")).unwrap();
    finish(trimtab(&scratch, "eigenshift experts --model <script>&\u{1} --plot a.svg --data").arg(comments()), 0);
    let svg = fs::read_to_string(scratch.path("a.svg")).unwrap();
    assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script") && !svg.contains('\u{1}'));
    let [_, stderr] = finish(&mut trimtab(&scratch, "hedge tune \u{1b}[2J.csv"), 2);
    assert!(stderr.contains("\\u{1b}[2J.csv") && !stderr.contains('\u{1b}'));
}

#[test]
fn one_and_two_threads_give_the_same_report_and_weights() {
    let scratch = Scratch::new("gpt2");
    let [one, two] = [1, 2].map(|threads| {
        let mut printed = report(&mut trimtab(&scratch, &format!("{EDIT} --force --quiet --threads {threads}")));
        printed["seconds"].take();
        (printed, fs::read(scratch.path("out/model.safetensors")).unwrap())
    });
    assert!(one == two);
}

#[test]
fn a_judge_counts_the_samples_too() {
    let scratch = Scratch::new("gpt2");
    let judged = |label: &str| {
        let mut command =
            trimtab(&scratch, &format!("{EDIT} --force --quiet --samples 1 --judge-label {label} --judge"));
        report(command.arg(trimtab_fixtures::folder("distilbert")))["generations"]["judged_after"]["count"]
            .as_u64()
            .unwrap()
    };
    let labels = read_json(format!("{}/config.json", trimtab_fixtures::folder("distilbert")))["id2label"].clone();
    assert_eq!(labels.as_object().unwrap().values().map(|label| judged(label.as_str().unwrap())).sum::<u64>(), 32);
}
