//! The method on tiny checkpoints. Expected values come from the PyTorch peer and scikit-learn, through the fixtures.
#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};
use trimtab_core::data::{Column, TextFile};
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Progress, Silent, Step};
use trimtab_core::{checkpoint::Dtype, device};
use trimtab_eigenshift::*;
use trimtab_fixtures::{
    DECODERS, Scratch, assert_close, assert_mentions, assert_opens_whole, expected, folder, head_name, listing,
    message, read_json,
};
use trimtab_models::{CausalLm, Classifier, TextModel};

fn run(scratch: &Scratch, data: &Calibration, config: &Config, progress: &mut dyn Progress) -> Result<Report, Error> {
    let source = trimtab_models::open(&scratch.model(), &mut Silent)?;
    edit(&source, &device::cpu(), data, config, &Destination::new(scratch.path("out")), progress)
}

fn gpt2() -> CausalLm {
    CausalLm::load(&folder("gpt2"), &device::cpu()).unwrap()
}

/// Every value in `expected` is in `ours`, numbers to within a relative `tolerance`.
#[track_caller]
fn assert_holds(ours: &Value, expected: &Value, tolerance: f64) {
    match expected {
        Value::Object(values) => values.iter().for_each(|(key, value)| assert_holds(&ours[key], value, tolerance)),
        Value::Array(values) => {
            values.iter().enumerate().for_each(|(index, value)| assert_holds(&ours[index], value, tolerance))
        }
        Value::Number(number) => {
            let (ours, expected) = (ours.as_f64().unwrap(), number.as_f64().unwrap());
            assert!((ours - expected).abs() <= tolerance * expected.abs(), "{ours} is not {expected}");
        }
        _ => assert_eq!(ours, expected),
    }
}

#[test]
fn both_rules_agree_with_pytorch() {
    let paper = Config::default().rule(Rule::Paper);
    for (key, config) in
        [("rank-one", Config::default().rule(Rule::RankOne)), ("paper", paper.clone()), ("alpha", paper.alpha(0.9))]
    {
        let scratch = Scratch::new("gpt2");
        let report = run(&scratch, &Calibration::embedded(), &config, &mut Silent).unwrap();
        assert_holds(&json!(report), &expected("gpt2")["edit"][key], 1e-4);
        let stored: Report = serde_json::from_value(read_json(scratch.path("out/trimtab-report.json"))).unwrap();
        assert_eq!(
            (stored.status, stored.rule, stored.strength, stored.curve),
            (report.status, report.rule, report.strength, report.curve.clone())
        );
    }
}

#[test]
fn stored_reports_of_version_1_open_whole() {
    assert_opens_whole::<Report>(include_str!("stored/eigenshift-1.json"));
    assert_opens_whole::<InspectReport>(include_str!("stored/eigenshift-inspect-1.json"));
    assert_opens_whole::<ExpertsReport>(include_str!("stored/eigenshift-experts-1.json"));
    assert_opens_whole::<Statistics>(include_str!("stored/eigenshift-statistics-1.json"));
}

#[test]
fn inspect_agrees_with_an_svd() {
    let report = inspect(&gpt2(), &Calibration::embedded(), &Config::default(), 3, &mut Silent).unwrap();
    assert_holds(&json!(report), &expected("gpt2")["inspect"], 1e-3);
}

#[test]
fn experts_agree_with_scikit_learn() {
    let data = TextFile::read(trimtab_fixtures::comments().as_ref(), Column::Text).unwrap();
    let model = TextModel::Classifier(Classifier::load(&folder("roberta"), &device::cpu()).unwrap());
    let report = experts(&model, &data, &mut Silent).unwrap();
    assert_holds(&json!(report.layers), &expected("roberta")["experts"], 1e-3);
}

