use proptest::prelude::*;
use trimtab_fixtures::{assert_close, assert_mentions, message};
use trimtab_hedge::rand::RngExt;
use trimtab_hedge::rand::seq::SliceRandom;
use trimtab_hedge::trimtab_core::progress::{Cancelled, Step};
use trimtab_hedge::*;

use crate::{METHODS, Pools, expected, figures, hacked, pools_of, seeded, simulated, table, truths, tuned, vectors};

fn soft(n: usize, grid: &[f64]) -> Config {
    Config::default().method(Method::SoftBestOfN).n(n).grid(grid.to_vec())
}

fn poisson(n: usize, grid: &[f64]) -> Config {
    soft(n, grid).method(Method::BestOfPoisson)
}

#[test]
fn the_enumerated_cases_are_met() {
    let vectors = vectors();
    assert_eq!(vectors["cases"].as_array().unwrap().len(), 5);
    for (case, method) in
        vectors["cases"].as_array().unwrap().iter().flat_map(|case| METHODS.map(|method| (case, method)))
    {
        let (pools, (config, points)) = (pools_of(case), expected(case, method));
        let curve = serde_json::to_value(tuned(&pools, &config).curve).unwrap();
        assert_eq!(curve.as_array().unwrap().len(), points.len());
        for (index, point) in points.iter().enumerate() {
            for key in ["true", "proxy", "se", "kl"] {
                let (ours, theirs) = (curve[index][key].as_f64(), point[key].as_f64());
                let tolerance = match (method, key) {
                    (Method::SoftBestOfN, _) | (Method::BestOfPoisson, "kl") => 1e-6,
                    _ => 1e-9,
                };
                assert_eq!(ours.is_some(), theirs.is_some(), "{} {method} {key}", case["name"]);
                assert_close([ours.unwrap_or(0.0)], [theirs.unwrap_or(0.0)], tolerance);
            }
        }
    }
}

#[test]
fn the_kl_of_best_of_poisson_is_met_with_and_without_a_binding_cap() {
    let vectors = vectors();
    let kl = |mu: f64, n: usize| tuned(&[(vec![0.0; n], vec![0.0; n])], &poisson(n, &[0.0, mu])).curve[1].kl;
    for case in vectors["bop_kl"].as_array().unwrap() {
        assert_close(
            [kl(case["mu"].as_f64().unwrap(), case["n"].as_u64().unwrap() as usize)],
            case["kl"].as_f64(),
            1e-8,
        );
    }
    // With mu in the thousands, q is nearly mu exp(-mu (1 - u)), whose KL is ln mu - 1.
    assert_close([kl(5000.0, 8000)], [5000_f64.ln() - 1.0], 1e-4);
}

#[test]
fn root_finds_the_papers_toy_optima_and_nothing_on_a_curve_without_a_peak() {
    let toy = &vectors()["toy"];
    let g = |u: f64| 13.0 * (13.0 / 12.0 * u).powi(12) * (1.0 - u);
    assert_close(root(Family::BestOfN, g, 1.0..1e4), toy["bon_root"].as_f64(), 1e-9);
    assert_close(root(Family::BestOfPoisson, g, 0.0..1e4), toy["bop_root"].as_f64(), 1e-9);
    let shapes: [fn(f64) -> f64; 5] = [|u| u, |u| -u, |_| 3.0, |u| (u - 0.8).powi(2), |_| f64::NAN];
    for family in [Family::BestOfN, Family::BestOfPoisson] {
        assert_eq!(shapes.map(|shape| root(family, shape, 1.0..100.0)), [None; 5]);
        assert_eq!([20.0..100.0, 1.0..f64::INFINITY, f64::NAN..100.0].map(|range| root(family, g, range)), [None; 3]);
    }
}

#[test]
fn proxies_that_differ_in_their_last_bit_are_no_tie_but_the_two_zeros_are() {
    let last = |proxy: [f64; 2]| tuned(&[(proxy.to_vec(), vec![1.0, 0.0])], &Config::default()).curve[1].truth;
    for x in [-1e100, -1.0, -5e-324, 0.0, 0.3, 1.0_f64] {
        assert_eq!([last([x.next_up(), x]), last([x, x.next_up()]), last([x, x])], [1.0, 0.0, 0.5]);
    }
    assert_eq!(last([0.0, -0.0]), 0.5);
}

