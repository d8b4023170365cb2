use serde_json::{Value, json};
use trimtab_core::device;
use trimtab_fixtures::{Dtype, Scratch, Stored, assert_mentions, folder, message, read_json};
use trimtab_models::{CausalLm, Classifier, Message};

use crate::{all_names, decoder, fingerprint, load};

fn with_config(name: &str, changes: Value) -> Vec<f32> {
    fingerprint(&Scratch::new(name).config(changes).model())
}

fn refusal(scratch: &Scratch) -> String {
    message(load(&scratch.model()))
}

#[test]
fn the_rope_base_is_read_from_either_key() {
    let stored = fingerprint(&folder("qwen3"));
    assert_eq!(with_config("qwen3", json!({ "rope_parameters": null, "rope_theta": 500_000 })), stored);
    assert_eq!(
        with_config("qwen3", json!({ "rope_parameters": { "rope_type": "default" }, "rope_theta": 500_000.0 })),
        stored
    );
    assert_ne!(with_config("qwen3", json!({ "rope_parameters": null })), stored);
}

#[test]
fn rope_scaling_is_read_in_every_spelling() {
    let stored = fingerprint(&folder("llama"));
    for (section, key) in [("rope_scaling", "rope_type"), ("rope_scaling", "type"), ("rope_parameters", "type")] {
        let mut changes = json!({ "rope_parameters": null, "rope_theta": 500_000 });
        changes[section] = json!({ key: "llama3", "factor": 8, "low_freq_factor": 0.1, "high_freq_factor": 4, "original_max_position_embeddings": 32 });
        assert_eq!(with_config("llama", changes), stored);
    }
    assert_ne!(with_config("llama", json!({ "rope_parameters": { "rope_theta": 500_000 } })), stored);
}

#[test]
fn a_window_counts_only_where_it_is_switched_on() {
    assert_ne!(with_config("mistral", json!({ "sliding_window": 40 })), fingerprint(&folder("mistral")));
    assert_eq!(with_config("qwen2", json!({ "layer_types": null })), fingerprint(&folder("qwen2")));
    let off = json!({ "sliding_window": 8, "max_window_layers": 0, "use_sliding_window": false, "layer_types": null });
    assert_eq!(with_config("qwen3", off), fingerprint(&folder("qwen3")));
}

#[test]
fn old_tensor_names_give_the_same_model() {
    for (name, renames) in
        [("gpt2", [("transformer.", ""); 2]), ("bert", [("Norm.weight", "Norm.gamma"), ("Norm.bias", "Norm.beta")])]
    {
        let rename = |old: &str| renames.iter().fold(old.to_string(), |name, (from, to)| name.replace(from, to));
        let scratch = Scratch::new(name)
            .tensors(|all| *all = all.iter().map(|(old, tensor)| (rename(old), tensor.clone())).collect());
        assert_eq!(fingerprint(&scratch.model()), fingerprint(&folder(name)));
    }
}

#[test]
fn only_a_tied_head_may_be_missing() {
    assert_mentions(
        &refusal(&Scratch::new("gpt2").config(json!({ "tie_word_embeddings": false }))),
        &["`lm_head.weight` is missing"],
    );
    for name in ["gpt2", "qwen2", "roberta"] {
        for tensor in trimtab_fixtures::read_tensors(folder(name) + "/model.safetensors").keys() {
            let scratch = Scratch::new(name).tensors(|tensors| drop(tensors.remove(tensor)));
            assert_mentions(&refusal(&scratch), &["model.safetensors", &format!("`{tensor}` is missing")]);
        }
    }
}

#[test]
fn bad_tensors_are_named() {
    let name = "transformer.h.1.mlp.c_fc.weight";
    let changed =
        |edit: fn(&mut Stored)| refusal(&Scratch::new("gpt2").tensors(|tensors| edit(tensors.get_mut(name).unwrap())));
    assert_mentions(&changed(|tensor| tensor.shape.reverse()), &["model.safetensors", name, "[96, 24]", "[24, 96]"]);
    assert_mentions(&changed(|tensor| tensor.dtype = Dtype::I32), &[name, "I32"]);
    for bad in [f32::NAN, f32::NEG_INFINITY] {
        assert_mentions(
            &refusal(&Scratch::new("gpt2").values(name, |values| values[77] = bad)),
            &[name, "non-finite", "77"],
        );
    }
}

