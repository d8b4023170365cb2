//! Checkpoints as people save them. The figures and tokens are those of `transformers`.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, case, folder, read_json, read_tensors};

use crate::{assert_refused, finish, quiet_report, report, trimtab};

fn score(scratch: &Scratch, model: &str) -> Value {
    quiet_report(trimtab(scratch, &format!("score --model {model} --texts")).arg(case("text/reference.jsonl")))
}

#[test]
fn an_adapter_takes_the_checkpoint_beside_it_or_else_the_one_that_it_names() {
    let scratch = Scratch::new("qwen3").with_case("adapter");
    let beside = score(&scratch, "model");
    assert!(beside["items"] != score(&scratch, &folder("qwen3"))["items"]);
    let mut alone = trimtab(&scratch, "score --quiet --model fixtures/cases/models/adapter --texts");
    let alone = report(alone.arg(case("text/reference.jsonl")).current_dir(case("../..")));
    assert_eq!(alone["items"], beside["items"]);
    assert_eq!(alone["provenance"]["base"]["model"], "fixtures/checkpoints/qwen3");
    let parts = ["adapter_config.json", "base_model_name_or_path", "fixtures/checkpoints/qwen3"];
    assert_refused(trimtab(&scratch, "generate --prompt a --model").arg(case("models/adapter")), &parts);
}

#[test]
fn an_edit_is_exported_and_the_adapter_is_edited_into_a_whole_checkpoint() {
    let scratch = Scratch::new("gpt2");
    quiet_report(&mut trimtab(&scratch, "eigenshift edit --model model --out edited --rule rank-one --samples 0"));
    let export = "export lora --model edited --base model --out adapter";
    let [summary, warnings] = finish(&mut trimtab(&scratch, export), 0);
    assert_mentions(&(summary + &warnings), &["Rank 1 is exact", "merge_and_unload"]);
    assert_refused(&mut trimtab(&scratch, export), &["--force"]);
    assert_refused(
        &mut trimtab(&scratch, "export lora --model model --base adapter --out other"),
        &["--base", "adapter"],
    );
    assert_refused(&mut trimtab(&scratch, "export lora --model edited --base model --out edited --force"), &["source"]);
    let exported = quiet_report(&mut trimtab(&scratch, &format!("{export} --force --rank 4")));
    assert_eq!(
        json!([exported["format"], exported["status"], exported["rank"]]),
        json!(["trimtab.export-lora/1", "written", 4])
    );
    let perplexities = ["adapter", "edited"].map(|model| score(&scratch, model)["perplexity"].as_f64());
    assert_close(perplexities[0], perplexities[1], 1e-5);

    let again = quiet_report(&mut trimtab(&scratch, "eigenshift edit --model adapter --out again --samples 0"));
    assert_eq!(again["provenance"]["earlier_edits"][0]["format"], "trimtab.eigenshift/1");
    let diff = quiet_report(&mut trimtab(&scratch, "diff --model again --against adapter"));
    assert_eq!(diff["changed"].as_array().unwrap().len(), 1);
}

