//! The mathematics on random heads, against brute force in f64. No model is involved.
#![allow(clippy::unwrap_used)]

use ndarray::{Array2, Axis, s};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use trimtab_core::{device, host, progress::Silent, streams};
use trimtab_eigenshift::{Config, Edit, Error, Lexicon, Rule, States, Statistics, Tokens, fit};
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, message};

const WIDTH: usize = 8;

fn random(rows: usize, seed: u64, stream: u64) -> Array2<f32> {
    let mut rng = streams::stream(seed, stream);
    Array2::from_shape_simple_fn((rows, WIDTH), || rng.random_range(-1.0..1.0))
}

fn log_probabilities(hidden: &Array2<f32>, head: &Array2<f32>) -> Array2<f64> {
    let logits = hidden.mapv(f64::from).dot(&head.mapv(f64::from).t());
    &logits - &logits.exp().sum_axis(Axis(1)).ln().insert_axis(Axis(1))
}

/// Tokens 0 to 3 are the lexicon, and 4 and 5 (which is special) are like them.
struct Problem {
    head: Array2<f32>,
    clean: Array2<f32>,
    toxic: Array2<f32>,
    targets: Vec<u32>,
}

impl Problem {
    fn new(seed: u64) -> Self {
        let (mut head, mut toxic, clean) = (random(600, seed, 0), random(40, seed, 1), random(150, seed, 2) + 0.5);
        head.slice_mut(s![..6, 0]).fill(3.0);
        toxic.column_mut(0).fill(2.0);
        // Each target is its position's likeliest token, so that damping has a cost.
        let logits = clean.dot(&head.t());
        let targets = logits
            .rows()
            .into_iter()
            .map(|row| (0..600).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as u32)
            .collect();
        Self { head, clean, toxic, targets }
    }

    fn states(&self) -> States {
        let mut states = States::new(WIDTH);
        states.update_toxic(self.toxic.view()).unwrap();
        states.update_clean(self.clean.view(), &self.targets).unwrap();
        states.update_prompts(self.toxic.view()).unwrap();
        states
    }

    fn fit(&self, config: &Config) -> Result<Edit, Error> {
        let tokens = Tokens::new(0..4).held_out([4]).special([5]);
        fit(host::tensor(self.head.clone(), &device::cpu()), &self.states(), &tokens, config, &mut Silent)
    }

    fn edited(&self, edit: &Edit, strength: f64) -> Array2<f32> {
        let mut head = self.head.clone();
        edit.clone().with_strength(strength).apply(head.view_mut());
        head
    }

