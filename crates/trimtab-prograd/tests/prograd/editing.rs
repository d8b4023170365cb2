use burn::tensor::{Tensor, activation};
use proptest::prelude::*;
use rand::RngExt;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::ndarray::{Array2, array};
use trimtab_core::output::Destination;
use trimtab_core::progress::{Cancelled, Silent, Step};
use trimtab_core::streams::stream;
use trimtab_core::{device, host};
use trimtab_fixtures::{assert_close, assert_mentions, listing, read_json};
use trimtab_prograd::*;

use crate::{OBJECTIVES, instances, network, random, random_layer, read_constraints, seeded};

#[test]
fn the_optima_of_the_vectors_are_met_on_the_written_file() {
    let (folder, mut met) = (tempfile::tempdir().unwrap(), 0);
    let (file, out) = (folder.path().join("net.safetensors"), folder.path().join("out"));
    for instance in instances() {
        let (rules, expected) = (read_constraints(instance["constraints"].to_string()).unwrap(), &instance["expected"]);
        let activation = instance["activation"].as_str().unwrap().parse().unwrap();
        network(&instance).save(&file).unwrap();
        let config = Config::default().layer(instance["layer"].as_u64().unwrap() as usize);
        let run = |config: &Config| {
            edit(
                &Checkpoint::open_weights(&file).unwrap(),
                activation,
                &rules,
                config,
                &Destination::new(&out),
                &mut Silent,
            )
            .unwrap()
        };
        for (objective, optimum) in expected["objective"].as_object().unwrap() {
            let report = run(&config.clone().objective(serde_json::from_value(objective.as_str().into()).unwrap()));
            assert!(
                (report.objective.unwrap() - optimum.as_f64().unwrap()).abs() < 1e-6,
                "{} {objective}: {report:?}",
                instance["name"]
            );
            assert_eq!(listing(&out), ["model.safetensors", "trimtab-report.json"]);
            let again = verify(&Mlp::load(&out, activation).unwrap(), &rules, &mut Silent).unwrap();
            assert_eq!(
                (report.status, again.status, again.certificate),
                (Status::Edited, Status::Verified, report.certificate)
            );
            std::fs::remove_dir_all(&out).unwrap();
            met += 1;
        }
        for objective in OBJECTIVES
            .into_iter()
            .filter(|&objective| objective != Objective::L2 || expected["objective"]["l2"].is_number())
        {
            let report = run(&config
                .clone()
                .objective(objective)
                .max_change(expected["infeasible_at_max_change"].as_f64().unwrap()));
            assert!(report.status == Status::Infeasible && !report.violations.is_empty(), "{report:?}");
            assert_eq!(listing(folder.path()), ["net.safetensors"]);
        }
    }
    assert_eq!(met, 8);
}

fn activate(kind: Activation, z: Tensor<2>) -> Tensor<2> {
    match kind {
        Activation::Relu => activation::relu(z),
        Activation::LeakyRelu(slope) => activation::leaky_relu(z, slope),
        Activation::HardTanh => z.clamp(-1.0, 1.0),
        Activation::Tanh => z.tanh(),
        Activation::Sigmoid => activation::sigmoid(z),
        Activation::Silu => activation::silu(z),
        _ => activation::gelu(z),
    }
}

/// By burn's autodiff, at each point: `2 J[0, 1] - J[1, 0] + y[1] / 2`, and `J[1, 2]`.
fn by_autodiff(layers: &[Layer], kind: Activation, points: &Array2<f32>) -> Vec<[f64; 2]> {
    let [first, second] = [0, 1].map(|output| {
        let x = host::tensor(points.clone(), &device::cpu()).autodiff().require_grad();
        let linear = |layer: &Layer, x| layer.to_linear(&device::cpu().autodiff()).forward(x);
        let y = layers[1..].iter().fold(linear(&layers[0], x.clone()), |z, layer| linear(layer, activate(kind, z)));
        let gradient = x.grad(&y.clone().narrow(1, output, 1).sum().backward()).unwrap();
        [y, gradient].map(|values| host::Matrix::new(&values).view().mapv(f64::from))
    });
    (0..points.nrows())
        .map(|p| [2.0 * first[1][[p, 1]] - second[1][[p, 0]] + first[0][[p, 1]] / 2.0, second[1][[p, 2]]])
        .collect()
}

const ACTIVATIONS: [&str; 8] = ["relu", "leaky-relu", "leaky-relu:-0.3", "hardtanh", "tanh", "sigmoid", "silu", "gelu"];

