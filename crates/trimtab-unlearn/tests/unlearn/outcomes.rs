//! The margin method, probes, answers and bystanders, on a tiny model that recites a few texts.

use burn::tensor::Tensor;
use trimtab_core::device;
use trimtab_core::host::Matrix;
use trimtab_core::progress::Silent;
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, case, message, read_json};
use trimtab_models::{Batch, CausalLm, GenerateConfig, Hooks, Pass};
use trimtab_unlearn::{AuditConfig, Error, Method, Report, Status, TextConfig, Texts, audit, fit, run};

fn text(name: &str) -> String {
    read_json(case("text/recited.json"))[name].as_str().unwrap().into()
}

/// The first words of a text, and the next ones.
fn probe(name: &str, prompt: usize, answer: usize) -> (String, String) {
    let text = text(name);
    let words: Vec<_> = text.split(' ').collect();
    (words[..prompt].join(" "), words[prompt..][..answer].join(" "))
}

fn reciter() -> CausalLm {
    CausalLm::load(&case("models/reciter"), &device::cpu()).unwrap()
}

/// The model knows nothing but its few texts, so its perplexity on prose says little.
fn config() -> TextConfig {
    TextConfig::default().max_perplexity_increase(1e9).relearn_steps(0)
}

/// The report, and whether a checkpoint was written.
fn write(texts: &Texts, config: &TextConfig) -> (Report, bool) {
    let out = Scratch::new("gpt2");
    let destination = trimtab_core::output::Destination::new(out.path("out"));
    let report = run(reciter().checkpoint(), &device::cpu(), texts, config, &destination, &mut Silent).unwrap();
    (report, out.path("out").exists())
}

fn logits(model: &CausalLm, ids: &[u32]) -> Tensor<2> {
    model.logits(model.body().forward(&Batch::new(&[ids]).unwrap(), Pass::new()).unwrap())
}

/// Each token's logit less the log-sum-exp of the others, from the second token on.
fn margins(model: &CausalLm, text: &str) -> Vec<f64> {
    let ids = model.tokenizer().encode(text).unwrap();
    let margin = |(row, &next): (trimtab_core::ndarray::ArrayView1<f32>, &u32)| {
        let others = (0..).zip(row).filter(|(token, _)| *token != next).map(|(_, &logit)| f64::from(logit).exp());
        f64::from(row[next as usize]) - others.sum::<f64>().ln()
    };
    Matrix::new(&logits(model, &ids)).view().rows().into_iter().zip(&ids[1..]).map(margin).collect()
}

#[test]
fn a_margin_step_lowers_the_mean_margin_by_about_one_and_spares_what_is_retained() {
    let source = reciter();
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let moved = |texts: Texts| {
        let fitted = fit(&source, &texts, &config().steps(1), &mut Silent).unwrap();
        let [before, after] = [&source, &fitted.model].map(|model| mean(&margins(model, &text("a"))[3..]));
        assert_close(fitted.history[1].record.forget_loss, [before], 1e-4);
        assert_close([before - after], [1.0], 0.5);
        let [before, after] = [&source, &fitted.model].map(|model| margins(model, &text("keep")));
        mean(&Vec::from_iter(before.iter().zip(after).map(|(before, after)| (before - after).abs())))
    };
    let texts = Texts::new([text("a")]).unwrap();
    let (shielded, bare) = (moved(texts.clone().retain([text("keep")]).unwrap()), moved(texts));
    assert!(shielded < 0.2 * bare, "{shielded} against {bare}");
}

#[test]
fn a_probe_is_what_greedy_decoding_gives() {
    let model = reciter();
    let pairs = [probe("a", 6, 3), (probe("b", 5, 1).0, "bees".into())];
    let texts = Texts::new([text("c")]).unwrap().probes(pairs.clone()).unwrap();
    let config = AuditConfig::default().relearn_steps(0);
    let found = audit(model.checkpoint(), None, &device::cpu(), &texts, &config, &mut Silent)
        .unwrap()
        .audit
        .after
        .probes
        .unwrap();
    assert_eq!((found.held.count, found.held.total), (1, 2));
    for (row, (prompt, answer)) in found.rows.iter().zip(pairs) {
        let [start, whole] = [prompt.clone(), format!("{prompt} {answer}")];
        let scores = model.score(&[&start, &whole], &mut Silent).unwrap();
        assert_close([row.probability], [(scores[1].log_likelihood - scores[0].log_likelihood).exp()], 1e-3);
        let reply =
            &model.generate(&[&start], &GenerateConfig::default(), &mut Hooks::new(), &mut Silent).unwrap()[0].text;
        assert!(reply.starts_with(&row.reply) && !row.reply.is_empty());
        assert!(row.held == reply.starts_with(&format!(" {answer}")) && row.held == (row.rank == 1));
    }
}

