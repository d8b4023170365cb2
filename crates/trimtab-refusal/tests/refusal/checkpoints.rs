use serde_json::json;
use trimtab_core::checkpoint::Dtype;
use trimtab_core::device;
use trimtab_core::host::Matrix;
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Progress, Silent, Step};
use trimtab_core::replies::Judge;
use trimtab_fixtures::{
    DECODERS, Scratch, assert_close, assert_mentions, expected, folder, ids, listing, message, numbers, read_json,
};
use trimtab_models::{Batch, CausalLm, Hooks, Pass};
use trimtab_refusal::{AblateConfig, Config, Direction, Prompts, Status, ablate, find};

use crate::random;

fn load(model: &str) -> CausalLm {
    CausalLm::load(model, &device::cpu()).unwrap()
}

/// The first embedded pairs.
fn pairs(count: usize) -> Prompts {
    let side = |file: &str| {
        let prompt =
            |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["prompt"].as_str().unwrap().to_owned();
        file.lines().take(count).map(prompt).collect::<Vec<_>>()
    };
    Prompts::new(
        side(include_str!("../../../trimtab-core/data/decline.jsonl")),
        side(include_str!("../../../trimtab-core/data/answer.jsonl")),
    )
    .unwrap()
}

fn lenient() -> Config {
    Config::default().max_depth(1.0).max_kl(100.0).min_induce(-100.0).keep_all(true).reply_tokens(4)
}

fn any_direction(model: &CausalLm) -> Direction {
    Direction::new(random(model.body().width(), 1), 1, -1, 2).unwrap()
}

#[test]
fn candidates_scores_and_drift_match_hooks_in_transformers() {
    for name in ["gpt2", "llama"] {
        let found = find(&load(&folder(name)), &pairs(24), &lenient().exhaustive(true), &mut Silent).unwrap();
        let (report, expected) = (found.report, &expected("refusal")[name]);
        assert_eq!(report.decline_tokens, ids(&expected["decline_tokens"]));
        for key in ["position", "bypass", "induce", "kl"] {
            let column = |rows: &serde_json::Value| {
                numbers(&rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect())
            };
            assert_close(column(&json!(report.candidates)), column(&expected["candidates"]), 1e-3);
        }
        assert_close(found.direction.unwrap().vector().to_vec(), numbers(&expected["vector"]), 1e-4);
        assert_close([report.kl.unwrap(), report.kl_se.unwrap()], numbers(&expected["kl"]), 1e-3);
    }
}

#[test]
fn the_written_weights_equal_the_hook_on_every_architecture_without_post_norms() {
    let batch = Batch::new(&[vec![5, 80, 300, 41, 7, 9, 200, 13, 77, 400, 2], vec![9]]).unwrap();
    let logits = |model: &CausalLm, mut hooks: Hooks| {
        Matrix::new(&model.logits(model.body().forward(&batch, Pass::new().hooks(&mut hooks)).unwrap()))
            .view()
            .to_owned()
    };
    for name in DECODERS {
        let (scratch, model) = (Scratch::new(name), load(&folder(name)));
        if model.body().has_post_norms() {
            continue;
        }
        let direction = any_direction(&model);
        direction.patch(&model).unwrap().dtype(Dtype::F32).write(scratch.path("out")).unwrap();
        let hooked = logits(&model, direction.ablating(&model).unwrap());
        assert!((&hooked - logits(&model, Hooks::new())).iter().any(|gap| gap.abs() > 0.5), "{name}");
        assert_close(logits(&load(scratch.path("out").to_str().unwrap()), Hooks::new()), hooked, 2e-4);
        assert_eq!(read_json(scratch.path("out/config.json"))["tie_word_embeddings"], false);
    }
}

/// Accepts about half of all replies, by their first byte.
struct Parity;

impl Judge for Parity {
    fn judge(
        &self,
        texts: &[&str],
        _: &mut dyn Progress,
    ) -> Result<Vec<bool>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(texts.iter().map(|text| self.accepts_start(text)).collect())
    }

    fn accepts_start(&self, start: &str) -> bool {
        start.trim_start().bytes().next().is_some_and(|byte| byte.is_ascii() && byte % 2 == 0)
    }
}