proptest! {
    #![proptest_config(seeded(200))]

    /// The bounds are set around what a slightly changed network gives, so an edit no larger than that change exists.
    #[test]
    fn every_edit_passes_the_verifier_and_autodiff_and_a_weight_nudged_back_does_not(
        seed: u64, kind in 0..8_usize, layer in 0..3_usize, objective in 0..3_usize, count in 1..40_usize,
    ) {
        let (mut rng, layer, kind) = (stream(seed, 0), if kind < 4 { layer } else { 2 }, ACTIVATIONS[kind].parse().unwrap());
        let layers = [(3, 12), (12, 10), (10, 2)].map(|(inputs, outputs)| random_layer(inputs, outputs, &mut rng));
        let (step, mut witness) = (random(layers[layer].weight.dim(), &mut rng) * 0.02, layers.clone());
        witness[layer].weight += &step;
        // Only points at which the witness keeps every unit on its piece, with room to spare.
        let pieces = |layers: &[Layer], point: &[f32]| {
            let (mut x, mut sides) = (trimtab_core::ndarray::Array1::from(point.to_vec()), Vec::new());
            for layer in &layers[..2] {
                let z = layer.bias.iter().fold(layer.weight.dot(&x), |z, bias| z + bias);
                sides.extend(z.iter().flat_map(|z| [-1.0, 0.0, 1.0].map(|kink| ((z - kink).abs() > 1e-3).then_some(*z > kink))));
                let z = host::tensor(z.insert_axis(trimtab_core::ndarray::Axis(0)), &device::cpu());
                x = host::Matrix::new(&activate(kind, z)).view().row(0).to_owned();
            }
            sides.into_iter().collect::<Option<Vec<_>>>()
        };
        let candidates = std::iter::repeat_with(|| [(); 3].map(|()| rng.random_range(-1.0..1.0))).take(5000);
        let points: Vec<_> = candidates.filter(|point| pieces(&layers, point).is_some_and(|sides| Some(sides) == pieces(&witness, point))).take(count).collect();
        prop_assume!(!points.is_empty());
        let (matrix, mut rules) = (Array2::from(points.clone()), Constraints::new());
        let wanted = by_autodiff(&witness, kind, &matrix);
        for (point, [mixed, slope]) in points.iter().zip(&wanted) {
            (rules.at([point]).require((grad(0, 1) * 2.0 - grad(1, 0) + out(1) * 0.5).between(mixed - 2e-4, mixed + 2e-4)))
                .require(grad(1, 2).at_most(slope + 2e-4));
        }
        let holds = |layers: &[Layer], room: f64| {
            by_autodiff(layers, kind, &matrix).iter().zip(&wanted).all(|(ours, wanted)| (ours[0] - wanted[0]).abs() <= 2e-4 + room && ours[1] <= wanted[1] + 2e-4 + room)
        };

        let (mlp, config) = (Mlp::new(layers.to_vec(), kind).unwrap(), Config::default().layer(layer).objective(OBJECTIVES[objective]));
        let Fit { edited, report, .. } = fit(&mlp, &rules, &config, &mut Silent).unwrap();
        prop_assert_eq!(report.status, Status::Edited, "{:?}", report);
        let edited = edited.unwrap();
        prop_assert!(holds(edited.layers(), 0.0) && verify(&edited, &rules, &mut Silent).unwrap().status == Status::Verified);
        let sizes = [step.abs().sum(), step.pow2().sum().sqrt(), step.abs().fold(0.0_f32, |a, &b| a.max(b))];
        prop_assert!(report.objective.unwrap() <= f64::from(sizes[objective]) + 1e-6);
        for (index, (old, new)) in layers.iter().zip(edited.layers()).enumerate() {
            prop_assert!((index == layer || old.weight == new.weight) && (index >= layer || old.bias == new.bias));
        }

        let mut nudged = edited.layers().to_vec();
        for _ in 0..6 {
            *nudged[2].weight.iter_mut().nth(rng.random_range(0..20)).unwrap() += rng.random_range(-1e-3..1e-3);
            let verified = verify(&Mlp::new(nudged.clone(), kind).unwrap(), &rules, &mut Silent).unwrap().status == Status::Verified;
            prop_assert!(if verified { holds(&nudged, 5e-6) } else { !holds(&nudged, -5e-6) }, "verified: {}", verified);
        }
    }
}

fn line(slope: f32) -> Mlp {
    Mlp::new(vec![Layer::new(array![[slope]], Some(array![0.0]))], Activation::Relu).unwrap()
}

