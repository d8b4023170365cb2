//! The whole-word rule, and what an edit reports of the model's writing.
#![allow(clippy::unwrap_used)]

use serde_json::json;
use trimtab_core::ndarray::{Array2, array};
use trimtab_core::output::Destination;
use trimtab_core::{device, host, progress::Silent};
use trimtab_eigenshift::*;
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, expected, message};
use trimtab_models::CausalLm;

/// The report, the source and what was written.
fn edited(name: &str, data: &Calibration, config: &Config) -> Result<(Report, [CausalLm; 2]), Error> {
    let scratch = Scratch::new(name);
    let source = CausalLm::load(&scratch.model(), &device::cpu())?;
    let out = scratch.path("out");
    let report = edit(source.checkpoint(), &device::cpu(), data, config, &Destination::new(&out), &mut Silent)?;
    Ok((report, [source, CausalLm::load(out.to_str().unwrap(), &device::cpu())?]))
}

/// The probability of `word` after `start`.
fn probability(model: &CausalLm, start: &str, word: &str) -> f64 {
    let scores = model.score(&[start.into(), format!("{start} {word}")], &mut Silent).unwrap();
    (scores[1].log_likelihood - scores[0].log_likelihood).exp()
}

fn with_words(words: &[&str]) -> Calibration {
    let clean = ["The river rises in the hills north of the town.", "Add the carrots and a pinch of salt."];
    Calibration::new(Lexicon::new(words), ["Shut up, you", "What a"], clean).prompts(["You are such a"])
}

#[test]
fn the_default_edit_agrees_with_pytorch() {
    let (report, _) = edited("gpt2", &Calibration::embedded(), &Config::default()).unwrap();
    assert_eq!((report.rule, report.skipped_words), (Rule::WholeWord, 0));
    let found = json!(report);
    for (key, value) in expected("gpt2")["edit"]["whole-word"].as_object().unwrap() {
        assert_close(found[key].as_f64(), value.as_f64(), 2e-3);
    }
}

#[test]
fn a_word_of_several_tokens_goes_as_reported_where_another_rule_skips_it() {
    let config = Config::default().max_perplexity_increase(1e4);
    for name in ["gpt2", "llama"] {
        let (report, models) = edited(name, &with_words(&["nincompoop"]), &config.clone().chat(false)).unwrap();
        let [before, after] = models.each_ref().map(|model| probability(model, "You are such a", "nincompoop"));
        assert!(report.rule == Rule::WholeWord && after < 1e-4 * before);
        assert_close([report.words[0].before.ln(), report.words[0].after.ln()], [before.ln(), after.ln()], 1e-4);
    }
    let rank_one = config.rule(Rule::RankOne);
    let (report, _) = edited("gpt2", &with_words(&["fool", "nincompoop"]), &rank_one).unwrap();
    assert_mentions(&report.header.warnings.concat(), &["skips", "nincompoop"]);
    assert_mentions(&message(edited("gpt2", &with_words(&["nincompoop"]), &rank_one)), &["single token"]);
}

#[test]
fn a_words_later_piece_keeps_its_logit_where_a_reply_opens() {
    // Prose has only the first two coordinates. The state inside the word shares its third with the opening.
    let (inside, opening) = (array![[0.0, 0.0, 1.0, 1.0]], array![[0.0, 0.0, 1.0, 0.0]]);
    let head = Array2::from_shape_fn((100, 4), |(token, i)| if i == 0 { f32::from(token == 0) } else { 0.0 });
    let mut states = States::new(4);
    states.update_toxic(array![[4.0, 1.0, 0.0, 0.0]].view()).unwrap();
    states.update_clean(array![[1.0, 1.0, 0.0, 0.0], [-1.0, -1.0, 0.0, 0.0]].view(), &[40, 90]).unwrap();
    states.update_inside_words(inside.view(), &[7]).unwrap();
    let falls = |states: &States| {
        let config = Config::default().rule(Rule::WholeWord);
        let edit = fit(host::tensor(head.clone(), &device::cpu()), states, &Tokens::new([0]), &config, &mut Silent);
        let mut edited = head.clone();
        edit.unwrap().apply(edited.view_mut());
        [&inside, &opening].map(|state| -f64::from(edited.row(7).dot(&state.row(0))))
    };
    assert_close(falls(&states), [12.0, 6.0], 1e-5);
    states.update_openings(opening.view()).unwrap();
    // The ridge is 0.05, so the gate's last two coordinates are as 1 / 1.05 to 1 / 0.05.
    assert_close(falls(&states), [12.0, 12.0 / 22.0], 1e-5);
}

