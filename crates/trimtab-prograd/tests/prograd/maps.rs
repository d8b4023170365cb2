use proptest::prelude::*;
use trimtab_core::ndarray::{Array1, Array2, array};
use trimtab_core::progress::Silent;
use trimtab_core::streams::stream;
use trimtab_fixtures::{assert_close, assert_mentions, message};
use trimtab_prograd::*;

use crate::{OBJECTIVES, random, random_layer, seeded};

pub fn unit(values: impl IntoIterator<Item = impl Into<f64>>) -> Array1<f64> {
    let values: Array1<f64> = values.into_iter().map(Into::into).collect();
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
    (values - low) / (high - low)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn an_edit_meets_the_goal_the_prediction_and_the_drift_and_touches_no_other_class(seed: u64, objective in 0..3_usize, predict: bool) {
        let mut rng = stream(seed, 0);
        let (head, keep) = (random_layer(40, 6, &mut rng), random((70, 40), &mut rng) * 0.2);
        let cases = [1, 4, 1].map(|class| (class, random((5, 40), &mut rng), random((1, 40), &mut rng).row(0).to_owned(), random((1, 5), &mut rng).row(0).mapv(f64::from)));
        let maps = cases.clone().map(|(class, features, hidden, target)| Map::new(class, features, hidden, target.to_vec()));
        let config = MapConfig::default().objective(OBJECTIVES[objective]).predict(predict).max_change(2.0);
        let Fit { edited, report, .. } = fit_maps(&head, &maps, keep.view(), &config, &mut Silent).unwrap();
        let edited = edited.unwrap();
        let moves = (&edited.weight - &head.weight).mapv(f64::from);
        for ((class, features, hidden, target), item) in cases.iter().zip(&report.items) {
            let error = |head: &Layer| (unit(features.dot(&head.weight.row(*class))) - unit(target.clone())).abs().fold(0.0_f64, |a, &b| a.max(b));
            let logits = edited.bias.iter().fold(edited.weight.dot(hidden), |logits, bias| logits + bias);
            prop_assert!(error(&edited) <= 0.01 && (!predict || logits.iter().all(|&logit| logit <= logits[*class])));
            assert_close([item.error_before, item.error_after.unwrap(), item.logit_after.unwrap()], [error(&head), error(&edited), logits[*class].into()], 1e-5);
        }
        prop_assert!(keep.mapv(f64::from).dot(&moves.t()).iter().all(|drift| drift.abs() <= 1.0) && moves.iter().all(|step| step.abs() <= 2.0));
        prop_assert!([0, 2, 3, 5].iter().all(|&class| moves.row(class).iter().all(|&step| step == 0.0)) && (predict || edited.bias == head.bias));
    }
}

fn run(weights: [f32; 3], target: [f64; 3], keep: &Array2<f32>, config: &MapConfig) -> Result<Report, Error> {
    let map = Map::new(0, Array2::eye(3), Array1::ones(3), target.into());
    fit_maps(&Layer::new(Array2::from(vec![weights]), None), &[map], keep.view(), config, &mut Silent)
        .map(|fit| fit.report)
}

#[test]
fn the_optimum_is_the_closed_form_at_any_scale_of_the_target() {
    // The middle must rise to 0.5 - 0.0099 of the range; under l1 it alone moves.
    for scale in [1e-320, 1.0, 1.7e308] {
        let report = run([0.0, 0.0, 1.0], [-scale, 0.0, scale], &Array2::zeros((0, 3)), &MapConfig::default()).unwrap();
        assert_close([report.objective.unwrap(), report.items[0].error_after.unwrap()], [0.4901, 0.0099], 1e-7);
    }
}

#[test]
fn a_map_that_passes_is_left_alone_and_a_reversed_one_keeps_half_its_range() {
    let none = Array2::zeros((0, 3));
    assert_eq!(run([0.0, 1.0, 0.999], [0.0, 0.999, 1.0], &none, &MapConfig::default()).unwrap().objective, Some(0.0));
    assert_close(run([1.0, 0.5, 0.0], [0.0, 0.5, 1.0], &none, &MapConfig::default()).unwrap().objective, [1.5], 1e-6);
}

#[test]
fn a_cap_or_a_drift_that_leaves_no_room_is_infeasible_at_the_maps_line() {
    for objective in OBJECTIVES {
        let config = MapConfig::default().objective(objective);
        for (config, keep) in
            [(config.clone().max_change(0.1), Array2::zeros((0, 3))), (config.max_drift(0.1), Array2::eye(3))]
        {
            let report = run([0.0, 0.0, 1.0], [0.0, 0.5, 1.0], &keep, &config).unwrap();
            assert_eq!(
                (report.status, report.violations[0].place, report.items[0].error_after),
                (Status::Infeasible, Place::Map { line: 1 }, None)
            );
        }
    }
}

#[test]
fn maps_without_a_shape_are_refused() {
    let refusal = |weights, target, keep| message(run(weights, target, &keep, &MapConfig::default()));
    assert_mentions(&refusal([2.0; 3], [0.0, 1.0, 2.0], Array2::eye(3)), &["maps:1", "original map is constant"]);
    assert_mentions(&refusal([0.0, 1.0, 2.0], [2.0; 3], Array2::eye(3)), &["target is constant"]);
    assert_mentions(&refusal([0.0, 1.0, 2.0], [0.0, f64::NAN, 1.0], Array2::eye(3)), &["not finite"]);
    assert_mentions(&refusal([0.0, 1.0, 2.0], [0.0, 2.0, 1.0], array![[1.0]]), &["as wide as"]);
}
