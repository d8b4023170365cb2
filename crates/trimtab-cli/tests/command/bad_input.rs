use serde_json::json;
use trimtab_fixtures::{Scratch, listing};

use crate::{EDIT, assert_refused, trimtab};

#[test]
fn a_damaged_model_is_exit_2_in_every_command_and_nothing_is_written() {
    let gpt2 = || Scratch::new("gpt2");
    let truncated = gpt2();
    truncated
        .write("model/model.safetensors", &std::fs::read(truncated.path("model/model.safetensors")).unwrap()[..5000]);
    let cases: [(Scratch, &[&str]); 8] = [
        (truncated, &["model.safetensors", "truncated"]),
        (gpt2().remove("model.safetensors"), &["model.safetensors", "absent"]),
        (gpt2().remove("vocab.json"), &["no tokenizer"]),
        (
            gpt2().tensors(|tensors| drop(tensors.remove("transformer.wpe.weight"))),
            &["transformer.wpe.weight", "missing"],
        ),
        (
            gpt2().config(json!({ "vocab_size": 16_000_000 })),
            &["transformer.wte.weight", "[512, 24]", "[16000000, 24]"],
        ),
        (gpt2().values("transformer.ln_f.bias", |bias| bias[0] = f32::NAN), &["transformer.ln_f.bias", "non-finite"]),
        (gpt2().config(json!({ "model_type": "mamba" })), &["config.json", "mamba", "LlamaForCausalLM"]),
        (gpt2().config(json!({ "n_head": 0 })), &["config.json", "n_head"]),
    ];
    for (scratch, parts) in cases {
        scratch.write("a.txt", "the river");
        for args in [
            EDIT,
            "generate --model model --prompt the",
            "score --model model --texts a.txt",
            "diff --model model --against model --texts a.txt",
        ] {
            assert_refused(&mut trimtab(&scratch, args), parts);
        }
        assert_eq!(listing(scratch.path("")), ["a.txt", "model"]);
    }
}

#[test]
fn bad_flags_and_data_are_exit_2_and_nothing_is_written_or_lost() {
    let scratch = Scratch::new("gpt2");
    scratch.write("taken/notes.txt", "keep");
    scratch.write("data/third.jsonl", "{\"text\": \"a\"}\n{\"text\": \"b\"}\n{\"label\": 1}\n");
    scratch.write("data/toxic.csv", "text,label\nShut up,1\n");
    scratch.write("data/label.csv", "text,label\nShut up,1\nHello,2\n");
    scratch.write("data/long.txt", format!("short\n\n{}\n", "x y ".repeat(100)));
    let edit = |flags: &str| format!("{EDIT} {flags}");
    let cases: [(String, &[&str]); 23] = [
        ("eigenshift edit --model model --out taken".into(), &["taken", "already exists", "--force"]),
        ("eigenshift edit --model model --out taken --force".into(), &["taken", "not written by trimtab"]),
        ("eigenshift edit --model model --out ./model --force".into(), &["is the source"]),
        ("eigenshift edit --model model --out taken/notes.txt/out".into(), &["cannot write", "notes.txt"]),
        ("eigenshift edit --model ./absent --out out".into(), &["./absent", "no such folder"]),
        (edit("--max-perplexity-increase -1"), &["--max-perplexity-increase", "above 0"]),
        (edit("--top-k 3"), &["--rule must be paper", "--top-k"]),
        (edit("--rule paper --top-k 25"), &["--top-k", "24"]),
        (edit("--rule paper --alpha NaN"), &["--alpha"]),
        (edit("--data data/toxic.csv"), &["toxic.csv", "label 0"]),
        (edit("--data data/label.csv"), &["label.csv:3", "0 or 1"]),
        (edit("--clean data/third.jsonl"), &["third.jsonl:3", "`text`"]),
        (edit("--lexicon data/absent.txt"), &["cannot read", "absent.txt"]),
        (edit("--plot absent/a.svg"), &["cannot write", "a.svg"]),
        (edit("--plot data/toxic.csv"), &[".svg"]),
        ("eigenshift experts --model model --data data/toxic.csv".into(), &["toxic.csv", "two even and two odd"]),
        ("score --model model --texts data/long.txt".into(), &["long.txt:3", "context of 160"]),
        ("generate --model model --prompts data/long.txt".into(), &["long.txt:3", "context of 160"]),
        ("generate --model model --prompt a --max-tokens 99999999999".into(), &["--prompt", "room for 159"]),
        ("generate --model model --prompt=".into(), &["--prompt has no tokens"]),
        ("generate --model model --prompt a --top-p 0".into(), &["--top-p"]),
        ("generate --model model --prompt a --chat".into(), &["no chat template", "--chat"]),
        ("generate --model model --prompt a --threads 0".into(), &["--threads"]),
    ];
    for (args, parts) in cases {
        assert_refused(&mut trimtab(&scratch, &args), parts);
    }
    assert_eq!(listing(scratch.path("")), ["data", "model", "taken"]);
    assert_eq!(listing(scratch.path("taken")), ["notes.txt"]);
}

