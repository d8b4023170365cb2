use statrs::distribution::{DiscreteCDF, Poisson};
use trimtab_fixtures::{assert_mentions, message, numbers};
use trimtab_hedge::rand::seq::index;
use trimtab_hedge::*;

use crate::{METHODS, expected, pools_of, vectors};

const DRAWS: usize = 20_000;

/// Within 4.5 standard deviations, which leaves no room at a chance of 0 or 1.
#[track_caller]
fn assert_frequency(count: usize, chance: f64) {
    let deviation = (chance * (1.0 - chance) / DRAWS as f64).sqrt();
    assert!(
        (count as f64 / DRAWS as f64 - chance).abs() <= 4.5 * deviation + 1e-9,
        "{count} of {DRAWS} against {chance}"
    );
}

#[test]
fn both_samplers_pick_each_candidate_as_often_as_the_exact_curves_say() {
    let (vectors, mut rng, mut other, mut checked) = (vectors(), stream(0, 0), stream(0, 1), 0);
    for (case, method) in
        vectors["cases"].as_array().unwrap().iter().flat_map(|case| METHODS.map(|method| (case, method)))
    {
        let (pool, (config, points)) = (&pools_of(case)[0].0, expected(case, method));
        for (place, point) in points.iter().enumerate().filter(|(_, point)| point["pick_probability"].is_array()) {
            let policy = match (method, &config.grid) {
                (Method::SoftBestOfN, Some(grid)) => Policy::soft_best_of_n(config.n.unwrap(), grid[place]),
                (_, Some(grid)) => Policy::best_of_poisson(grid[place], config.n),
                _ => Policy::best_of_n(place + 1),
            };
            let (policy, mut counts) = (policy.unwrap(), vec![[0; 2]; pool.len()]);
            for _ in 0..DRAWS {
                counts[policy.select(pool, &mut rng).unwrap().index][0] += 1;
                // In rising order, so that a tie broken by position would show.
                let generate = |count| {
                    let mut places = index::sample(&mut other, pool.len(), count).into_vec();
                    places.sort_unstable();
                    Ok::<_, String>(places)
                };
                let pick =
                    policy.sample(&mut rng, generate, |places| Ok(places.iter().map(|&place| pool[place]).collect()));
                counts[pick.unwrap().candidate][1] += 1;
            }
            for (counts, chance) in counts.into_iter().zip(numbers(&point["pick_probability"])) {
                counts.into_iter().for_each(|count| assert_frequency(count, chance));
                checked += 1;
            }
        }
    }
    assert!(checked > 200);
}

#[test]
fn the_count_is_one_more_than_a_poisson_even_for_mu_in_the_thousands() {
    let mut rng = stream(1, 0);
    for mu in [0.3, 11.9, 12.4, 800.0, 5000.0_f64] {
        let policy = Policy::best_of_poisson(mu, None).unwrap();
        let counts: Vec<_> = (0..DRAWS).map(|_| policy.count(&mut rng)).collect();
        for extra in [-2.0, -1.0, 0.0, 1.0, 2.0].map(|deviations| (mu + deviations * mu.sqrt()) as usize) {
            let chance = Poisson::new(mu).unwrap().cdf(extra as u64);
            assert_frequency(counts.iter().filter(|&&count| count <= 1 + extra).count(), chance);
        }
    }
    let mut count = |mu, cap| Policy::best_of_poisson(mu, cap).unwrap().count(&mut rng);
    assert_eq!([count(0.0, None), count(5e-324, None), count(5000.0, Some(7))], [1, 1, 7]);
}

#[test]
fn scores_of_any_size_and_small_pools_are_handled() {
    let mut rng = stream(2, 0);
    let policy = Policy::soft_best_of_n(3, 1e300).unwrap();
    assert_eq!(policy.choose(&[-f64::MAX, f64::MAX, 0.0], &mut rng).unwrap(), 1);
    let selection = policy.select(&[1.0, 2.0], &mut rng).unwrap();
    assert_eq!((selection.index, selection.drawn, selection.short), (1, 2, true));
}

#[test]
fn faults_of_the_generator_or_the_scorer_are_errors_and_never_a_pick() {
    let sample = |candidates: Result<Vec<u8>, &'static str>, scores: Result<Vec<f64>, &'static str>| {
        Policy::best_of_n(2).unwrap().sample(&mut stream(0, 0), |_| candidates, |_| scores)
    };
    assert_mentions(&message(sample(Err("down"), Ok(vec![]))), &["down"]);
    assert_mentions(&message(sample(Ok(vec![1, 2]), Err("slow"))), &["slow"]);
    let failure =
        Policy::best_of_n(2).unwrap().sample::<u8, _>(&mut stream(0, 0), |_| Err(std::fmt::Error), |_| Ok(vec![]));
    assert!(std::error::Error::source(&failure.unwrap_err()).unwrap().is::<std::fmt::Error>());
    let capped = Policy::best_of_poisson(30.0, Some(2)).unwrap();
    assert_mentions(&message(capped.choose(&[0.0; 3], &mut stream(0, 0))), &["3 candidates where 2"]);
    for (size, scores, part) in [
        (0, vec![], "no candidates"),
        (3, vec![0.0; 3], "3 candidates where 2"),
        (2, vec![0.0], "1 scores for 2"),
        (2, vec![0.0, f64::NAN], "index 1 is NaN"),
        (2, vec![f64::NEG_INFINITY, 0.0], "index 0 is -inf"),
    ] {
        assert_mentions(&message(sample(Ok(vec![0; size]), Ok(scores))), &[part]);
    }
    assert_eq!(
        sample(Ok(vec![9]), Ok(vec![0.5])).map(|pick| (pick.candidate, pick.proxy, pick.drawn)).unwrap(),
        (9, 0.5, 1)
    );
}

#[test]
fn a_policy_is_checked_however_it_is_made_and_survives_json() {
    for (text, part) in [
        (r#"{"method":"bop","mu":30,"cap":8}"#, "unknown field `cap`"),
        (r#"{"method":"bon","n":0}"#, "from 1 to"),
        (r#"{"method":"bon","n":2,"mu":1}"#, "`mu` must be left out"),
        (r#"{"method":"sbon","n":2}"#, "`lambda` must be given"),
        (r#"{"method":"sbon","n":2,"lambda":-1}"#, "at least 0"),
        (r#"{"method":"bop","mu":"inf"}"#, "from 0 to"),
    ] {
        assert_mentions(&message(serde_json::from_str::<Policy>(text)), &[part]);
    }
    assert!(Policy::soft_best_of_n(2, f64::NAN).is_err() && Policy::best_of_poisson(f64::NAN, None).is_err());
    for text in [r#"{"method":"sbon","n":2,"lambda":"inf"}"#, r#"{"method":"bop","n":null,"mu":0.1}"#] {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Policy>(text).unwrap()).unwrap(), text);
    }
}
