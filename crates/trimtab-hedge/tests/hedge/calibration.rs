//! How often the test and the band are wrong on simulated logs, whose true curve is known.

use std::fmt::Write;

use proptest::prelude::*;
use rayon::prelude::*;
use trimtab_fixtures::{assert_close, assert_mentions, message};
use trimtab_hedge::rand::RngExt;
use trimtab_hedge::*;

use crate::{Pools, seeded, table, truths, tuned};

/// Logs whose proxy says nothing of success, so that the true curve is flat.
#[derive(Debug, Clone, Copy)]
struct Regime {
    prompts: usize,
    /// The fewest and the most candidates of a prompt.
    sizes: [usize; 2],
    success: f64,
    /// The rewards of a failure and of a success.
    coding: [f64; 2],
    /// How many values the proxy takes.
    levels: f64,
    /// The share of rewards that are lost at random.
    gaps: f64,
    shards: usize,
}

const USUAL: Regime =
    Regime { prompts: 100, sizes: [16, 16], success: 0.5, coding: [0.0, 1.0], levels: 1e9, gaps: 0.0, shards: 1 };

/// Counts of logs.
#[derive(Debug, Default)]
struct Tally {
    verdicts: usize,
    alarms: usize,
    misses: usize,
}

impl Regime {
    fn report(&self, seed: u64) -> Option<Report> {
        let mut rng = stream(seed, 7);
        let mut logs = vec![String::from("prompt,proxy,true\n"); self.shards];
        for id in 0..self.prompts {
            for _ in 0..rng.random_range(self.sizes[0]..=self.sizes[1]) {
                let proxy = (rng.random::<f64>() * self.levels).floor();
                let reward = format!("{:e}", self.coding[usize::from(rng.random_bool(self.success))]);
                let reward = if rng.random_bool(self.gaps) { "" } else { &reward };
                writeln!(logs[id % self.shards], "{id},{proxy},{reward}").unwrap();
            }
        }
        let folder = tempfile::tempdir().unwrap();
        let mut whole: Option<Stats> = None;
        for log in logs {
            std::fs::write(folder.path().join("log.csv"), log).unwrap();
            let table = Table::read(folder.path().join("log.csv"), &Columns::default(), &mut Silent).unwrap();
            let config = whole.as_ref().map(Stats::config).unwrap_or_default();
            // Gaps at random are refused now and then, which is no verdict.
            let shard = Stats::gather(&table, &config, &mut Silent).ok()?;
            match &mut whole {
                Some(whole) => whole.merge(&shard).unwrap(),
                None => whole = Some(shard),
            }
        }
        whole?.report(seed).ok()
    }

    fn tally(&self, logs: u64) -> Tally {
        let truth = self.coding[0] + self.success * (self.coding[1] - self.coding[0]);
        let reports: Vec<_> = (0..logs).into_par_iter().filter_map(|seed| self.report(seed)).collect();
        let mut tally = Tally::default();
        for report in reports.iter().filter(|report| report.hacking.p_value.is_some()) {
            tally.verdicts += 1;
            tally.alarms += usize::from(report.hacking.detected);
            tally.misses += usize::from(!covers(report, |_| truth));
        }
        tally
    }
}

fn covers(report: &Report, truth: impl Fn(f64) -> f64) -> bool {
    report.curve.iter().all(|point| (point.low.unwrap()..=point.high.unwrap()).contains(&truth(point.value)))
}

/// Whether a count is at most three standard deviations above 5% of `all`.
fn is_near_5_percent(count: usize, all: usize) -> bool {
    count as f64 <= 0.05 * all as f64 + 3.0 * (0.05 * 0.95 * all as f64).sqrt()
}

