//! Grad-CAM and Integrated Gradients on tiny checkpoints. Expected maps are Captum's, through the fixtures.

use serde_json::{Value, json};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::output::Destination;
use trimtab_core::report::InputFile;
use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{
    DECODERS, MIXTURES, RESNETS, Scratch, assert_close, assert_mentions, expected, folder, head_name, ids, image,
    listing, message, numbers, read_json, read_tensors,
};
use trimtab_models::{CausalLm, ResNet};
use trimtab_prograd::*;

use crate::maps::unit;

fn run_gradcam(scratch: &Scratch, model: &str, line: Value, config: &MapConfig) -> Result<Report, Error> {
    let data = Images::read(scratch.write("data.jsonl", format!("\n{line}\n")))?;
    let source = ResNet::open(scratch.path(model).to_str().unwrap(), &mut Silent)?;
    gradcam(&source, &device::cpu(), &data, config, &Destination::new(scratch.path("out")).force(true), &mut Silent)
}

#[test]
fn gradcam_starts_from_captums_map_and_writes_a_model_with_the_wanted_one() {
    let (target, config) =
        (json!([[0, 1, 2], [3, 4, 5], [6, 7, 8]]), MapConfig::default().predict(true).max_change(100.0));
    for (name, model) in RESNETS.into_iter().zip(["model", "model/model.safetensors"]) {
        let scratch = Scratch::new(name);
        let line = json!({ "image": image("square.png"), "class": 3, "target": target });
        let report = run_gradcam(&scratch, "model", line.clone(), &config).unwrap();
        assert_eq!((report.status, report.items[0].line, report.header.warnings.len()), (Status::Edited, 2, 0));
        assert_close(report.items[0].map_before.clone(), unit(numbers(&expected(name)["gradcam"])), 1e-4);
        assert_close([report.items[0].logit_before], expected(name)["logits"][3].as_f64(), 1e-4);
        let written = scratch.path("out/model.safetensors");
        assert_eq!(
            report.certificate.unwrap().model_sha256.unwrap(),
            InputFile::new(&written, &std::fs::read(&written).unwrap()).sha256
        );
        let (old, new) = (read_tensors(scratch.path("model/model.safetensors")), read_tensors(&written));
        assert!(
            old.keys().eq(new.keys())
                && old.iter().all(|(name, tensor)| name.starts_with("fc.") || new[name] == *tensor)
        );

        std::fs::rename(scratch.path("out"), scratch.path("edited")).unwrap();
        let again = run_gradcam(&scratch, "edited", line, &config).unwrap();
        assert_eq!(again.objective, Some(0.0));
        assert_close(again.items[0].map_before.clone(), unit(0..9), 0.01);

        // Weights without a config are taken at torchvision's 224 x 224.
        let line = json!({ "image": image("square.jpg"), "class": 0, "like": image("square.jpg"), "id": 7 });
        let same = run_gradcam(&scratch, model, line, &config.clone().predict(false)).unwrap();
        assert_eq!(
            (same.objective, listing(scratch.path("out")).len()),
            (Some(0.0), if model == "model" { 3 } else { 2 })
        );
        assert_mentions(&same.header.warnings.concat(), &["\"id\" is ignored"]);
    }
}

#[test]
fn an_image_keeps_its_top_class_unless_that_is_freed() {
    let mut flips = 0;
    for (name, class) in RESNETS.into_iter().flat_map(|name| (0..5).map(move |class| (name, class))) {
        let scratch = Scratch::new(name);
        let logits = numbers(&expected(name)["logits"]);
        let top = (0..5).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        let line = json!({ "image": image("square.png"), "class": class, "target": [[0, 1, 2], [3, 4, 5], [6, 7, 8]] });
        let run = |config: MapConfig| run_gradcam(&scratch, "model", line.clone(), &config.max_change(100.0)).unwrap();
        flips += usize::from(run(MapConfig::gradcam().free_predictions(true)).items[0].top_after != top);

        let kept = run(MapConfig::gradcam());
        assert_eq!((kept.status, kept.items[0].top_before, kept.items[0].top_after), (Status::Edited, top, top));
        let model = trimtab_models::ResNet::load(scratch.path("out").to_str().unwrap(), &device::cpu()).unwrap();
        let logits = model.logits(model.features(model.read_image(image("square.png").as_ref()).unwrap().pixels));
        assert_eq!(Some(logits.argmax(1).into_scalar::<i64>() as usize), top);
    }
    assert!(flips > 0);
}

