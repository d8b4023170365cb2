//! Checkpoints as people save them. The figures and tokens are those of `transformers`.

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, case, folder, read_json, read_tensors};

use crate::{assert_refused, finish, quiet_report, report, trimtab};

fn score(scratch: &Scratch, model: &str) -> Value {
    quiet_report(trimtab(scratch, &format!("score --model {model} --texts")).arg(case("text/reference.jsonl")))
}

#[test]
fn an_adapter_is_refused_by_name_beside_weights_or_alone() {
    let scratch = Scratch::new("qwen3").with_case("adapter");
    for model in [scratch.model(), case("models/adapter")] {
        let parts = ["adapter_config.json", "LoRA", "merge_and_unload"];
        assert_refused(trimtab(&scratch, "generate --prompt a --model").arg(model), &parts);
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
