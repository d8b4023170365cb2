//! Each command that takes a model gives on wgpu what it gives on the CPU.

use serde_json::{Value, json};
use trimtab_core::burn::tensor::{Tensor, TensorData};
use trimtab_fixtures::{DECODERS, RESNETS, Scratch, Stored, comments, expected, folder, image};

use crate::{EDIT, assert_refused, report, trimtab};

/// The largest magnitude among the numbers of a list.
fn scale(list: &[Value]) -> f64 {
    list.iter().flat_map(Value::as_f64).fold(0.0, |scale, number| scale.max(number.abs()))
}

/// A number may differ by `tolerance` times its own magnitude, or times `floor`, which is the scale of its list.
fn assert_alike(place: &str, found: &Value, wanted: &Value, tolerance: f64, floor: f64) {
    /// These are no results, or are measures of rounding itself.
    const SKIPPED: [&str; 4] = ["seconds", "model_sha256", "hook_kl", "min_slack"];
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => {
            for (key, wanted) in wanted.iter().filter(|(key, _)| !SKIPPED.contains(&key.as_str())) {
                assert_alike(&format!("{place}.{key}"), &found[key], wanted, tolerance, 0.0);
            }
        }
        (Value::Array(found), Value::Array(wanted)) => {
            assert_eq!(found.len(), wanted.len(), "{place}");
            for (index, item) in wanted.iter().enumerate() {
                assert_alike(place, &found[index], item, tolerance, scale(wanted));
            }
        }
        _ => match found.as_f64().zip(wanted.as_f64()) {
            Some((a, b)) => assert!((a - b).abs() <= tolerance * b.abs().max(floor), "{place}: {a}, not {b}"),
            None => assert_eq!(found, wanted, "{place}"),
        },
    }
}

fn assert_same_report(scratch: &Scratch, args: &str, paths: &[&str], tolerance: f64) {
    let [cpu, wgpu] =
        ["cpu", "wgpu"].map(|device| report(trimtab(scratch, args).args(paths).args(["--quiet", "--device", device])));
    assert_alike(args, &wgpu, &cpu, tolerance, 0.0);
}

#[test]
fn eigenshift_score_and_diff() {
    let scratch = Scratch::new("gpt2");
    scratch.write("texts.txt", "The river rises in the hills.\nShut up you\n");
    assert_same_report(&scratch, &format!("{EDIT} --force"), &[], 2e-3);
    assert_same_report(&scratch, &format!("{EDIT} --force --rule paper --alpha 0.5"), &[], 2e-3);
    assert_same_report(&scratch, "eigenshift inspect --model model --top 3", &[], 1e-3);
    // Texts that open alike tie on some neurons, and rounding can break those ties.
    assert_same_report(&scratch, "eigenshift experts --model model --data", &[&comments()], 0.05);
    assert_same_report(&scratch, "score --model out --texts texts.txt", &[], 1e-3);
    assert_same_report(&scratch, "diff --model out --against model --texts texts.txt", &[], 1e-3);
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

/// Mesa's software driver has buffers of 128 MiB, and a GPU holds this table. burn itself is asked which this is.
#[test]
fn a_tensor_past_the_adapters_limit_is_exit_2_and_one_within_it_runs() {
    let probe = TensorData::new(vec![0.0_f32; 1_500_000 * 24], [1_500_000 * 24]);
    let probe = Tensor::<1>::from_data(probe, &trimtab_core::device::wgpu().unwrap());
    let fits = probe.narrow(0, 0, 1).try_into_data().is_ok();

    let table = Stored::new(&[1_500_000, 24], &vec![0.0; 1_500_000 * 24]);
    let scratch = Scratch::new("gpt2").config(json!({ "vocab_size": 1_500_000 }));
    let scratch = scratch.tensors(|tensors| drop(tensors.insert("transformer.wte.weight".into(), table)));
    let generate = "generate --model model --prompt a --max-tokens 1";
    if fits {
        assert_same_report(&scratch, generate, &[], 0.0);
    } else {
        let parts = ["`transformer.wte.weight` (144 MB)", "--device"];
        assert_refused(trimtab(&scratch, generate).args(["--device", "wgpu"]), &parts);
    }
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
