use proptest::prelude::*;
use serde_json::{Value, json};
use trimtab_fixtures::{assert_close, assert_mentions, message, read_json};
use trimtab_hedge::*;

use crate::{METHODS, figures, hacked, seeded, simulated, table, truths};

fn stored(name: &str) -> String {
    format!("{}/tests/stored/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn read_stats(path: impl AsRef<std::path::Path>) -> Result<Stats, Error> {
    match Shard::read(path, &Columns::default(), &mut Silent)? {
        Shard::Stats(stats) => Ok(*stats),
        other => panic!("{other:?}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn shards_merged_in_any_order_equal_the_whole(seed: u64, homes in prop::collection::vec(0..4_usize, 31..60)) {
        let mut pools = simulated(seed, homes.len(), 7, hacked);
        pools[0] = (vec![0.0], vec![1.0]);
        for method in METHODS {
            let whole = Stats::gather(&table(&pools), &Config::default().method(method), &mut Silent).unwrap();
            // The fifth shard stays empty.
            let mut shards = vec![Stats::new(&whole.config()).unwrap(); 5];
            for (id, (proxy, truth)) in pools.iter().enumerate() {
                shards[homes[id]].update(&id.to_string(), proxy, truth).unwrap();
            }
            shards.rotate_left(seed as usize % 5);
            let mut merged = shards.pop().unwrap();
            for shard in shards {
                merged.merge(&serde_json::from_str(&serde_json::to_string(&shard).unwrap()).unwrap()).unwrap();
            }
            let [merged, whole] = [merged, whole].map(|stats| stats.report(0).unwrap());
            assert_close(truths(&merged), truths(&whole), 1e-14);
            assert_close(figures(&merged), figures(&whole), 1e-6);
        }
    }
}

#[test]
fn shards_of_another_method_n_or_grid_are_refused() {
    let config = Config::default().method(Method::BestOfPoisson).n(4);
    for (other, part) in [
        (Config::default().n(4), "method"),
        (config.clone().n(5), "N: 4 against 5"),
        (config.clone().grid(vec![0.0, 1.5]), "0,1.5"),
    ] {
        assert_mentions(
            &message(Stats::new(&config).unwrap().merge(&Stats::new(&other).unwrap())),
            &[part, "the setting `n`"],
        );
    }
}

#[test]
fn written_statistics_read_back_exactly_and_do_not_grow() {
    let folder = tempfile::tempdir().unwrap();
    let sizes = [40, 4000].map(|prompts| {
        let (path, config) = (folder.path().join("stats"), Config::default().method(Method::SoftBestOfN));
        let stats = Stats::gather(&table(&simulated(1, prompts, 5, hacked)), &config, &mut Silent).unwrap();
        stats.write(&path).unwrap();
        assert_eq!(figures(&read_stats(&path).unwrap().report(3).unwrap()), figures(&stats.report(3).unwrap()));
        std::fs::metadata(path).unwrap().len() as f64
    });
    assert!(sizes[1] < 1.1 * sizes[0]);
}

/// The files in `stored` were written by the first release of their format, and are never written anew.
#[test]
fn stored_files_open_whole() {
    let (stats, saved) = (read_stats(stored("hedge-stats-1.json")).unwrap(), read_json(stored("hedge-1.json")));
    assert_eq!(serde_json::to_value(&stats).unwrap(), read_json(stored("hedge-stats-1.json")));
    let report: Report = serde_json::from_value(saved.clone()).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), saved);
    let mut again = stats.report(0).unwrap();
    assert!(again.gain.take().is_some());
    assert_close(figures(&again), figures(&report), 1e-6);
    assert_eq!(Policy::read(stored("hedge-1.json")).unwrap().0, report.policy);

    // They have no points at a smaller n, and merge with statistics that do.
    let pools = simulated(0, 40, 5, hacked);
    let config = stats.config().repeated_ids(RepeatedIds::Apart);
    let newer = Stats::gather(&table(&pools), &config, &mut Silent).unwrap();
    let mean: Vec<_> =
        truths(&report).iter().zip(truths(&newer.report(0).unwrap())).map(|(a, b)| (a + b) / 2.0).collect();
    for (mut first, second) in [(stats.clone(), &newer), (newer.clone(), &stats)] {
        first.merge(second).unwrap();
        assert_close(truths(&first.report(0).unwrap()), mean.clone(), 1e-12);
    }
}

#[test]
fn damaged_statistics_are_refused_or_give_finite_figures() {
    let folder = tempfile::tempdir().unwrap();
    let (path, sound) = (folder.path().join("stats.json"), read_json(stored("hedge-stats-1.json")));
    let with = |pointer: &str, value: &Value| {
        let mut damaged = sound.clone();
        *damaged.pointer_mut(pointer).unwrap() = value.clone();
        std::fs::write(&path, damaged.to_string()).unwrap();
        read_stats(&path).and_then(|stats| stats.report(0))
    };
    assert_mentions(&message(with("/format", &json!("trimtab.hedge.stats/2"))), &["stats.json", "stats/2"]);
    assert_mentions(&message(with("/prompts", &json!(3))), &["stats.json", "damaged", "add up"]);
    let keys = sound.as_object().unwrap().keys().skip(1).map(|key| format!("/{key}"));
    let inner = [
        "/true/1",
        "/grid/1",
        "/squares/0",
        "/comoments/0/0",
        "/comoments/0/1",
        "/comoments/1",
        "/folds/0/prompts",
        "/folds/0/true",
    ];
    for pointer in keys.chain(inner.map(String::from)) {
        for value in json!([null, 0, -1, 1e-320, 1e99, 1e200, 1e308, u64::MAX, "inf", [], [1], {}]).as_array().unwrap()
        {
            match with(&pointer, value) {
                Ok(report) => {
                    let figures =
                        report.curve.iter().flat_map(|point| [Some(point.truth), point.se, point.low, point.high]);
                    assert!(figures.chain([report.hacking.p_value]).flatten().all(f64::is_finite), "{pointer} {value}");
                }
                Err(error) => assert_mentions(&error.to_string(), &["stats.json"]),
            }
        }
    }
}

#[test]
fn stored_picks_open_whole_and_give_their_policy() {
    trimtab_fixtures::assert_opens_whole::<SelectReport>(include_str!("../stored/hedge-select-1.json"));
    #[cfg(feature = "models")]
    trimtab_fixtures::assert_opens_whole::<SampleReport>(include_str!("../stored/hedge-sample-1.json"));
    assert_eq!(Policy::read(stored("hedge-select-1.json")).unwrap().0, Policy::best_of_n(2).unwrap());
    assert_eq!(Policy::read(stored("hedge-sample-1.json")).unwrap().0, Policy::best_of_poisson(1.0, None).unwrap());
}
