//! Verdicts at any scale, against f32 code that shares nothing with the crate's.

use proptest::prelude::*;
use rand::{Rng, RngExt};
use trimtab_core::burn::module::Module;
use trimtab_core::burn::nn::{BatchNormConfig, DropoutConfig};
use trimtab_core::burn::tensor::Tensor;
use trimtab_core::device;
use trimtab_core::ndarray::{Array1, Array2, ArrayView1, aview1};
use trimtab_core::progress::Silent;
use trimtab_core::streams::stream;
use trimtab_fixtures::{assert_mentions, message};
use trimtab_prograd::*;

use crate::{OBJECTIVES, random, seeded};

type Dot = fn(ArrayView1<f32>, ArrayView1<f32>) -> f32;

/// Sums in eight lanes, fused from the front, and plain from the back.
const ORDERS: [Dot; 3] = [
    |a, b| a.to_owned().dot(&b.to_owned()),
    |a, b| a.iter().zip(b).fold(0.0, |sum, (a, &b)| a.mul_add(b, sum)),
    |a, b| a.iter().zip(b).rev().fold(0.0, |sum, (a, b)| sum + a * b),
];

/// A ReLU network's first output, and its gradient.
fn replay(mlp: &Mlp, point: &[f32], dot: Dot) -> (f32, Array1<f32>) {
    let (mut values, mut gates) = (aview1(point).to_owned(), Vec::new());
    for (index, layer) in mlp.layers().iter().enumerate() {
        let sums: Array1<f32> = layer.weight.rows().into_iter().map(|row| dot(row, values.view())).collect();
        values = sums + layer.bias.as_ref().unwrap();
        let is_last = index + 1 == mlp.layers().len();
        gates.push(values.mapv(|z| f32::from(is_last || z > 0.0)));
        values *= &gates[index];
    }
    let gradient = mlp.layers().iter().zip(gates).rfold(Array1::ones(1), |gradient, (layer, gates)| {
        let gated = gradient * gates;
        layer.weight.columns().into_iter().map(|column| dot(column, gated.view())).collect()
    });
    (values[0], gradient)
}

/// An 8-32-32-1 network whose inputs and outputs are of these sizes, and 20 points. With `kinks`, each point has a unit
/// of the first layer within rounding of 0.
fn scaled(inputs: f32, outputs: f32, kinks: bool, rng: &mut impl Rng) -> (Mlp, Vec<Vec<f32>>) {
    let points: Array2<f32> = random((20, 8), rng) * inputs;
    let mut layer = |shape: (usize, usize), gain: f32, size: f32| {
        Layer::new(random(shape, rng) * gain, Some(random((1, shape.0), rng).row(0).to_owned() * size))
    };
    let mut layers = vec![
        layer((32, 8), 0.6, inputs),
        layer((32, 32), 0.3, inputs),
        layer((1, 32), 0.3 * outputs / inputs, outputs),
    ];
    for (unit, point) in points.rows().into_iter().enumerate().filter(|_| kinks) {
        let sum = layers[0].weight.row(unit).dot(&point);
        layers[0].bias.as_mut().unwrap()[unit] = -sum;
    }
    (Mlp::new(layers, Activation::Relu).unwrap(), points.rows().into_iter().map(|point| point.to_vec()).collect())
}