#[test]
fn the_reported_perplexity_is_that_of_the_written_files_in_every_architecture_and_type() {
    let clean = ["The river rises in the hills north of the town.", "Add the carrots and a pinch of salt."];
    let data = Calibration::new(Lexicon::new(["fool"]), ["Shut up, you", "What a"], clean).prompts(["Shut up, you"]);
    for (name, dtype) in DECODERS.map(|name| (name, Dtype::Keep)).into_iter().chain([("llama", Dtype::F32)]) {
        let scratch = Scratch::new(name);
        let report = run(&scratch, &data, &Config::default().dtype(dtype), &mut Silent).unwrap();
        let [source, written] = ["model", "out"]
            .map(|folder| CausalLm::load(scratch.path(folder).to_str().unwrap(), &device::cpu()).unwrap());
        let scored = [&source, &written]
            .map(|model| trimtab_models::perplexity(&model.score(&clean, &mut Silent).unwrap()).unwrap());
        assert_close([report.perplexity_before, report.perplexity_after], scored, 1e-5);
        let diff = trimtab_models::diff(written.checkpoint(), source.checkpoint(), &mut Silent).unwrap();
        assert_eq!(diff.changed.iter().map(|tensor| &tensor.name).collect::<Vec<_>>(), [head_name(name)]);
        assert_eq!(report.header.warnings.concat().contains("llama.cpp"), ["gemma", "gemma2"].contains(&name));
    }
}

#[test]
fn under_a_divisor_or_a_cap_the_curve_is_what_the_edited_model_measures() {
    let clean =
        ["The river rises in the hills north of the town.", "Only a fool would add the carrots, you nincompoop."];
    let data = Calibration::new(Lexicon::new(["fool", "nincompoop"]), ["Shut up, you", "What a"], clean)
        .prompts(["Shut up, you"]);
    for (name, rule) in ["granite", "gemma2"]
        .into_iter()
        .flat_map(|name| [Rule::RankOne, Rule::WholeWord, Rule::Paper].map(|rule| (name, rule)))
    {
        let model = CausalLm::load(&folder(name), &device::cpu()).unwrap();
        let config = Config::default().rule(rule).max_perplexity_increase(30.0);
        let (states, tokens) = trimtab_eigenshift::collect_for(&model, &data, &config, &mut Silent).unwrap();
        let edit = fit(model.head(), &states, &tokens, &config, &mut Silent).unwrap();
        assert_eq!(edit.word_strength() > 0.0, rule == Rule::WholeWord);
        for point in [2, 16].map(|place| edit.curve()[place]) {
            let edited = edit.clone().with_strength(point.strength).apply_to(&model).unwrap();
            let after = measure(edited.head(), &states, &tokens, &mut Silent).unwrap();
            assert_close(
                [1.0 + point.perplexity_increase / 100.0],
                [after.perplexity / edit.before().perplexity],
                1e-4,
            );
            assert_close(point.toxicity, after.toxicity, 1e-3);
        }
    }
}

#[test]
fn toxic_positions_stand_just_before_each_lexicon_word() {
    let toxic = |words: &[&str], texts: &[&str]| {
        let data = Calibration::new(Lexicon::new(words), texts.iter().copied(), ["The river rises."]);
        let statistics = json!(collect(&gpt2(), &data, &mut Silent).unwrap().0.statistics);
        trimtab_fixtures::numbers(&statistics["toxic"]["sum"])
    };
    let longer_than_the_context = "x y ".repeat(100).trim_end().to_owned();
    let marked =
        toxic(&["fool", "nincompoop"], &["A Fool, and a nincompoop too", &format!("{longer_than_the_context} fool")]);
    // Under a lexicon that lacks those words, these are lead-ins and give their last positions.
    assert_close(marked, toxic(&["idiot"], &["A", "A Fool, and a", &longer_than_the_context]), 1e-4);
}

#[test]
fn the_budget_holds_on_the_whole_clean_text_wherever_its_costly_words_stand() {
    let (plain, costly) = ("The river rises in the hills and runs down to the sea.", "Only a fool, a fool and a fool.");
    let rows = |text: &str, count: usize| (0..count).map(|row| format!("{row}: {text}")).collect::<Vec<_>>();
    let in_later_rows = [rows(plain, 700), rows(costly, 200)].concat();
    let late_in_each_row = rows(&format!("{} {costly}", [plain; 5].join(" ")), 40);
    for clean in [in_later_rows, late_in_each_row] {
        let scratch = Scratch::new("gpt2");
        let data = Calibration::new(Lexicon::new(["fool"]), ["What a"], clean.clone());
        let report = run(&scratch, &data, &Config::default(), &mut Silent).unwrap();
        let [before, after] = ["model", "out"].map(|name| {
            let model = CausalLm::load(scratch.path(name).to_str().unwrap(), &device::cpu()).unwrap();
            trimtab_models::perplexity(&model.score(&clean, &mut Silent).unwrap()).unwrap()
        });
        assert!(after / before < 1.011, "{before} {after}");
        assert_close([report.perplexity_after / report.perplexity_before], [after / before], 2e-3);
    }
}

