//! Each command that takes a model gives on wgpu what it gives on the CPU.

use serde_json::json;
use trimtab_core::{Float, device};
use trimtab_fixtures::{DECODERS, RESNETS, Scratch, Stored, example, expected, folder, image, listing};

use crate::alike::{assert_alike, untied_rows};
use crate::{EDIT, assert_refused, finish, quiet_report, report, trimtab};

fn assert_same_report(scratch: &Scratch, args: &str, paths: &[&str], tolerance: f64) {
    let run =
        |device| quiet_report(trimtab(scratch, args).args(paths).args(["--precision", "f32", "--device", device]));
    let (cpu, mut wgpu) = (run("cpu"), run("wgpu"));
    wgpu["warnings"]
        .as_array_mut()
        .into_iter()
        .for_each(|all| all.retain(|warning| !warning.to_string().contains("software driver")));
    assert_alike(args, &wgpu, &cpu, tolerance);
}

#[test]
fn the_adapters_are_listed_and_a_software_driver_is_named_as_one() {
    let scratch = Scratch::new("gpt2");
    let adapter = device::adapter(&device::wgpu().unwrap()).unwrap();
    let listed = report(&mut trimtab(&scratch, "devices"))["adapters"].take();
    assert_eq!([&listed[0]["device"], &listed[0]["name"]], [&json!("wgpu:0"), &json!(adapter.name)]);
    assert!(adapter.is_software || !adapter.name.contains("llvmpipe"));
    let generate = "generate --model model --prompt a --max-tokens 1 --device";
    let [_, warnings] = finish(trimtab(&scratch, generate).arg("wgpu:0"), 0);
    assert_eq!(warnings.contains("is a software driver"), adapter.is_software);
    assert_eq!(listing(scratch.path("")).iter().filter(|name| *name == "target").count(), 0);
    let past_the_last = format!("wgpu:{}", listed.as_array().unwrap().len());
    assert_refused(trimtab(&scratch, generate).arg(past_the_last), &["there is no adapter"]);
}

#[test]
fn each_type_that_the_adapter_has_is_near_f32_and_any_other_is_refused() {
    let scratch = Scratch::new("llama");
    scratch.write("texts.txt", "The river rises in the hills.\nShut up you\n");
    let score = "score --model model --texts texts.txt";
    let exact = quiet_report(&mut trimtab(&scratch, score));
    for (float, tolerance) in [(Float::F16, 2e-3), (Float::Bf16, 2e-2)] {
        let mut command = trimtab(&scratch, &format!("{score} --device wgpu --precision {float}"));
        if device::adapter(&device::wgpu().unwrap()).unwrap().types.contains(&float) {
            let found = quiet_report(&mut command);
            assert_eq!(found["provenance"]["precision"], json!(float));
            assert_alike(score, &found["items"], &exact["items"], tolerance);
        } else {
            assert_refused(&mut command, &["--precision", &float.to_string()]);
        }
    }
}

#[test]
fn sampling_and_tasks() {
    let scratch = Scratch::new("llama");
    assert_same_report(
        &scratch,
        "generate --model model --prompt Hi --max-tokens 6 --temperature 0.8 --top-p 0.9",
        &[],
        0.0,
    );
    assert_same_report(&scratch, "eval --model model --tasks", &[&example("everyday.jsonl")], 1e-3);
}

#[test]
fn eigenshift_score_and_diff() {
    let scratch = Scratch::new("gpt2");
    scratch.write("texts.txt", "The river rises in the hills.\nShut up you\n");
    assert_same_report(&scratch, &format!("{EDIT} --force"), &[], 2e-3);
    assert_same_report(&scratch, &format!("{EDIT} --force --rule paper --alpha 0.5"), &[], 2e-3);
    assert_same_report(&scratch, "eigenshift inspect --model model --top 3", &[], 1e-3);
    assert_same_report(&scratch, "score --model out --texts texts.txt", &[], 1e-3);
    assert_same_report(&scratch, "diff --model out --against model --texts texts.txt", &[], 1e-3);
}

/// Not on the GPT-2 fixture, some of whose neurons are all but 0 on every text, so that rounding ranks them.
#[test]
fn eigenshift_experts() {
    let scratch = Scratch::new("llama");
    scratch.write("rows.jsonl", untied_rows());
    assert_same_report(&scratch, "eigenshift experts --model model --data rows.jsonl", &[], 1e-3);
}

#[test]
fn features_and_pricing() {
    let scratch = Scratch::new("llama");
    scratch.write("texts.txt", "The river rises in the hills.\nShut up you\n");
    assert_same_report(&scratch, "features compare --model model --texts texts.txt", &[], 1e-3);
    assert_same_report(&scratch, "pricing value --model model --data texts.txt --validation texts.txt", &[], 1e-3);
}

#[test]
fn hedge_sample() {
    let args = "hedge sample --model model --method bon --n 3 --max-new-tokens 4 --reward";
    assert_same_report(&Scratch::new("llama"), args, &[&folder("distilbert")], 1e-3);
}

