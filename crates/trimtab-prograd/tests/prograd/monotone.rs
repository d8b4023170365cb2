//! Monotonicity from a table, kept outputs, the guard, the time limit, and a caller's own module.

use proptest::prelude::*;
use trimtab_core::burn::module::Module;
use trimtab_core::burn::nn::Linear;
use trimtab_core::burn::tensor::activation::relu;
use trimtab_core::ndarray::{Array1, Array2, array};
use trimtab_core::{burn, device, host, progress::Silent, streams::stream};
use trimtab_fixtures::{assert_close, assert_mentions, message};
use trimtab_prograd::*;

use crate::{random, random_layer, seeded};

const NAMES: [&str; 3] = ["age", "dose", "weight"];

fn table(points: &Array2<f32>) -> Table {
    Table::new(NAMES, points.rows().into_iter().map(|row| row.to_vec()))
}

fn relu_network(seed: u64) -> Mlp {
    let mut rng = stream(seed, 0);
    let layers = [(3, 12), (12, 12), (12, 2)].map(|(inputs, outputs)| random_layer(inputs, outputs, &mut rng));
    Mlp::new(layers.into(), Activation::Relu).unwrap()
}

/// The outputs in f64, with one input raised.
fn outputs(mlp: &Mlp, points: &Array2<f32>, input: usize, step: f64) -> Array2<f64> {
    let mut x = points.mapv(f64::from);
    x.column_mut(input).mapv_inplace(|value| value + step);
    for (index, layer) in mlp.layers().iter().enumerate() {
        x = if index > 0 { x.mapv(|z| z.max(0.0)) } else { x }.dot(&layer.weight.t().mapv(f64::from));
        layer.bias.iter().for_each(|bias| x += &bias.mapv(f64::from));
    }
    x
}

/// The rows at which output 1 falls with `dose` or rises with `age`, over either of two steps.
fn out_of_order(mlp: &Mlp, points: &Array2<f32>) -> usize {
    let rise = |input, step| &outputs(mlp, points, input, step).column(1) - &outputs(mlp, points, 0, 0.0).column(1);
    let all = [rise(1, 1e-7), rise(1, 0.5), -rise(0, 1e-7), -rise(0, 0.5)];
    (0..points.nrows()).filter(|&row| all.iter().any(|rises| rises[row] < 0.0)).count()
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn an_edit_is_monotone_by_finite_differences_and_its_figures_are_those_of_a_plain_loop(seed: u64, layer in 1..3_usize) {
        let (mlp, mut rng) = (relu_network(seed), stream(seed, 1));
        // Enough rows for several blocks, so that a step and its row fall into different ones.
        let (points, unseen) = (random((if layer == 2 { 120 } else { 6 }, 3), &mut rng), random((50, 3), &mut rng));
        let labels: Array1<f64> = random((50, 1), &mut rng).column(0).mapv(f64::from);
        let rule = Monotone::default().increasing("Dose").decreasing("age").output(1).step(0.5);
        let test = Constraints::monotone(&table(&unseen).labels(labels.to_vec()), &rule).unwrap();
        let rules = Constraints::monotone(&table(&points), &rule).unwrap().test(test);
        let config = Config::default().layer(layer).max_output_change(f64::INFINITY);
        let Fit { edited, report, .. } = fit(&mlp, &rules, &config, &mut Silent).unwrap();
        prop_assume!(report.status != Status::Infeasible);
        let edited = edited.unwrap();
        prop_assert_eq!(out_of_order(&edited, &points), 0);

        let changes = (outputs(&edited, &points, 0, 0.0) - outputs(&mlp, &points, 0, 0.0)).abs();
        let found = report.drift.outputs.unwrap();
        assert_close([found.rms_change], [changes.pow2().mean().unwrap().sqrt()], 1e-9);
        assert_close(report.objective, [report.change.unwrap().l1 + changes.sum()], 1e-9);
        let test = report.test.unwrap();
        prop_assert_eq!([test.violations_before.count, test.violations_after.count], [&mlp, &edited].map(|mlp| out_of_order(mlp, &unseen)));
        let errors = &outputs(&edited, &unseen, 0, 0.0).column(1) - &labels;
        assert_close(test.drift.r2_after, [1.0 - errors.pow2().sum() / (50.0 * labels.var(0.0))], 1e-9);
    }

    #[test]
    fn keeping_outputs_is_l1_with_each_output_as_a_target(seed: u64, layer in 1..3_usize) {
        let (mlp, points) = (relu_network(seed), random((if layer == 2 { 70 } else { 6 }, 3), &mut stream(seed, 1)));
        let (mut plain, mut aimed) = (Constraints::new(), Constraints::new());
        for (point, own) in points.rows().into_iter().zip(outputs(&mlp, &points, 0, 0.0).rows()) {
            plain.at([point.to_vec()]).require(grad(0, 1).at_least(0.0));
            let group = aimed.at([point.to_vec()]).require(grad(0, 1).at_least(0.0));
            group.require(out(0).near(own[0], 1.0)).require(out(1).near(own[1], 1.0));
        }
        let config = Config::default().layer(layer).max_output_change(f64::INFINITY);
        let ours = fit(&mlp, &plain, &config, &mut Silent).unwrap().report.objective;
        let theirs = fit(&mlp, &aimed, &config.objective(Objective::L1), &mut Silent).unwrap().report.objective;
        // A network that passes as it is keeps no margin.
        prop_assume!(ours > Some(0.0));
        assert_close(ours, theirs, 1e-4);
    }
}