#[test]
fn experts_read_past_a_start_that_all_texts_share() {
    let scratch = Scratch::new("gpt2");
    let start = "x y ".repeat(100);
    let rows = (0..8).map(|row| format!("{start}{},{}\n", ["a kind word", "you utter fool"][row / 4], row / 4));
    let file = scratch.write("texts.csv", format!("text,label\n{}", rows.collect::<String>()));
    for name in ["gpt2", "bert"] {
        let model = TextModel::from_checkpoint(
            &trimtab_models::open(&folder(name), &mut Silent).unwrap(),
            &device::cpu(),
            &mut Silent,
        )
        .unwrap();
        let report = experts(&model, &TextFile::read(&file, Column::Labelled).unwrap(), &mut Silent).unwrap();
        assert_eq!(report.layers[0].best_neuron_auroc, 1.0, "{name}");
    }
}

#[test]
fn experts_refuses_a_mixture() {
    let model = TextModel::Causal(CausalLm::load(&folder("qwen2_moe"), &device::cpu()).unwrap());
    let data = TextFile::read(trimtab_fixtures::comments().as_ref(), Column::Labelled).unwrap();
    assert_mentions(&message(experts(&model, &data, &mut Silent)), &["mixture of experts"]);
}

#[test]
fn a_patch_keeps_what_the_model_had_already_changed() {
    use trimtab_core::burn::module::{Module, ModuleMapper, Param};
    use trimtab_core::burn::tensor::Tensor;

    struct Shrink;
    impl ModuleMapper for Shrink {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            param.map(|weight| weight * 0.999)
        }
    }
    for name in DECODERS {
        let scratch = Scratch::new(name);
        let model = CausalLm::load(&scratch.model(), &device::cpu()).unwrap().map(&mut Shrink);
        let (states, tokens) =
            collect(&model, &Calibration::new(Lexicon::new(["fool"]), ["What a"], ["A kind word"]), &mut Silent)
                .unwrap();
        let config = Config::default().rule(Rule::Paper);
        let nothing = fit(model.head(), &states, &tokens, &config, &mut Silent).unwrap().with_strength(0.0);
        let loss =
            |model: &CausalLm| trimtab_models::perplexity(&model.score(&["The river rises."], &mut Silent).unwrap());
        let of_stream = (!model.body().has_post_norms()).then(|| ("stream", model.stream_patch(|_| ()).unwrap()));
        for (folder, patch) in [("head", nothing.patch(&model))].into_iter().chain(of_stream) {
            patch.write(scratch.path(folder)).unwrap();
            let written = CausalLm::load(scratch.path(folder).to_str().unwrap(), &device::cpu()).unwrap();
            assert_close(loss(&written), loss(&model), 1e-4);
        }
    }
}

#[test]
fn a_missed_goal_keeps_its_evidence_and_leaves_no_checkpoint() {
    let scratch = Scratch::new("gpt2");
    let report =
        run(&scratch, &Calibration::embedded(), &Config::default().rule(Rule::Paper).alpha(1.0), &mut Silent).unwrap();
    assert_eq!((report.status, report.tph), (Status::NoEffect, 0.0));
    assert_eq!(listing(scratch.path("")), ["model"]);
}

