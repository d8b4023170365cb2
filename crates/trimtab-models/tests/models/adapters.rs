//! Adapters as models, against `peft`, and edited checkpoints as adapters.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::ndarray::{Array1, Array2, ArrayViewMutD, Ix2};
use trimtab_core::output::Destination;
use trimtab_core::progress::Silent;
use trimtab_core::weight::LowRank;
use trimtab_fixtures::{
    DECODERS, MIXTURES, Scratch, Stored, assert_close, assert_mentions, assert_opens_whole, expected, listing, message,
    numbers, read_json, read_tensors,
};
use trimtab_models::*;

use crate::{fingerprint, load};

fn path(scratch: &Scratch, name: &str) -> String {
    scratch.path(name).display().to_string()
}

fn opened(scratch: &Scratch, name: &str) -> Result<Checkpoint, Error> {
    open(&path(scratch, name), &mut Silent)
}

#[test]
fn each_form_of_adapter_gives_what_peft_does_resident_streamed_and_merged() {
    let stored = expected("adapters");
    for case in stored["cases"].as_array().unwrap() {
        println!("{case}");
        let scratch = Scratch::new(case["base"].as_str().unwrap()).with_adapter(case["adapter"].as_str().unwrap());
        let adapted = opened(&scratch, "adapter").unwrap();
        assert_eq!(adapted.warnings(), [""; 0]);
        Patch::new(&adapted).write(scratch.path("merged")).unwrap();
        let runs =
            [("adapter", Placement::Resident), ("adapter", Placement::Streamed), ("merged", Placement::Resident)];
        let results = runs.map(|(name, placement)| {
            let options = LoadOptions::default().placement(placement);
            let model = TextModel::from_checkpoint(&opened(&scratch, name).unwrap(), options, &mut Silent).unwrap();
            let item =
                json!(score(&model, &[stored["text"].as_str().unwrap()], &mut Silent).unwrap())["items"][0].take();
            item.get("logits").map_or_else(|| Vec::from_iter(item["log_likelihood"].as_f64()), numbers)
        });
        assert_close(results[0].clone(), numbers(&case["values"]), 2e-5);
        assert_eq!([&results[1], &results[2]], [&results[0]; 2]);
        assert!(!scratch.path("merged/adapter_config.json").exists());
        assert_eq!(read_json(scratch.path("merged/config.json"))["dtype"], "float32");
    }
}

fn with_keys(scratch: Scratch, changes: &Value) -> Scratch {
    scratch.json("../adapter/adapter_config.json", changes.clone())
}

#[test]
fn an_adapter_that_is_not_plain_lora_or_does_not_fit_is_refused_by_name() {
    let adapter = || Scratch::new("mistral").with_adapter("patterns");
    let keys = json!({
        "peft_type": "IA3", "use_dora": true, "target_parameters": ["a"], "layer_replication": [[0, 1]], "lora_bias": true,
        "trainable_token_indices": [1], "alora_invocation_tokens": [1], "init_lora_weights": "pissa", "task_type": "TOKEN_CLS",
        "alpha_pattern": { "(": 1 }, "lora_alpha": "8", "base_model_name_or_path": "/absent",
    });
    for (key, value) in keys.as_object().unwrap() {
        assert_mentions(
            &message(opened(&with_keys(adapter(), &json!({ key: value })), "adapter")),
            &["adapter_config.json", key],
        );
    }
    let scratch = adapter();
    let looped = json!({ "base_model_name_or_path": path(&scratch, "adapter") });
    assert_mentions(&message(opened(&with_keys(scratch, &looped), "adapter")), &["is an adapter too"]);

    let name = |end: &str| format!("base_model.model.model.layers.0.self_attn.{end}");
    let ones = |shape: &[usize]| Some(Stored::new(shape, &vec![1.0; shape.iter().product()]));
    for (tensor, value, cause) in [
        ("x_proj.lora_A.weight", ones(&[2, 16]), "fits no module"),
        ("sinks", ones(&[2]), "fits no module"),
        ("q_proj.lora_magnitude_vector", ones(&[16]), "no part of plain LoRA"),
        ("q_proj.lora_embedding_A", ones(&[2, 16]), "another kind of module"),
        ("q_proj.lora_A.weight", ones(&[2, 17]), "do not fit"),
        ("q_proj.lora_A.weight", ones(&[3, 16]), "do not fit"),
        ("q_proj.lora_A.weight", Some(Stored::new(&[2, 16], &[f32::NAN; 32])), "finite"),
        ("q_proj.base_layer.weight", ones(&[3, 16]), "shape"),
        ("q_proj.lora_A.weight", None, "missing"),
        ("q_proj.lora_B.weight", None, "missing"),
    ] {
        let scratch = adapter().tensors_of("adapter/adapter_model.safetensors", |tensors| {
            tensors.remove(&name(tensor));
            tensors.extend(value.map(|value| (name(tensor), value)));
        });
        assert_mentions(&message(opened(&scratch, "adapter")), &["adapter_model.safetensors", tensor, cause]);
    }
}

