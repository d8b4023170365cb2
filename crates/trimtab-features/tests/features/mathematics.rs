use ndarray::{Array1, Array2, Axis, array, s};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use trimtab_features::{
    Coded, Coder, Codes, FitConfig, Measures, Neurons, Overlap, Probes, Silent, fit, nearest_cosines,
};
use trimtab_fixtures::{assert_close, assert_mentions, message};

use crate::random;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn the_strongest_neurons_are_those_of_a_stable_sort(values in prop::collection::vec(-4..5_i8, 1..60), count in 1..9_usize) {
        let neurons = Array1::from_iter(values.iter().map(|&value| f32::from(value))).insert_axis(Axis(0));
        let coder = Neurons::new(Array2::eye(values.len()), Array1::zeros(values.len())).top(count);
        let mut ranked = Vec::from_iter(0..values.len());
        ranked.sort_by_key(|&place| -values[place].abs());
        let mut expected = neurons.clone();
        ranked.iter().skip(count).for_each(|&place| expected[[0, place]] = 0.0);
        prop_assert_eq!(coder.code(neurons.view(), neurons.view()).rebuilt, expected);
    }

    #[test]
    fn merged_measures_are_the_plain_formulas(seed in 0..1000_u64, cut in 0..9_usize) {
        let (output, rebuilt) = (random(9, 4, seed) + 100.0, random(9, 4, seed + 1) + 100.0);
        let codes = random(9, 6, seed + 2).mapv(|value| if value.abs() > 0.7 { value } else { 0.0 });
        let of = |rows: std::ops::Range<usize>| {
            let (mut measures, rows) = (Measures::new(6, 4), s![rows, ..]);
            measures.update(output.slice(rows), &Coded { codes: Codes::Dense(codes.slice(rows).to_owned()), rebuilt: rebuilt.slice(rows).to_owned() });
            measures
        };
        let mut measures = of(0..cut);
        measures.merge(&serde_json::from_value(json!(of(cut..9))).unwrap()).unwrap();
        let found = measures.result().unwrap();
        let variance = output.mapv(f64::from).var_axis(Axis(0), 0.0).sum();
        let error = (&output - &rebuilt).mapv(f64::from).pow2().sum() / 9.0;
        let alive = codes.columns().into_iter().filter(|column| column.iter().any(|&value| value > 0.0)).count() as f64 / 6.0;
        let l0 = codes.iter().filter(|&&value| value != 0.0).count() as f64 / 9.0;
        assert_close([found.variance, found.explained_variance, found.alive, found.l0], [variance, 1.0 - error / variance, alive, l0], 1e-8);
    }
}

#[test]
fn normalising_ranks_neurons_by_what_they_write() {
    let (neurons, output) = (array![[3.0, 1.0, 2.0]], array![[4.0, 10.0]]);
    let top = Neurons::new(array![[1.0, 0.0], [0.0, 10.0], [0.0, 0.0]], array![1.0, 0.0]).top(1);
    assert_eq!(top.code(neurons.view(), output.view()).rebuilt, array![[4.0, 0.0]]);
    let coded = top.normalized().code(neurons.view(), output.view());
    assert_eq!((coded.codes.get(0, 1), coded.rebuilt), (10.0, array![[1.0, 10.0]]));
}

#[test]
fn an_overlap_ignores_signs_and_lengths() {
    let cosines = nearest_cosines(
        array![[-5.0, 0.0, 0.0], [0.0, 3.0, 4.0], [0.0, 0.0, 1.0], [0.0; 3]].view(),
        array![[2.0, 0.0, 0.0], [0.0, 1.0, 0.0]],
    );
    assert_close(cosines.clone(), [1.0, 0.6, 0.0, 0.0], 1e-6);
    let overlap = Overlap::new(&cosines, &[0.25]);
    assert_close(
        [overlap.aligned, overlap.unaligned, overlap.median, overlap.control_median],
        [0.25, 0.5, 0.3, 0.25],
        1e-6,
    );
}

#[test]
fn probes_choose_on_the_training_texts_of_balanced_classes() {
    let labels: Vec<_> = (0..50).map(|text| Some(text < 20)).collect();
    // Feature 1 tells the class, feature 2 does so more loudly in the test texts alone, and feature 0 is noise.
    let noise = random(50, 1, 0);
    let features = Array2::from_shape_fn((50, 3), |(text, feature)| {
        [noise[[text, 0]], 3.0 * f32::from(text < 20), 900.0 * f32::from(text < 20 && text % 5 == 4)][feature]
    });
    let mut probes = Probes::new(&labels, 3).unwrap();
    probes.update(&Codes::Dense(features), &Vec::from_iter(0..50));
    let found = probes.fit().unwrap();
    assert_eq!((&found[2].features[..], found[0].accuracy.count, found[0].accuracy.total), (&[1, 0, 2][..], 8, 8));
    assert!(Probes::new(&labels[11..], 3).is_none());
}

#[test]
fn training_recovers_a_planted_dictionary_in_the_outputs_own_units() {
    let (atoms, weights) = (random(8, 16, 1), random(2000, 1, 2));
    let outputs = Array2::from_shape_fn((2000, 16), |(token, column)| {
        50.0 + 20.0 * (2.0 + weights[[token, 0]]) * atoms[[token % 8, column]]
    });
    let config = FitConfig::default().k(2).steps(800).batch(64).lr(0.01);
    let (sae, history) = fit(outputs.view(), 32, &config, &mut Silent).unwrap();
    let mut measures = Measures::new(32, 16);
    measures.update(outputs.view(), &sae.unwrap().apply(outputs.view()));
    assert!(measures.result().unwrap().explained_variance > 0.98, "{:?}", measures.result());
    assert_eq!((history.len(), history[99].step), (100, 799));
    assert!(fit(outputs.view(), 32, &config.clone().lr(1e30), &mut Silent).unwrap().0.is_none());
    assert_mentions(&message(fit(Array2::ones((9, 4)).view(), 4, &config, &mut Silent)), &["no variance"]);
}
