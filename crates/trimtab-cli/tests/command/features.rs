//! `trimtab features`.

use trimtab_fixtures::{Scratch, assert_mentions, example, folder};

use crate::{assert_refused, finish, quiet_report, trimtab};

#[test]
fn a_trained_autoencoder_is_compared_beside_the_control_and_shown() {
    let scratch = Scratch::new("gpt2");
    let common = format!("--model model --texts {}", example("topics.jsonl"));
    let train = format!("features train {common} --out sae --steps 200 --k 8 --plot loss.svg");
    assert_mentions(&finish(&mut trimtab(&scratch, &format!("{train} --min-explained 1")), 1)[1], &["--min-explained"]);
    assert_eq!(quiet_report(&mut trimtab(&scratch, &train))["status"], "written");
    assert_refused(&mut trimtab(&scratch, &train), &["--force"]);
    assert_eq!(quiet_report(&mut trimtab(&scratch, &format!("{train} --force --layer 0")))["layer"], 0);

    let compare = format!("features compare {common} --sae sae");
    let report = quiet_report(&mut trimtab(&scratch, &compare));
    assert_eq!(
        [0, 1, 2, 3].map(|coder| report["coders"][coder]["name"].as_str().unwrap()),
        ["neurons", "top_neurons", "sae", "control"]
    );
    assert_eq!([&report["layer"], &report["coders"][3]["probes"][0]["accuracy"]["total"]], [0, 10]);
    assert_mentions(&finish(&mut trimtab(&scratch, &compare), 0)[0], &["no better than the control", "nearest neuron"]);
    assert_refused(&mut trimtab(&scratch, &format!("{compare} --report sae/cfg.json")), &["which this run reads"]);
    assert_refused(
        &mut trimtab(&scratch, &format!("features show {common} --sae sae --feature 0,9999")),
        &["--feature", "9999"],
    );
}

#[test]
fn a_users_text_stays_text_in_the_summary_and_the_page() {
    let scratch = Scratch::new("gpt2");
    scratch.write("texts.jsonl", r#"{"text": "<b>\u001b\n</b>"}"#);
    let show = "features show --model model --texts texts.jsonl --feature 0,1,2,3,4,5,6,7,8,9 --html page.html";
    let [summary, _] = finish(&mut trimtab(&scratch, show), 0);
    let page = std::fs::read_to_string(scratch.path("page.html")).unwrap();
    assert!(summary.contains("\\u{1b}") && summary.contains("\\n") && !summary.contains('\u{1b}'), "{summary}");
    assert!(page.contains(">&lt;</span>") && !page.contains("><</span>") && !page.contains('\u{1b}'));
    let [summary, _] = finish(&mut trimtab(&scratch, "features compare --model model --texts texts.jsonl"), 0);
    assert_mentions(&summary, &["control", "no probes: the texts have no labels"]);
}

#[test]
fn settings_that_do_not_fit_the_model_are_refused() {
    let scratch = Scratch::new("gpt2");
    scratch.write("texts.txt", "T\n");
    for (flags, part) in [
        ("--model model --layer 2", "--layer"),
        ("--model model --window 1", "--window"),
        ("--model model --top-neurons 0", "--top-neurons"),
        ("--model model", "no text has a counted token"),
        (&format!("--model {}", folder("bert")), "classifier"),
    ] {
        assert_refused(&mut trimtab(&scratch, &format!("features compare --texts texts.txt {flags}")), &[part]);
    }
}