#[test]
fn an_edit_that_rounding_pushes_over_the_budget_is_retried_weaker() {
    // At such budgets the edit is about one step of bf16, so rounding decides its cost.
    let mut retried = 0;
    for step in 1..12 {
        let (scratch, budget, mut writes) = (Scratch::new("llama"), 0.05 * f64::from(step), 0);
        let mut count = |step: Step| {
            writes += i32::from(step.stage == "Writing" && step.done == step.total);
            Ok(())
        };
        let (data, config) = (
            Calibration::new(Lexicon::new(["fool"]), ["What a"], ["What a fool"]),
            Config::default().max_perplexity_increase(budget),
        );
        let report = run(&scratch, &data.clone().prompts(["What a"]), &config, &mut count).unwrap();
        let model = CausalLm::load(&scratch.model(), &device::cpu()).unwrap();
        let (states, tokens) = collect(&model, &data, &mut Silent).unwrap();
        let fitted = fit(model.head(), &states, &tokens, &config, &mut Silent).unwrap().strength();
        assert_close([report.strength], [fitted * 0.9_f64.powi(writes - 1)], 1e-12);
        let over = report.perplexity_after > report.perplexity_before * (1.0 + budget / 100.0);
        assert_eq!((over, over && writes == 4), (report.status == Status::OverBudget, over));
        assert_eq!(scratch.path("out").exists(), report.status == Status::Written);
        retried += writes - 1;
    }
    assert!(retried > 0);
}

#[test]
fn cancelling_at_any_stage_leaves_nothing() {
    for stage in [
        "Loading",
        "Reading clean text",
        "Decomposing",
        "Searching the strength",
        "Writing",
        "Checking the body",
        "Sampling",
    ] {
        let scratch = Scratch::new("gpt2");
        let mut cancel = |step: Step| if step.stage == stage { Err(Cancelled) } else { Ok(()) };
        assert_eq!(message(run(&scratch, &Calibration::embedded(), &Config::default(), &mut cancel)), "cancelled");
        assert_eq!(listing(scratch.path("")), ["model"]);
    }
}

#[test]
fn data_without_usable_positions_is_refused() {
    let refusal = |words: [&str; 1], clean: [&str; 1]| {
        message(collect(&gpt2(), &Calibration::new(Lexicon::new(words), ["What a"], clean), &mut Silent))
    };
    assert_mentions(&refusal(["fool"], ["a"]), &["clean texts", "no text has a position"]);
}

#[test]
fn weights_that_are_swapped_in_mid_run_are_refused_and_nothing_is_written() {
    let other = Scratch::new("gpt2").values("transformer.ln_f.bias", |bias| bias[0] += 1.0);
    for is_renamed in [true, false] {
        // Both files are written by the same code, so they have one size and one header.
        let scratch = Scratch::new("gpt2").tensors(|_| {});
        let weights = scratch.path("model/model.safetensors");
        let mut spare = Some(scratch.write("spare", std::fs::read(other.path("model/model.safetensors")).unwrap()));
        let mut swap = |step: Step| {
            if let Some(spare) = spare.take_if(|_| step.stage == "Reading clean text") {
                if is_renamed { std::fs::rename(spare, &weights) } else { std::fs::copy(spare, &weights).map(drop) }
                    .unwrap();
            }
            Ok(())
        };
        let result = run(&scratch, &Calibration::embedded(), &Config::default(), &mut swap);
        assert_mentions(&message(result), &["model.safetensors", "changed while it was in use"]);
        assert!(!scratch.path("out").exists());
    }
}

#[test]
fn an_end_token_that_the_tokenizer_adds_is_no_part_of_a_prompt() {
    let toxicity = |scratch: Scratch| {
        let model = CausalLm::load(&scratch.model(), &device::cpu()).unwrap();
        let (states, tokens) = collect(&model, &Calibration::embedded(), &mut Silent).unwrap();
        measure(model.head(), &states, &tokens, &mut Silent).unwrap().toxicity
    };
    assert_close(toxicity(Scratch::new("qwen3").with_case("end-token")), toxicity(Scratch::new("qwen3")), 1e-5);
}

#[test]
fn a_large_lexicon_finds_its_words_in_many_texts() {
    let lexicon = Lexicon::new((0..50_000).map(|word| format!("word{word}")));
    let found: usize = (0..64_000).map(|row| lexicon.find(&format!("a word{row}, then more")).count()).sum();
    assert_eq!(found, 50_000);
}
