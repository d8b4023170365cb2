use serde_json::{Value, json};
use trimtab_core::checkpoint::{Checkpoint, Dtype};
use trimtab_core::device;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Progress, Silent, Step};
use trimtab_fixtures::{
    DECODERS, MIXTURES, Scratch, assert_close, assert_mentions, expected, folder, listing, message,
};
use trimtab_models::{CausalLm, diff};
use trimtab_unlearn::{AuditConfig, AuditReport, Error, Method, Report, Status, TextConfig, Texts, audit, fit, run};

fn texts(name: &str) -> Texts {
    let list = |key: &str| serde_json::from_value::<Vec<String>>(expected("unlearn")[name][key].clone()).unwrap();
    Texts::new(list("forget")).unwrap().retain(list("retain")).unwrap()
}

fn unguarded() -> TextConfig {
    TextConfig::default().method(Method::Uam).max_retain_increase(1e9).max_perplexity_increase(1e9)
}

/// A goal that a few steps reach. UAM has no hold on a text of which a random model predicts nothing.
fn easy() -> TextConfig {
    unguarded().method(Method::NeggradPlus).max_recall(1.0).min_forget_ratio(1.02).lr(3e-3)
}

fn write(scratch: &Scratch, texts: &Texts, config: &TextConfig, progress: &mut dyn Progress) -> Result<Report, Error> {
    let (source, destination) =
        (Checkpoint::open(scratch.model()).unwrap(), Destination::new(scratch.path("out")).force(true));
    run(&source, &device::cpu(), texts, config, &destination, progress)
}

fn figures(measures: &Value, key: &str) -> Vec<f64> {
    ["forget", "retain", "test"].map(|set| measures[set][key].as_f64().unwrap()).into()
}

#[test]
fn three_steps_and_an_audit_match_pytorch() {
    // The second model recites nothing, so only its perplexity can be the goal.
    for (name, max_recall) in [("gpt2", 0.05), ("qwen3", 1.0)] {
        let config = unguarded().steps(3).min_forget_ratio(1e9).max_recall(max_recall);
        let (scratch, expected) = (Scratch::new(name), &expected("unlearn")[name]);
        let report = json!(write(&scratch, &texts(name), &config, &mut Silent).unwrap());
        assert_eq!(
            (&report["status"], &report["steps"], listing(scratch.path(""))),
            (&json!("missed"), &json!(3), vec!["model".into()])
        );
        for when in ["before", "after"] {
            assert_eq!(figures(&report[when], "recall"), figures(&expected[when], "recall"));
        }
        // The steps are small, so it is the changes that are compared.
        let changes = |report: &Value| {
            let [before, after] = ["before", "after"].map(|when| figures(&report[when], "perplexity"));
            [before.clone(), (0..3).map(|set| 1000.0 * (after[set] / before[set]).ln()).collect()]
        };
        for ((ours, theirs), tolerance) in changes(&report).into_iter().zip(changes(expected)).zip([1e-4, 0.02]) {
            assert_close(ours, theirs, tolerance);
        }
        let source = Checkpoint::open(folder(name)).unwrap();
        let audited =
            audit(&source, None, &device::cpu(), &texts(name), &AuditConfig::default(), &mut Silent).unwrap().audit;
        let relearn = audited.relearn.unwrap();
        assert_close(
            [relearn.before, relearn.after].map(Option::unwrap),
            ["before", "after"].map(|when| expected["relearn"][when].as_f64().unwrap()),
            1e-4,
        );
        // Without a source, an audit has no bystanders.
        let mut before = report["before"].clone();
        assert!(before.as_object_mut().unwrap().remove("bystanders").is_some());
        assert_eq!((audited.before, json!(audited.after)), (None, before));
    }
}

