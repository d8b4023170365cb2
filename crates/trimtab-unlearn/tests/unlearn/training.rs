use std::sync::Arc;

use burn::module::Module;
use burn::nn::{Dropout, DropoutConfig};
use burn::optim::ModuleOptimizer;
use burn::tensor::Tensor;
use trimtab_core::progress::{Cancelled, Silent, Step};
use trimtab_fixtures::{assert_close, assert_mentions, message, numbers};
use trimtab_unlearn::{Config, Method, Status, search_rho, sgd, train, train_until};

use crate::vectors::{Network, Replay};

fn network() -> Network {
    Network::new(&numbers(&crate::file("vectors.json")["theta0"]))
}

fn loss(set: &str) -> impl Fn(&Network, usize) -> Tensor<1> + use<> {
    let set = crate::file("vectors.json")[set].clone();
    move |network, _| network.losses(&set)
}

#[test]
fn frozen_and_unselected_weights_never_reach_the_optimizer() {
    let mut source = network();
    source.w2 = source.w2.set_require_grad(false);
    let replay = Replay { directions: Arc::default(), thetas: vec![9.0; 12] };
    let config = Config::default().steps(1).train("^w".into());
    let trained =
        train(&source, ModuleOptimizer::from(replay.clone()), loss("forget"), loss("retain"), &config, &mut Silent)
            .unwrap()
            .model;
    assert_eq!(replay.directions.lock().unwrap().len(), 12);
    assert_eq!(trained.theta(), [&[9.0; 12], &source.theta()[12..]].concat());
    assert!(trained.b1.is_require_grad() && trained.w1.is_require_grad() && !trained.w2.is_require_grad());
    let refused = train(&source, sgd(), loss("forget"), loss("retain"), &config.train("w2".into()), &mut Silent);
    assert_mentions(&message(refused), &["train", "w2"]);
}

#[test]
fn a_model_without_autodiff_is_trained_with_its_dropout_off() {
    #[derive(Module, Debug)]
    struct Noisy {
        network: Network,
        dropout: Dropout,
    }
    let (source, config) =
        (Noisy { network: network(), dropout: DropoutConfig::new(0.5).init() }, Config::default().steps(3));
    let noisy = |set| move |model: &Noisy, step| model.dropout.forward(loss(set)(&model.network, step));
    let trained = train(&source.valid(), sgd(), noisy("forget"), noisy("retain"), &config, &mut Silent).unwrap().model;
    let plain = train(&source.network, sgd(), loss("forget"), loss("retain"), &config, &mut Silent).unwrap().model;
    assert_eq!(trained.network.theta(), plain.theta());
    assert!(!trained.network.w1.val().is_autodiff() && trained.train().network.w1.is_require_grad());
}

#[test]
fn cancelling_or_diverging_mid_step_leaves_no_moved_weights() {
    let (source, config) = (network(), Config::default().steps(5));
    let mut impatient = |step: Step| if step.done < 2 { Ok(()) } else { Err(Cancelled) };
    assert_mentions(
        &message(train(&source, sgd(), loss("forget"), loss("retain"), &config, &mut impatient)),
        &["cancelled"],
    );

    let failing = |network: &Network, step| loss("retain")(network, step) * if step == 2 { f32::NAN } else { 1.0 };
    let diverged = train(&source, sgd(), loss("forget"), failing, &config, &mut Silent).unwrap();
    let stop = |_: &Network, steps| (steps == 2).then_some(Status::Unlearned);
    let stopped = train_until(&source, sgd(), loss("forget"), loss("retain"), stop, &config, &mut Silent).unwrap();
    assert_eq!((diverged.stopped, stopped.stopped), (Some(Status::Diverged), Some(Status::Unlearned)));
    assert_eq!((diverged.model.theta(), diverged.history), (stopped.model.theta(), stopped.history));
    assert_eq!(source.theta(), network().theta());
}

#[test]
fn a_wrecked_model_is_a_status_and_a_diverged_run_gives_back_a_finite_one() {
    let learning = Config::default().method(Method::Finetune).steps(100);
    let learned = train(&network(), sgd(), loss("forget"), loss("retain"), &learning, &mut Silent).unwrap();
    assert_eq!(learned.stopped, None);
    let retain_loss = |model: &Network| loss("retain")(model, 0).mean().into_scalar::<f64>();
    let run = |forget: &dyn Fn(&Network, usize) -> Tensor<1>, config: Config| {
        train(&learned.model, sgd(), forget, loss("retain"), &config, &mut Silent).unwrap()
    };

    let wrecked = run(&loss("retain"), Config::default().method(Method::Neggrad).lr(0.5).steps(30));
    assert!(wrecked.stopped == Some(Status::Guard) && retain_loss(&wrecked.model) > 1.0);
    // The first step leaves finite weights on which the loss overflows.
    for steps in [1, 50] {
        let overflowing = |model: &Network, step| {
            loss("retain")(model, step) * (model.w2.val().abs().sum() - 1e3).exp().add_scalar(1.0)
        };
        let config = Config::default().method(Method::Neggrad).lr(1e9).steps(steps);
        let diverged = train(&learned.model, sgd(), overflowing, overflowing, &config, &mut Silent).unwrap();
        assert_eq!((diverged.stopped, diverged.model.theta()), (Some(Status::Diverged), learned.model.theta()));
    }
}

#[test]
fn a_flat_forget_loss_gives_a_plain_retain_step_and_a_detached_one_is_an_error() {
    let (source, config) = (network(), Config::default().steps(2));
    let flat = |network: &Network, step| loss("forget")(network, step) * 0.0;
    let [uam, plain] = [Method::Uam, Method::Finetune].map(|method| {
        train(&source, sgd(), flat, loss("retain"), &config.clone().method(method), &mut Silent).unwrap().model.theta()
    });
    assert!(uam == plain && uam != source.theta());
    let detached = |network: &Network, step| loss("forget")(network, step).without_autodiff();
    assert_mentions(
        &message(train(&source, sgd(), detached, loss("retain"), &config, &mut Silent)),
        &["forget loss", "does not depend"],
    );
}

#[test]
fn the_search_doubles_halves_and_bisects_for_at_most_six_trials() {
    for (low, high, expected, found) in [
        (2.5, 3.0, &[1.0, 2.0, 4.0, 8.0_f64.sqrt()][..], true),
        (0.2, 0.3, &[1.0, 0.5, 0.25], true),
        (100.0, 200.0, &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0], false),
    ] {
        let status = |rho| match rho {
            _ if rho < low => Status::Missed,
            _ if rho > high => Status::Guard,
            _ => Status::Unlearned,
        };
        let searched = search_rho(&Config::default(), |config| Ok((config.rho, status(config.rho)))).unwrap();
        assert_close(searched.trials.iter().map(|trial| trial.rho), expected.to_vec(), 1e-12);
        assert_eq!(searched.found, expected.last().copied().filter(|_| found));
    }
}