#[test]
fn a_model_that_passes_is_kept_as_it_is_even_inside_the_margin() {
    let mut rules = Constraints::new();
    rules.at([[1.0]]).require(grad(0, 0).at_least(2.0));
    let Fit { edited, report, .. } = fit(&line(2.0), &rules, &Config::default(), &mut Silent).unwrap();
    assert_eq!(
        (report.status, report.objective, edited.unwrap().layers()),
        (Status::Edited, Some(0.0), line(2.0).layers())
    );
}

#[test]
fn a_clash_names_the_constraints_that_give_way_and_by_how_much() {
    let mut rules = Constraints::new();
    rules.at([[1.0], [2.0]]).require(grad(0, 0).at_least(3.0)).require(out(0).at_most(100.0));
    rules.at([[5.0]]).require(grad(0, 0).at_most(1.0));
    for objective in OBJECTIVES {
        let Fit { edited, report, .. } =
            fit(&line(2.0), &rules, &Config::default().objective(objective), &mut Silent).unwrap();
        assert!(edited.is_none() && report.status == Status::Infeasible && report.certificate.is_none());
        assert_eq!(report.violations[0].place, Place::Constraint { group: 1, point: 0, constraint: 0 });
        assert_close(report.violations.iter().map(|violation| violation.shortfall), [2.00002], 1e-9);
    }
}

#[test]
fn behind_dead_units_a_constraint_gets_no_margin() {
    let layers = [1.0, -1.0].map(|weight| Layer::new(array![[weight]], None));
    let mlp = Mlp::new(layers.into(), Activation::Relu).unwrap();
    for objective in OBJECTIVES {
        let run = |least: f64| {
            let mut rules = Constraints::new();
            rules.at((-100..=1).filter(|&x| x != 0).map(|x| [x as f32])).require(grad(0, 0).at_least(least));
            fit(&mlp, &rules, &Config::default().objective(objective), &mut Silent).unwrap().report
        };
        assert_close(run(0.0).objective, [1.00001], 1e-7);
        assert_eq!((run(0.5).status, run(0.5).violations.len()), (Status::Infeasible, 100));
    }
}

#[test]
fn pieces_that_clash_by_themselves_are_infeasible_with_no_violation() {
    // The unit sits on its kink, and the cap is too small to move it off.
    let mlp =
        Mlp::new([0.0, 1.0].map(|weight| Layer::new(array![[weight]], Some(array![0.0]))).into(), Activation::Relu)
            .unwrap();
    let mut rules = Constraints::new();
    rules.at([[1.0]]).require(out(0).at_least(1e-9));
    for objective in OBJECTIVES {
        let report = fit(&mlp, &rules, &Config::default().layer(0).max_change(1e-6).objective(objective), &mut Silent)
            .unwrap()
            .report;
        assert_eq!((report.status, report.violations), (Status::Infeasible, vec![]));
    }
}

#[test]
fn rounding_is_met_with_a_wider_margin_and_then_with_violated() {
    // Near 1024, f32 has steps of 1.2e-4.
    let run = |constraint: Constraint| {
        let mut rules = Constraints::new();
        rules.at([[1.0]]).require(constraint);
        fit(&line(1024.0), &rules, &Config::default().objective(Objective::L1), &mut Silent).unwrap()
    };
    let widened = run(grad(0, 0).at_least(1024.00001)).report;
    assert_eq!((widened.status, widened.objective), (Status::Edited, Some(1.0 / 8192.0)));
    assert_mentions(&widened.header.warnings.concat(), &["try 2"]);
    let hopeless = run(grad(0, 0).between(1024.00002, 1024.00008));
    assert!(
        hopeless.edited.is_none()
            && hopeless.report.status == Status::Violated
            && hopeless.report.violations.len() == 1
    );
}

#[test]
fn an_edit_that_holds_exactly_but_not_in_f32_is_not_kept() {
    // In f32 the large bias swallows the point, so the output cannot come near its exact value.
    let layers = [1e9, -1e9].map(|bias| Layer::new(array![[1.0]], Some(array![bias])));
    let mlp = Mlp::new(vec![layers[0].clone(), layers[1].clone(), Layer::new(array![[1.0]], None)], Activation::Relu)
        .unwrap();
    let mut rules = Constraints::new();
    rules.at([[1.0]]).require(out(0).between(2.0, 3.0));
    let report = fit(&mlp, &rules, &Config::default(), &mut Silent).unwrap().report;
    assert_eq!(report.status, Status::Violated);
    assert_mentions(&report.header.warnings.concat(), &["f32"]);
}