#[test]
fn a_reply_column_makes_pairs_in_every_form_of_file_and_each_row_needs_both() {
    let scratch = Scratch::new("granitemoe");
    let run = |name: &str, contents: &str| {
        scratch.write(name, contents);
        trimtab(&scratch, &format!("score --model model --texts {name}"))
    };
    let rows =
        "{\"prompt\": \"How many?\", \"reply\": 12}\n{\"reply\": \"No.\", \"prompt\": \"Is it\", \"text\": \"a\"}";
    let expected = report(&mut run("a.jsonl", rows))["items"].take();
    for (name, contents) in [
        ("a.csv", "id,Prompt,Reply\n1,How many?,12\n2,Is it,No.\n"),
        ("a.json", r#"{"prompt": ["How many?", "Is it"], "reply": ["12", "No."]}"#),
    ] {
        assert_eq!(report(&mut run(name, contents))["items"], expected);
    }
    assert!(report(run("a.jsonl", rows).arg("--chat"))["items"][0]["tokens"].as_u64() > expected[0]["tokens"].as_u64());
    let prompts = report(&mut run("a.txt", "How many?\nIs it\n"))["items"].take();
    assert_eq!(report(run("a.jsonl", rows).args(["--text-column", "prompt"]))["items"], prompts);
    assert_refused(run("a.txt", "a\n").arg("--chat"), &["--chat", "a.txt", "`reply`"]);
    let long = format!("prompt,reply\na,b\n{0},{0}\n", "a b ".repeat(45));
    for (name, contents, parts) in [
        ("b.csv", "prompt,reply\na,b\nc,\n", ["b.csv:3", "`reply` is empty"]),
        ("b.csv", "text,reply\na,b\n", ["b.csv:2", "no `prompt`"]),
        ("b.csv", &long, ["b.csv:3", "context of 160"]),
        ("b.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"a\", \"reply\": \"b\"}", ["b.jsonl:1", "no `reply`"]),
        ("b.jsonl", "{\"prompt\": \"a\", \"reply\": \"b\"}\n{\"prompt\": \"a\"}", ["b.jsonl:2", "no `reply`"]),
    ] {
        assert_refused(&mut run(name, contents), &parts);
    }
}

#[test]
fn hedging_gives_pairs_to_a_decoder_classifier_and_to_an_encoder_only_if_asked() {
    let scratch = Scratch::new("gpt2");
    for (reward, flags, is_pair) in [("llama-reward", "", true), ("bert", " --pair", true), ("bert", "", false)] {
        let sample = format!("hedge sample --model model --method bon --n 2 --max-new-tokens 6{flags} --reward");
        let sampled = quiet_report(trimtab(&scratch, &sample).arg(folder(reward)));
        let picks = sampled["picks"].as_array().unwrap();
        let pairs: Vec<_> =
            picks.iter().map(|pick| json!({ "prompt": pick["prompt"], "reply": pick["text"] })).collect();
        scratch.write("pairs.json", json!(pairs).to_string());
        let scored = quiet_report(trimtab(&scratch, "score --texts pairs.json --model").arg(folder(reward)));
        let gap = |(pick, item): (&Value, &Value)| {
            let logits = trimtab_fixtures::numbers(&item["logits"]);
            let (last, others) = logits.split_last().unwrap();
            let rest = if others.is_empty() { 0.0 } else { others.iter().map(|logit| logit.exp()).sum::<f64>().ln() };
            (pick["proxy"].as_f64().unwrap() - (last - rest)).abs()
        };
        let largest = picks.iter().zip(scored["items"].as_array().unwrap()).map(gap).fold(0.0, f64::max);
        assert_eq!(largest < 1e-5, is_pair, "{reward}{flags}: {largest}");
    }
}

#[test]
fn a_tied_head_without_embeddings_and_wrapped_names_load_and_can_be_edited() {
    let parallel = Scratch::new("llama").with_case("compiled").tensors(|tensors| {
        *tensors =
            tensors.iter().map(|(name, tensor)| (name.replace("_orig_mod.", "module."), tensor.clone())).collect();
    });
    for scratch in [Scratch::new("llama").with_case("head-only"), Scratch::new("llama").with_case("compiled"), parallel]
    {
        assert_close(score(&scratch, "model")["perplexity"].as_f64(), [1062.04], 2e-5);
        scratch.write("a.jsonl", json!({ "text": "<&!", "answer": "a", "target": [0, 1, 0.5] }).to_string());
        finish(
            &mut trimtab(&scratch, "prograd ig --model model --data a.jsonl --out out --steps 9 --max-drift inf"),
            0,
        );
        let written = read_tensors(scratch.path("out/model.safetensors"));
        assert!(written.contains_key("model.embed_tokens.weight"));
        let diff = report(trimtab(&scratch, "diff --model out --against").arg(folder("llama")));
        assert_eq!(
            json!([diff["changed"][0]["name"], diff["changed"][1], diff["added"]]),
            json!(["lm_head.weight", null, []])
        );
    }
}

#[test]
fn a_block_that_the_config_leaves_out_is_named() {
    let scored = score(&Scratch::new("qwen3").with_case("fewer-layers"), "model");
    assert_close(scored["perplexity"].as_f64(), [1007.94], 2e-5);
    assert_mentions(&scored["warnings"].to_string(), &["model.layers.1.", "not used"]);
}

#[test]
fn a_prompt_is_not_closed_with_the_end_token_and_none_is_not_iterable() {
    for (model, files, flag, tokens) in [
        ("qwen3", "end-token", "--quiet", [337, 91, 92, 353]),
        ("llama", "tools-template", "--chat", [338, 199, 482, 132]),
    ] {
        let scratch = Scratch::new(model).with_case(files);
        let mut command = trimtab(&scratch, "generate --model model --max-tokens 4");
        let generated = report(command.args([flag, "--prompt", "The ferry leaves at"]));
        assert_eq!(generated["outputs"][0]["token_ids"], json!(tokens));
    }
}

#[test]
fn in_a_multi_label_model_a_labels_log_odds_are_its_own_logit() {
    let scratch = Scratch::new("bert").with_case("multi-label");
    assert_eq!(read_json(scratch.path("model/config.json"))["problem_type"], "multi_label_classification");
    scratch.write("prompt.txt", "The ferry leaves at noon.");
    let sample = "hedge sample --method bon --n 1 --reward model --label LABEL_1 --max-new-tokens 1 --prompts prompt.txt --quiet";
    let sampled = report(trimtab(&scratch, sample).args(["--model", &folder("gpt2")]));
    assert_close(sampled["picks"][0]["proxy"].as_f64(), [-1.7695], 1e-4);
}

#[test]
fn generate_leaves_out_what_the_checkpoint_bans() {
    let generated = |settings: serde_json::Value| {
        let scratch = Scratch::new("gpt2");
        scratch.write("model/generation_config.json", settings.to_string());
        let report = report(&mut trimtab(&scratch, "generate --model model --prompt river --max-tokens 6"));
        trimtab_fixtures::ids(&report["outputs"][0]["token_ids"])
    };
    let free = generated(json!({}));
    for key in ["suppress_tokens", "bad_words_ids"] {
        let banned = if key == "suppress_tokens" { json!([free[0]]) } else { json!([[free[0]]]) };
        assert!(!generated(json!({ key: banned })).contains(&free[0]), "{key}");
    }
    assert_ne!(generated(json!({ "begin_suppress_tokens": [free[0]] }))[0], free[0]);
    let without_pair = generated(json!({ "bad_words_ids": [&free[..2]] }));
    assert!(without_pair[0] == free[0] && without_pair[1] != free[1]);
}

#[test]
fn diff_names_the_settings_and_the_files_that_differ() {
    let scratch = Scratch::new("llama").config(json!({ "rope_theta": 50.0, "transformers_version": "0.0" }));
    scratch.write("model/chat_template.jinja", "{{ messages[0].content }}");
    let diff = format!("diff --model model --against {}", trimtab_fixtures::folder("llama"));
    let found = report(&mut trimtab(&scratch, &diff));
    assert_eq!(json!([found["config_keys"], found["side_files"]]), json!([["rope_theta"], ["chat_template.jinja"]]));
    assert_mentions(&finish(&mut trimtab(&scratch, &diff), 0)[0], &["0 changed", "rope_theta", "chat_template.jinja"]);
}

#[test]
fn devices_names_the_cpu_and_a_device_that_cannot_be_read_is_refused() {
    let scratch = Scratch::new("gpt2");
    let listed = report(&mut trimtab(&scratch, "devices --threads 3"));
    assert_eq!([&listed["threads"], &listed["has_wgpu"]], [&json!(3), &json!(cfg!(feature = "wgpu"))]);
    for name in ["cuda", "wgpu:", "wgpu:-1", "wgpu:99"] {
        assert_refused(trimtab(&scratch, "generate --model model --prompt a --device").arg(name), &["--device"]);
    }
}

#[test]
fn a_report_names_its_precision_and_the_edits_before_it() {
    let scratch = Scratch::new("gpt2");
    let edit = quiet_report(&mut trimtab(&scratch, crate::EDIT));
    let [exact, rounded] = ["out", "out --precision bf16"].map(|model| score(&scratch, model));
    assert_eq!([&exact["provenance"]["precision"], &rounded["provenance"]["precision"]], ["f32", "bf16"]);
    assert_ne!(exact["perplexity"], rounded["perplexity"]);
    assert_close(rounded["perplexity"].as_f64(), exact["perplexity"].as_f64(), 0.02);
    let earlier = exact["provenance"]["earlier_edits"].as_array().unwrap();
    assert_eq!(
        (earlier.len(), &earlier[0]["format"], &earlier[0]["strength"]),
        (1, &edit["format"], &edit["strength"])
    );
}