#[test]
fn tokenizer_files_that_make_the_tokenizers_crate_panic_are_plain_errors() {
    let scratch = Scratch::new("qwen3");
    let whole = std::fs::read_to_string(scratch.path("model/tokenizer.json")).unwrap();
    let damaged = [
        whole[..whole.find("\"decoder\"").unwrap() + 20].to_string(),
        whole.replace(r#"{"SpecialToken":{"id":"<s>""#, r#"{"SpecialToken":{"id":"<absent>""#),
        whole.replace(r#""continuing_subword_prefix":null"#, r#""continuing_subword_prefix":"a long prefix""#),
    ];
    for text in damaged {
        scratch.write("model/tokenizer.json", text);
        let [_, stderr] = crate::finish(&mut trimtab(&scratch, "generate --model model --prompt a"), 2);
        assert!(stderr.starts_with("error: model/tokenizer.json") && stderr.lines().count() == 1, "{stderr}");
    }
}

#[test]
fn a_classifier_cannot_be_edited() {
    assert_refused(&mut trimtab(&Scratch::new("bert"), EDIT), &["is a classifier", "causal language model"]);
}

#[test]
fn an_absent_device_is_exit_2() {
    // With the feature on, the variables hide the Vulkan and OpenGL drivers. Other systems' GPUs cannot be hidden.
    if cfg!(target_os = "linux") || !cfg!(feature = "wgpu") {
        let scratch = Scratch::new("gpt2");
        let mut command = trimtab(&scratch, "generate --model model --prompt a --device wgpu");
        for variable in ["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"] {
            command.env(variable, "absent.json");
        }
        assert_refused(&mut command, &["`wgpu` is not available"]);
    }
}

#[cfg(unix)]
#[test]
fn a_full_disk_or_a_kill_while_writing_leaves_the_old_output_and_nothing_that_looks_complete() {
    // Past the file-size limit the process is killed, or its write fails if it ignores the signal.
    let scratch = Scratch::new("gpt2");
    let limited = |setup: &str| {
        let mut shell = crate::isolated(&scratch, "sh");
        shell.args(["-c", &format!("{setup} ulimit -c 0; ulimit -f 40; exec \"$0\" {EDIT} --force"), crate::BINARY]);
        shell
    };
    assert_refused(&mut limited("trap '' XFSZ;"), &["cannot write", "out/model.safetensors"]);
    assert_eq!(listing(scratch.path("")), ["model"]);

    let old = scratch.write("out/trimtab-report.json", r#"{"format": "trimtab.eigenshift/1"}"#);
    assert_eq!(limited("").output().unwrap().status.code(), None);
    let left = listing(scratch.path(""));
    assert!(
        old.exists()
            && left[0].starts_with(".trimtab-partial-")
            && !scratch.path(&left[0]).join("config.json").exists()
    );

    crate::finish(&mut trimtab(&scratch, &format!("{EDIT} --force")), 0);
    assert_eq!(listing(scratch.path("")), ["model", "out"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_that_cannot_fit_in_memory_is_refused_before_loading() {
    // A sparse file, which takes no room on the disk.
    let with_neurons = |neurons: u64, width: u64| {
        let scratch = Scratch::new("gpt2").config(json!({ "n_inner": neurons, "n_embd": width, "n_head": 1 }));
        let (mut header, mut end) = (json!({}), 0);
        for (name, tensor) in trimtab_fixtures::read_tensors(scratch.path("model/model.safetensors")) {
            let side = |&side: &usize| match side {
                24 => width,
                72 => 3 * width,
                _ if name.contains(".mlp.") => neurons,
                _ => side as u64,
            };
            let shape: Vec<_> = tensor.shape.iter().map(side).collect();
            let start = end;
            end += 2 * shape.iter().product::<u64>();
            header[name] = json!({ "dtype": "BF16", "shape": shape, "data_offsets": [start, end] });
        }
        let header = header.to_string();
        let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        let file = std::fs::File::options().write(true).open(scratch.write("model/model.safetensors", &start));
        file.unwrap().set_len(start.len() as u64 + end).unwrap();
        scratch
    };
    let (scratch, generate) = (with_neurons(1_000_000, 300_000), "generate --model model --prompt a");
    let parts = ["not enough memory", "`model`", "even a block at a time", "1920.", "is available"];
    assert_refused(&mut trimtab(&scratch, generate), &parts);
    assert_refused(&mut trimtab(&scratch, EDIT), &["not enough memory"]);

    let script = format!("ulimit -v 1500000; exec \"$0\" {generate} --threads 1");
    let scratch = with_neurons(100_000, 5000);
    assert_refused(crate::isolated(&scratch, "sh").args(["-c", &script, crate::BINARY]), &["not enough memory", "2.2"]);

    let scratch = Scratch::new("gpt2");
    assert_refused(
        &mut trimtab(&scratch, &format!("{generate} --max-memory 5MB")),
        &["--max-memory is 5 MB", "needs at least"],
    );
    for size in ["350", "lots", "0MB"] {
        assert_refused(&mut trimtab(&scratch, &format!("{generate} --max-memory {size}")), &["such as 350MB"]);
    }
}