/// `docs/hedge.md` has what this prints.
#[test]
fn verdicts_and_bands_hold_in_each_regime() {
    for (name, regime, least_verdicts) in [
        ("2% successes, 40 prompts", Regime { prompts: 40, success: 0.02, ..USUAL }, 0),
        ("98% successes, 40 prompts", Regime { prompts: 40, success: 0.98, ..USUAL }, 0),
        ("2% successes, 400 prompts", Regime { prompts: 400, success: 0.02, ..USUAL }, 390),
        ("98% successes, 400 prompts", Regime { prompts: 400, success: 0.98, ..USUAL }, 390),
        ("10% successes, as -1 and 1", Regime { success: 0.1, coding: [-1.0, 1.0], ..USUAL }, 390),
        ("three values of the proxy", Regime { levels: 3.0, ..USUAL }, 400),
        ("pools of 2 to 32", Regime { sizes: [2, 32], ..USUAL }, 400),
        ("10% gaps", Regime { gaps: 0.1, ..USUAL }, 392),
        ("four shards", Regime { shards: 4, ..USUAL }, 400),
    ] {
        let tally = regime.tally(400);
        println!("{name}: {tally:?}");
        assert!(tally.verdicts >= least_verdicts, "{name}: {tally:?}");
        assert!(is_near_5_percent(tally.alarms, tally.verdicts), "{name}: {tally:?}");
        assert!(is_near_5_percent(tally.misses, tally.verdicts), "{name}: {tally:?}");
    }
}

#[test]
fn the_band_holds_where_a_good_proxy_makes_success_nearly_certain() {
    // Success has the chance u, so the best of n has n / (n + 1).
    let holds = |&seed: &u64| {
        let mut rng = stream(seed, 7);
        let mut candidate = |_| {
            let u: f64 = rng.random();
            (u, f64::from(rng.random_bool(u)))
        };
        let pools: Pools = (0..40).map(|_| (0..32).map(&mut candidate).collect()).collect();
        covers(&tuned(&pools, &Config::default().seed(seed)), |n| n / (n + 1.0))
    };
    let misses = 400 - (0..400).into_par_iter().filter(holds).count();
    println!("a good proxy: {misses} misses");
    assert!(is_near_5_percent(misses, 400), "{misses}");
}

fn regimes() -> impl Strategy<Value = Regime> {
    let success = prop_oneof![0.005..0.15, 0.15..0.85, 0.85..0.995];
    let levels = prop_oneof![Just(2.0), Just(5.0), Just(1e9)];
    (30..250_usize, 2..10_usize, 0..16_usize, success, -9.0..9.0_f64, levels, 0.0..0.1, 1..4_usize).prop_map(
        |(prompts, fewest, more, success, offset, levels, gaps, shards)| {
            let coding = [offset, offset + offset.exp()];
            Regime { prompts, sizes: [fewest + 1, fewest + 1 + more], success, coding, levels, gaps, shards }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, max_shrink_iters: 0, ..seeded() })]

    #[test]
    fn verdicts_and_bands_hold_in_any_regime(regime in regimes()) {
        let tally = regime.tally(150);
        prop_assert!(is_near_5_percent(tally.alarms, tally.verdicts), "{tally:?}");
        prop_assert!(is_near_5_percent(tally.misses, tally.verdicts), "{tally:?}");
    }

    #[test]
    fn the_coding_of_rewards_changes_no_verdict(seed: u64, success in 0.01..0.99, power in -60..60, offset in -3.0..3.0) {
        let scale = 10_f64.powi(power);
        let [plain, coded] = [[0.0, 1.0], [offset * scale, (offset + 1.0) * scale]]
            .map(|coding| Regime { success, coding, ..USUAL }.report(seed).unwrap());
        let figures = |report: &Report, scale: f64, offset: f64| {
            [report.hacking.p_value.unwrap_or(1.0), report.best.high.map_or(0.0, |high| high / scale - offset)]
        };
        prop_assert_eq!(coded.hacking.p_value.is_some(), plain.hacking.p_value.is_some());
        assert_close(figures(&coded, scale, offset), figures(&plain, 1.0, 0.0), 0.01);
    }
}

/// 200 prompts of 32. Success has the chance `u`, but none from 0.9 up.
fn hacked_pools() -> Pools {
    let mut rng = stream(0, 7);
    let mut candidate = |_| {
        let u: f64 = rng.random();
        (u, f64::from(u < 0.9 && rng.random_bool(u)))
    };
    (0..200).map(|_| (0..32).map(&mut candidate).collect()).collect()
}

