use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trimtab_core::{device, host, ndarray::array};
use trimtab_fixtures::numbers;
use trimtab_unlearn::{Recall, accuracy, membership_auc};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_auc_counts_all_pairs(forget in vec(-3..4_i32, 1..20), unseen in vec(-3..4_i32, 1..20)) {
        let halves: i32 = forget.iter().flat_map(|a| unseen.iter().map(move |b| (b - a).signum() + 1)).sum();
        let [a, b] = [&forget, &unseen].map(|losses| losses.iter().map(|&loss| f64::from(loss)).collect::<Vec<_>>());
        prop_assert_eq!(membership_auc(&a, &b), Some(f64::from(halves) / (2 * a.len() * b.len()) as f64));
    }

    #[test]
    fn recall_follows_from_the_lengths_of_the_correct_runs(texts in vec(vec(prop::bool::weighted(0.9), 0..40), 1..5)) {
        let (mut pooled, mut recited, mut windows) = (Recall::default(), 0, 0);
        for marks in &texts {
            let mut one = Recall::default();
            one.update(marks);
            pooled.merge(&one);
            recited += marks[marks.len().min(7)..].split(|right| !right).map(|run| run.len().saturating_sub(7)).sum::<usize>();
            windows += marks.len().saturating_sub(14);
        }
        prop_assert_eq!(pooled.share(), (windows > 0).then(|| recited as f64 / windows as f64));
    }
}

#[test]
fn the_auc_and_accuracy_match_worked_cases() {
    let case = &crate::file("vectors.json")["membership_auc"];
    assert_eq!(
        membership_auc(&numbers(&case["forget_losses"]), &numbers(&case["unseen_losses"])),
        case["auc"].as_f64()
    );
    assert_eq!([membership_auc(&[], &[1.0]), membership_auc(&[f64::NAN], &[1.0])], [None, None]);
    let logits = host::tensor(array![[1.0, 2.0], [3.0, 0.0], [0.0, 0.0], [-1.0, -2.0]], &device::cpu());
    assert_eq!(accuracy(&logits, &[1, 0, 0, 1]), Some(0.75));
}
