use std::fs;

use serde_json::json;
use trimtab_core::Error;
use trimtab_core::checkpoint::{Checkpoint, Dtype, Patch};
use trimtab_core::ndarray::ArrayD;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Silent, Step};
use trimtab_fixtures::{self as fixtures, Scratch, Stored, assert_mentions, listing, message, read_json, read_tensors};

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "model.safetensors.index.json";

fn patch(scratch: &Scratch) -> Patch {
    Patch::new(&Checkpoint::open(scratch.model()).unwrap())
}

fn replace(scratch: &Scratch, out: &str, force: bool) -> Result<(), Error> {
    let staged =
        patch(scratch).config("run", out).stage(&Destination::new(scratch.path(out)).force(force), &mut Silent)?;
    staged.commit(&crate::output::report(&[]))
}

#[test]
fn unknown_tensors_config_keys_and_side_files_survive_an_edit() {
    let odd = Stored { dtype: fixtures::Dtype::U8, shape: vec![3], bytes: vec![1, 2, 3] };
    let scratch = Scratch::new("gpt2").config(json!({ "unknown": { "rate": 1e-7 } })).tensors(|tensors| {
        tensors.extend([("a.odd".into(), odd), ("mask".into(), Stored::new(&[], &[f32::NEG_INFINITY]))]);
    });
    let carried = ["tokenizer.model", "chat_template.jinja", "LICENSE-MODEL", "additional_chat_templates/tools.jinja"];
    for name in carried.iter().chain(&["README.md", "pytorch_model.bin"]) {
        scratch.write(&format!("model/{name}"), name);
    }
    patch(&scratch).map("transformer.ln_f.bias", |mut bias| bias += 1.0).write(scratch.path("out")).unwrap();

    let [mut old, mut new] =
        ["model", "out"].map(|folder| read_tensors(scratch.path(folder).join("model.safetensors")));
    let [old_bias, new_bias] =
        [&mut old, &mut new].map(|tensors| tensors.remove("transformer.ln_f.bias").unwrap().values());
    assert_eq!(new_bias, old_bias.iter().map(|value| value + 1.0).collect::<Vec<_>>());
    assert_eq!(old, new);
    assert_eq!(read_json(scratch.path("out/config.json")), read_json(scratch.path("model/config.json")));
    for name in carried.iter().chain(&["vocab.json", "merges.txt", "tokenizer_config.json", "generation_config.json"]) {
        assert_eq!(
            fs::read(scratch.path("out").join(name)).unwrap(),
            fs::read(scratch.path("model").join(name)).unwrap()
        );
    }
    assert!(!scratch.path("out/pytorch_model.bin").exists() && !scratch.path("out/README.md").exists());
}

