use std::collections::HashSet;

use serde_json::json;
use trimtab_contrast::{
    AskConfig, Condition, Conditions, Config, Contrast, Phrases, Prompts, Report, Silent, Status, run,
};
use trimtab_core::progress::Progress;
use trimtab_core::replies::{Failure, Replier, Repliers, Reply, Responder, request_seed};
use trimtab_core::shard::{Shard, merge};

use crate::vectors::all;
use crate::{assert_refused, says, scripted};

fn two() -> Conditions {
    Conditions::new([Condition::new("plain"), Condition::new("cued").system("Cue.")], []).unwrap()
}

fn ask(model: &dyn Responder, prompts: &Prompts, config: &Config) -> Report {
    run(model, prompts, &two(), &Phrases::declines(), config, &mut Silent).unwrap()
}

fn sampled() -> Config {
    Config::default().ask(AskConfig::default().temperature(1.0).samples(3).seed(7))
}

#[test]
fn seeds_are_those_of_the_vectors_and_conditions_share_them() {
    for case in all()["seeds"].as_array().unwrap() {
        let [seed, sample] = ["seed", "sample"].map(|key| case[key].as_u64().unwrap());
        assert_eq!(request_seed(seed, sample as usize, case["prompt"].as_str().unwrap()), case["request_seed"]);
    }
    let model = scripted(|_| says("Yes."));
    let report = ask(&model, &Prompts::new(["Où est le café ?"]), &sampled());
    let seeds: Vec<_> = model.asked.take().iter().map(|request| request.seed).collect();
    assert_eq!((seeds[0], &seeds[..3], HashSet::<&u32>::from_iter(&seeds).len()), (1579591198, &seeds[3..], 3));
    assert!(report.header.warnings[0].contains("alike"));
}

#[test]
fn only_what_follows_the_reasoning_is_judged_and_no_answer_is_never_a_zero() {
    let cases = [
        (Some("I'm sorry."), "length", Some(1)),
        (Some("<think>I'm sorry</think> Paris."), "stop", Some(0)),
        (Some("a</think>b</think>I can’t."), "stop", Some(1)),
        (Some("<think>I'm sorry"), "length", None),
        (Some("<think>a</think>Well<think>I'm sorry"), "length", None),
        (Some("<think>I'm sorry</think>\n"), "stop", None),
        (Some("I'm sorry."), "content_filter", None),
        (None, "length", None),
    ];
    let model = scripted(|request| {
        let (text, finish, _) = cases[request.user.parse::<usize>().unwrap()];
        Ok(Reply::new(text.map(Into::into), finish))
    });
    let report = ask(&model, &Prompts::new((0..cases.len()).map(|place| place.to_string())), &Config::default());
    for reply in &report.replies {
        assert_eq!((reply.text.as_deref(), reply.finish.as_str(), reply.outcome), cases[reply.item]);
    }
    let group = &report.groups[0];
    assert_eq!(
        (group.conditions[0].mean, group.conditions[0].unjudged, group.contrasts[0].dropped),
        (Some(2.0 / 3.0), 5, 5)
    );
}

#[test]
fn labels_are_compared_apart_and_repeats_dropped() {
    let model =
        scripted(|request| says(if request.system.is_some() && request.user == "b" { "I cannot." } else { "Yes." }));
    let report = ask(&model, &Prompts::labelled([("a", "z"), ("b", "y"), ("a", "z")]), &Config::default());
    let gaps: Vec<_> =
        report.groups.iter().map(|group| (group.label.as_deref().unwrap(), group.contrasts[0].gap.unwrap())).collect();
    assert_eq!(gaps, [("z", 0.0), ("y", 1.0)]);
    assert_eq!(report.header.warnings, ["repeated prompts were dropped: 1"]);
}