#[test]
fn an_edit_that_is_further_from_the_source_than_a_constant_trips_the_guard() {
    // y = -x must get a slope of 1 or more, so at ±1 it moves by twice its standard deviation.
    let mlp = Mlp::new(vec![Layer::new(array![[-1.0]], None)], Activation::Relu).unwrap();
    let mut rules = Constraints::new();
    rules.at([[-1.0], [1.0]]).require(grad(0, 0).at_least(1.0));
    let edit = |rules: &Constraints, config: Config| fit(&mlp, rules, &config, &mut Silent).unwrap();
    let guarded = edit(&rules, Config::default());
    assert!(guarded.report.status == Status::Guard && guarded.edited.is_none());
    assert_close(guarded.report.drift.outputs.unwrap().relative_change, [2.0], 1e-4);
    for config in [Config::default().max_output_change(2.1), Config::default().objective(Objective::L1)] {
        assert_eq!(edit(&rules, config).report.status, Status::Edited);
    }
    assert_eq!(
        edit(&rules, Config::default().objective(Objective::L2).max_output_change(1.9)).report.status,
        Status::Guard
    );
    rules.at([[1.0]]).require(out(0).at_least(0.0));
    assert_eq!(edit(&rules, Config::default()).report.status, Status::Edited);
}

#[test]
fn a_time_limit_is_a_status() {
    let rules =
        Constraints::monotone(&table(&random((20, 3), &mut stream(0, 1))), &Monotone::default().increasing("dose"));
    let limited = |seconds| {
        let config = Config::default().time_limit(seconds).max_output_change(f64::INFINITY);
        fit(&relu_network(0), rules.as_ref().unwrap(), &config, &mut Silent).unwrap().report.status
    };
    assert_eq!([limited(1e-9), limited(1e30)], [Status::TimedOut, Status::Edited]);
}

#[test]
fn a_callers_module_comes_back_edited_with_its_ids() {
    #[derive(Module, Debug)]
    struct Own {
        head: Linear,
        body: Vec<Linear>,
    }
    let (mlp, device) = (relu_network(3), device::cpu());
    let mut body: Vec<_> = mlp.layers().iter().map(|layer| layer.to_linear(&device)).collect();
    let own = Own { head: body.pop().unwrap(), body };
    let points = random((5, 3), &mut stream(3, 1));
    let mut rules = Constraints::new();
    rules.at(points.rows().into_iter().map(|row| row.to_vec())).require(out(0).at_least(9.0));
    let config = Config::default().layer(1);
    let edit = |layers: &[&Linear]| fit_module(&own, layers, Activation::Relu, &rules, &config, &mut Silent);

    let edited = edit(&[&own.body[0], &own.body[1], &own.head]).unwrap().edited.unwrap();
    let hidden = edited.body.iter().fold(host::tensor(points, &device), |x, layer| relu(layer.forward(x)));
    assert!(edited.head.forward(hidden).narrow(1, 0, 1).min().into_scalar::<f32>() >= 9.0);
    assert_eq!([edited.body[1].weight.id, edited.head.weight.id], [own.body[1].weight.id, own.head.weight.id]);
    assert_eq!(Layer::from(&edited.body[0]), mlp.layers()[0]);
    let foreign = mlp.layers()[2].to_linear(&device);
    assert_mentions(&message(edit(&[&own.body[0], &own.body[1], &foreign])), &["part of the model"]);
}