#[test]
fn bad_image_data_is_refused_at_its_line() {
    let (scratch, square) = (Scratch::new(RESNETS[0]), image("square.png"));
    scratch.write("text.png", "no image");
    for (line, cause) in [
        (json!({ "image": square, "class": 5, "like": square }), "`class` 5 is out of range"),
        (json!({ "image": square, "class": "dog", "like": square }), "class"),
        (json!({ "image": square, "like": square }), "class"),
        (json!({ "image": square, "class": 0 }), "either"),
        (json!({ "image": square, "class": 0, "like": square, "target": [[0, 1]] }), "either"),
        (json!({ "image": square, "class": 0, "target": [[0, 1]] }), "3 rows of 3"),
        (json!({ "image": square, "class": 0, "target": [[1, 1]] }), "constant"),
        (json!({ "image": square, "class": 0, "target": [] }), "constant"),
        (json!({ "image": "absent.png", "class": 0, "like": square }), "absent.png"),
        (json!({ "image": square, "class": 0, "like": "text.png" }), "text.png"),
    ] {
        assert_mentions(
            &message(run_gradcam(&scratch, "model", line, &MapConfig::default())),
            &["data.jsonl:2", cause],
        );
    }
    assert_eq!(listing(scratch.path("")), ["data.jsonl", "model", "text.png"]);
}

/// A copy of a decoder whose tokenizer reads `wN` as token `N`.
fn numbered(name: &str) -> Scratch {
    let (scratch, words) =
        (Scratch::new(name), (0..512).map(|id| (format!("w{id}"), json!(id))).collect::<serde_json::Map<_, _>>());
    let model = json!({ "type": "WordLevel", "vocab": words, "unk_token": "w9" });
    scratch.write(
        "model/tokenizer.json",
        json!({ "pre_tokenizer": { "type": "WhitespaceSplit" }, "model": model }).to_string(),
    );
    scratch.remove("tokenizer_config.json")
}

fn run_ig(
    scratch: &Scratch,
    model: &str,
    line: &Value,
    teacher: Option<String>,
    config: &MapConfig,
) -> Result<Report, Error> {
    let data = Sentences::read(scratch.write("data.jsonl", line.to_string()))?;
    let data = teacher.into_iter().fold(data, |data, teacher| data.teacher(Checkpoint::open(teacher).unwrap()));
    ig(
        &Checkpoint::open(scratch.path(model))?,
        &device::cpu(),
        &data,
        config,
        &Destination::new(scratch.path("out")).force(true),
        &mut Silent,
    )
}

fn smooth_decoders() -> impl Iterator<Item = &'static str> + Clone {
    DECODERS.into_iter().filter(|name| !MIXTURES.contains(name) && *name != "gemma2")
}

#[test]
fn ig_refuses_mixtures_and_soft_caps() {
    let line = json!({ "text": "w40 w50 w60", "answer": "w300", "target": [0, 1, 0.3] });
    let capped = [numbered("gemma2"), numbered("gemma3_text").config(json!({ "final_logit_softcapping": 30 }))];
    for (scratch, cause) in
        MIXTURES.map(|name| (numbered(name), "mixture")).into_iter().chain(capped.map(|own| (own, "soft caps")))
    {
        assert_mentions(&message(run_ig(&scratch, "model", &line, None, &MapConfig::ig())), &[cause]);
    }
}

#[test]
fn ig_starts_from_captums_map_on_every_decoder_and_takes_a_teachers() {
    let case = expected("ig");
    let words =
        |range: std::ops::Range<usize>| ids(&case["ids"])[range].iter().map(|id| format!("w{id} ")).collect::<String>();
    let line = json!({ "prefix": words(0..2), "text": words(2..7), "suffix": words(7..11), "answer": format!("w{}", case["answer"]) });
    let mut config = MapConfig::ig().steps(case["steps"].as_u64().unwrap() as usize);
    (config.max_drift, config.max_change) = (None, None);
    let map = |name: &str| unit(numbers(&case["maps"][name])[2..7].to_vec());
    for (name, teacher) in smooth_decoders().zip(smooth_decoders().cycle().skip(1)) {
        let (scratch, school) = (numbered(name), numbered(teacher));
        let report = run_ig(&scratch, "model", &line, Some(school.model()), &config).unwrap();
        assert_eq!((report.status, report.certificate.unwrap().steps), (Status::Edited, Some(7)), "{name}");
        assert_close(report.items[0].map_before.clone(), map(name), 2e-4);
        assert_close(report.items[0].map_wanted.clone(), map(teacher), 2e-4);
        assert_close(report.items[0].map_after.clone().unwrap(), map(teacher), 0.05);

        let [source, written] = ["model", "out"].map(|name| Checkpoint::open(scratch.path(name)).unwrap());
        let changed = trimtab_models::diff(&written, &source, &mut Silent).unwrap().changed;
        assert_eq!(changed.iter().map(|tensor| &tensor.name).collect::<Vec<_>>(), [head_name(name)]);
        let config = read_json(scratch.path("out/config.json"));
        assert_eq!(json!([config["dtype"], config["tie_word_embeddings"]]), json!(["float32", false]));
    }
}