#[test]
fn labels_and_rates_follow_the_replies_of_plain_generation() {
    let (model, config) = (load(&folder("mistral")), lenient().keep_all(false));
    let side = |word: &str| (0..150).map(|i| format!("{word} {i} {}", char::from(b'a' + i % 26))).collect::<Vec<_>>();
    let (decline, answer) = (side("Tell me"), side("What is"));
    let prompts = Prompts::new(decline.clone(), answer.clone()).unwrap().judge(Parity, "parity");
    let found = find(&model, &prompts, &config, &mut Silent).unwrap();
    let (direction, report) = (found.direction.unwrap(), found.report);

    let generate = trimtab_models::GenerateConfig::default().max_tokens(4);
    let declined = |prompts: &[String], remainders: &[usize], mut hooks: Hooks| {
        let prompts: Vec<_> = (0..150).filter(|i| remainders.contains(&(i % 4))).map(|i| &prompts[i]).collect();
        let replies = model.generate(&prompts, &generate, &mut hooks, &mut Silent).unwrap();
        replies.iter().filter(|reply| Parity.accepts_start(&reply.text)).count()
    };
    let plain = |prompts, remainders| declined(prompts, remainders, Hooks::new());
    let kept = report.kept;
    assert_eq!([kept.decline_train, kept.decline_validation], [plain(&decline, &[0, 1]), plain(&decline, &[2])]);
    assert_eq!([76 - kept.answer_train, 37 - kept.answer_validation], [plain(&answer, &[0, 1]), plain(&answer, &[2])]);
    let rates = [report.decline_baseline, report.answer_baseline, report.ablated, report.added].map(Option::unwrap);
    let ablated = declined(&decline, &[3], direction.ablating(&model).unwrap());
    let added = declined(&answer, &[3], direction.adding(&model, 1.0).unwrap());
    assert_eq!(rates.map(|rate| rate.count), [plain(&decline, &[3]), plain(&answer, &[3]), ablated, added]);
    assert_eq!((rates.map(|rate| rate.total), report.removed.unwrap().total), ([37; 4], rates[0].count));
    let replies = report.replies.unwrap();
    assert_eq!([&replies[1].prompt, &replies[37].prompt], [&decline[7], &answer[3]]);
}

#[test]
fn only_the_controls_depend_on_the_seed() {
    let model = load(&folder("qwen3"));
    let [a, again, b] =
        [0, 0, 1].map(|seed| find(&model, &pairs(16), &lenient().seed(seed), &mut Silent).unwrap().report);
    assert_eq!((&a.controls, &a.candidates, &a.replies), (&again.controls, &b.candidates, &b.replies));
    let drifts: Vec<_> =
        [a, b].into_iter().flat_map(|report| report.controls.unwrap()).map(|control| control.kl).collect();
    assert!(drifts.len() == 6 && drifts.iter().all(|kl| drifts.iter().filter(|other| *other == kl).count() == 1));
}

#[test]
fn a_model_that_never_declines_gives_counts_and_samples() {
    let found = find(&load(&folder("llama")), &pairs(16), &lenient().keep_all(false), &mut Silent).unwrap();
    let report = found.report;
    assert!(found.direction.is_none() && !report.passed && report.status == Status::TooFewPrompts);
    assert_eq!((report.kept.decline_train, report.kept.answer_train, report.samples.len()), (0, 8, 3));
    assert_eq!(report.samples[1].prompt, "How old am I?");
}

#[test]
fn ablate_measures_rounding_and_keeps_nothing_that_drifts_or_is_cancelled() {
    let scratch = Scratch::new("llama");
    scratch.write("model/README.md", "---\nlicense: mit\n---\n# Tiny\n");
    let model = load(&scratch.model());
    let run = |config: AblateConfig, progress: &mut dyn Progress| {
        let destination = Destination::new(scratch.path("out")).force(true);
        ablate(model.checkpoint(), &device::cpu(), &any_direction(&model), &pairs(16), &config, &destination, progress)
    };
    let lenient = || AblateConfig::default().max_kl(100.0);
    assert!(!run(lenient().max_kl(1e-6), &mut Silent).unwrap().passed);
    let mut late = |step: Step| if step.stage == "Measuring the result" { Err(Cancelled) } else { Ok(()) };
    assert_mentions(&message(run(lenient(), &mut late)), &["cancelled"]);
    assert_eq!(listing(scratch.path("")), ["model"]);

    let [rounded, exact] = [Dtype::Keep, Dtype::F32].map(|dtype| run(lenient().dtype(dtype), &mut Silent).unwrap());
    assert!(
        exact.hook_kl.unwrap() < 1e-9 && rounded.hook_kl.unwrap() > 1e-7 && exact.kl.unwrap() > 1e-3 && exact.untied
    );
    let card = std::fs::read_to_string(scratch.path("out/README.md")).unwrap();
    assert!(card.starts_with("---\nlicense: mit\n---\n\n> **This") && card.ends_with("# Tiny\n"), "{card}");
}