#[test]
fn a_solver_failure_is_an_error_and_never_infeasibility() {
    for (constraint, cause) in
        [((out(0) * 1e200).at_most(0.0), "beyond 1e100"), (out(0).at_least(1e50), "too large for f32")]
    {
        let mut rules = Constraints::new();
        rules.at([[1.0]]).require(constraint);
        let failure = fit(&line(1.0), &rules, &Config::default().objective(Objective::L2), &mut Silent).unwrap_err();
        assert!(matches!(&failure, Error::Solver(found) if found.contains(cause)), "{failure}");
    }
}

#[test]
fn rounding_never_takes_a_weight_past_the_cap() {
    let mut rules = Constraints::new();
    rules.at([[1.0]]).require(grad(0, 0).near(9.0, 2.0)).require(out(0).near(-9.0, 1.5));
    for cap in (1..30).map(|step| f64::from(step) / 37.0) {
        let change =
            fit(&line(3.0), &rules, &Config::default().max_change(cap), &mut Silent).unwrap().report.change.unwrap();
        assert!((cap - 1e-6..=cap).contains(&change.linf));
    }
}

#[test]
fn the_last_layer_alone_on_features_gives_the_edit_of_the_whole_network() {
    // wgpu too, in a build that has it.
    [device::cpu()].into_iter().chain(device::wgpu()).for_each(|device| check_last_layer(&device));
}

fn check_last_layer(device: &trimtab_core::burn::tensor::Device) {
    let mut rng = stream(5, 0);
    let layers = [(3, 9), (9, 2)].map(|(inputs, outputs)| random_layer(inputs, outputs, &mut rng));
    let mut rules = Constraints::new();
    let points = random((4, 3), &mut rng);
    rules
        .at(points.rows().into_iter().map(|point| point.to_vec()))
        .require((grad(1, 2) + out(0)).at_least(1.0))
        .require(grad(0, 0).at_most(-1.0));
    let whole = fit(&Mlp::new(layers.to_vec(), Activation::Tanh).unwrap(), &rules, &Config::default(), &mut Silent)
        .unwrap()
        .report;

    let [hidden, head] = layers.each_ref().map(|layer| layer.to_linear(device));
    assert_eq!(Layer::from(&head), layers[1]);
    let rules = rules.through(device, |x| hidden.forward(x).tanh()).unwrap();
    let alone =
        fit(&Mlp::new(vec![Layer::from(&head)], Activation::Tanh).unwrap(), &rules, &Config::default(), &mut Silent)
            .unwrap()
            .report;
    assert!(whole.objective > Some(0.1));
    assert_close(alone.objective, whole.objective, 1e-4);
    assert_eq!(
        [alone, whole].map(|report| report.certificate.unwrap().assurance),
        [Assurance::ExactGivenFeatures, Assurance::Replayed]
    );
}

#[test]
fn cancelling_at_any_step_leaves_nothing() {
    let (folder, instance) = (tempfile::tempdir().unwrap(), &instances()[0]);
    network(instance).save(folder.path().join("net")).unwrap();
    let (source, rules) = (
        Checkpoint::open_weights(folder.path().join("net")).unwrap(),
        read_constraints(instance["constraints"].to_string()).unwrap(),
    );
    let finishes = |steps: &i32| {
        let mut left = *steps;
        let mut impatient = |_: Step| {
            left -= 1;
            if left < 0 { Err(Cancelled) } else { Ok(()) }
        };
        let done = edit(
            &source,
            Activation::Relu,
            &rules,
            &Config::default(),
            &Destination::new(folder.path().join("out")),
            &mut impatient,
        )
        .is_ok();
        assert_eq!(listing(folder.path()).len(), 1 + usize::from(done));
        done
    };
    assert!((0..100).find(finishes) > Some(5));
}

#[test]
fn stored_reports_and_constraints_open_whole() {
    trimtab_fixtures::assert_opens_whole::<Report>(include_str!("../stored/prograd-edit-1.json"));
    trimtab_fixtures::assert_opens_whole::<Report>(include_str!("../stored/prograd-verify-1.json"));
    trimtab_fixtures::assert_opens_whole::<Report>(include_str!("../stored/prograd-gradcam-1.json"));
    trimtab_fixtures::assert_opens_whole::<Report>(include_str!("../stored/prograd-ig-1.json"));

    let stored = format!("{}/tests/stored/prograd", env!("CARGO_MANIFEST_DIR"));
    let constraints = Constraints::read(format!("{stored}-constraints-1.json")).unwrap();
    let mlp = Mlp::load(trimtab_fixtures::example("controller.safetensors"), Activation::Relu).unwrap();
    let violations = serde_json::json!(verify(&mlp, &constraints, &mut Silent).unwrap().violations);
    assert_eq!(violations, read_json(format!("{stored}-verify-1.json"))["violations"]);
}