#[test]
fn impossible_and_unsupported_configs_name_the_key() {
    let cases = [
        ("gpt2", json!({ "n_head": 0 }), "`n_head`"),
        ("gpt2", json!({ "n_head": 5 }), "`n_head` must be a divisor of `n_embd`"),
        ("gpt2", json!({ "n_layer": 1_000_000_000 }), "`n_layer`"),
        ("gpt2", json!({ "vocab_size": 1_u64 << 50 }), "`vocab_size`"),
        ("gpt2", json!({ "n_embd": null }), "`n_embd` must be a whole number from 1 to 1048576, but is missing"),
        ("gpt2", json!({ "activation_function": "mish" }), "mish"),
        (
            "gpt2",
            json!({ "model_type": "t5", "architectures": ["T5Model"] }),
            "`T5Model (t5)` is not supported; trimtab runs GPT2LMHeadModel",
        ),
        ("gpt2", json!({ "architectures": ["GPT2ForTokenClassification"] }), "GPT2ForTokenClassification"),
        ("llama", json!({ "num_key_value_heads": 3 }), "`num_key_value_heads`"),
        ("llama", json!({ "head_dim": 7 }), "`head_dim`"),
        ("llama", json!({ "rope_scaling": { "type": "longrope" } }), "longrope"),
        ("llama", json!({ "rope_scaling": { "type": "linear" } }), "`rope_scaling.factor`"),
        ("llama", json!({ "partial_rotary_factor": 0.5 }), "`partial_rotary_factor`"),
        ("llama", json!({ "quantization_config": { "bits": 4 } }), "`quantization_config`"),
        ("bert", json!({ "position_embedding_type": "relative_key" }), "relative_key"),
        ("roberta", json!({ "pad_token_id": 96 }), "`max_position_embeddings`"),
    ];
    for (name, changes, cause) in cases {
        assert_mentions(&refusal(&Scratch::new(name).config(changes)), &["config.json", cause]);
    }
}

#[test]
fn no_value_of_any_config_key_panics() {
    for name in all_names() {
        let (scratch, config) = (Scratch::new(name), read_json(folder(name) + "/config.json"));
        for key in config.as_object().unwrap().keys() {
            for value in
                [json!(0), json!(-1), json!(1), json!(u64::MAX), json!(1e300), json!("x"), json!([]), Value::Null]
            {
                let mut config = config.clone();
                config[key] = value;
                scratch.write("model/config.json", config.to_string());
                match load(&scratch.model()) {
                    Ok(model) => drop(
                        model.body().forward(&trimtab_models::Batch::new(&[[7]]).unwrap(), Default::default()).unwrap(),
                    ),
                    Err(error) => assert_mentions(&error.to_string(), &[&scratch.model()]),
                }
            }
        }
    }
}

#[test]
fn a_missing_or_broken_tokenizer_is_named() {
    assert_mentions(&refusal(&Scratch::new("gpt2").remove("merges.txt")), &["no tokenizer", "tokenizer.json"]);
    for (name, file, contents) in
        [("qwen3", "tokenizer.json", "{\"version\": "), ("bert", "vocab.txt", "a\nb\n"), ("gpt2", "merges.txt", "é")]
    {
        let scratch = Scratch::new(name);
        scratch.write(&format!("model/{file}"), contents);
        assert_mentions(&refusal(&scratch), &[file]);
    }
}

#[test]
fn padding_and_truncation_stored_in_a_tokenizer_are_ignored() {
    let truncation = json!({ "direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0 });
    let padding = json!({ "strategy": { "Fixed": 50 }, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>" });
    let scratch = Scratch::new("qwen3").json("tokenizer.json", json!({ "truncation": truncation, "padding": padding }));
    let text = "The river rises in the hills.";
    assert_eq!(
        load(&scratch.model()).unwrap().tokenizer().encode(text).unwrap(),
        decoder("qwen3").tokenizer().encode(text).unwrap()
    );
}

#[test]
fn a_cut_text_keeps_its_special_tokens() {
    let model = load(&folder("bert")).unwrap();
    let whole = model.tokenizer().encode("The river rises in the hills.").unwrap();
    assert_eq!(
        model.tokenizer().encode_parts("The river rises in the hills.", 4).unwrap()[0],
        [&whole[..3], &[3]].concat()
    );
}

#[test]
fn chat_faults_say_what_to_do() {
    let render = |scratch: Scratch, role| {
        message(load(&scratch.model()).unwrap().tokenizer().render_chat(&[Message::new(role, "hi")], false))
    };
    assert_mentions(&render(Scratch::new("gpt2"), "user"), &["no chat template", "plain prompts"]);
    assert_mentions(&render(Scratch::new("llama"), "tool"), &["chat_template.jinja", "unknown role"]);
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert_mentions(
        &render(Scratch::new("qwen3").json("tokenizer_config.json", json!({ "chat_template": endless })), "user"),
        &["fuel"],
    );
}

#[test]
fn the_wrong_kind_of_model_is_refused() {
    assert_mentions(
        &message(CausalLm::load(&folder("bert"), &device::cpu())),
        &["is a classifier", "needs a causal language model"],
    );
    assert_mentions(&message(Classifier::load(&folder("gpt2"), &device::cpu())), &["needs a classifier"]);
}