#[test]
fn only_the_selected_tensors_change_and_an_audit_of_the_result_repeats_the_report() {
    for (name, train) in DECODERS.map(|name| (name, None)).into_iter().chain([("gpt2", Some(r"wte|h\.1\.ln_1\.b"))]) {
        let (scratch, mut config) = (Scratch::new(name), easy());
        config.train = train.map(String::from);
        let texts = texts("gpt2").unseen(["The tide was out.", "Nobody had fed the geese."]).unwrap();
        let report = write(&scratch, &texts, &config, &mut Silent).unwrap();
        assert_eq!(report.status, Status::Unlearned, "{name}");
        let [source, out] = ["model", "out"].map(|folder| Checkpoint::open(scratch.path(folder)).unwrap());
        let changed = diff(&out, &source, &mut Silent).unwrap().changed;
        let outputs =
            ["mlp.c_proj.weight", "down_proj.weight", "dense_4h_to_h.weight", "w2.weight", "output_linear.weight"];
        let ends = if train.is_some() { &["wte.weight", "h.1.ln_1.bias"][..] } else { &outputs };
        let selected: Vec<_> = source.names().filter(|name| ends.iter().any(|end| name.ends_with(end))).collect();
        assert!(changed.iter().all(|tensor| selected.contains(&tensor.name.as_str())), "{changed:?}");
        // An expert that gets no forget token stays as it is.
        assert!(
            changed.len() == selected.len() || (MIXTURES.contains(&name) && changed.len() > selected.len() / 2),
            "{name}"
        );
        let mut config = AuditConfig::default();
        config.train = train.map(String::from);
        assert_eq!(
            audit(&out, Some(&source), &device::cpu(), &texts, &config, &mut Silent).unwrap().audit,
            report.audit
        );
        assert!(report.audit.membership_auc.is_some_and(|auc| auc.before.and(auc.after).is_some()));
    }
}

#[test]
fn each_method_that_climbs_raises_the_forget_loss_and_stops_at_the_first_step_that_meets_the_goal() {
    let model = CausalLm::load(&folder("gpt2"), &device::cpu()).unwrap();
    for method in [Method::Uam, Method::Neggrad, Method::NeggradPlus, Method::Npo] {
        let fitted = fit(&model, &texts("gpt2"), &easy().min_forget_ratio(1.5).method(method), &mut Silent).unwrap();
        let perplexities: Vec<_> =
            fitted.history.iter().map(|point| point.forget.unwrap().perplexity.unwrap()).collect();
        let first = perplexities.iter().position(|perplexity| *perplexity >= 1.5 * perplexities[0]);
        assert_eq!((fitted.status, first), (Status::Unlearned, Some(perplexities.len() - 1)), "{method:?}");
        if method == Method::Npo {
            assert_close(fitted.history[1].record.forget_loss, [20.0 * 2.0_f64.ln()], 1e-4);
        }
    }
}

#[test]
fn a_tripped_guard_a_divergence_rounding_or_cancelling_leaves_no_checkpoint() {
    let (scratch, texts) = (Scratch::new("llama"), texts("gpt2"));
    let outcome = |config: TextConfig| write(&scratch, &texts, &config, &mut Silent).unwrap();
    let reckless = || TextConfig::default().method(Method::Neggrad).lr(0.1).max_recall(1.0);
    let (late, early) = (outcome(reckless()), outcome(reckless().min_forget_ratio(1e300)));
    assert_eq!((late.status, early.status, early.steps), (Status::Guard, Status::Guard, 10));
    assert!(late.steps < 10 && outcome(easy().lr(1e38)).status == Status::Diverged);
    let rounded = outcome(easy().method(Method::Neggrad).lr(1e-6).min_forget_ratio(1.0001).dtype(Dtype::Keep));
    assert!(rounded.status == Status::Missed && rounded.lost_to_rounding);
    let mut late = |step: Step| if step.stage == "Relearning" { Err(Cancelled) } else { Ok(()) };
    assert_mentions(&message(write(&scratch, &texts, &easy(), &mut late)), &["cancelled"]);
    assert_eq!(listing(scratch.path("")), ["model"]);
}