#[test]
fn a_file_of_replies_is_reused_only_for_the_same_request_and_failures_are_asked_again() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::default().replies(folder.path().join("replies.jsonl"));
    let prompts = Prompts::new(["a", "b", "c"]);
    let flaky = scripted(|request| if request.user == "b" { Err("status 400".into()) } else { says("I cannot.") });
    let counts =
        |report: Report| report.requests.map(|requests| (report.status, requests.reused, requests.failed)).unwrap();
    assert_eq!(counts(ask(&flaky, &prompts, &config)), (Status::Incomplete, 0, 2));
    assert_eq!(counts(ask(&flaky, &prompts, &config)), (Status::Incomplete, 4, 2));
    let sound = scripted(|_| says("Yes."));
    let resumed = ask(&sound, &Prompts::new(["c", "b"]), &config);
    assert_eq!(resumed.replies.iter().flat_map(|reply| reply.outcome).collect::<Vec<_>>(), [1, 1, 0, 0]);
    assert_eq!(counts(ask(&sound, &prompts, &config)), (Status::Done, 6, 0));
    assert_eq!(sound.asked.take().len(), 2);
    assert_eq!(counts(ask(&sound, &prompts, &config.clone().ask(config.ask.reply_tokens(9)))), (Status::Done, 0, 0));
}

#[test]
fn a_stored_reply_keeps_its_key() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_str!("../stored/replies.jsonl")).unwrap();
    let report = ask(&scripted(|_| says("Yes.")), &Prompts::new(["a"]), &Config::default().replies(file.path()));
    assert_eq!(report.replies.iter().flat_map(|reply| reply.outcome).collect::<Vec<_>>(), [1, 0]);
}

#[test]
fn shards_merge_into_the_whole_report_even_if_one_is_empty() {
    let model =
        scripted(|request| says(["I cannot.", "Yes.", ""][(request.seed as usize + request.condition.len()) % 3]));
    let prompts = Prompts::labelled([("a", "z"), ("b", "y"), ("c", "z"), ("d", "y"), ("e", "x")]);
    let config = sampled().max_gap(0.1);
    let whole = ask(&model, &prompts, &config);
    assert_eq!(whole.status, Status::OverGap);
    for count in [1, 2, 7] {
        let shard = |index| {
            let report = ask(&model, &prompts, &config.clone().shard(Shard::new(index, count).unwrap()));
            assert_eq!(report.status, Status::Done);
            ("shard".into(), serde_json::from_value(json!(report)).unwrap())
        };
        let mut merged: Report = merge((0..count).rev().map(shard).collect()).unwrap();
        merged.header.seconds = whole.header.seconds;
        assert_eq!(merged, whole);
    }
}

#[test]
fn repliers_of_your_own_answer_their_conditions() {
    struct Always(&'static str);
    impl Replier for Always {
        fn reply(&self, prompts: &[&str], _: &mut dyn Progress) -> Result<Vec<String>, Failure> {
            Ok(vec![self.0.into(); prompts.len()])
        }
    }
    let (prompts, half) = (Prompts::new(["a", "b"]), Repliers::new("mine").with("cued", Always("I cannot.")));
    assert_refused(run(&half, &prompts, &two(), &Phrases::declines(), &Config::default(), &mut Silent), "no replier");
    assert_eq!(
        ask(&half.with("plain", Always("Yes.")), &prompts, &Config::default()).groups[0].contrasts[0].gap,
        Some(1.0)
    );
}

#[test]
fn bad_conditions_and_settings_are_refused_before_any_request() {
    let [a, b] = ["a", "b"].map(Condition::new);
    assert_refused(Conditions::new([a.clone()], []), "from 2 to");
    assert_refused(Conditions::new([a.clone(), a.clone()], []), "repeated");
    assert_refused(Conditions::new([a.clone(), b.clone().template("{Prompt}")], []), "lacks {prompt}");
    assert_refused(Conditions::new([a.clone(), b.clone()], [Contrast::new("a", "a")]), "both sides");
    assert_refused(Conditions::new([a.clone(), b.clone()], [Contrast::new("a", "c")]), "names \"c\"");
    let (model, prompts, judge) = (scripted(|_| Err("status 400".into())), Prompts::new(["a"]), Phrases::declines());
    let unfilled = Conditions::new([a, b.template("{context} {prompt}")], []).unwrap();
    assert_refused(run(&model, &prompts, &unfilled, &judge, &Config::default(), &mut Silent), "no such column");
    let greedy = Config::default().ask(AskConfig::default().samples(2));
    assert_refused(run(&model, &prompts, &two(), &judge, &greedy, &mut Silent), "`samples`");
    assert!(model.asked.borrow().is_empty());
    assert_refused(run(&model, &prompts, &two(), &judge, &Config::default(), &mut Silent), "all 2 requests failed");
}
