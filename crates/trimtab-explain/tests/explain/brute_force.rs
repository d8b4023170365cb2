//! Random models with pairs, whose scores are quarters, so that ties are many and exact.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use serde_json::{Value, json};
use trimtab_core::streams::stream;
use trimtab_explain::{Config, Gam, Silent, change, reasons, redundant};

use crate::vectors::row;

const FEATURES: usize = 6;
/// A feature takes the values 0 to 3. Its pairs tell only whether it is below 2.
const VALUES: usize = 4;

struct Model {
    width: usize,
    /// Each term's features, and its scores by bin.
    terms: Vec<(Vec<usize>, Value)>,
}

impl Model {
    fn new(seed: u64, width: usize) -> Self {
        let mut rng = stream(seed, 0);
        let pairs: Vec<_> =
            (0..FEATURES).flat_map(|b| (0..b).map(move |a| vec![a, b])).filter(|_| rng.random_bool(0.4)).collect();
        let mut score = |size: i32| {
            let scores: Vec<_> = (0..width).map(|_| f64::from(rng.random_range(-size..=size)) / 4.0).collect();
            if width == 1 { json!(scores[0]) } else { json!(scores) }
        };
        let mut terms: Vec<_> = (0..FEATURES)
            .map(|feature| (vec![feature], (0..6).map(|_| score([0, 1, 2, 4, 8, 24][feature])).collect()))
            .collect();
        let size = (seed % 4) as i32;
        terms.extend(
            pairs
                .into_iter()
                .map(|pair| (pair, (0..4).map(|_| (0..4).map(|_| score(size)).collect::<Value>()).collect())),
        );
        Self { width, terms }
    }

    fn gam(&self, link: &str) -> Gam {
        let features: Value = (0..FEATURES)
            .map(|name| json!({ "name": name.to_string(), "cuts": [[0.5, 1.5, 2.5], [1.5]], "min": 0, "max": 3 }))
            .collect();
        let terms: Value = self
            .terms
            .iter()
            .map(|(features, scores)| json!({ "term_features": features, "scores": scores }))
            .collect();
        let outputs = json!([{ "link": link, "classes": Vec::from_iter(0..self.width.max(2)) }]);
        Gam::parse(&json!({ "ebm": { "outputs": outputs, "intercept": vec![0; self.width], "features": features, "terms": terms } }).to_string()).unwrap()
    }

    fn scores(&self, row: &[usize]) -> Vec<f64> {
        let term = |(features, scores): &(Vec<usize>, Value), class: usize| {
            let cell = features.iter().fold(scores, |scores, &feature| &scores[1 + row[feature] / features.len()]);
            cell.as_f64().or(cell[class].as_f64()).unwrap()
        };
        (0..self.width).map(|class| self.terms.iter().map(|own| term(own, class)).sum()).collect()
    }
}

fn digits(number: usize) -> Vec<usize> {
    (0..FEATURES as u32).map(|place| number / VALUES.pow(place) % VALUES).collect()
}

fn named(row: &[usize]) -> Value {
    row.iter().enumerate().map(|(name, value)| (name.to_string(), json!(value))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn reasons_and_changes_are_the_smallest_there_are(seed in 0..1_u64 << 32, kind in 0..3, start in 0..4096_usize, frozen in 0..9_usize) {
        let (link, width) = [("logit", 1), ("mlogit", 3), ("identity", 1)][kind as usize];
        let (model, own) = (Model::new(seed, width), digits(start));
        let centre = model.scores(&own)[0];
        let decide = |row: &[usize]| match (link, model.scores(row)) {
            ("logit", scores) => usize::from(scores[0] > 0.0),
            ("identity", scores) => usize::from((scores[0] - centre).abs() > 5.0),
            (_, scores) => scores.iter().position(|score| scores.iter().all(|other| score >= other)).unwrap(),
        };
        let moved = |row: &Vec<usize>| (0..FEATURES).filter(|&place| row[place] != own[place]).map(|place| 1_usize << place).sum::<usize>();
        let decision = decide(&own);
        let breaches: Vec<_> = (0..4096).map(digits).filter(|row| decide(row) != decision).map(|row| moved(&row)).filter(|set| set >> frozen & 1 == 0).collect();
        let is_reason = |kept: usize| breaches.iter().all(|set| set & kept != 0);

        let (gam, mut config) = (model.gam(link), Config::default().freeze((frozen < FEATURES).then(|| frozen.to_string())));
        config.within = (link == "identity").then_some(5.0);
        let rows = row(&gam, &named(&own));
        for max_nodes in [100_000, 0] {
            let config = config.clone().max_nodes(max_nodes);
            let reason = reasons(&gam, &rows, &config, &mut Silent).unwrap().rows.remove(0).found;
            prop_assert!(is_reason(reason.reason.iter().map(|fact| 1 << fact.feature.parse::<usize>().unwrap()).sum()));
            let fewest = (0..64_usize).filter(|&kept| is_reason(kept)).map(|kept| kept.count_ones() as usize).min();
            prop_assert!(reason.proved || max_nodes == 0);
 prop_assert!(!reason.proved || Some(reason.size) == fewest);

            let change = change(&gam, &rows, &config, &mut Silent).unwrap().rows.remove(0).found;
            let mut changed = own.clone();
            change.changes.iter().for_each(|one| changed[one.feature.parse::<usize>().unwrap()] = json!(one.to).as_f64().unwrap() as usize);
            prop_assert_eq!(decide(&changed) != decision, change.size.is_some());
            let fewest = breaches.iter().map(|set| set.count_ones() as usize).min();
            prop_assert!(change.proved || max_nodes == 0);
 prop_assert!(!change.proved || change.size == fewest);
        }
    }

    #[test]
    fn a_feature_is_redundant_exactly_if_no_two_rows_show_otherwise(seed in 0..1_u64 << 32, threshold in -8..9) {
        let (model, threshold) = (Model::new(seed, 1), f64::from(threshold));
        let above: Vec<_> = (0..4096).map(|number| model.scores(&digits(number))[0] > threshold).collect();
        for (feature, result) in redundant(&model.gam("identity"), &Config::default().threshold(threshold), &mut Silent).unwrap().results.into_iter().enumerate() {
            let stride = VALUES.pow(feature as u32);
            let matters = (0..4096).any(|number| above[number] != above[number - number / stride % VALUES * stride]);
            prop_assert_eq!(result.redundant, Some(!matters));
            if let Some(rows) = result.witness {
                let [a, b] = rows.map(|row| row.values().map(|value| json!(value).as_f64().unwrap() as usize).collect::<Vec<_>>());
                prop_assert!((0..FEATURES).all(|other| (a[other] != b[other]) == (other == feature)));
                prop_assert!(model.scores(&a)[0] <= threshold && model.scores(&b)[0] > threshold);
            }
        }
    }
}