#[test]
fn a_large_pool_gives_the_closed_form_of_the_largest_rank() {
    // The largest of n ranks drawn from 1..=m has mean n (m + 1) / (n + 1).
    let ranks: Vec<_> = (1..=MAX_CANDIDATES).map(|rank| rank as f64).collect();
    let report = tuned(&[(ranks.clone(), ranks.clone())], &Config::default());
    assert_close(truths(&report), ranks.iter().map(|n| n * (MAX_CANDIDATES + 1) as f64 / (n + 1.0)), 1e-11);
}

#[test]
fn soft_best_of_two_and_of_all_match_direct_sums_on_a_large_pool() {
    let (mut rng, grid) = (stream(3, 0), [1e-9, 0.01, 0.3, 2.0, 30.0, 1e4, 1e300]);
    let (proxy, truth): (Vec<f64>, Vec<f64>) =
        (0..300).map(|_| (10.0 * rng.random::<f64>(), rng.random::<f64>())).collect();
    let pairs = |lambda: f64| {
        let chance = |i: usize| {
            (0..300).filter(|&j| j != i).map(|j| 1.0 / (1.0 + (lambda * (proxy[j] - proxy[i])).exp())).sum::<f64>()
        };
        (0..300).map(|i| chance(i) * truth[i]).sum::<f64>() / (150.0 * 299.0)
    };
    let pools = [(proxy.clone(), truth.clone())];
    assert_close(truths(&tuned(&pools, &soft(2, &grid))), grid.map(pairs), 1e-7);
    assert_close(
        truths(&tuned(&pools, &soft(300, &grid))),
        grid.map(|lambda| enumerated_pick(&proxy, &truth, lambda)),
        1e-7,
    );
}

/// The expected true reward of a softmax pick among all these candidates.
fn enumerated_pick(proxy: &[f64], truth: &[f64], lambda: f64) -> f64 {
    let top = proxy.iter().copied().fold(f64::MIN, f64::max);
    let weights = || proxy.iter().map(|&score| if score == top { 1.0 } else { (lambda * (score - top)).exp() });
    weights().zip(truth).map(|(weight, reward)| weight * reward).sum::<f64>() / weights().sum::<f64>()
}

/// The mean of that over every subset of `n`, and over the prompts.
fn enumerated(pools: &Pools, n: usize, lambda: f64) -> f64 {
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    let of_pool = |(proxy, truth): &(Vec<f64>, Vec<f64>)| {
        let subsets = (0..1_u32 << proxy.len()).filter(|mask| mask.count_ones() as usize == n);
        let part = |values: &[f64], mask: u32| -> Vec<f64> {
            (0..values.len()).filter(|i| mask >> i & 1 == 1).map(|i| values[i]).collect()
        };
        mean(subsets.map(|mask| enumerated_pick(&part(proxy, mask), &part(truth, mask), lambda)).collect())
    };
    mean(pools.iter().map(of_pool).collect())
}