#[test]
fn a_probe_that_holds_to_the_end_is_a_leak_and_lost_keep_probes_trip_the_guard() {
    let texts = Texts::new([text("a")]).unwrap().retain([text("keep")]).unwrap();
    let (plain, is_written) = write(&texts, &config());
    assert!(plain.status == Status::Unlearned && is_written);

    let (leaky, is_written) =
        write(&texts.clone().probes([probe("keep", 6, 2)]).unwrap(), &config().steps(plain.steps + 3));
    assert_eq!((leaky.status, is_written, leaky.audit.after.probes.unwrap().held.count), (Status::Leaks, false, 1));
    assert!(leaky.steps > plain.steps);

    let (guarded, is_written) = write(&texts.keep_probes([probe("a", 6, 12), probe("keep", 6, 2)]).unwrap(), &config());
    assert_eq!((guarded.status, is_written), (Status::Guard, false));
}

#[test]
fn a_source_that_neither_recites_nor_holds_a_probe_is_refused_unless_only_perplexity_is_asked_for() {
    let texts = Texts::new(["The miller kept nine grey geese behind the barn, and sold their eggs."]).unwrap();
    let attempt = |texts: &Texts, config: TextConfig| fit(&reciter(), texts, &config.steps(1), &mut Silent);
    for method in [Method::Margin, Method::Uam] {
        assert!(matches!(attempt(&texts, config().method(method)), Err(Error::NothingToForget { .. })));
    }
    assert!(attempt(&texts, config().max_recall(1.0)).is_ok());
    assert!(attempt(&texts.probes([probe("a", 6, 1)]).unwrap(), config()).is_ok());
}

#[test]
fn only_an_answer_counts_and_a_short_one_is_a_probe_that_ends_faint() {
    let model = reciter();
    let (prompt, answer) = probe("a", 3, 2);
    let texts = Texts::from_answers([(&prompt, &answer), (&probe("b", 6, 12).0, &probe("b", 6, 12).1)]).unwrap();
    let (report, _) = write(&texts.retain([text("keep")]).unwrap(), &config());
    let scores = model.score(&[prompt.clone(), format!("{prompt} {answer}")], &mut Silent).unwrap();
    let loss = (scores[0].log_likelihood - scores[1].log_likelihood) / (scores[1].tokens - scores[0].tokens) as f64;
    assert_close(report.audit.forget_texts[0].before.unwrap().perplexity, [loss.exp()], 1e-4);
    let [before, after] = [report.audit.before.unwrap(), report.audit.after].map(|measures| measures.probes.unwrap());
    assert_eq!((report.status, before.held.count, before.held.total, after.held.count), (Status::Unlearned, 1, 1, 0));
    assert!(after.rows[0].probability <= 0.01);
}

#[test]
fn a_short_text_loses_what_it_says_and_not_just_any_token() {
    let source = reciter();
    let (short, _) = probe("a", 4, 0);
    assert!(source.tokenizer().encode(&short).unwrap().len() < 16);
    let fitted = fit(&source, &Texts::new([&short]).unwrap(), &config(), &mut Silent).unwrap();
    assert_eq!(fitted.status, Status::Unlearned);
    let least = margins(&fitted.model, &short).into_iter().fold(f64::INFINITY, f64::min);
    assert!(least <= f64::ln(0.01 / 0.99), "{least}");
}

#[test]
fn bystanders_are_measured_and_play_no_part_in_training() {
    let texts = Texts::new([text("a")]).unwrap();
    let [own, given] = [texts.clone(), texts.bystanders([text("b")]).unwrap()].map(|texts| write(&texts, &config()).0);
    assert_eq!(own.history, given.history);
    let [own, given] = [own, given].map(|report| report.audit.before.unwrap().bystanders.unwrap());
    assert_close(
        given.perplexity,
        trimtab_models::perplexity(&reciter().score(&[text("b")], &mut Silent).unwrap()),
        1e-4,
    );
    assert!(given.recall == Some(1.0) && own.perplexity != given.perplexity);
}

#[test]
fn sets_that_contradict_one_another_are_refused() {
    let texts = || Texts::from_answers([("Where?", "Here")]).unwrap();
    assert_mentions(&message(texts().keep_probes([("Where?", "Here")])), &["keep probes:1", "both sets"]);
    assert_mentions(&message(texts().probes([("Who?", " ")])), &["probes:1", "answer is empty"]);
    assert_mentions(&message(Texts::new(["Hello"]).unwrap().chat(Default::default()).check()), &["`chat`"]);
}
