//! `unlearn_classifier` on noisy patterns. `cargo xtask parity` has a CNN and a transformer too.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::tensor::{Tensor, TensorData, activation::relu};
use rand::RngExt;
use trimtab_core::{device, progress::Silent, streams::stream};
use trimtab_fixtures::{assert_mentions, assert_opens_whole, message};
use trimtab_unlearn::*;

const PIXELS: usize = 40;
type Example = (Vec<f32>, u32);

#[derive(Module, Debug)]
struct Network {
    hidden: Linear,
    head: Linear,
}

fn logits(network: &Network, inputs: &[&Vec<f32>]) -> Tensor<2> {
    let values = TensorData::new(inputs.iter().copied().flatten().copied().collect(), [inputs.len(), PIXELS]);
    network.head.forward(relu(network.hidden.forward(Tensor::from_data(values, &device::cpu().autodiff()))))
}

fn on(network: &Network, examples: &[Example]) -> (Tensor<2>, Vec<u32>) {
    let (inputs, labels): (Vec<_>, Vec<_>) = examples.iter().map(|(input, label)| (input, *label)).unzip();
    (logits(network, &inputs), labels)
}

fn losses(network: &Network, examples: &[Example]) -> Tensor<1> {
    let (logits, labels) = on(network, examples);
    cross_entropy(logits, &labels)
}

fn right(network: &Network, examples: &[Example]) -> f64 {
    let (logits, labels) = on(network, examples);
    accuracy(&logits, &labels).unwrap()
}

/// Four classes in turn, with so much noise that a network must memorise.
fn examples(count: u32, seed: u64) -> Vec<Example> {
    let mut rng = stream(seed, 0);
    let mut pixel = |class, place: u32| 0.3 * f32::from(place % 4 == class) + rng.random_range(-0.7..0.7);
    (0..count).map(|row| ((0..PIXELS as u32).map(|place| pixel(row % 4, place)).collect(), row % 4)).collect()
}

fn trained(examples: &[Example]) -> Network {
    // The device's own random numbers are shared between tests.
    let mut rng = stream(9, 0);
    let mut layer = |inputs, outputs| {
        let device = device::cpu().autodiff();
        let values = TensorData::new(
            (0..inputs * outputs).map(|_| rng.random_range(-0.15_f32..0.15)).collect(),
            [inputs, outputs],
        );
        let blank = LinearConfig::new(inputs, outputs).with_bias(false).init(&device);
        Linear { weight: burn::module::Param::from_tensor(Tensor::from_data(values, &device)), ..blank }
    };
    let blank = Network { hidden: layer(PIXELS, 64), head: layer(64, 4) };
    let loss = |network: &Network, _| losses(network, examples);
    let config = Config::default().method(Method::Finetune).lr(0.01).steps(150);
    train(&blank, adam(), loss, loss, &config, &mut Silent).unwrap().model
}

fn unlearn(source: &Network, forget: &[Example], retain: &[Example]) -> Unlearned<Network> {
    let unseen = examples(1000, 1);
    unlearn_classifier(
        source,
        logits,
        &Examples::new(forget, retain, &unseen),
        &ClassifierConfig::default(),
        &mut Silent,
    )
    .unwrap()
}

#[test]
fn a_class_goes_and_the_others_do_as_well_as_after_retraining() {
    let all = examples(600, 0);
    let (forget, retain): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|(_, label)| *label == 2);
    let source = trained(&all);
    let Unlearned { model, report, .. } = unlearn(&source, &forget, &retain);
    let model = model.unwrap();
    let test: Vec<_> = examples(2000, 2).into_iter().filter(|(_, label)| *label != 2).collect();
    assert!(right(&source, &forget) > 0.95 && right(&model, &forget) <= 0.02);
    assert!(right(&model, &test) >= right(&trained(&retain), &test) - 0.03);
    assert_eq!(report.after.unwrap().retain.count as f64 / retain.len() as f64, right(&model, &retain));
    assert_eq!(model.head.weight.id, source.head.weight.id);
}

#[test]
fn examples_of_every_class_come_to_look_as_they_do_after_retraining() {
    let all = examples(600, 0);
    let (forget, retain) = all.split_at(120);
    let source = trained(&all);
    let model = unlearn(&source, forget, retain).model.unwrap();
    let auc = |network: &Network| {
        let [forget, test] =
            [forget, &examples(2000, 2)].map(|set| Vec::from_iter(losses(network, set).into_data().iter::<f64>()));
        membership_auc(&forget, &test).unwrap()
    };
    let retrained = auc(&trained(retain));
    assert!(
        auc(&source) > retrained + 0.07 && (auc(&model) - retrained).abs() <= 0.05,
        "{:?}",
        [auc(&source), auc(&model), retrained]
    );
}

#[test]
fn bad_examples_and_the_callers_errors_come_back_as_errors() {
    let all = examples(40, 0);
    let (source, config) = (trained(&all), ClassifierConfig::default());
    let attempt = |forget: &[Example], unseen: &[Example]| {
        message(unlearn_classifier(&source, logits, &Examples::new(forget, &all, unseen), &config, &mut Silent))
    };
    assert_mentions(&attempt(&[], &all), &["forget", "empty"]);
    assert_mentions(&attempt(&[(vec![0.0; PIXELS], 4)], &all), &["forget[0]", "4 classes"]);
    assert_mentions(&attempt(&all[..1], &all[1..2]), &["unseen"]);

    let failing = |_: &Network, _: &[&Vec<f32>]| Err::<Tensor<2>, _>(std::fmt::Error);
    let failed = unlearn_classifier(&source, failing, &Examples::new(&all, &all, &all), &config, &mut Silent);
    assert!(matches!(failed, Err(Error::Caller(error)) if error.is::<std::fmt::Error>()));
    let loss = |network: &Network, step| if step < 2 { Ok(losses(network, &all)) } else { Err("the disk is gone") };
    assert_mentions(&message(train(&source, sgd(), loss, loss, &Config::default(), &mut Silent)), &["disk is gone"]);
    let margin = Config::default().method(Method::Margin);
    assert_mentions(&message(train(&source, sgd(), loss, loss, &margin, &mut Silent)), &["language models"]);
}

#[test]
fn a_report_of_format_version_1_opens_whole() {
    assert_opens_whole::<ClassifierReport>(include_str!("../stored/unlearn-classifier-1.json"));
}
