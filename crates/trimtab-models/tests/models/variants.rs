//! The tiny checkpoints after small changes to their files, against what `transformers`, Jinja and timm make of them.
//! `benches/peers/variant_cases.py` lists the changes.

use std::fs;

use serde_json::{Value, json};
use trimtab_core::checkpoint::{Checkpoint, Patch};
use trimtab_core::progress::Silent;
use trimtab_fixtures::{Scratch, Stored, assert_close, assert_mentions, folder, ids, message, numbers, read_json};
use trimtab_models::{Error, GenerateConfig, Hooks, Message, TextModel, Tokenizer};

use crate::{all_names, load};

const SENTENCE: &str = "The river runs past the old mill, and the miller's daughter sings of the sea.";

fn lines(file: &str) -> Vec<Value> {
    fs::read_to_string(folder(file)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn make(case: &Value) -> Scratch {
    let mut scratch = Scratch::new(case["base"].as_str().unwrap());
    if let Some(overlay) = case["overlay"].as_str() {
        scratch = scratch.with_case(overlay);
    }
    for (name, source) in case["copies"].as_object().into_iter().flatten() {
        scratch.write(&format!("model/{name}"), fs::read(folder(source.as_str().unwrap())).unwrap());
    }
    for change in case["changes"].as_array().unwrap() {
        let path = scratch.path("model").join(change[0].as_str().unwrap());
        let Some((last, parents)) = change[1].as_array().and_then(|keys| keys.split_last()) else {
            fs::remove_file(path).unwrap();
            continue;
        };
        let mut values = if path.exists() { read_json(&path) } else { json!({}) };
        let inner = parents.iter().fold(&mut values, |inner, key| &mut inner[key.as_str().unwrap()]);
        let (inner, last) = (inner.as_object_mut().unwrap(), last.as_str().unwrap());
        match change.get(2) {
            Some(value) => inner.insert(last.into(), value.clone()),
            None => inner.remove(last),
        };
        fs::write(path, values.to_string()).unwrap();
    }
    scratch
}

/// A decoder's log-likelihood, or a classifier's logits.
fn result(model: &TextModel, text: &str) -> Result<Vec<f64>, Error> {
    Ok(match model {
        TextModel::Causal(model) => vec![model.score(&[text], &mut Silent)?[0].log_likelihood],
        TextModel::Classifier(model) => model.classify(&[text], &mut Silent)?[0].iter().map(|&x| x.into()).collect(),
        _ => unreachable!("the fixtures are of these two kinds"),
    })
}

/// Panics on another result than the case's.
fn agree(case: &Value) -> Result<(), Error> {
    let scratch = make(case);
    if let Some(name) = case["image"].as_str() {
        return agree_on_image(case, &scratch, name);
    }
    let (model, text) = (load(&scratch.model())?, case["text"].as_str().unwrap_or(SENTENCE));
    if case["chat"] == true {
        assert_eq!(model.tokenizer().encode_chat(&[Message::new("user", text)], false)?, ids(&case["ids"]));
        return Ok(());
    }
    if !case["ids"].is_null() {
        assert_eq!(model.tokenizer().encode(text)?, ids(&case["ids"]));
    }
    assert_close(result(&model, text)?, numbers(&case["values"]), 1e-4);
    if let (TextModel::Causal(model), Some(greedy)) = (&model, case.get("greedy")) {
        // Beside a shorter prompt with the same start, which must change nothing.
        let config = GenerateConfig::default().max_tokens(6_usize);
        let outputs = model.generate(&[text, &text[..40]], &config, &mut Hooks::new(), &mut Silent)?;
        assert_eq!(outputs[0].token_ids, ids(greedy));
    }
    Ok(())
}

#[cfg(feature = "images")]
fn agree_on_image(case: &Value, scratch: &Scratch, name: &str) -> Result<(), Error> {
    let model = trimtab_models::ResNet::load(&scratch.model(), &trimtab_core::device::cpu())?;
    let picture = model.read_image(trimtab_fixtures::image(name).as_ref())?;
    assert_close(crate::values(model.logits(model.features(picture.pixels))), numbers(&case["values"]), 1e-5);
    Ok(())
}

#[cfg(not(feature = "images"))]
fn agree_on_image(_: &Value, _: &Scratch, _: &str) -> Result<(), Error> {
    unreachable!("cases with images are left out")
}

/// Runs `check` on every case, and then fails with all those on which it panicked.
fn check_each(cases: impl Iterator<Item = Value>, check: fn(&Value)) {
    let cases: Vec<_> = cases.filter(|case| cfg!(feature = "images") || case["image"].is_null()).collect();
    let failed = cases.iter().filter(|case| std::panic::catch_unwind(|| check(case)).is_err());
    let failed: Vec<_> = failed.map(|case| format!("{:.260}", case.to_string())).collect();
    assert!(cases.len() > 50 && failed.is_empty(), "of {} cases, these failed:\n{}", cases.len(), failed.join("\n"));
}

#[test]
fn changed_tokenizers_configs_and_image_settings_agree_or_are_refused_by_their_key() {
    check_each(lines("variants.jsonl").into_iter().filter(|case| case["row"] != "key"), |case| {
        match case["refused"].as_str() {
            Some(key) => assert_mentions(&message(agree(case)), &[key]),
            None => agree(case).unwrap(),
        }
    });
}

#[test]
fn no_key_that_transformers_knows_changes_a_result_in_silence() {
    check_each(lines("variants.jsonl").into_iter().filter(|case| case["row"] == "key"), |case| {
        let key = case["changes"][0][1][0].as_str().unwrap();
        match agree(case) {
            Ok(()) | Err(Error::Core(trimtab_core::Error::MissingTensor { .. })) => {}
            Err(error) => assert_mentions(&error.to_string(), &[key]),
        }
    });
}

#[test]
fn templates_render_as_in_jinja() {
    check_each(lines("templates.jsonl").into_iter(), |case| {
        let scratch = Scratch::new("qwen3").json("tokenizer_config.json", json!({ "chat_template": case[1] }));
        let tokenizer = Tokenizer::from_checkpoint(&Checkpoint::open(scratch.model()).unwrap()).unwrap();
        let rendered = tokenizer.render_chat(&[Message::new("user", case[0].as_str().unwrap())], false);
        assert_eq!(rendered.unwrap(), case[2].as_str().unwrap());
    });
}

fn warnings(scratch: &Scratch) -> Vec<String> {
    trimtab_models::open(&scratch.model(), &mut Silent).unwrap().warnings().into()
}

#[test]
fn unknown_keys_and_unused_tensors_are_each_named_in_one_warning() {
    for name in all_names().chain(trimtab_fixtures::RESNETS) {
        assert_eq!(warnings(&Scratch::new(name)), [""; 0], "{name}");
        let found = warnings(&Scratch::new(name).config(json!({ "logit_cap": 30, "skip_odd_blocks": true })));
        assert_eq!(found.len(), 1);
        assert_mentions(&found[0], &["config.json", "`logit_cap`, `skip_odd_blocks`"]);
    }
    for name in ["gpt2", "bert", "roberta", "qwen2"] {
        assert_eq!(warnings(&Scratch::new(name).with_case(&format!("saved-{name}"))), [""; 0]);
    }
    let extra = ["model.layers.0.self_attn.sinks", "model.layers.1.self_attn.rotary_emb.inv_freq", "v_head.weight"];
    let scratch = Scratch::new("qwen3")
        .config(json!({ "rope_parameters": { "rope_theta": 500_000, "twist": 2 } }))
        .json("tokenizer_config.json", json!({ "reverse_words": true }))
        .tensors(|tensors| tensors.extend(extra.map(|name| (name.into(), Stored::new(&[1], &[1.0])))));
    let [keys, tensors, tokenizer] = warnings(&scratch).try_into().unwrap();
    assert_mentions(&keys, &["`rope_parameters.twist`"]);
    assert_mentions(&tensors, &["not used: `model.layers.0.self_attn.sinks`, `v_head.weight`"]);
    assert_mentions(&tokenizer, &["tokenizer_config.json", "`reverse_words`"]);
}

#[test]
fn a_reward_head_never_runs_as_a_language_model() {
    let scratch = Scratch::new("gpt2").config(json!({ "architectures": null }));
    let scratch =
        scratch.tensors(|tensors| drop(tensors.insert("score.weight".into(), Stored::new(&[1, 24], &[0.0; 24]))));
    assert_mentions(&message(load(&scratch.model())), &["score.weight", "classifier"]);
}

/// Scores the copy, and an edit of it that changes nothing.
fn assert_scores_before_and_after_writing(scratch: &Scratch, expected: f64) {
    let model = load(&scratch.model()).unwrap();
    Patch::new(model.checkpoint()).write(scratch.path("out")).unwrap();
    for model in [model, load(scratch.path("out").to_str().unwrap()).unwrap()] {
        assert_close(result(&model, SENTENCE).unwrap(), [expected], 5e-5);
    }
}

#[test]
fn the_weights_file_that_the_config_names_is_read_and_written() {
    let halve = |tensor: &mut Stored| {
        *tensor = Stored::new(&tensor.shape, &tensor.values().iter().map(|value| value / 2.0).collect::<Vec<_>>());
    };
    let halved = Scratch::new("qwen3").tensors(|tensors| tensors.values_mut().for_each(halve));
    let scratch = Scratch::new("qwen3").config(json!({ "transformers_weights": "tuned.safetensors" }));
    assert_mentions(&message(load(&scratch.model())), &["`transformers_weights`", "tuned.safetensors", "absent"]);
    fs::copy(halved.path("model/model.safetensors"), scratch.path("model/tuned.safetensors")).unwrap();
    // From `transformers` 5.27.1, which gives -229.34 with `model.safetensors`.
    assert_scores_before_and_after_writing(&scratch, -215.75);
    let outside = scratch.config(json!({ "transformers_weights": "../model/tuned.safetensors" }));
    assert_mentions(&message(load(&outside.model())), &["`transformers_weights`", "in this folder"]);
}

#[test]
fn infinity_and_nan_as_python_writes_them_load_and_survive_an_edit() {
    let scratch = Scratch::new("qwen3");
    let prepend = |file: &str, keys: &str| {
        let text = fs::read_to_string(scratch.path(file)).unwrap();
        scratch.write(file, text.replacen('{', &format!("{{{keys},"), 1));
    };
    prepend("model/config.json", r#""limits": [-Infinity, NaN]"#);
    prepend("model/tokenizer_config.json", r#""model_max_length": Infinity, "name_or_path": "/private""#);
    assert_scores_before_and_after_writing(&scratch, -229.34);
    let written = |file| fs::read_to_string(scratch.path(file)).unwrap().replace([' ', '\n'], "");
    assert_mentions(&written("out/config.json"), &[r#""limits":[-Infinity,NaN]"#]);
    assert!(written("out/tokenizer_config.json").starts_with(r#"{"model_max_length":Infinity,"tokenizer_class""#));

    scratch.write("model/config.json", written("out/config.json").replace("1e-6", "Infinity"));
    assert_mentions(&message(load(&scratch.model())), &["`rms_norm_eps`", "but is Infinity"]);
}