/// Ragged pools of at least four, with many ties and some wide gaps.
fn pools() -> impl Strategy<Value = Pools> {
    let proxy = prop_oneof![(-2..3).prop_map(f64::from), -3.0..3.0, -90.0..90.0];
    let pool = prop::collection::vec((proxy, -1.0..1.0_f64), 4..11).prop_map(|pairs| pairs.into_iter().unzip());
    prop::collection::vec(pool, 1..5)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_best_soft_policy_is_the_best_by_brute_force(pools in pools(), lambda in 0.01..8.0_f64) {
        let grid = [0.0, lambda, f64::INFINITY];
        let earned = (1..=4).flat_map(|n| grid.map(|lambda| enumerated(&pools, n, lambda)));
        let report = tuned(&pools, &Config::default().method(Method::SoftBestOfN).n(4).grid(grid.into()));
        let by_policy = enumerated(&pools, report.policy.n().unwrap(), report.policy.lambda().unwrap());
        let best = earned.fold(f64::MIN, f64::max);
        // Rewards lie within ±1, and the tolerance is a share of their range.
        assert_close([1.0, report.best.truth, by_policy], [1.0, best, best], 3e-6);
    }

    #[test]
    fn every_curve_equals_brute_force(pools in pools(), mu in 0.01..6.0_f64, lambda in 0.01..8.0_f64) {
        let best = [1, 2, 3, 4].map(|n| enumerated(&pools, n, f64::INFINITY));
        assert_close(truths(&tuned(&pools, &Config::default().n(4))), best, 1e-12);
        let chances = [1.0, mu, mu * mu / 2.0].map(|term| term * (-mu).exp());
        let mixed = best[3] + (0..3).map(|extra| chances[extra] * (best[extra] - best[3])).sum::<f64>();
        assert_close(truths(&tuned(&pools, &poisson(4, &[0.0, mu]))), [best[0], mixed], 1e-12);
        for n in 2..=4 {
            let grid = [0.0, lambda, f64::INFINITY];
            // The integral's error is relative to the rewards, which reach 1, and not to a mean in which they cancel.
            let ours = truths(&tuned(&pools, &soft(n, &grid))).into_iter().chain([1.0]);
            assert_close(ours, grid.map(|lambda| enumerated(&pools, n, lambda)).into_iter().chain([1.0]), 2e-7);
        }
    }

    #[test]
    fn the_order_of_rows_changes_no_digit(pools in pools(), seed: u64) {
        let mut rng = stream(seed, 0);
        let mut shuffled = Vec::new();
        for (id, (proxy, truth)) in pools.iter().enumerate() {
            let mut pairs: Vec<_> = proxy.iter().copied().zip(truth.iter().copied()).collect();
            pairs.shuffle(&mut rng);
            let (proxy, truth): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            shuffled.push((id, proxy, truth));
        }
        shuffled.shuffle(&mut rng);
        let shuffled = Table::from_prompts(shuffled).unwrap();
        for config in METHODS.map(|method| Config::default().method(method)) {
            prop_assert_eq!(tune(&shuffled, &config, &mut Silent).unwrap().curve, tuned(&pools, &config).curve);
        }
    }

    #[test]
    fn a_monotone_rescaling_of_the_proxy_changes_no_true_reward(pools in pools(), scale in 1e-6..1e6_f64) {
        let rescaled = |map: &dyn Fn(f64) -> f64| -> Pools {
            pools.iter().map(|(proxy, truth)| (proxy.iter().copied().map(map).collect(), truth.clone())).collect()
        };
        for config in METHODS.map(|method| Config::default().method(method)) {
            let usual = truths(&tuned(&pools, &config));
            if config.method == Method::SoftBestOfN {
                // Its default grid follows the proxy's spread, so it withstands a linear map.
                assert_close(truths(&tuned(&rescaled(&|x| scale * (x + 5.0)), &config)), usual, 1e-7);
            } else {
                prop_assert_eq!(truths(&tuned(&rescaled(&|x| scale * x.exp()), &config)), usual);
            }
        }
    }
}

#[test]
fn default_grids_and_the_default_n_follow_the_data() {
    let values = |pools: &Pools, method| -> Vec<f64> {
        tuned(pools, &Config::default().method(method)).curve.iter().map(|point| point.value).collect()
    };
    let pool = |size: usize| ((0..size).map(|i| (i % 2) as f64 * 4.0).collect(), vec![1.0; size]);
    let pools: Pools = [3, 20, 22, 22, 22, 22, 22, 22, 22, 22].map(pool).into();
    let report = tuned(&pools, &Config::default());
    assert_eq!((report.n, report.prompts, report.prompts_dropped, report.candidates), (20, 9, 1, 196));
    assert_close(values(&pools, Method::BestOfPoisson), (0..64).map(|j| 20_f64.powf(f64::from(j) / 63.0) - 1.0), 1e-14);
    let lambdas = values(&pools, Method::SoftBestOfN);
    assert_eq!((lambdas[0], lambdas[14]), (0.0, f64::INFINITY));
    assert_close(lambdas[1..14].to_vec(), (-4..=8).map(|k| 2_f64.powf(f64::from(k) / 2.0) / 2.0), 1e-14);
    assert_eq!(tuned(&pools, &Config::default().method(Method::SoftBestOfN)).n, 16);
}

