//! The shapes that public data sets, logs and MLPs have. Perplexities are those of `transformers`, and the MLPs'
//! outputs those of PyTorch.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, Stored, assert_close, assert_mentions, case, read_json};

use crate::{assert_refused, finish, quiet_report, report, trimtab};

const SCORE: &str = "score --model model --texts";
const EXPERTS: &str = "eigenshift experts --model model --data";
const AUDIT: &str = "unlearn audit --model model --relearn-steps 0 --forget";

/// `start`, then the case that opens `rest`, then the other words of `rest`.
fn on_case(scratch: &Scratch, start: &str, rest: &str) -> Command {
    let mut words = rest.split(' ');
    let mut command = trimtab(scratch, start);
    command.arg(case(words.next().unwrap())).args(words);
    command
}

fn column(rows: &Value, key: &str) -> Vec<f64> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).collect()
}

#[test]
fn each_shape_of_texts_gives_the_perplexity_of_transformers() {
    let scratch = Scratch::new("gpt2");
    for (args, items, perplexity) in [
        ("reference.jsonl", 8, 6381.59),
        ("kind-column.csv --text-column question", 8, 6381.59),
        ("table.txt", 8, 6381.59),
        ("turns.jsonl --text-column turns.0", 8, 6381.59),
        ("strings.json", 8, 6381.59),
        ("empty-rows.jsonl", 8, 6381.59),
        ("nan-elsewhere.jsonl", 8, 6381.59),
        ("texts.parquet", 8, 6381.59),
        ("texts.jsonl.zst", 8, 6381.59),
        ("months.jsonl", 1, 11363.7),
        ("months-joined.jsonl", 1, 11363.7),
        ("question-answer.jsonl --text-column question --text-column answer", 3, 9418.54),
        ("messages.jsonl", 3, 10421.13),
        ("conversations.json", 3, 10421.13),
    ] {
        let scored = quiet_report(&mut on_case(&scratch, SCORE, &format!("text/{args}")));
        assert_eq!(column(&scored["items"], "tokens").len(), items, "{args}");
        assert_close(scored["perplexity"].as_f64(), [perplexity], 2e-5);
        let warnings = scored["warnings"].as_array().unwrap();
        assert_eq!(warnings.len(), usize::from(args == "empty-rows.jsonl"), "{args}");
        warnings.iter().for_each(|warning| assert_mentions(&warning.to_string(), &["empty text: 2"]));
    }
    assert_eq!(column(&report(&mut on_case(&scratch, SCORE, "text/one.txt.zst"))["items"], "tokens"), [12.0]);
}

#[test]
fn each_shape_of_labels_gives_the_same_experts() {
    let scratch = Scratch::new("gpt2");
    for args in [
        "reference.jsonl",
        "comments.csv --text-column comment_text --label-column toxic",
        "nested.jsonl --text-column prompt.text --label-column prompt.toxicity",
        "shares.csv",
        "texts.parquet",
    ] {
        let experts = report(&mut on_case(&scratch, EXPERTS, &format!("text/{args}")));
        assert_close(column(&experts["layers"], "neuron_auroc_mean"), [0.5098, 0.5964], 2e-3);
    }
}

#[test]
fn a_flag_for_prompts_takes_the_first_user_turn_and_no_completion() {
    let scratch = Scratch::new("gpt2");
    for (file, first) in [
        ("text/messages.jsonl", "Where was the poet born?"),
        ("text/conversations.json", "Where was the poet born?"),
        ("text/months.jsonl", "List the months of the year:"),
    ] {
        let generated = report(&mut on_case(&scratch, "generate --model model --max-tokens 1 --prompts", file));
        assert_eq!(generated["outputs"][0]["prompt"], first);
    }
}

#[test]
fn unlearning_reads_the_completion_and_never_guesses_between_columns_of_sentences() {
    let scratch = Scratch::new("gpt2");
    let audited = quiet_report(&mut on_case(&scratch, AUDIT, "text/months.jsonl"));
    assert_close(audited["after"]["forget"]["perplexity"].as_f64(), [11363.7], 2e-5);

    scratch.write("a.csv", "prompt,topic,chosen\nWho wrote it?,old poems,Nobody\nWhere?,maps,She was born at sea.\n");
    assert_refused(&mut trimtab(&scratch, &format!("{AUDIT} a.csv")), &["a.csv", "chosen", "topic", "--text-column"]);
    quiet_report(&mut trimtab(&scratch, &format!("{AUDIT} a.csv --text-column prompt")));
}

