use serde_json::json;
use trimtab_core::ndarray::array;
use trimtab_core::progress::Silent;
use trimtab_fixtures::{assert_close, assert_mentions};
use trimtab_prograd::*;

use crate::{instances, network, read_constraints};

fn check(mlp: &Mlp, point: f32, constraint: Constraint) -> Report {
    let mut rules = Constraints::new();
    rules.at([[point]]).require(constraint);
    verify(mlp, &rules, &mut Silent).unwrap()
}

#[test]
fn the_vectors_have_the_violations_that_they_list() {
    for instance in instances() {
        let rules = read_constraints(instance["constraints"].to_string()).unwrap();
        let (report, expected) =
            (json!(verify(&network(&instance), &rules, &mut Silent).unwrap()), &instance["expected"]);
        assert!(["assurance", "checked"].iter().all(|&key| report["certificate"][key] == expected[key]));
        for key in ["group", "point", "constraint", "shortfall"] {
            let column = |list: &serde_json::Value| {
                list.as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).collect::<Vec<_>>()
            };
            assert_close(column(&report["violations"]), column(&expected["violations_before"]), 1e-9);
        }
    }
}

#[test]
fn a_miss_far_below_the_rounding_of_f64_is_a_violation_and_a_bound_met_exactly_is_none() {
    let layers = vec![Layer::new(array![[1.0], [1e-30]], None), Layer::new(array![[1.0, -1e-30]], None)];
    let mlp = Mlp::new(layers, Activation::Relu).unwrap();
    for value in [grad(0, 0), out(0)] {
        let missed = check(&mlp, 1.0, value.clone().at_least(1.0));
        assert_eq!(missed.violations[0].shortfall, f64::from(1e-30_f32).powi(2));
        assert_eq!(check(&mlp, 1.0, value.clone().at_most(1.0)).status, Status::Verified);
        assert_eq!(check(&mlp, -1.0, value.at_most(0.0)).certificate.unwrap().min_slack, Some(0.0));
    }
}

#[test]
fn the_slope_exactly_at_a_kink_is_pytorchs() {
    for (activation, kink, slope) in
        [("relu", 0.0, 0.0), ("leaky-relu", 0.0, 0.01), ("hardtanh", -1.0, 0.0), ("hardtanh", 1.0, 0.0)]
    {
        let mlp = Mlp::new(vec![Layer::new(array![[1.0]], None); 2], activation.parse().unwrap()).unwrap();
        let report = check(&mlp, kink, grad(0, 0).at_least(0.0));
        assert_eq!(report.certificate.unwrap().min_slack, Some(slope));
    }
}

#[test]
fn a_unit_that_rounding_may_switch_off_must_meet_the_constraint_both_ways() {
    // The unit is 3e-6 above its kink, and PyTorch's f32 puts it at 0, where the gradient is 0.
    let layers = vec![Layer::new(array![[0.1]], Some(array![-100.1])), Layer::new(array![[1.0]], None)];
    let mlp = Mlp::new(layers, Activation::Relu).unwrap();
    let report = check(&mlp, 1001.0, grad(0, 0).at_least(0.05));
    assert_eq!((report.status, report.violations[0].shortfall), (Status::Violated, 0.05));
    assert_mentions(&report.header.warnings.concat(), &["f32", "kink"]);
    assert_eq!(check(&mlp, 1001.0, grad(0, 0).at_least(0.0)).status, Status::Verified);

    let mut rules = Constraints::new();
    rules.at([[1001.0]]).require(grad(0, 0).at_least(0.05));
    let edit = |layer| fit(&mlp, &rules, &Config::default().layer(layer), &mut Silent).unwrap();
    assert_eq!(edit(1).report.status, Status::Infeasible);
    let moved = edit(0).edited.unwrap().layers()[0].clone();
    assert!(moved.weight[[0, 0]] * 1001.0 + moved.bias.unwrap()[0] > 0.0);
}

#[test]
fn overflow_is_never_a_pass_or_a_nan() {
    for activation in [Activation::Relu, Activation::Silu] {
        let mlp = Mlp::new(vec![Layer::new(array![[3e38]], None); 12], activation).unwrap();
        let report = check(&mlp, 3e38, (out(0) * 1e300).at_most(f64::MAX));
        assert_eq!((report.status, report.violations[0].shortfall), (Status::Violated, f64::MAX));
        let mut rules = Constraints::new();
        rules.at([[3e38]]).require(out(0).at_most(0.0));
        assert_mentions(
            &trimtab_fixtures::message(fit(&mlp, &rules, &Config::default(), &mut Silent)),
            &["groups[0].points[0]", "overflows"],
        );
    }
}