#[test]
fn an_adapters_own_tokenizer_and_terms_go_into_an_edit_which_spares_both_folders() {
    let scratch = Scratch::new("mistral").with_adapter("patterns");
    scratch.write("adapter/tokenizer.json", std::fs::read(scratch.path("model/tokenizer.json")).unwrap());
    scratch.write("adapter/tokenizer_config.json", json!({ "chat_template": "own" }).to_string());
    scratch.write("adapter/README.md", "# Private\n\n> This was edited with trimtab.\n");
    ["adapter", "model"].into_iter().for_each(|folder| drop(scratch.write(&format!("{folder}/LICENSE"), folder)));
    let adapted = opened(&scratch, "adapter").unwrap();
    let provenance = adapted.provenance(&[], &());
    assert_eq!(
        [provenance.model.unwrap(), provenance.base.unwrap().model],
        [path(&scratch, "adapter"), scratch.model()]
    );

    Patch::new(&adapted).write(scratch.path("out")).unwrap();
    for folder in ["adapter", "out"] {
        assert_eq!(load(&path(&scratch, folder)).unwrap().tokenizer().render_chat(&[], false).unwrap(), "own");
    }
    let read = |name: &str| std::fs::read_to_string(scratch.path("out").join(name)).unwrap();
    assert_eq!([read("README.md"), read("LICENSE")], ["> This was edited with trimtab.\n", "adapter\n\nmodel"]);
    assert!(
        scratch.path("out/generation_config.json").exists() && !read("trimtab-report.json").contains(&scratch.model())
    );
    for inside in ["model/out", "adapter/out"] {
        assert_mentions(&message(Patch::new(&adapted).write(scratch.path(inside))), &["source"]);
    }
}

fn export(scratch: &Scratch, config: &LoraConfig) -> Result<LoraReport, Error> {
    let destination = Destination::new(scratch.path("adapter")).force(true);
    export_lora(&opened(scratch, "edited")?, &opened(scratch, "model")?, config, &destination, &mut Silent)
}

fn wave(rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(row, column)| ((row * row + 3) as f32 * (column + 1) as f32).sin())
}

#[test]
fn an_exported_edit_has_its_own_rank_and_gives_the_edited_model_in_every_family() {
    for name in DECODERS {
        println!("{name}");
        let scratch = Scratch::new(name);
        let source = CausalLm::load(&scratch.model(), LoadOptions::default()).unwrap();
        let width = source.body().width();
        let mut edited = source.with_head_change(LowRank::of_rows(&[3, 40, 41, 500], wave(4, 3), wave(3, width)));
        if !MIXTURES.contains(&name) {
            edited = edited.without_direction((Array1::ones(width) / (width as f64).sqrt()).view()).unwrap();
        }
        edited.with_notice("Ablated.").patch().unwrap().write(scratch.path("edited")).unwrap();
        let report = export(&scratch, &LoraConfig::default()).unwrap();
        assert_eq!((report.status, report.rank, report.exact), (LoraStatus::Written, 3, true));
        assert_eq!(report.tensors.len(), if MIXTURES.contains(&name) { 1 } else { 6 + usize::from(name == "gpt2") });
        assert_eq!(report.bytes, scratch.path("adapter/adapter_model.safetensors").metadata().unwrap().len());
        assert_eq!(report.header.warnings.concat().contains("merge_and_unload"), source.is_tied());
        assert_close(fingerprint(&path(&scratch, "adapter")), fingerprint(&path(&scratch, "edited")), 1e-4);
        assert_mentions(&std::fs::read_to_string(scratch.path("adapter/README.md")).unwrap(), &["Ablated."]);
        assert_opens_whole::<LoraReport>(
            &std::fs::read_to_string(scratch.path("adapter/trimtab-report.json")).unwrap(),
        );
    }
}

fn edit(scratch: &Scratch, tensor: &str, dtype: Dtype, change: impl Fn(ArrayViewMutD<f32>) + Send + Sync + 'static) {
    let _ = std::fs::remove_dir_all(scratch.path("edited"));
    Patch::new(&opened(scratch, "model").unwrap())
        .map(tensor, change)
        .dtype(dtype)
        .write(scratch.path("edited"))
        .unwrap();
}

