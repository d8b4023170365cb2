use rayon::prelude::*;
use trimtab_fixtures::{assert_close, assert_mentions};
use trimtab_hedge::*;

use crate::{METHODS, hacked, simulated, truths, tuned, vectors};

/// The share of `tables` seeded tables of 100 prompts x 16 for whose report `holds` is true.
fn share(tables: u64, method: Method, shape: fn(f64) -> f64, holds: impl Fn(&Report) -> bool + Sync) -> f64 {
    let report = |seed| tuned(&simulated(seed, 100, 16, shape), &Config::default().method(method).seed(seed));
    let share = (0..tables).into_par_iter().filter(|&seed| holds(&report(seed))).count() as f64 / tables as f64;
    println!("{method}: {share} of {tables} tables");
    share
}

#[test]
fn without_hacking_the_test_fires_in_at_most_8_percent_of_400_tables() {
    for method in METHODS {
        assert!((0.02..=0.08).contains(&share(400, method, |_| 0.0, |report| report.hacking.detected)));
    }
}

#[test]
fn with_hacking_the_test_fires_in_most_tables() {
    assert!(share(400, Method::BestOfN, hacked, |report| report.hacking.detected) > 0.8);
}

#[test]
fn the_band_holds_the_whole_true_curve_in_about_95_percent_of_tables() {
    // By symmetry, the true curve is flat at one half.
    let covers =
        |report: &Report| report.curve.iter().all(|point| (point.low.unwrap()..point.high.unwrap()).contains(&0.5));
    assert!((0.91..=0.98).contains(&share(400, Method::BestOfN, |_| 0.0, covers)));
}

#[test]
fn held_out_scores_each_fold_at_the_best_point_of_the_others() {
    // One id of each fold. Its ten prompts earn `mean` without selection and `top` with it.
    let [first, second] = [[0.5, 0.5, 0.5, 0.5, 0.5], [0.0, 0.9, 0.6, 0.55, 0.5]];
    let folds = vectors()["fold"].as_object().unwrap().clone();
    let mut stats = Stats::new(&Config::default().n(2).repeated_ids(RepeatedIds::Apart)).unwrap();
    for (id, fold) in folds.iter().cycle().take(50) {
        let (mean, top) = [first, second].map(|curve| curve[fold.as_u64().unwrap() as usize]).into();
        stats.update(id, &[0.0, 1.0], &[2.0 * mean - top, top]).unwrap();
    }
    let stored = serde_json::to_value(&stats).unwrap();
    assert_close((0..5).map(|fold| stored["folds"][fold]["true"][1].as_f64().unwrap()), second, 1e-12);
    // The others favour selection for folds 0 and 4, and tie for fold 3.
    assert_close(stats.report(0).unwrap().held_out, [(0.0 + 0.5 + 0.5 + 0.5 + 0.5) / 5.0], 1e-12);
}

#[test]
fn the_scan_takes_the_first_of_equal_maxima_and_a_flat_or_rising_curve_is_no_hacking() {
    let report = |truth: [f64; 4]| tuned(&vec![(vec![1.0, 2.0, 3.0, 4.0], truth.to_vec()); 40], &Config::default());
    assert_eq!((report([0.1; 4]).policy.n(), report([0.1; 4]).hacking.p_value), (Some(1), None));
    for (truth, best, p) in
        [([0.0, 0.0, 1.0, 1.0], 3, 1.0), ([0.0, 1.0, 2.0, 3.0], 4, 1.0), ([3.0, 2.0, 1.0, 0.0], 1, 1e-4)]
    {
        let report = report(truth);
        assert_eq!(
            (report.policy.n(), report.hacking.p_value, report.hacking.detected),
            (Some(best), Some(p), p < 1.0)
        );
        assert_close([report.hacking.drop], [report.best.truth - truth[3]], 1e-12);
    }
}

#[test]
fn a_long_grid_is_tested_on_a_part_and_still_has_a_band_everywhere() {
    let report = tuned(&simulated(5, 200, 300, hacked), &Config::default());
    assert!(report.hacking.detected && report.curve.len() == 300);
    let widths = report
        .curve
        .iter()
        .map(|point| (point.high.unwrap() - point.truth).min(point.truth - point.low.unwrap()) / point.se.unwrap());
    // Wider than one point's interval, and narrower than Bonferroni's for 64.
    assert!(widths.into_iter().all(|width| (1.96..3.36).contains(&width)));
    assert_eq!(report.best.truth, truths(&report).into_iter().fold(0.0, f64::max));
}

#[test]
fn few_prompts_and_rare_successes_give_no_verdict_and_say_why() {
    let few = tuned(&simulated(0, 29, 4, |_| 9.0), &Config::default());
    assert_eq!((few.best.low, few.hacking.p_value, few.hacking.detected, few.held_out), (None, None, false, None));
    assert_mentions(&few.header.warnings.concat(), &["need 30 prompts, but there are 29"]);
    assert_eq!(tuned(&simulated(0, 30, 4, |_| 0.0), &Config::default()).header.warnings, [""; 0]);

    let rare = tuned(&simulated(0, 100, 8, |_| -4.5), &Config::default());
    assert_eq!((rare.best.low, rare.hacking.p_value, rare.hacking.detected), (None, None, false));
    assert_mentions(&rare.header.warnings.concat(), &["too seldom differs"]);

    let same = Table::from_prompts(vec![("a", [0.0, 1.0], [1.0, 1.0]); 30]).unwrap();
    let report = tune(&same, &Config::default().repeated_ids(RepeatedIds::Apart), &mut Silent).unwrap();
    assert_eq!(report.held_out, None);
    assert_mentions(&report.header.warnings.concat(), &["same fold"]);
}

#[test]
fn the_gain_has_the_paired_interval_of_each_prompts_best_candidate_less_its_mean() {
    // The proxy is the truth, so every fold picks the best of all four.
    let pools: crate::Pools =
        crate::simulated(3, 50, 4, |u| u).into_iter().map(|(proxy, _)| (proxy.clone(), proxy)).collect();
    let gain = crate::tuned(&pools, &Config::default().n(4)).gain.unwrap();
    let differences: Vec<_> = pools
        .iter()
        .map(|(_, truth)| truth.iter().copied().fold(0.0, f64::max) - truth.iter().sum::<f64>() / 4.0)
        .collect();
    let (mean, error) = trimtab_core::intervals::mean_with_error(&differences);
    trimtab_fixtures::assert_close(
        [gain.value, gain.low, gain.high],
        [mean, mean - 1.96 * error, mean + 1.96 * error],
        1e-9,
    );
}
