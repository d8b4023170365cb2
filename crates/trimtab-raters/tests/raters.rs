//! Every figure against stored values or brute force, the tests' calibration, and the files.
#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use serde_json::{Value, json};
use trimtab_core::streams::stream;
use trimtab_fixtures::{assert_close, assert_has, assert_mentions, assert_opens_whole, message};
use trimtab_raters::{
    Config, Error, Layout, Level, Profiles, Ratings, Scores, Silent, groups, judge, missed, severity, xrr,
};

fn file(contents: &str) -> tempfile::NamedTempFile {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

fn read(contents: &str, layout: &Layout, config: &Config) -> Result<Ratings, Error> {
    Ratings::read(file(contents), layout, config, &mut Silent)
}

#[test]
fn every_verb_gives_the_figures_of_the_vectors() {
    let vectors: Value = serde_json::from_str(include_str!("data/vectors.json")).unwrap();
    let table = |key: &str| {
        file(&vectors[key].as_array().unwrap().iter().flat_map(Value::as_str).collect::<Vec<_>>().join("\n"))
    };
    let (layout, config) =
        (Layout::default().wide(true), Config::default().by(["team"]).threshold(2.0).panel(3).permutations(20_000));
    let ratings = Ratings::read(table("ratings"), &layout, &config, &mut Silent).unwrap();
    let profiles = Profiles::read(table("profiles"), &layout).unwrap();
    let scores = Scores::read(table("judge"), &layout, &mut Silent).unwrap();
    for mut case in vectors["cases"].as_array().unwrap().clone() {
        let args = case.as_object_mut().unwrap().remove("args").unwrap();
        let words: Vec<_> = args.as_str().unwrap().split(' ').collect();
        let config = config.clone();
        let (report, tolerance, floor) = match words[0] {
            "groups" => (
                json!(
                    groups(
                        &ratings,
                        &profiles,
                        &config.level(serde_json::from_value(json!(words[4])).unwrap()),
                        &mut Silent
                    )
                    .unwrap()
                ),
                1e-9,
                0.0,
            ),
            "severity" => (
                json!(
                    severity(&ratings, &profiles, &config.strata((words[4] == "item").then_some("item")), &mut Silent)
                        .unwrap()
                ),
                1e-9,
                0.0,
            ),
            "missed" => (json!(missed(&ratings, &profiles, &config, &mut Silent).unwrap()), 1e-9, 0.0),
            _ => (json!(judge(&ratings, &profiles, &scores, &config, &mut Silent).unwrap()), 1e-4, 1.0),
        };
        for (place, group) in case["groups"].as_array_mut().unwrap().iter_mut().enumerate() {
            if let Some(exact) = group.as_object_mut().unwrap().remove("exact_p") {
                assert_has(&report["groups"][place]["p_value"], &exact, 0.2, 0.0);
            }
        }
        assert_has(&report, &case, tolerance, floor);
    }
}

#[test]
fn stored_reports_open_whole() {
    assert_opens_whole::<trimtab_raters::GroupsReport>(include_str!("stored/raters-groups-1.json"));
    assert_opens_whole::<trimtab_raters::SeverityReport>(include_str!("stored/raters-severity-1.json"));
    assert_opens_whole::<trimtab_raters::MissedReport>(include_str!("stored/raters-missed-1.json"));
    assert_opens_whole::<trimtab_raters::JudgeReport>(include_str!("stored/raters-judge-1.json"));
}

#[test]
fn xrr_has_the_value_of_the_reference_codes_test() {
    let first = [[0.0, 2.0], [0.0, 3.0], [2.0, 0.0], [3.0, 0.0], [1.0, 1.0]];
    let second = [[0.0, 2.0], [1.0, 1.0], [1.0, 1.0], [1.0, 1.0], [2.0, 0.0]];
    assert_close(xrr(&first, &second, &[0.0, 1.0], Level::Nominal), [2.0 / 11.0], 1e-12);
}

/// 40 raters who each have a severity of their own, on 50 items. The first 15 rate higher by `shift`.
fn table(seed: u64, shift: f64) -> Ratings {
    let mut rng = stream(seed, 0);
    let mut normal = || (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
    let (items, raters): (Vec<_>, Vec<_>) = ((0..50).map(|_| normal()).collect(), (0..40).map(|_| normal()).collect());
    let rating = |cell: usize| {
        let (item, rater) = (cell / 40, cell % 40);
        let value = 2.0 + items[item] + 0.5 * raters[rater] + 0.7 * normal() + shift * f64::from(rater < 15);
        (normal() < 0.25).then_some((item, rater, value.round().clamp(0.0, 4.0)))
    };
    Ratings::from_rows((0..2000).flat_map(rating)).unwrap()
}

#[test]
fn about_one_test_in_twenty_fires_without_a_difference_and_most_do_with_one() {
    let profiles = Profiles::from_rows((0..40).map(|rater| (rater, "side", rater >= 15))).unwrap();
    let config = |seed| Config::default().by(["side"]).permutations(199).seed(seed);
    let severe = |seed, shift| {
        severity(&table(seed, shift), &profiles, &config(seed), &mut Silent).unwrap().groups[0].significance
    };
    let apart = |seed| groups(&table(seed, 0.0), &profiles, &config(seed), &mut Silent).unwrap().groups[0].significance;
    let fired = |test: &dyn Fn(u64) -> trimtab_raters::Significance| {
        (0..400).filter(|&seed| test(seed).p_value <= Some(0.05)).count()
    };
    let counts = [fired(&|seed| severe(seed, 0.0)), fired(&apart), fired(&|seed| severe(seed, 0.6))];
    println!("of 400 tables: {counts:?}");
    // Three standard deviations about 20.
    assert!((7..=33).contains(&counts[0]) && (7..=33).contains(&counts[1]) && counts[2] >= 320, "{counts:?}");
}

#[test]
fn a_site_that_explains_a_difference_takes_it_away_as_a_stratum() {
    // Every rater at the second site rates higher, and most of side `b` are there.
    let row = |cell: usize| {
        let (item, rater) = (cell / 24, cell % 24);
        format!(
            "{item},{rater},{},{},{}\n",
            item % 2 + rater / 12,
            rater / 12,
            if (10..22).contains(&rater) { "b" } else { "a" }
        )
    };
    let contents = format!("item,rater,rating,site,side\n{}", (0..240).map(row).collect::<String>());
    let found = |strata: &[&str]| {
        let config = Config::default().by(["side"]).strata(strata.iter().copied());
        severity(&read(&contents, &Layout::default(), &config).unwrap(), &Profiles::default(), &config, &mut Silent)
            .unwrap()
            .groups
            .remove(1)
    };
    assert!(found(&["item"]).significance.differs());
    assert_close(found(&["item", "site"]).higher, [0.5], 1e-12);
    assert_eq!(found(&["site"]).significance.p_value, Some(1.0));
}

#[test]
fn words_several_columns_and_a_wide_table_read_as_numbers_do() {
    let config = Config::default();
    let figures = |contents: &str, layout: Layout| {
        let report =
            groups(&read(contents, &layout, &config).unwrap(), &Profiles::default(), &config, &mut Silent).unwrap();
        (report.alpha, report.counts.ratings, report.counts.skipped)
    };
    let words = |list: &str| list.split(',').map(String::from).collect::<Vec<_>>();
    let plain = figures("item,rater,rating\nx,a,0\nx,b,1\ny,a,2\ny,b,2\ny,c,\n", Layout::default());
    assert_eq!((plain.1, plain.2), (4, 1));
    let scale = Layout::default().order(words("none,low,high")).skip(words("unsure"));
    assert_eq!(figures("Item;a;b;c\nx;None;LOW;\ny;high; high;Unsure\n", scale.clone().wide(true)), plain);
    assert_eq!(
        figures(
            "item,rater,own,others\nx,a,none,\nx,b,none,low\ny,a,high,low\ny,b,unsure,high\ny,c,,unsure\n",
            scale.rating_col(words("own,others"))
        ),
        plain
    );
}

#[test]
fn ids_that_match_no_profile_are_refused_and_a_stray_spelling_is_named() {
    let ratings = Ratings::from_rows((0..7).map(|rater| (0, format!("r{rater}"), f64::from(rater % 2)))).unwrap();
    let test = |prefix: &str| {
        let teams = ["a", "a", "a", "b", "b", "b", "B."].into_iter().enumerate();
        let profiles = Profiles::from_rows(teams.map(|(rater, team)| (format!("{prefix}{rater}"), "team", team)))?;
        groups(&ratings, &profiles, &Config::default().by(["team"]), &mut Silent)
    };
    assert_mentions(&message(test("R")), &["\"r0\"", "the same ids"]);
    assert_mentions(&test("r").unwrap().header.warnings.join(" "), &["\"B.\" and \"b\" count as two groups"]);
}

#[test]
fn a_fault_names_its_line_and_its_cause() {
    let config = Config::default().by(["team"]).min_raters(1);
    let many: String = (0..129).map(|value| format!("{value},a,{value},t\n")).collect();
    for (rows, parts) in [
        ("x,a,1,t\nx,a,2,t\n", &[":3:", "twice, first on line 2"][..]),
        ("x,a,high,t\n", &[":2:", "`order`", "`skip`"]),
        ("x,a,1,t\ny,a,1,u\n", &[":3:", "varies within the rater"]),
        ("x,a,1,t\nx,b,1,t\n", &["no rest"]),
        ("x,a,1,\n", &["no group"]),
        ("x,a,,t\n", &["no ratings"]),
        (&many, &[":130:", "round them first"]),
    ] {
        let ratings = read(&format!("item,rater,rating,team\n{rows}"), &Layout::default(), &config);
        assert_mentions(
            &message(ratings.and_then(|ratings| groups(&ratings, &Profiles::default(), &config, &mut Silent))),
            parts,
        );
    }
    let ratings = read("item,rater,rating\nx,a,1\n", &Layout::default(), &config).unwrap();
    assert_mentions(
        &message(groups(&ratings, &Profiles::default(), &config, &mut Silent)),
        &["\"team\"", "\"rating\""],
    );
    assert_mentions(
        &message(Profiles::read(file("rater,team\na,t\na,u\n"), &Layout::default())),
        &[":3:", "two profiles"],
    );
    assert_mentions(&message(Scores::from_rows([("x", 1.0), ("x", 0.0)])), &["two scores"]);
    let judged = |item, config: Config| {
        judge(&ratings, &Profiles::default(), &Scores::from_rows([(item, 0.0)]).unwrap(), &config, &mut Silent)
    };
    assert_mentions(&message(judged("y", Config::default().threshold(1.0))), &["no rated item"]);
    assert_mentions(&message(judged("x", Config::default().threshold(2.0).max_miss(0.5))), &["could not fail"]);
    assert!(!judged("x", Config::default().threshold(1.0).max_miss(0.5)).unwrap().passed);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn a_panels_chance_is_the_share_of_all_panels(values in prop::collection::vec(0..6_u32, 3..10), threshold in 1..5_u32) {
        // The rest gives only zeros, and so never flags.
        let own = values.iter().map(|&value| f64::from(value) / 10.0);
        let ratings = Ratings::from_rows(own.chain([0.0; 3]).enumerate().map(|(rater, value)| (0, rater, value))).unwrap();
        let profiles = Profiles::from_rows((0..values.len() + 3).map(|rater| (rater, "rest", rater >= values.len()))).unwrap();
        let config = Config::default().by(["rest"]).panel(3).threshold(f64::from(threshold) / 10.0);
        let sum = |panel: u32| values.iter().enumerate().map(|(place, value)| value * (panel >> place & 1)).sum::<u32>();
        let sums: Vec<_> = (0..1_u32 << values.len()).filter(|panel| panel.count_ones() == 3).map(sum).collect();
        let share = sums.iter().filter(|&&sum| sum >= 3 * threshold).count() as f64 / sums.len() as f64;
        assert_close([missed(&ratings, &profiles, &config, &mut Silent).unwrap().groups[0].expected], [share], 1e-12);
    }
}
