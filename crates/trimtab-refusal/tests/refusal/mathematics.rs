use ndarray::{Array1, Array2, Array3, array};
use proptest::prelude::*;
use trimtab_core::host::{self, Matrix};
use trimtab_core::{device, streams::stream};
use trimtab_fixtures::{assert_close, assert_mentions, message};
use trimtab_refusal::{Activations, Config, Direction, Distribution, decline_tokens, difference_in_means};

use crate::{random, seeded};

const WIDTH: usize = 5;

fn prompt(seed: u64) -> (Array3<f32>, Array2<f32>) {
    let mut first = Array2::from_shape_vec((3, WIDTH), random(3 * WIDTH, seed)).unwrap();
    first[[2, 0]] += 30_000.0;
    (Array3::from_shape_vec((3, 2, WIDTH), random(6 * WIDTH, seed)).unwrap(), first)
}

fn gathered(seeds: impl Iterator<Item = u64>) -> Activations {
    let mut sums = Activations::new(3, 2, WIDTH);
    seeds.map(prompt).for_each(|(last, first)| sums.update(last.view(), first.view()).unwrap());
    sums
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn merged_and_stored_shards_give_the_plain_difference_in_means(count in 2..20_u64, cut in 0..20_u64) {
        let (mut decline, shard) = (gathered((cut.min(count)..count).rev()), gathered(0..cut.min(count)));
        decline.merge(&serde_json::from_str(&serde_json::to_string(&shard).unwrap()).unwrap()).unwrap();
        let config = Config::default().max_depth(1.0).keep_sink(true);
        let found = difference_in_means(&decline, &gathered(100..101), &config).unwrap().directions;
        let places: Vec<_> = found.iter().map(|direction| (direction.layer(), direction.position())).collect();
        prop_assert_eq!(places, [(1, -2), (1, -1), (2, -2), (2, -1)]);
        let expected = (0..count).fold(-prompt(100).0, |sum, seed| sum + prompt(seed).0 / count as f32);
        assert_close(found.iter().flat_map(|direction| direction.vector().to_vec()), expected.into_iter().skip(2 * WIDTH), 1e-5);
    }

    #[test]
    fn candidates_and_controls_have_no_part_along_the_sink(seed in 0..1000_u64) {
        let (decline, answer) = (gathered(seed..seed + 1), gathered(seed + 1..seed + 3));
        let sink = (seed..seed + 3).fold(Array1::zeros(WIDTH), |sum, seed| sum + prompt(seed).1.row(2)) / 90_000.0;
        let candidates = difference_in_means(&decline, &answer, &Config::default()).unwrap();
        prop_assert_eq!(candidates.directions.len(), 2);
        for direction in &candidates.directions {
            let control = candidates.control(direction, &mut stream(seed, 0));
            prop_assert_ne!(control.vector(), direction.vector());
            assert_close([control.norm()], [direction.norm()], 1e-6);
            for vector in [direction, &control].map(|direction| Array1::from(direction.vector().to_vec())) {
                prop_assert!(sink.dot(&vector).abs() <= 1e-6 * (sink.dot(&sink) * vector.dot(&vector)).sqrt());
            }
        }
    }

    #[test]
    fn ablation_and_orthogonalisation_multiply_by_the_projector(rows in 1..9_usize, width in 2..40_usize, seed: u64) {
        let r = Array2::from_shape_vec((1, width), random(width, seed)).unwrap();
        let direction = Direction::new(r.iter().copied().collect(), 0, -1, 1).unwrap();
        let x = Array2::from_shape_vec((rows, width), random(rows * width, !seed)).unwrap();
        let expected = x.dot(&(Array2::eye(width) - r.t().dot(&r) / r.pow2().sum()));
        let (mut by_rows, mut by_columns) = (x.clone(), x.t().as_standard_layout().into_owned().reversed_axes());
        direction.orthogonalize(by_rows.view_mut());
        direction.orthogonalize(by_columns.view_mut());
        let hooked = Matrix::new(&direction.ablate(host::tensor(x, &device::cpu()))).view().to_owned();
        for found in [by_rows, by_columns, hooked] {
            assert_close(found, expected.clone(), 1e-5);
        }
    }
}

#[test]
fn activations_that_do_not_fit_are_refused_and_equal_sides_give_no_candidate() {
    let (mut sums, (mut last, first), config) = (gathered(0..2), prompt(0), Config::default());
    assert_mentions(&message(sums.merge(&Activations::new(3, 1, WIDTH))), &["[3, 1, 5]", "[3, 2, 5]"]);
    last[[0, 0, 0]] = f32::NAN;
    assert_mentions(&message(sums.update(last.view(), first.view())), &["not finite"]);
    assert_eq!(sums, gathered(0..2));
    assert_mentions(&message(difference_in_means(&sums, &gathered(0..0), &config)), &["at least one"]);
    assert!(difference_in_means(&sums, &sums, &config).unwrap().directions.is_empty());
}

#[test]
fn scores_follow_their_formulas() {
    let next = |probabilities: Array1<f32>| Distribution::new((probabilities.ln() + 3.0).view());
    let (p, q) = (next(array![0.5, 0.25, 0.25, 0.0]), next(array![0.25, 0.25, 0.5, 0.0]));
    assert_close([p.decline_score(&[0, 2]), p.decline_score(&[3])], [3.0_f64.ln(), 1e-8_f64.ln()], 1e-6);
    // The paper's smoothing moves the divergence by a few parts in a million.
    assert_close([p.kl(&q), p.kl(&p)], [0.25 * 2.0_f64.ln(), 0.0], 5e-6);
    assert!(p.kl(&next(array![f32::NAN, 1.0, 1.0, 1.0])).is_nan());

    assert_eq!(decline_tokens(&[7, 7, 7, 7, 7, 7, 7, 7, 7, 3]), [7]);
    assert_eq!(decline_tokens(&[9, 7, 7, 7, 7, 7, 7, 7, 7, 3]), [7, 3]);
}

#[test]
fn a_difference_that_is_only_rounding_is_no_candidate() {
    let (mut last, first) = prompt(0);
    last.mapv_inplace(f32::next_up);
    last[[2, 1, 0]] += 0.01;
    let mut decline = Activations::new(3, 2, WIDTH);
    decline.update(last.view(), first.view()).unwrap();
    let config = Config::default().max_depth(1.0).keep_sink(true);
    let found = difference_in_means(&decline, &gathered(0..1), &config).unwrap().directions;
    assert_eq!(found.iter().map(|direction| (direction.layer(), direction.position())).collect::<Vec<_>>(), [(2, -1)]);
}
