//! `trimtab explain` and `trimtab raters`, which need no checkpoint.

use trimtab_fixtures::{Scratch, assert_mentions, example};

use crate::{assert_refused, finish, quiet_report, trimtab};

#[test]
fn explain_answers_each_row_and_says_what_it_could_not_prove() {
    let scratch = Scratch::new("gpt2");
    let model = format!("--gam {}", example("loans.json"));
    let explain = |args: &str| trimtab(&scratch, &format!("explain {args} {model} --rows {}", example("loans.csv")));
    assert_mentions(
        &finish(&mut explain("reasons --plot plot.svg"), 0)[0],
        &["Line 2: yes (score 2.76), settled by income = 72, debt = 4."],
    );
    assert_mentions(&std::fs::read_to_string(scratch.path("plot.svg")).unwrap(), &["income", "home"]);
    assert_mentions(&finish(&mut explain("reasons --max-nodes 0"), 1)[0], &["not proved"]);
    assert_eq!(quiet_report(&mut explain("change --freeze income,debt,years,home"))["rows"][0]["size"].as_u64(), None);
    assert_eq!(quiet_report(&mut explain("count --keep income,debt"))["rows"][0]["method"], "exact");
    assert_eq!(quiet_report(&mut explain("shap --uniform"))["rows"][5]["values"].as_array().unwrap().len(), 4);
    assert_refused(&mut explain("reasons --freeze age"), &["--freeze", "\"age\"", "\"income\""]);
    assert_eq!(
        quiet_report(&mut trimtab(&scratch, &format!("explain redundant {model}")))["results"][3]["redundant"],
        false
    );
    let causal = format!("explain causal --graph {} --uses smile,cheekbones --what-if smile", example("concepts.txt"));
    assert_mentions(&finish(&mut trimtab(&scratch, &causal), 1)[0], &["smile -> cheekbones"]);
}

#[test]
fn raters_finds_the_planted_group_on_any_threads_and_gates_a_judge() {
    let scratch = Scratch::new("gpt2");
    let tables = format!(
        "--ratings {} --wide --profiles {} --by region --by age",
        example("ratings.csv"),
        example("profiles.csv")
    );
    let raters = |args: &str| trimtab(&scratch, &format!("raters {args} {tables}"));
    let [summary, _] = finish(&mut raters("groups --plot plot.svg"), 0);
    assert!(
        summary.lines().next().is_some_and(|verdict| verdict.contains("region: hills") && !verdict.contains("age")),
        "{summary}"
    );
    assert_mentions(&std::fs::read_to_string(scratch.path("plot.svg")).unwrap(), &["region: hills"]);
    assert_eq!(
        quiet_report(&mut raters("severity --threads 1"))["groups"],
        quiet_report(&mut raters("severity --threads 3"))["groups"]
    );
    let missed = quiet_report(&mut raters("missed --threshold 2"))["groups"][1]["missed"][0]["item"].take();
    assert_eq!(missed.as_str().unwrap()[1..].parse::<usize>().unwrap() % 6, 0);
    let judge = format!("judge --judge {} --threshold 2 --max-miss", example("judge.csv"));
    assert_mentions(&finish(&mut raters(&format!("{judge} 0.1")), 1)[0], &["over --max-miss"]);
    finish(&mut raters(&format!("{judge} 1")), 0);
    assert_refused(&mut raters("severity --strata site"), &["--strata", "\"site\"", "\"region\""]);
}