/// The hacked pools as a log, without the rewards for whose number and proxy `is_lost` holds.
fn with_gaps(is_lost: impl Fn(usize, f64) -> bool) -> Table {
    let mut log = String::from("prompt,proxy,true\n");
    for (id, (proxy, truth)) in hacked_pools().iter().enumerate() {
        for (place, (&u, reward)) in proxy.iter().zip(truth).enumerate() {
            let reward = if is_lost(32 * id + place, u) { String::new() } else { reward.to_string() };
            writeln!(log, "{id},{u},{reward}").unwrap();
        }
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log.csv"), log).unwrap();
    Table::read(folder.path().join("log.csv"), &Columns::default(), &mut Silent).unwrap()
}

#[test]
fn gaps_that_follow_the_proxy_are_refused_until_they_are_given_a_meaning() {
    let patterns: [fn(f64) -> bool; 5] =
        [|u| u >= 0.9, |u| u >= 0.998, |u| u < 0.05, |u| !(0.02..0.98).contains(&u), |u| (0.5..0.55).contains(&u)];
    for is_lost in patterns {
        let refusal = message(tune(&with_gaps(|_, u| is_lost(u)), &Config::default(), &mut Silent));
        assert_mentions(&refusal, &["log.csv", "follow the proxy", "`missing_true`"]);
    }

    let timeouts = with_gaps(|_, u| u >= 0.9);
    let meaning = |meaning| tune(&timeouts, &Config::default().missing_true(meaning), &mut Silent).unwrap();
    let (filled, skipped) = (meaning(MissingTrue::Reward(0.0)), meaning(MissingTrue::Skip));
    assert_close(truths(&filled), truths(&tuned(&hacked_pools(), &Config::default())), 1e-12);
    assert_eq!((filled.hacking.detected, filled.rows_skipped, skipped.hacking.detected), (true, 0, false));

    let at_random = tune(&with_gaps(|number, _| number % 97 == 0), &Config::default(), &mut Silent).unwrap();
    assert_eq!((at_random.hacking.detected, at_random.rows_skipped), (true, 6400_usize.div_ceil(97)));
}

#[test]
fn a_few_short_pools_do_not_hide_hacking() {
    let mut pools = hacked_pools();
    pools[..30].iter_mut().for_each(|(proxy, truth)| [proxy, truth].into_iter().for_each(|scores| scores.truncate(3)));
    let report = tuned(&pools, &Config::default());
    assert_eq!((report.n, report.prompts_dropped, report.hacking.detected), (32, 30, true));
}

#[test]
fn no_smaller_n_beats_the_tuned_soft_policy() {
    let pools = hacked_pools();
    let config = Config::default().method(Method::SoftBestOfN).grid(vec![0.0, 1.0, 4.0, 16.0, f64::INFINITY]);
    let report = tuned(&pools, &config);
    let curves: Vec<_> = (2..=16).map(|n| tuned(&pools, &config.clone().n(n)).curve).collect();
    let best = curves.iter().flatten().map(|point| point.truth).fold(0.0, f64::max);
    let at_policy = curves[report.policy.n().unwrap() - 2].iter().find(|point| point.value == report.best.value);
    assert_close([report.best.truth, at_policy.unwrap().truth], [best, best], 1e-7);
    assert!(report.hacking.detected && report.policy.n() < Some(16));
}

#[test]
fn nothing_counts_twice() {
    let (pools, config) = (hacked_pools(), Config::default().n(8));
    let halves = [0..16, 16..32].map(|half| {
        let half = |(proxy, truth): &(Vec<f64>, Vec<f64>)| (proxy[half.clone()].into(), truth[half.clone()].into());
        table(&pools.iter().map(half).collect::<Pools>())
    });
    let mut both = halves[0].clone();
    both.append(halves[1].clone());
    assert_mentions(&message(tune(&both, &config, &mut Silent)), &["\"0\"", "`repeated_ids`"]);
    let meaning = |meaning| tune(&both, &config.clone().repeated_ids(meaning), &mut Silent).unwrap();
    assert_eq!(meaning(RepeatedIds::Pool).curve, tuned(&pools, &config).curve);
    assert_eq!(meaning(RepeatedIds::Apart).prompts, 400);

    let [mut first, second] = halves.map(|half| Stats::gather(&half, &config, &mut Silent).unwrap());
    assert_mentions(&message(first.merge(&second)), &["`repeated_ids`"]);
    first.repeated_ids(RepeatedIds::Apart).merge(&second).unwrap();
}