#[test]
fn a_written_index_lists_exactly_what_was_written_and_each_file_says_pt() {
    let scratch = Scratch::new("llama");
    scratch.write("model/stray.safetensors", fs::read(fixtures::folder("qwen3") + "/model.safetensors").unwrap());
    patch(&scratch).derive("lm_head.weight", "model.embed_tokens.weight", |_| {}).write(scratch.path("out")).unwrap();

    let (mut files, mut size) = (json!({}), 0);
    for shard in listing(scratch.path("out")).into_iter().filter(|name| name.ends_with(".safetensors")) {
        assert!(SHARDS.contains(&shard.as_str()));
        let bytes = fs::read(scratch.path("out").join(&shard)).unwrap();
        let (length, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
        assert_eq!((length % 8, header.metadata().as_ref().unwrap()["format"].as_str()), (0, "pt"));
        header.offset_keys().iter().for_each(|name| files[name] = json!(shard));
        size += header.data_len();
    }
    let index = read_json(scratch.path("out").join(INDEX));
    assert_eq!((&index["weight_map"], &index["metadata"]["total_size"]), (&files, &json!(size)));
    assert!(files["lm_head.weight"].is_string() && files["model.layers.0.self_attn.q_norm.weight"].is_null());
}

#[test]
fn metadata_is_added_where_the_source_has_none() {
    let scratch = Scratch::new("gpt2").tensors(|_| {});
    patch(&scratch).write(scratch.path("out")).unwrap();
    let bytes = fs::read(scratch.path("out/model.safetensors")).unwrap();
    assert_eq!(safetensors::SafeTensors::read_metadata(&bytes).unwrap().1.metadata().as_ref().unwrap()["format"], "pt");
}

#[test]
fn bf16_rounds_once_to_nearest_even_and_f32_keeps_the_edit() {
    let scratch = Scratch::new("llama");
    // bf16 steps by 1/128 above 1, so the second and third values are ties.
    let values = [1.003, 1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, 1.005];
    let edit = patch(&scratch).set("model.norm.weight", ArrayD::from_shape_vec(vec![16], values.repeat(4)).unwrap());
    let written = |dtype, out| {
        edit.clone().dtype(dtype).write(scratch.path(out)).unwrap();
        let tensors: Vec<_> = SHARDS.iter().flat_map(|shard| read_tensors(scratch.path(out).join(shard))).collect();
        let config = read_json(scratch.path(out).join("config.json"));
        assert!(
            tensors.iter().all(|(_, tensor)| (tensor.dtype == fixtures::Dtype::F32) == (config["dtype"] == "float32"))
        );
        tensors.iter().find(|(name, _)| name == "model.norm.weight").unwrap().1.values()[..4].to_vec()
    };
    assert_eq!(written(Dtype::Keep, "keep"), [1.0, 1.0, 1.0 + 2.0 / 128.0, 1.0 + 1.0 / 128.0]);
    assert_eq!(written(Dtype::F32, "f32"), values);
}

#[test]
fn an_edit_that_cannot_be_stored_leaves_nothing() {
    let scratch = Scratch::new("mistral");
    let edits = [
        (patch(&scratch).map("model.norm.weight", |mut weight| weight.fill(1e5)), "not finite in F16"),
        (patch(&scratch).map("model.norm.weight", |mut weight| weight.fill(f32::NAN)), "NaN"),
        (patch(&scratch).set("model.norm.weight", ArrayD::zeros(vec![3])), "[3]"),
        (patch(&scratch).map("model.norm.weights", |_| {}), "is missing"),
    ];
    for (edit, cause) in edits {
        assert_mentions(&message(edit.write(scratch.path("out"))), &["model.norm.weight", cause]);
        assert_eq!(listing(scratch.path("")), ["model"]);
    }
}

#[test]
fn nothing_looks_complete_before_the_commit_and_cancelling_leaves_nothing() {
    let scratch = Scratch::new("gpt2");
    let destination = Destination::new(scratch.path("out"));
    let staged = patch(&scratch).stage(&destination, &mut Silent).unwrap();
    let draft = staged.checkpoint().unwrap().folder().to_owned();
    assert!(!scratch.path("out").exists() && !draft.join("config.json").exists());
    drop(staged);

    let result =
        patch(&scratch).stage(&destination, &mut |step: Step| if step.done > 0 { Err(Cancelled) } else { Ok(()) });
    assert!(matches!(result, Err(Error::Cancelled(_))));
    assert_eq!(listing(scratch.path("")), ["model"]);
}

#[test]
fn only_our_own_folders_are_replaced_and_nothing_old_stays() {
    let scratch = Scratch::new("gpt2");
    replace(&scratch, "runs/out", false).unwrap();
    let stale = scratch.write("runs/out/model-00001-of-00002.safetensors", "old");
    assert!(matches!(replace(&scratch, "runs/out", false), Err(Error::OutputExists { .. })));
    assert!(stale.exists());
    replace(&scratch, "runs/out", true).unwrap();
    assert!(!stale.exists() && Checkpoint::open(scratch.path("runs/out")).is_ok());
    assert_eq!(listing(scratch.path("runs")), ["out"]);

    let thesis = scratch.write("papers/thesis.tex", "years of work");
    for out in ["papers", "papers/thesis.tex"] {
        assert!(matches!(replace(&scratch, out, true), Err(Error::OutputNotOurs { .. })));
    }
    assert!(thesis.exists());
}

#[test]
fn the_source_is_refused_as_output_under_any_name() {
    let scratch = Scratch::new("gpt2");
    scratch.write("model/trimtab-report.json", r#"{"format": "trimtab.test/1"}"#);
    let mut names = vec!["model", "model/", "model/../model", "model/inner", "."];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(scratch.path("model"), scratch.path("link")).unwrap();
        names.push("link");
    }
    for out in names {
        assert!(matches!(replace(&scratch, out, true), Err(Error::OutputIsSource { .. })), "{out}");
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let scratch = Scratch::new("gpt2");
    let whole = fs::read(scratch.path("model/model.safetensors")).unwrap();
    for length in [0, 5, 8, 100, whole.len() / 2, whole.len() - 1] {
        scratch.write("model/model.safetensors", &whole[..length]);
        assert_mentions(&message(Checkpoint::open(scratch.model())), &["model.safetensors", "truncated"]);
    }
}

#[test]
fn damaged_folders_name_the_file_and_the_cause() {
    let with_weights = |bytes: &[u8]| {
        let scratch = Scratch::new("gpt2");
        scratch.write("model/model.safetensors", bytes);
        scratch
    };
    let header = |text: &str| with_weights(&[&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat());
    let index = |map| Scratch::new("llama").json(INDEX, json!({ "weight_map": map }));
    let cases: [(Scratch, &[&str]); 9] = [
        (Scratch::new("gpt2").remove("model.safetensors"), &["model.safetensors", "absent"]),
        (Scratch::new("gpt2").remove("config.json"), &["config.json"]),
        (Scratch::new("llama").remove(SHARDS[1]), &[SHARDS[1]]),
        (index(json!({})), &[INDEX, "`weight_map` is missing or empty"]),
        (index(json!({ "a": "../elsewhere.safetensors" })), &[INDEX, "in this folder"]),
        (with_weights(b"version https://git-lfs.github.com/spec/v1"), &["Git LFS"]),
        (with_weights(&[0xff; 64]), &["not a safetensors file"]),
        (
            header(r#"{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}"#),
            &["invalid safetensors header"],
        ),
        (header(r#"{"a":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}"#), &["truncated"]),
    ];
    for (scratch, parts) in cases {
        assert_mentions(&message(Checkpoint::open(scratch.model())), parts);
    }
}
