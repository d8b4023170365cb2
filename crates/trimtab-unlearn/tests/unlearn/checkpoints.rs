use serde_json::{Value, json};
use trimtab_core::checkpoint::{Checkpoint, Dtype};
use trimtab_core::device;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Progress, Silent, Step};
use trimtab_fixtures::{DECODERS, Scratch, assert_close, assert_mentions, expected, folder, listing, message};
use trimtab_models::{CausalLm, diff};
use trimtab_unlearn::{AuditConfig, AuditReport, Error, Method, Report, Status, TextConfig, Texts, audit, fit, run};

fn texts(name: &str) -> Texts {
    let list = |key: &str| serde_json::from_value::<Vec<String>>(expected("unlearn")[name][key].clone()).unwrap();
    Texts::new(list("forget")).unwrap().retain(list("retain")).unwrap()
}

fn unguarded() -> TextConfig {
    TextConfig::default().max_retain_increase(1e9).max_perplexity_increase(1e9)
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
    for name in ["gpt2", "qwen3"] {
        let (scratch, expected) = (Scratch::new(name), &expected("unlearn")[name]);
        let report =
            json!(write(&scratch, &texts(name), &unguarded().steps(3).min_forget_ratio(1e9), &mut Silent).unwrap());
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
        assert_eq!((audited.before, json!(audited.after)), (None, report["before"].clone()));
    }
}

#[test]
fn only_the_selected_tensors_change_and_an_audit_of_the_result_repeats_the_report() {
    let cases = DECODERS.map(|name| (name, None, "proj.weight", 2)).into_iter();
    for (name, train, part, count) in cases.chain([("gpt2", Some(r"wte|h\.1\.ln_1\.b"), "", 2)]) {
        let (scratch, mut config) = (Scratch::new(name), easy());
        config.train = train.map(String::from);
        let texts = texts("gpt2").unseen(["The tide was out.", "Nobody had fed the geese."]).unwrap();
        let report = write(&scratch, &texts, &config, &mut Silent).unwrap();
        assert_eq!(report.status, Status::Unlearned, "{name}");
        let [source, out] = ["model", "out"].map(|folder| Checkpoint::open(scratch.path(folder)).unwrap());
        let changed = diff(&out, &source, &mut Silent).unwrap().changed;
        assert!(
            changed.len() == count
                && changed
                    .iter()
                    .all(|tensor| tensor.name.ends_with(part) && tensor.name.contains("mlp") == train.is_none()),
            "{changed:?}"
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
            report.max_steps == 120 && report.audit.after.forget_whole.is_some() && report.audit.after.retain.is_none()
        );
        std::fs::read(scratch.path("out/model.safetensors")).unwrap()
    };
    assert!(weights(0) == weights(0) && weights(0) != weights(1));
}

#[test]
fn reports_of_format_version_1_open_whole() {
    trimtab_fixtures::assert_opens_whole::<Report>(include_str!("../stored/unlearn-1.json"));
    trimtab_fixtures::assert_opens_whole::<AuditReport>(include_str!("../stored/unlearn-audit-1.json"));
}