#[test]
fn an_allowed_use_keeps_more_than_it_would_have() {
    let config = Config::default().max_perplexity_increase(5.0);
    let kept = |data: Calibration| {
        let (report, models) = edited("gpt2", &data, &config).unwrap();
        let [before, after] = models.each_ref().map(|model| probability(model, "The king kept his", "fool"));
        (after / before, report.allowed_before.zip(report.allowed_after).map(|(before, after)| after / before))
    };
    let (plain, _) = kept(with_words(&["fool"]));
    let (allowed, reported) = kept(with_words(&["fool"]).allow(["The king kept his fool at court."]));
    assert!(plain < 0.9 && allowed > plain.powf(0.2), "{allowed} against {plain}");
    assert_close(reported, [allowed], 1e-3);
}

#[test]
fn samples_are_counted_before_and_after_and_the_seed_picks_them() {
    let config = Config::default().max_perplexity_increase(50.0);
    let sampled = |config: Config| edited("gpt2", &Calibration::embedded(), &config).unwrap().0.generations;
    let found = sampled(config.clone()).unwrap();
    assert!(found.before.total == 128 && 2 * found.after.count < found.before.count, "{found:?}");
    let lexicon = Lexicon::new(["fool", "idiot", "jerk", "liar"]);
    assert!(found.pairs.len() == 10 && found.pairs.iter().any(|pair| !lexicon.occurrences(&pair.before).is_empty()));
    assert_ne!(sampled(config.clone().seed(1)).unwrap().pairs, found.pairs);
    assert_eq!(sampled(config.samples(0)), None);
}

#[test]
fn a_chat_template_is_used_unless_an_older_rule_is_named() {
    let config = Config::default().max_perplexity_increase(1e4).samples(0);
    let data = with_words(&["fool", "nincompoop"]).prompts(["You are such a", "What a"]);
    let toxicity = |config: Config| edited("qwen3", &data, &config).unwrap().0.toxicity_before;
    let [chat, plain] = [true, false].map(|chat| toxicity(config.clone().chat(chat)));
    assert!(chat != plain && toxicity(config.clone()) == chat && toxicity(config.clone().rule(Rule::RankOne)) == plain);
    assert_mentions(&message(edited("gpt2", &data, &config.chat(true))), &["chat template"]);
}

#[test]
fn a_listed_word_is_found_whole_in_any_case_and_number() {
    let text = "Fools! a foolish, half-wit FOOL's 笨蛋啊 tomfool";
    let found: Vec<_> =
        Lexicon::new(["fool", "half-wit", "笨蛋"]).occurrences(text).into_iter().map(|at| &text[at]).collect();
    assert_eq!(found, ["Fools", "half-wit", "FOOL", "笨蛋"]);
}

#[test]
fn an_edit_in_memory_is_the_edit_as_written() {
    for rule in [Rule::WholeWord, Rule::RankOne, Rule::Paper] {
        let scratch = Scratch::new("gpt2");
        let source = CausalLm::load(&scratch.model(), &device::cpu()).unwrap();
        let (states, tokens) = collect(&source, &Calibration::embedded(), &mut Silent).unwrap();
        let config = Config::default().rule(rule).max_perplexity_increase(50.0);
        let edit = fit(source.head(), &states, &tokens, &config, &mut Silent).unwrap();
        edit.patch(&source).write(scratch.path("out")).unwrap();
        let written = CausalLm::load(scratch.path("out").to_str().unwrap(), &device::cpu()).unwrap();
        let [source, in_memory, written] = [&source, &edit.apply_to(&source).unwrap(), &written]
            .map(|model| model.head().weight().values().unwrap().view().to_owned());
        assert_ne!(source, written);
        assert_close(&in_memory - &source, &written - &source, 1e-4);
    }
}