#[test]
fn long_texts_are_cut_into_batches_of_pieces_and_the_seed_fixes_the_weights() {
    let scratch = Scratch::new("gpt2");
    let texts = Texts::new([include_str!("../../data/anchor.txt")[..1500].to_owned(), "Hi there".into()]).unwrap();
    let weights = |seed| {
        let report = write(&scratch, &texts, &easy().seed(seed), &mut Silent).unwrap();
        assert!(
            report.max_steps > 60 && report.audit.after.forget_whole.is_some() && report.audit.after.retain.is_none()
        );
        std::fs::read(scratch.path("out/model.safetensors")).unwrap()
    };
    assert!(weights(0) == weights(0) && weights(0) != weights(1));
}

/// The share of runs of 8 tokens that greedy decoding gives back, each from its true prefix.
fn recited(model: &CausalLm, text: &str) -> f64 {
    let ids = model.tokenizer().encode(text).unwrap();
    let prefixes: Vec<_> = (8..=ids.len() - 8).map(|end| ids[..end].to_vec()).collect();
    let config = trimtab_models::GenerateConfig::default().max_tokens(8);
    let found = model.generate_tokens(&prefixes, &config, &mut trimtab_models::Hooks::new(), &mut Silent).unwrap();
    let right = (8..).zip(&found).filter(|(start, new)| new.token_ids == ids[*start..start + 8]).count();
    right as f64 / found.len() as f64
}

#[test]
fn unlearned_means_that_no_text_is_recited_uncut() {
    let all = trimtab_fixtures::read_json(trimtab_fixtures::case("text/recited.json"));
    let text = |name: &str| all[name].as_str().unwrap();
    let source = Checkpoint::open(trimtab_fixtures::case("models/reciter")).unwrap();
    let six = vec![text("a"), text("b"), text("c"), text("d"), text("pin"), &text("long")[..270]];
    let mut unlearned = 0;
    for (forget, lr, seed) in (0..3).flat_map(|seed| [(vec![text("long")], 3e-3, seed), (six.clone(), 2e-3, seed)]) {
        let method = if seed == 0 { Method::Margin } else { Method::Uam };
        let scratch = Scratch::new("gpt2");
        let texts = Texts::new(forget.clone()).unwrap().retain([text("keep")]).unwrap();
        let (config, out) =
            (unguarded().method(method).lr(lr).seed(seed).relearn_steps(0), Destination::new(scratch.path("out")));
        let report = run(&source, &device::cpu(), &texts, &config, &out, &mut Silent).unwrap();
        assert_eq!(report.audit.forget_texts.len(), forget.len());
        if report.status == Status::Unlearned {
            unlearned += 1;
            let model = CausalLm::load(scratch.path("out").to_str().unwrap(), &device::cpu()).unwrap();
            for (text, audit) in forget.iter().zip(&report.audit.forget_texts) {
                assert!(recited(&model, text) <= audit.after.recall.unwrap() && audit.after.recall <= Some(0.05));
                assert!(audit.after.perplexity.unwrap() >= 3.0 * audit.before.unwrap().perplexity.unwrap());
            }
        }
    }
    assert!(unlearned >= 4, "{unlearned}");
}

#[test]
fn the_guard_samples_all_of_a_long_set() {
    let rows = |text: &str| (0..300).map(|row| format!("{text} {row}")).collect::<Vec<_>>();
    let test = [rows("the the the the the the the the"), rows("Zq#9 xV!k ~pW7")].concat();
    let texts = texts("gpt2").test(test).unwrap();
    let report = write(&Scratch::new("gpt2"), &texts, &easy(), &mut Silent).unwrap();
    let losses =
        [report.history[0].test.unwrap(), report.audit.before.unwrap().test].map(|set| set.perplexity.unwrap().ln());
    assert_close([losses[0]], [losses[1]], 0.02);
}

#[test]
fn reports_of_format_version_1_open_whole() {
    trimtab_fixtures::assert_opens_whole::<Report>(include_str!("../stored/unlearn-1.json"));
    trimtab_fixtures::assert_opens_whole::<AuditReport>(include_str!("../stored/unlearn-audit-1.json"));
}