#[test]
fn prograd_maps() {
    for name in RESNETS {
        let scratch = Scratch::new(name);
        let line = json!({ "image": image("square.png"), "class": 1, "like": image("wide.png") });
        scratch.write("lines.jsonl", line.to_string());
        let args = "prograd gradcam --model model --data lines.jsonl --out out --force --epsilon 0.1 --max-change inf";
        assert_same_report(&scratch, args, &[], 1e-3);
    }
    for name in &DECODERS[..2] {
        let scratch = Scratch::new(name);
        scratch.write("lines.jsonl", json!({ "text": "<&!", "answer": "a", "target": [0, 1, 0.5] }).to_string());
        let args = "prograd ig --model model --data lines.jsonl --out out --force --steps 9 --max-drift inf";
        assert_same_report(&scratch, args, &[], 1e-3);
    }
}

#[test]
fn refusal() {
    let scratch = crate::refusal::scratch("llama");
    let (files, lenient) = (crate::refusal::FILES, crate::refusal::LENIENT);
    assert_same_report(
        &scratch,
        &format!("refusal find {files} {lenient} --controls 1 --out found --force"),
        &[],
        1e-3,
    );
    let ablate = format!("refusal ablate {files} --direction found --dtype f32 --max-kl 100 --out out --force");
    assert_same_report(&scratch, &ablate, &[], 1e-3);
    assert_same_report(
        &scratch,
        "generate --model model --prompt Hi --max-tokens 4 --direction found --add 2",
        &[],
        0.0,
    );
}

#[test]
fn unlearning() {
    for name in ["gpt2", "qwen3"] {
        let scratch = Scratch::new(name);
        scratch.write("forget.txt", expected("unlearn")[name]["forget"][1].as_str().unwrap());
        let easy = "--lr 0.003 --max-recall 1 --min-forget-ratio 1.01 --max-perplexity-increase 1e9 --relearn-steps 1";
        let args = format!("unlearn run --model model --forget forget.txt --out out --force {easy}");
        assert_same_report(&scratch, &args, &[], 1e-2);
        assert_same_report(&scratch, "unlearn audit --model out --forget forget.txt --relearn-steps 1", &[], 1e-2);
    }
}

#[test]
fn edits_behind_post_norms_and_across_experts() {
    for name in ["gemma2", "granitemoe"] {
        let scratch = crate::refusal::scratch(name);
        let (files, lenient) = (crate::refusal::FILES, crate::refusal::LENIENT);
        quiet_report(&mut trimtab(&scratch, &format!("refusal find {files} {lenient} --controls 0 --out found")));
        let ablate = format!("refusal ablate {files} --direction found --dtype f32 --max-kl 100 --out out --force");
        assert_same_report(&scratch, &ablate, &[], 1e-3);
        assert_same_report(&scratch, &format!("{EDIT} --force --samples 0 --dtype f32"), &[], 2e-3);
        scratch.write("forget.txt", expected("unlearn")["gpt2"]["forget"][1].as_str().unwrap());
        let easy = "--max-recall 1 --min-forget-ratio 1.001 --max-perplexity-increase 1e9 --relearn-steps 0";
        assert_same_report(
            &scratch,
            &format!("unlearn run --model model --forget forget.txt --out out --force {easy}"),
            &[],
            1e-2,
        );
    }
}

/// Its embeddings take 144 MB, and Mesa's software driver has buffers of 128 MiB.
fn with_a_large_table() -> Scratch {
    const ROWS: usize = 1_500_000;
    Scratch::new("gpt2").config(json!({ "vocab_size": ROWS })).tensors(|tensors| {
        let own = tensors["transformer.wte.weight"].values();
        let mut values = vec![0.0; ROWS * 24];
        values[..own.len()].copy_from_slice(&own);
        values[ROWS * 24 - own.len()..].iter_mut().zip(&own).for_each(|(last, first)| *last = -0.5 * first);
        tensors.insert("transformer.wte.weight".into(), Stored::new(&[ROWS, 24], &values));
    })
}

#[test]
fn a_matrix_past_the_largest_buffer_is_split_and_one_past_the_memory_is_streamed() {
    let scratch = with_a_large_table();
    scratch.write("texts.txt", "The river rises.\n");
    let score = "score --model model --texts texts.txt";
    assert_same_report(&scratch, score, &[], 1e-3);
    assert_same_report(&scratch, &format!("{score} --max-memory 120MB"), &[], 1e-3);
    let too_little = format!("{EDIT} --device wgpu --max-memory 10MB");
    assert_refused(&mut trimtab(&scratch, &too_little), &["not enough memory", "--max-memory"]);
    assert!(!scratch.path("out").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_missing_adapter_is_exit_2() {
    let scratch = Scratch::new("gpt2");
    let mut command = trimtab(&scratch, &format!("{EDIT} --device wgpu"));
    for drivers in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "__EGL_VENDOR_LIBRARY_FILENAMES"] {
        command.env(drivers, scratch.path("absent.json"));
    }
    assert_refused(&mut command, &["device `wgpu` is not available", "--device cpu"]);
}
