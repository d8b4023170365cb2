//! Input at the limits of memory or of the stack gives an answer, or exit 2 with the cause.

use std::process::Command;

use serde_json::json;
use trimtab_fixtures::{Scratch, assert_mentions, folder};

use crate::{assert_refused, finish, trimtab, with_controller};

/// The command, with 1 GB of address space.
fn limited(scratch: &Scratch, args: &str) -> Command {
    let mut shell = crate::isolated(scratch, "sh");
    shell.args(["-c", &format!("ulimit -v 1024000; exec \"$0\" {args} --threads 2"), crate::BINARY]);
    shell
}

/// Writes one tensor of zeros as a sparse file, which takes no room on the disk.
fn write_zeros(scratch: &Scratch, file: &str, name: &str, shape: [u64; 2]) {
    let bytes = 4 * shape[0] * shape[1];
    let header = json!({ name: { "dtype": "F32", "shape": shape, "data_offsets": [0, bytes] } }).to_string();
    let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let file = std::fs::File::options().write(true).open(scratch.write(file, &start));
    file.unwrap().set_len(start.len() as u64 + bytes).unwrap();
}

#[test]
fn a_chat_template_cannot_fill_the_memory_or_the_stack() {
    let scratch = Scratch::new("llama");
    let chat = |template: &str| {
        scratch.write("model/chat_template.jinja", template);
        limited(&scratch, "generate --model model --chat --prompt a --max-tokens 1")
    };
    let chain = |start: &str, link: &str, bytes: usize| format!("{{{{ {start}{} }}}}", link.repeat(bytes / link.len()));
    let doubling = "{% set n = namespace(s='ab') %}{% for _ in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    assert_refused(&mut chat("{{ 'ab ' * 20000000 }}"), &["chat_template.jinja", "writes more than its limit"]);
    assert_refused(&mut chat(doubling), &["chat_template.jinja"]);
    assert_refused(&mut chat(&chain("1", "+1", 600_000)), &["chat_template.jinja", "64 KiB"]);
    for (start, link) in [("1", "+1"), ("1", "|e"), ("1", " or 1"), ("'a'", "[0]")] {
        finish(&mut chat(&chain(start, link, 65_000)), 0);
    }
    for link in [".a", "()"] {
        assert_refused(&mut chat(&chain("a", link, 65_000)), &["chat_template.jinja"]);
    }
}

#[test]
fn activations_that_cannot_fit_and_an_absurd_direction_are_refused() {
    let scratch = Scratch::new("gpt2").config(json!({ "n_inner": 20_000 })).tensors(|tensors| {
        for (name, tensor) in tensors.iter_mut() {
            let shape: &[usize] = match name.split_once(".mlp.").map(|(_, part)| part) {
                Some("c_fc.weight") => &[24, 20_000],
                Some("c_fc.bias") => &[20_000],
                Some("c_proj.weight") => &[20_000, 24],
                _ => continue,
            };
            *tensor = trimtab_fixtures::Stored::new(shape, &vec![0.0; shape.iter().product()]);
        }
    });
    let rows: String = (0..8000).map(|row| format!("text {row},{}\n", row / 2 % 2)).collect();
    scratch.write("texts.csv", format!("text,label\n{rows}"));
    let experts = "eigenshift experts --model model --data texts.csv";
    assert_refused(&mut limited(&scratch, experts), &["not enough memory", "texts.csv"]);

    let metadata = json!({ "format": "trimtab.direction/1" });
    let tensor = json!({ "dtype": "F32", "shape": [100_000_000], "data_offsets": [0, 400_000_000] });
    let header = json!({ "__metadata__": metadata, "direction": tensor }).to_string();
    let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let file = std::fs::File::options().write(true).open(scratch.write("wide", &start));
    file.unwrap().set_len(start.len() as u64 + 400_000_000).unwrap();
    assert_refused(
        &mut limited(&scratch, "refusal export --direction wide --gguf a.gguf"),
        &["wide", "over the limit"],
    );
}

#[test]
fn a_tensor_that_cannot_fit_is_compared_by_diff_and_refused_by_verify() {
    let scratch = Scratch::new("qwen3");
    write_zeros(&scratch, "model/model.safetensors", "model.embed_tokens.weight", [10_000_000, 16]);
    let compared = crate::quiet_report(&mut limited(&scratch, "diff --model model --against model --json --quiet"));
    assert_eq!(compared["unchanged"], 1);

    let scratch = with_controller();
    for units in [150_000_000, 20_000_000] {
        write_zeros(&scratch, "huge.safetensors", "0.weight", [units, 2]);
        let verify = "prograd verify --model huge.safetensors --activation relu --constraints controller.json";
        assert_refused(&mut limited(&scratch, verify), &["not enough memory", "huge.safetensors"]);
    }
}

#[test]
fn a_text_whose_activations_cannot_fit_is_refused_before_the_pass() {
    let scratch = Scratch::new("mistral").config(json!({ "max_position_embeddings": 1 << 22 }));
    scratch.write("long.txt", "a b ".repeat(1_000_000));
    for args in ["score --model model --texts long.txt", "generate --model model --prompts long.txt"] {
        assert_refused(&mut limited(&scratch, args), &["not enough memory", "needs at least"]);
    }
}

#[test]
fn a_huge_label_is_cut_in_summaries() {
    let labels = json!({ "0": "a", "1": "b", "2": "x".repeat(70_000) });
    let scratch = Scratch::new("bert").config(json!({ "id2label": labels }));
    scratch.write("a.txt", "the river");
    let sample =
        format!("hedge sample --reward model --method bon --n 1 --max-new-tokens 1 --model {}", folder("gpt2"));
    for args in ["score --model model --texts a.txt", &sample] {
        let [summary, _] = finish(&mut trimtab(&scratch, args), 0);
        assert_mentions(&summary, &["xxx..."]);
        assert!(summary.len() < 2000);
    }
}