fn median(values: impl Iterator<Item = f32>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f32::total_cmp);
    values[values.len() / 2].into()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(200) })]

    #[test]
    fn what_is_certified_holds_in_f32(seed: u64, inputs in -3..=5, outputs in -3..=5, kinks: bool, layer in 1..3_usize) {
        let (mlp, points) = scaled(10_f32.powi(inputs), 10_f32.powi(outputs), kinks, &mut stream(seed, 0));
        let before: Vec<_> = points.iter().map(|point| replay(&mlp, point, ORDERS[0])).collect();
        let most = median(before.iter().map(|(output, _)| *output));
        let least = median(before.iter().map(|(_, gradient)| gradient[0]));
        let mut rules = Constraints::new();
        rules.at(&points).require(out(0).at_most(most)).require(grad(0, 0).at_least(least));
        let config = Config::default().layer(layer).objective(OBJECTIVES[seed as usize % 3]);
        let Fit { edited, report, .. } = fit(&mlp, &rules, &config, &mut Silent).unwrap();
        // Gradients far below the default margin need a huge edit, which may not survive its own rounding.
        prop_assume!(edited.is_some() || outputs - inputs > -6);
        prop_assert!(report.status == Status::Edited, "{:?}", report.status);
        for (point, dot) in points.iter().flat_map(|point| ORDERS.map(|dot| (point, dot))) {
            let (output, gradient) = replay(edited.as_ref().unwrap(), point, dot);
            prop_assert!(f64::from(output) <= most && f64::from(gradient[0]) >= least);
        }
    }

    #[test]
    fn a_bound_at_the_edge_is_verified_only_if_every_order_of_summation_meets_it(
        seed: u64, inputs in -3..=5, outputs in -3..=5, kinks: bool, steps in -3..40_i32
    ) {
        let (mlp, points) = scaled(10_f32.powi(inputs), 10_f32.powi(outputs), kinks, &mut stream(seed, 0));
        let replays = ORDERS.map(|dot| replay(&mlp, &points[0], dot));
        for of_gradient in [false, true] {
            let values = replays.each_ref().map(|(output, gradient)| f64::from(if of_gradient { gradient[0] } else { *output }));
            let most = values[0] + values[0].abs() * 1e-7 * f64::from(steps.pow(3));
            let mut rules = Constraints::new();
            rules.at(&points[..1]).require(if of_gradient { grad(0, 0) } else { out(0) }.at_most(most));
            let is_verified = verify(&mlp, &rules, &mut Silent).unwrap().status == Status::Verified;
            prop_assert!(!is_verified || values.iter().all(|&value| value <= most));
            prop_assert!(is_verified || kinks || steps < 30);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(60) })]

    #[test]
    fn planted_contradictions_are_infeasible(seed: u64, inputs in -3..=5, outputs in -3..=5, layer in 0..3_usize) {
        let mut rng = stream(seed, 0);
        let (mlp, points) = scaled(10_f32.powi(inputs), 10_f32.powi(outputs), false, &mut rng);
        let (a, b) = (rng.random_range(0.1..3.0), rng.random_range(0.1..3.0));
        let size = 10_f64.powi(outputs - inputs);
        let mut rules = Constraints::new();
        rules
            .at(&points[..1 + seed as usize % 3])
            .require(grad(0, 0).at_least(size))
            .require(grad(0, 1).at_least(size))
            .require((grad(0, 0) * a + grad(0, 1) * b).at_most(0.75 * (a + b) * size));
        let config = Config::default().layer(layer).objective(OBJECTIVES[seed as usize % 3]);
        prop_assert_eq!(fit(&mlp, &rules, &config, &mut Silent).unwrap().report.status, Status::Infeasible);
    }
}

#[test]
fn the_example_controller_cannot_meet_a_contradiction_at_any_point() {
    let source =
        trimtab_core::checkpoint::Checkpoint::open_weights(trimtab_fixtures::example("controller.safetensors"));
    let mlp = Mlp::from_checkpoint(&source.unwrap(), Activation::Relu).unwrap();
    let others = random((200, 2), &mut stream(0, 0)).abs();
    for point in others.rows().into_iter().map(|point| point.to_vec()).chain([vec![0.13, 0.85]]) {
        let mut rules = Constraints::new();
        let both = (grad(0, 0) + grad(0, 1)).at_most(1.5);
        rules.at([&point]).require(grad(0, 0).at_least(1.0)).require(grad(0, 1).at_least(1.0)).require(both);
        for objective in OBJECTIVES {
            let report = fit(&mlp, &rules, &Config::default().objective(objective), &mut Silent).unwrap().report;
            assert!(report.status == Status::Infeasible && !report.violations.is_empty(), "{point:?} {objective:?}");
        }
    }
}

#[test]
fn features_of_a_model_in_training_mode_are_refused() {
    let device = device::cpu().autodiff();
    let through = |points: usize, features: &dyn Fn(Tensor<2>) -> Tensor<2>| {
        let mut rules = Constraints::new();
        let points = random((points, 16), &mut stream(0, 0));
        rules.at(points.rows().into_iter().map(|point| point.to_vec())).require(out(0).at_least(0.0));
        rules.through(&device, features)
    };
    let (dropout, norm) = (DropoutConfig::new(0.1).init(), BatchNormConfig::new(16).init(&device));
    for points in [1, 30] {
        assert_mentions(&message(through(points, &|x| dropout.forward(x))), &["dropout", "valid()"]);
        assert_mentions(&message(through(points, &|x| norm.forward(x))), &["batch normalisation", "valid()"]);
        through(points, &|x| norm.valid().forward(dropout.valid().forward(x))).unwrap();
    }
}