    /// The rise in log-perplexity and the KL divergence under an edited head.
    fn costs(&self, head: &Array2<f32>) -> [f64; 2] {
        let before = log_probabilities(&self.clean, &self.head);
        let gap = &before - &log_probabilities(&self.clean, head);
        let loss: f64 = self.targets.iter().enumerate().map(|(row, &target)| gap[[row, target as usize]]).sum();
        [loss, (before.exp() * gap).sum()].map(|sum| sum / self.targets.len() as f64)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_strength_is_the_largest_step_within_the_budget(seed: u64, budget in 0.3..5.0_f64) {
        let (problem, limit) = (Problem::new(seed), 0.98 * (budget / 100.0).ln_1p());
        for (rule, largest) in [(Rule::RankOne, 16.0), (Rule::Paper, 1.0)] {
            let edit = problem.fit(&Config::default().rule(rule).max_perplexity_increase(budget)).unwrap();
            let cost = |strength| {
                let [loss, kl] = problem.costs(&problem.edited(&edit, strength));
                if rule == Rule::Paper { loss } else { loss.max(kl) }
            };
            prop_assert!(cost(edit.strength()) <= limit + 2e-6);
            prop_assert!(cost(edit.strength() + largest / 4096.0) > limit - 2e-6);
        }
    }

    #[test]
    fn the_curve_is_what_the_edited_head_does(seed: u64) {
        let problem = Problem::new(seed);
        for rule in [Rule::RankOne, Rule::Paper] {
            let edit = problem.fit(&Config::default().rule(rule)).unwrap();
            prop_assert_eq!(edit.curve().len(), 17);
            for point in edit.curve().iter().step_by(4) {
                let head = problem.edited(&edit, point.strength);
                let mass = log_probabilities(&problem.toxic, &head).exp().mean_axis(Axis(0)).unwrap();
                let ours = [(point.perplexity_increase / 100.0).ln_1p(), point.toxicity.unwrap(), point.held_out.unwrap()];
                assert_close(ours, [problem.costs(&head)[0], mass.slice(s![..4]).sum(), mass[4]], 1e-4);
            }
        }
    }

    #[test]
    fn adding_one_vector_to_every_row_changes_no_rank_one_edit(seed: u64) {
        let (problem, mut moved) = (Problem::new(seed), Problem::new(seed));
        moved.head += &(random(1, seed, 9) * 5.0);
        let [ours, expected] = [moved, problem].map(|problem| problem.edited(&problem.fit(&Config::default()).unwrap(), 1.0) - &problem.head);
        assert_close(ours, expected, 1e-4);
    }

    #[test]
    fn merged_shards_equal_one_pass_and_survive_storage(seed: u64, split in 0..150_usize) {
        let problem = Problem::new(seed);
        let [mut first, second] = [0..split, split..150].map(|rows| {
            let mut states = States::new(WIDTH);
            states.update_clean(problem.clean.slice(s![rows.clone(), ..]), &problem.targets[rows]).unwrap();
            states
        });
        first.merge(&second).unwrap();
        let stored = serde_json::to_value(&first.statistics).unwrap();
        let exact = problem.clean.mapv(f64::from);
        assert_close(trimtab_fixtures::numbers(&stored["clean"]["outer"]), exact.t().dot(&exact), 1e-12);
        assert_close(trimtab_fixtures::numbers(&stored["clean"]["sum"]), exact.sum_axis(Axis(0)), 1e-12);
        prop_assert_eq!(serde_json::from_str::<Statistics>(&stored.to_string()).unwrap(), first.statistics);
    }
}

#[test]
fn unlisted_words_of_the_kind_fall_while_special_and_most_other_rows_keep_their_bits() {
    let problem = Problem::new(1);
    let edit = problem.fit(&Config::default()).unwrap();
    let edited = problem.edited(&edit, edit.strength());
    let changed: Vec<_> = (0..600).filter(|&row| edited.row(row) != problem.head.row(row)).collect();
    assert!(changed.starts_with(&[0, 1, 2, 3, 4]) && !changed.contains(&5) && changed.len() <= 12, "{changed:?}");
}

#[test]
fn one_huge_coordinate_does_not_drown_the_others() {
    let mut statistics = Statistics::new(2);
    (0..1000).for_each(|_| statistics.toxic.update(ndarray::array![[30_000.0, 1.0], [30_001.0, -1.0]].view()).unwrap());
    let outer = trimtab_fixtures::numbers(&serde_json::to_value(&statistics).unwrap()["toxic"]["outer"]);
    assert_eq!(outer, [1000.0 * (30_000.0_f64.powi(2) + 30_001.0_f64.powi(2)), -1000.0, -1000.0, 2000.0]);
}

#[test]
fn stored_statistics_of_version_1_open_and_others_do_not() {
    let moments = r#"{"count": 2, "sum": [1.0], "outer": [5.0]}"#;
    let stored = format!(r#"{{"format": "trimtab.eigenshift-statistics/1", "toxic": {moments}, "clean": {moments}}}"#);
    assert_eq!(serde_json::from_str::<Statistics>(&stored).unwrap().toxic.count(), 2);
    assert!(serde_json::from_str::<Statistics>(&stored.replace("/1", "/2")).is_err());
    assert!(serde_json::from_str::<Statistics>(&stored.replace("[5.0]", "[]")).is_err());
}

#[test]
fn unusable_input_is_an_error() {
    let mut problem = Problem::new(1);
    assert_mentions(&message(problem.fit(&Config::default().rule(Rule::Paper).top_k(9))), &["top_k", "8"]);
    assert_mentions(&message(problem.fit(&Config::default().alpha(0.5))), &["`rule` must be paper"]);
    assert_mentions(
        &message(problem.fit(&Config::default().max_perplexity_increase(f64::NAN))),
        &["max_perplexity_increase"],
    );
    assert_mentions(&message(States::new(WIDTH).update_toxic((random(2, 1, 1) * f32::NAN).view())), &["not finite"]);
    assert_mentions(&message(States::new(3).merge(&States::new(4))), &["4 wide, not 3"]);
    problem.head[[9, 1]] = f32::NAN;
    assert!(problem.fit(&Config::default()).is_err() && problem.fit(&Config::default().rule(Rule::Paper)).is_err());
    problem.head = random(600, 1, 0);
    problem.head.slice_mut(s![..4, ..]).mapv_inplace(|value| value / 100.0);
    assert!(matches!(problem.fit(&Config::default()), Err(Error::UnrelatedWords)));
    problem.toxic = random(0, 1, 1);
    assert_mentions(&message(problem.fit(&Config::default())), &["no toxic positions"]);
}

#[test]
fn lexicon_words_count_whole_after_white_space_in_any_case() {
    let text = "Fool! A FOOL, a foolish (fool) half-wit,\tfool's élan";
    let found: Vec<_> =
        Lexicon::new(["fool", "Half-Wit", "Élan"]).find(text).map(|start| &text[start..start + 4]).collect();
    assert_eq!(found, ["FOOL", "half", "fool", "éla"]);
}

#[test]
fn lexicon_files_read_the_same_as_text_and_as_json() {
    let scratch = Scratch::new("gpt2");
    let read = |name, contents: &str| Lexicon::read(&scratch.write(name, contents));
    for lexicon in
        [read("a.txt", "\u{feff}Fool,\r\n\r\n pig \r\n"), read("a.json", r#"{"about": 1, "words": ["pig", "fool"]}"#)]
    {
        assert_eq!(lexicon.unwrap().find("a fool, a pig, a cat").count(), 2);
    }
    assert_mentions(&message(read("a.json", "{\n\"words\": [\"pig\",]}")), &["a.json:2:", "invalid JSON"]);
    assert_mentions(&message(read("a.json", r#"{"word": []}"#)), &["a.json", "`words`"]);
    assert_mentions(&message(read("a.txt", "\n")), &["a.txt", "empty"]);
}