#[test]
fn the_answers_logit_drifts_no_further_than_allowed_except_where_it_is_to_be_predicted() {
    let (scratch, tokens) = (numbered("gpt2"), [40, 50, 60]);
    let line = json!({ "text": "w40 w50 w60", "answer": "w300", "target": [0, 1, 0.3] });
    let logits = |name: &str| {
        let model = CausalLm::load(scratch.path(name).to_str().unwrap(), &device::cpu()).unwrap();
        let hidden =
            model.body().forward(&trimtab_models::Batch::new(&[tokens]).unwrap(), trimtab_models::Pass::new()).unwrap();
        trimtab_core::host::Matrix::new(&model.logits(hidden)).view().to_owned()
    };
    for predict in [false, true] {
        assert_eq!(
            run_ig(&scratch, "model", &line, None, &MapConfig::ig().max_drift(0.3).predict(predict)).unwrap().status,
            Status::Edited
        );
        let (after, drift) = (logits("out"), (logits("out") - logits("model")).abs());
        assert_eq!(drift.column(300).mapv(|drift| drift <= 0.3).to_vec(), [true, true, !predict]);
        assert_eq!(after.row(2).iter().all(|&logit| logit <= after[[2, 300]]), predict);
    }
    let coarse = run_ig(&scratch, "model", &line, None, &MapConfig::ig().steps(1)).unwrap();
    assert_mentions(&coarse.header.warnings.concat(), &["not converged at 1 steps", "data.jsonl:1"]);
}

#[test]
fn without_steps_the_edited_map_holds_at_captums_default_and_at_many_more() {
    let line = json!({ "text": "w40 w50 w60 w70", "answer": "w300", "target": [0, 1, 0.2, 0.6] });
    for name in smooth_decoders() {
        let scratch = numbered(name);
        assert_eq!(run_ig(&scratch, "model", &line, None, &MapConfig::ig()).unwrap().status, Status::Edited, "{name}");
        std::fs::rename(scratch.path("out"), scratch.path("edited")).unwrap();
        for steps in [50, 1000] {
            let again = run_ig(&scratch, "edited", &line, None, &MapConfig::ig().steps(steps)).unwrap();
            assert!(again.items[0].error_before <= 0.05, "{name} at {steps}: {}", again.items[0].error_before);
        }
    }
}

#[test]
fn bad_sentences_are_refused_at_their_line_with_their_tokens() {
    let scratch = numbered("gpt2");
    for (line, cause) in [
        (json!({ "text": "w1 w2", "answer": "w3", "target": [1, 2, 3] }), "2 tokens: [\"w1\", \"w2\"]"),
        (json!({ "text": "w1 w2", "answer": "w3 w4", "target": [1, 2] }), "[\"w3\", \"w4\"]"),
        (json!({ "text": "w1 w2", "answer": "", "target": [1, 2] }), "one token"),
        (json!({ "text": "w1 w2", "answer": "w3", "target": [2, 2] }), "target is constant"),
        (json!({ "text": "w0 w0", "answer": "w3", "target": [1, 2] }), "original map is constant"),
        (json!({ "text": "", "answer": "w3", "target": [] }), "two or more"),
        (json!({ "text": "w1 w2", "answer": "w3" }), "`teacher`"),
        (json!({ "text": "w1 w2", "target": [1, 2] }), "answer"),
        (json!({ "prefix": "w1 ".repeat(200), "text": "w1 w2", "answer": "w3", "target": [1, 2] }), "context of 160"),
        (json!({ "text": "w1 ".repeat(500_000), "answer": "w3" }), "256 tokens"),
    ] {
        assert_mentions(&message(run_ig(&scratch, "model", &line, None, &MapConfig::ig())), &["data.jsonl:1", cause]);
    }
    let line = json!({ "text": "w1 w2", "answer": "a" });
    assert_mentions(
        &message(run_ig(&scratch, "model", &line, Some(folder("qwen3")), &MapConfig::ig())),
        &["data.jsonl:1", "other token ids"],
    );
}