#[test]
fn rounding_to_bf16_does_not_raise_the_rank_and_the_tensors_have_pefts_names() {
    let scratch = Scratch::new("llama");
    edit(&scratch, "model.embed_tokens.weight", Dtype::Keep, |mut values| {
        values += &(0.1 * wave(512, 2).dot(&wave(2, 16)))
    });
    let report = export(&scratch, &LoraConfig::default()).unwrap();
    assert!(report.rank == 2 && report.exact && (1e-4..0.02).contains(&report.error), "{report:?}");
    let tensors = read_tensors(scratch.path("adapter/adapter_model.safetensors"));
    let shapes: BTreeMap<_, _> =
        tensors.iter().map(|(name, tensor)| (&name["base_model.model.".len()..], &tensor.shape)).collect();
    let expected = json!({
        "lm_head.lora_A.weight": [2, 16], "lm_head.lora_B.weight": [512, 2],
        "model.embed_tokens.lora_embedding_A": [2, 512], "model.embed_tokens.lora_embedding_B": [16, 2],
    });
    assert_eq!(json!(shapes), expected);
    let config = read_json(scratch.path("adapter/adapter_config.json"));
    assert_eq!(json!([config["r"], config["lora_alpha"], config["bias"]]), json!([2, 2, "none"]));
}

#[test]
fn a_change_of_high_rank_is_written_only_at_a_given_rank_with_the_error_of_its_singular_values() {
    const SIDE: usize = 600;
    let scratch = Scratch::new("qwen3").config(json!({ "hidden_size": SIDE, "vocab_size": SIDE }));
    let scratch = scratch.tensors(|tensors| {
        for tensor in tensors.values_mut() {
            let resized = |side: &usize| match side {
                16 | 512 => SIDE,
                side => *side,
            };
            let shape: Vec<_> = tensor.shape.iter().map(resized).collect();
            *tensor = Stored::new(&shape, &vec![0.0; shape.iter().product()]);
        }
    });
    // The singular values are 30, 20, 10 and then all 1.
    edit(&scratch, "lm_head.weight", Dtype::F32, |values| {
        let mut values = values.into_dimensionality::<Ix2>().unwrap();
        values.diag_mut().indexed_iter_mut().for_each(|(place, value)| *value = (30.0 - 10.0 * place as f32).max(1.0));
    });
    let report = export(&scratch, &LoraConfig::default()).unwrap();
    assert_eq!(
        (report.status, report.bytes, listing(scratch.path(""))),
        (LoraStatus::NotLowRank, 0, vec!["edited".into(), "model".into()])
    );
    assert_close([report.error], [(88.0_f64 / 1997.0).sqrt()], 1e-6);
    let report = export(&scratch, &LoraConfig::default().rank(2)).unwrap();
    assert_eq!((report.status, report.rank, report.exact), (LoraStatus::Written, 2, false));
    assert_close([report.error], [(697.0_f64 / 1997.0).sqrt()], 1e-6);
}

#[test]
fn what_no_adapter_can_hold_is_refused_with_the_tensor_or_key() {
    for (name, tensor, cause) in [
        ("qwen3", "model.norm.weight", "a norm"),
        ("gpt2", "transformer.h.0.ln_1.bias", "a norm"),
        ("mixtral", "model.layers.1.block_sparse_moe.experts.2.w2.weight", "routed expert"),
        ("granitemoe", "model.layers.0.block_sparse_moe.output_linear.weight", "routed expert"),
        ("qwen3_moe", "model.layers.0.mlp.gate.weight", "router"),
    ] {
        let scratch = Scratch::new(name);
        edit(&scratch, tensor, Dtype::Keep, |mut values| values *= 2.0);
        assert_mentions(
            &message(export(&scratch, &LoraConfig::default())),
            &[tensor, cause, "whole edited checkpoint"],
        );
    }
    let scratch = Scratch::new("llama");
    edit(&scratch, "model.norm.weight", Dtype::F32, |_| ());
    assert_mentions(&message(export(&scratch, &LoraConfig::default())), &["nothing to export"]);
    let scratch = scratch.config(json!({ "rms_norm_eps": 0.1 }));
    assert_mentions(&message(export(&scratch, &LoraConfig::default())), &["rms_norm_eps"]);
    let scratch = scratch.config(json!({ "model_type": "granite", "architectures": null }));
    assert_mentions(&message(export(&scratch, &LoraConfig::default())), &["`model_type` is llama"]);
    assert_mentions(&message(export(&scratch, &LoraConfig::default().rank(0))), &["`rank`"]);
    assert!(!scratch.path("adapter").exists());
}