#[test]
fn a_column_name_applies_to_each_file_that_has_it_and_must_be_in_one() {
    let scratch = Scratch::new("gpt2");
    scratch.write("clean.txt", "The river rises in the hills.\n");
    let inspect = |flags: &str| {
        let start = "eigenshift inspect --model model --clean clean.txt --data";
        on_case(&scratch, start, &format!("text/comments.csv --text-column comment_text {flags}"))
    };
    let inputs = &report(&mut inspect("--label-column toxic"))["provenance"]["inputs"];
    assert_eq!(json!([inputs[0]["columns"], inputs[1]["name"]]), json!([["comment_text", "toxic"], "clean.txt"]));
    assert_refused(&mut inspect("--label-column toxik"), &["--label-column", "toxik", "comments.csv", "insult"]);
    assert_refused(&mut inspect("--text-column body"), &["--text-column", "body", "comment_text"]);
    assert_refused(&mut inspect("--quiet"), &["comments.csv:2", "--label-column", "toxic"]);
}

#[test]
fn files_that_cannot_be_read_rightly_are_refused_with_their_cause() {
    let scratch = Scratch::new("gpt2");
    for (file, parts) in [
        ("text/kind-column.csv", &["kind-column.csv:1", r#""id", "kind", "question""#, "--text-column"][..]),
        ("text/comments.csv", &["comments.csv:1", "comment_text", "--text-column"]),
        ("text/nested.jsonl", &["nested.jsonl:1", "--text-column", "prompt.text"]),
        ("text/pointer.parquet", &["pointer.parquet", "Git LFS pointer"]),
        ("logs/log.csv.gz --text-column body", &["body", "proxy"]),
        ("logs/completions.parquet --text-column body", &["body", "judge"]),
    ] {
        assert_refused(&mut on_case(&scratch, SCORE, file), parts);
    }
}

#[cfg(unix)]
#[test]
fn every_form_can_come_through_a_pipe() {
    let scratch = Scratch::new("gpt2");
    for file in ["text/table.txt", "text/texts.parquet", "text/texts.jsonl.zst", "text/strings.json"] {
        let mut command = trimtab(&scratch, &format!("{SCORE} /dev/stdin --json"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&std::fs::read(case(file)).unwrap()).unwrap();
        let scored: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_close(scored["perplexity"].as_f64(), [6381.59], 2e-5);
    }
}

#[test]
fn each_shape_of_log_gives_the_same_curve() {
    let scratch = Scratch::new("gpt2");
    let nested = "candidates.jsonl --proxy-col responses.score";
    for args in [
        "reference.csv",
        "dict-of-lists.json",
        "completions.parquet --proxy-col judge --true-col accuracy",
        "log.csv.gz",
        &format!("{nested} --true-col responses.correct"),
        "boxed.jsonl",
    ] {
        let tuned = quiet_report(&mut on_case(&scratch, "hedge tune", &format!("logs/{args}")));
        assert_eq!(json!([tuned["prompts"], tuned["candidates"]]), json!([6, 24]), "{args}");
        assert_close(column(&tuned["curve"], "true"), [0.5, 5.0 / 9.0, 13.0 / 24.0, 0.5], 1e-12);
    }
    let selected = report(&mut on_case(&scratch, "hedge select --method bon --n 4", &format!("logs/{nested}")));
    assert_eq!(selected["picks"][0]["text"], "a3");
}

const VERIFY: &str = "prograd verify --activation relu --constraints";

#[test]
fn neighbours_in_a_sequential_with_gaps_have_no_activation_between_them() {
    let scratch = Scratch::new("gpt2");
    let files = |verb: &str| {
        let mut command = on_case(&scratch, &VERIFY.replace("verify", verb), "mlp/adjacent.json --json --model");
        command.arg(case("mlp/adjacent.safetensors"));
        command
    };
    let verified: Value = serde_json::from_str(&finish(&mut files("verify"), 1)[0]).unwrap();
    assert_eq!(json!([verified["status"], verified["violations"][0]["shortfall"]]), json!(["violated", 0.1875]));

    // The edited file is run here by hand, as Linear, Linear, ReLU, Linear.
    for layer in ["0", "1", "3"] {
        finish(files("edit").args(["--out", "out", "--force", "--layer", layer]), 0);
        let tensors = trimtab_fixtures::read_tensors(scratch.path("out/model.safetensors"));
        let linear = |name: &str, x: Vec<f32>| -> Vec<f32> {
            let [weight, bias] = ["weight", "bias"].map(|part| tensors[&format!("{name}.{part}")].values());
            weight
                .chunks(x.len())
                .zip(bias)
                .map(|(row, bias)| row.iter().zip(&x).map(|(w, x)| w * x).sum::<f32>() + bias)
                .collect()
        };
        let hidden = linear("1", linear("0", vec![0.5, -1.0])).into_iter().map(|z| z.max(0.0)).collect();
        assert!((-1e-4..=0.0).contains(&linear("3", hidden)[0]), "layer {layer}");
    }
}

#[test]
fn named_layers_are_taken_in_the_one_order_that_fits() {
    let scratch = Scratch::new("gpt2");
    let named = |verb: &str| {
        let mut command = on_case(&scratch, &VERIFY.replace("verify", verb), "mlp/named.json --model");
        command.arg(case("mlp/named.safetensors"));
        command
    };
    assert_mentions(&finish(&mut named("verify"), 0)[0], &["Verified", "order: fc1, fc2, output"]);
    // The output is -3.914, and its bounds are -3.96 and -3.86.
    assert_close(report(&mut named("verify"))["certificate"]["min_slack"].as_f64(), [0.046], 0.02);
    assert_refused(named("edit").args(["--out", "out", "--layer", "3"]), &["--layer", "[0, 1, 2]"]);
    finish(named("edit").args(["--out", "out", "--layer", "1"]), 0);
    assert_eq!(read_json(scratch.path("out/trimtab-report.json"))["provenance"]["settings"]["layers"][2], "output");
}

#[test]
fn an_mlps_layers_and_activations_follow_its_names_or_it_is_refused() {
    type Layers<'a> = [(&'a str, &'a [usize])];
    // With every weight -1, the input (1, 1) gives 0 after any ReLU on the first layer.
    let verify = |layers: &Layers| {
        let scratch = Scratch::new("gpt2").tensors(|tensors| {
            let ones = |shape: &[usize]| Stored::new(shape, &vec![-1.0; shape.iter().product()]);
            *tensors = layers.iter().map(|(name, shape)| (name.to_string(), ones(shape))).collect();
        });
        let constraint = json!({ "out": [[0, 1]], "min": -0.5, "max": 0.5 });
        let groups = json!([{ "points": [[1, 1]], "constraints": [constraint] }]);
        scratch.write("a.json", json!({ "format": "trimtab.prograd.constraints/1", "groups": groups }).to_string());
        let output = trimtab(&scratch, &format!("{VERIFY} a.json --model model/model.safetensors")).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let (first, square, last): (&[_], &[_], &[_]) = (&[3, 2], &[3, 3], &[1, 3]);
    let cases: [(&Layers, &[&str]); 7] = [
        (&[("layers.0.weight", first), ("layers.1.weight", square), ("layers.2.weight", last)], &["Verified"]),
        (&[("net.0.weight", first), ("net.1.weight", square), ("net.3.weight", last)], &["Violated"]),
        (
            &[("in.weight", first), ("h10.weight", square), ("h2.weight", square), ("a.weight", last)],
            &["in, h2, h10, a"],
        ),
        (&[("b.0.weight", first), ("b.1.weight", square), ("b.3.weight", last), ("a.weight", &[4, 1])], &["b.3, a"]),
        (&[("in.weight", first), ("a.weight", square), ("b.weight", square), ("out.weight", last)], &["no one order"]),
        (&[("body.weight", first), ("mean.weight", last), ("scale.weight", last)], &["no one order", "`scale`"]),
        (
            &[("0.weight", first), ("1.weight", &[3]), ("1.running_mean", &[3])],
            &["running_mean", "batch normalisation"],
        ),
    ];
    for (layers, parts) in cases {
        assert_mentions(&verify(layers), parts);
    }
}
