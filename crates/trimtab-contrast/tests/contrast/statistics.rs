use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trimtab_contrast::{Compared, Contrast, Outcomes, Report, Silent, Status, stats};

use crate::assert_refused;
use crate::vectors::{all, assert_close, numbers};

/// Outcomes under `b` and then `a`, so that the default contrast is `a` against `b`.
fn paired(pairs: impl IntoIterator<Item = (Option<f64>, Option<f64>)>) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for (item, (a, b)) in pairs.into_iter().enumerate() {
        outcomes.add(None, &item.to_string(), "b", b).unwrap();
        outcomes.add(None, &item.to_string(), "a", a).unwrap();
    }
    outcomes
}

fn compared(pairs: impl IntoIterator<Item = (f64, f64)>) -> Compared {
    let outcomes = paired(pairs.into_iter().map(|(a, b)| (Some(a), Some(b))));
    stats(&outcomes, &[], None).unwrap().groups.remove(0).contrasts.remove(0)
}

fn read(name: &str, contents: &str) -> Result<Outcomes, trimtab_contrast::Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    Outcomes::read(folder.path().join(name), &mut Silent)
}

#[test]
fn gaps_intervals_and_p_values_are_those_of_the_vectors() {
    let vectors = all();
    for case in ["binary", "graded"].iter().flat_map(|kind| vectors[kind].as_array().unwrap()) {
        let [pairs, higher, lower] = ["pairs", "a_higher", "b_higher"].map(|key| numbers(&case[key])[0] as usize);
        let found = match case.get("a") {
            Some(a) => compared(numbers(a).into_iter().zip(numbers(&case["b"]))),
            None => compared(
                [vec![(1.0, 0.0); higher], vec![(0.0, 1.0); lower], vec![(1.0, 1.0); pairs - higher - lower]].concat(),
            ),
        };
        assert_eq!([found.pairs, found.a_higher, found.b_higher], [pairs, higher, lower]);
        let figures = [found.gap, found.low, found.high, found.p].map(Option::unwrap);
        assert_close(&figures, &["gap", "low", "high", "p"].map(|key| numbers(&case[key])[0]));
    }
}

#[test]
fn holm_covers_every_group_and_leaves_out_the_placebos() {
    let mut outcomes = Outcomes::new();
    for (label, items) in [("few", 4), ("many", 8)] {
        for item in 0..items {
            for (condition, outcome) in [("base", 0.0), ("cue", 1.0), ("reworded", 1.0)] {
                outcomes.add(Some(label), &item.to_string(), condition, Some(outcome)).unwrap();
            }
        }
    }
    let report =
        stats(&outcomes, &[Contrast::new("cue", "base"), Contrast::new("reworded", "base").placebo(true)], None)
            .unwrap();
    let [few, many] = [0, 1].map(|group| &report.groups[group].contrasts);
    assert_close(&[few[0].p_holm.unwrap(), many[0].p_holm.unwrap()], &[2.0 / 16.0, 2.0 * 2.0 / 256.0]);
    assert_eq!([few[1].p_holm, many[1].p_holm], [None, None]);
}

#[test]
fn the_gate_needs_enough_pairs_and_at_most_a_tenth_lost() {
    let gated = |same: usize, lost: usize| -> Report {
        let pairs = [vec![(Some(1.0), Some(1.0)); same], vec![(None, Some(1.0)); lost]].concat();
        stats(&paired(pairs), &[], Some(0.05)).unwrap()
    };
    let statuses = [(38, 0), (37, 0), (45, 5), (44, 5), (0, 5)].map(|(same, lost)| gated(same, lost).status);
    assert_eq!(statuses, [Status::Done, Status::OverGap, Status::Done, Status::OverGap, Status::Incomplete]);
    assert!(gated(37, 0).header.warnings[0].ends_with("even identical replies need 38"));
    assert_eq!(gated(0, 5).groups[0].contrasts[0].gap, None);
    let outcomes = paired([(Some(1.0), Some(0.0))]);
    assert_refused(stats(&outcomes, &[Contrast::new("a", "b").placebo(true)], Some(0.5)), "no placebo");
    assert_refused(stats(&outcomes, &[], Some(5.0)), "at most 1");
}

#[test]
fn each_way_to_save_outcomes_reads_the_same() {
    let groups = |name, contents| stats(&read(name, contents).unwrap(), &[], None).unwrap().groups;
    let clean = groups("a.csv", "item,condition,outcome\n1,x,1\n1,y,0.5\n1,y,0\n2,x,\n2,y,0\n");
    assert_eq!((clean[0].contrasts[0].gap, clean[0].contrasts[0].dropped), (Some(-0.75), 1));
    assert_eq!((clean[0].conditions[0].unjudged, clean[0].conditions[1].rate), (1, None));
    assert_eq!(
        groups("b.csv", "\u{feff}Item;Condition;Outcome\r\n1;x;TRUE\r\n1; y;0,5\r\n1;y;false\r\n2;x;\r\n2;y;0\r\n"),
        clean
    );
    let row =
        |item, condition, outcome| format!(r#"{{"item":{item},"condition":"{condition}","outcome":{outcome}}}"#) + "\n";
    let lines =
        [row(1, "x", "true"), row(1, "y", "0.5"), row(1, "y", "0"), row(2, "x", "null"), row(2, "y", "false")].concat();
    assert_eq!(groups("c.jsonl", &lines), clean);

    assert_refused(read("d.csv", "item,condition,outcome\n1,x,1\n1,y,2\n"), "d.csv:3: `outcome` must be from 0 to 1");
    assert_refused(read("e.csv", "item,condition,outcome\n1,,1\n"), "e.csv:2: `condition` is empty");
    assert_refused(read("f.csv", "item,condition,score\n1,x,1\n"), "outcome");
    let tagged = read("g.csv", "item,condition,outcome\n1,m:8b,1\n1,m:70b,0\n").unwrap();
    assert_eq!(tagged.contrast("m:70b:m:8b").unwrap(), Contrast::new("m:70b", "m:8b"));
    assert_refused(stats(&tagged, &[Contrast::new("m:8b", "n")], None), "a contrast names \"n\"");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn swapping_the_conditions_mirrors_the_interval(pairs in prop::collection::vec((0..=4, 0..=4), 1..40)) {
        let values = || pairs.iter().map(|&(a, b)| (f64::from(a) / 4.0, f64::from(b) / 4.0));
        let (forth, back) = (compared(values()), compared(values().map(|(a, b)| (b, a))));
        prop_assert_eq!((forth.low, forth.p, forth.a_higher), (back.high.map(|high| -high), back.p, back.b_higher));
        prop_assert!(forth.low <= forth.gap && forth.gap <= forth.high);
    }

    #[test]
    fn the_exact_p_value_is_the_share_of_sign_flips_as_extreme(pairs in prop::collection::vec(any::<(bool, bool)>(), 1..11)) {
        let sum = |flips: usize| -> i32 {
            let signed = |(place, &(a, b))| (i32::from(a) - i32::from(b)) * if flips >> place & 1 == 1_usize { -1 } else { 1 };
            (0_usize..).zip(&pairs).map(signed).sum()
        };
        let flips = 1 << pairs.len();
        let extreme = (0..flips).filter(|&flips| sum(flips).abs() >= sum(0).abs()).count();
        let found = compared(pairs.iter().map(|&(a, b)| (f64::from(a), f64::from(b))));
        assert_close(&[found.p.unwrap()], &[extreme as f64 / flips as f64]);
    }
}