#[test]
fn extreme_scores_give_finite_reports() {
    for scale in [0.0, 5e-324, 1e-170, 1e-160, 1e-30, MAX_SCORE] {
        let scaled = |values: Vec<f64>| values.into_iter().map(|value| (2.0 * value - 1.0) * scale).collect();
        let pools: Pools =
            simulated(1, 40, 6, hacked).into_iter().map(|(proxy, truth)| (scaled(proxy), scaled(truth))).collect();
        for method in METHODS {
            let stats = Stats::gather(&table(&pools), &Config::default().method(method), &mut Silent).unwrap();
            let stats: Stats = serde_json::from_str(&serde_json::to_string(&stats).unwrap()).unwrap();
            let report = stats.report(0).unwrap();
            let points = report.curve.iter().flat_map(|point| [Some(point.truth), point.se, point.low, point.high]);
            assert!(points.chain([report.hacking.p_value, report.held_out]).flatten().all(f64::is_finite), "{scale}");
            assert!(report.hacking.p_value.is_some() || scale < 1e-150, "{scale}");
        }
    }
}

#[test]
fn the_thread_count_changes_no_digit() {
    let pools = simulated(2, 300, 9, hacked);
    for config in METHODS.map(|method| Config::default().method(method)) {
        let on = |threads| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap()
                .install(|| figures(&tuned(&pools, &config)))
        };
        assert_eq!(on(1), on(3));
    }
}

#[test]
fn unusable_tables_and_settings_are_refused_and_a_run_can_be_cancelled() {
    let from = |proxy: &[f64], truth: &[f64]| message(Table::from_prompts([("q", proxy, truth)]));
    assert_mentions(&from(&[1.0], &[]), &["\"q\"", "length"]);
    assert_mentions(&from(&[1.0, 2.0], &[0.0, f64::NAN]), &["true score at index 1", "NaN"]);
    assert_mentions(&from(&[-1e101], &[0.0]), &["proxy score at index 0"]);
    assert_mentions(&from(&vec![0.0; MAX_CANDIDATES + 1], &vec![0.0; MAX_CANDIDATES + 1]), &["limit"]);
    let pairs = table(&simulated(0, 3, 2, hacked));
    for (config, part) in [
        (Config::default().n(1), "from 2 to"),
        (Config::default().n(3), "no prompt has 3 candidates"),
        (Config::default().grid(vec![1.0, 2.0]), "left out for bon"),
        (soft(MAX_SOFT_DRAWS + 1, &[0.0, 1.0]), "from 2 to 1024"),
        (soft(2, &[1.0]), "2 to 64 values"),
        (soft(2, &[1.0, 1.0]), "increasing"),
        (soft(2, &[0.0, f64::NAN]), "at least 0"),
        (poisson(2, &[0.0, f64::INFINITY]), "from 0 to"),
    ] {
        assert_mentions(&message(tune(&pairs, &config, &mut Silent)), &[part]);
    }
    for empty in [Table::default(), table(&simulated(0, 3, 1, hacked))] {
        assert_mentions(&message(tune(&empty, &Config::default(), &mut Silent)), &["candidates"]);
    }
    assert_mentions(&message(tune(&pairs, &Config::default(), &mut |_: Step| Err(Cancelled))), &["cancelled"]);
}

#[cfg(feature = "burn")]
#[test]
fn tensors_give_what_their_numbers_give() {
    use burn::tensor::{Device, Tensor};
    let tensor = |rows: [[f32; 3]; 2]| Tensor::<2>::from_floats(rows, &Device::flex());
    let (proxy, truth) = (tensor([[1.0, 3.0, 2.0], [0.5, 0.25, 4.0]]), tensor([[0.0, 1.0, 1.0], [1.0, 1.0, 0.0]]));
    let pools = [(vec![1.0, 3.0, 2.0], vec![0.0, 1.0, 1.0]), (vec![0.5, 0.25, 4.0], vec![1.0, 1.0, 0.0])];
    let report = tune(&Table::from_tensors(&proxy, &truth).unwrap(), &Config::default(), &mut Silent).unwrap();
    assert_eq!(report.curve, tuned(&pools, &Config::default()).curve);
    let policy = Policy::best_of_n(3).unwrap();
    assert_eq!(policy.choose_rows(&proxy, &mut stream(0, 0)).unwrap(), [1, 2]);
    assert_mentions(&message(policy.choose_rows(&truth.clone().log(), &mut stream(0, 0))), &["row 0", "-inf"]);
    assert_mentions(&message(Table::from_tensors(&proxy, &truth.transpose())), &["[2, 3]", "[3, 2]"]);
}
