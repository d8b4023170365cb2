//! Every intermediate value of `vectors.json`, as the losses and the optimizer see it.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use burn::module::{Module, Param};
use burn::optim::{ModuleOptimizer, Optimizer, SgdConfig};
use burn::tensor::{Device, Tensor, TensorData};
use serde_json::Value;
use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{assert_close, ids, numbers};
use trimtab_unlearn::{Config, Method, adam, cross_entropy, kl_divergence, sgd, train, train_until};

#[derive(Module, Debug)]
pub(crate) struct Network {
    pub(crate) w1: Param<Tensor<2>>,
    pub(crate) b1: Param<Tensor<1>>,
    pub(crate) w2: Param<Tensor<2>>,
    pub(crate) b2: Param<Tensor<1>>,
}

fn tensor<const D: usize>(values: &[f64], shape: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values.iter().map(|&x| x as f32).collect(), shape), &device::cpu().autodiff())
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f64> {
    tensor.into_data().iter::<f64>().collect()
}

impl Network {
    pub(crate) fn new(theta: &[f64]) -> Self {
        Self {
            w1: Param::from_tensor(tensor(&theta[..12], [3, 4])),
            b1: Param::from_tensor(tensor(&theta[12..16], [4])),
            w2: Param::from_tensor(tensor(&theta[16..28], [4, 3])),
            b2: Param::from_tensor(tensor(&theta[28..], [3])),
        }
    }

    pub(crate) fn theta(&self) -> Vec<f64> {
        [values(self.w1.val()), values(self.b1.val()), values(self.w2.val()), values(self.b2.val())].concat()
    }

    fn logits(&self, set: &Value) -> Tensor<2> {
        let x: Vec<_> = set["x"].as_array().unwrap().iter().flat_map(numbers).collect();
        let hidden = (tensor(&x, [x.len() / 3, 3]).matmul(self.w1.val()) + self.b1.val().unsqueeze()).tanh();
        hidden.matmul(self.w2.val()) + self.b2.val().unsqueeze()
    }

    pub(crate) fn losses(&self, set: &Value) -> Tensor<1> {
        cross_entropy(self.logits(set), &ids(&set["y"]))
    }
}

/// An optimizer that notes each gradient and moves to given weights.
#[derive(Clone)]
pub(crate) struct Replay {
    pub(crate) directions: Arc<Mutex<Vec<f64>>>,
    pub(crate) thetas: Vec<f64>,
}

impl Optimizer for Replay {
    type State<const D: usize> = burn::optim::SgdState<D>;

    fn step<const D: usize>(
        &self,
        _: f64,
        old: Tensor<D>,
        gradient: Tensor<D>,
        _: Option<Self::State<D>>,
    ) -> (Tensor<D>, Option<Self::State<D>>) {
        let mut seen = self.directions.lock().unwrap();
        let start = seen.len();
        seen.extend(values(gradient));
        (tensor(&self.thetas[start..seen.len()], old.dims()).without_autodiff(), None)
    }

    fn to_device<const D: usize>(state: Self::State<D>, _: &Device) -> Self::State<D> {
        state
    }
}

#[test]
fn every_case_matches_pytorch_step_by_step() {
    let vectors = crate::file("vectors.json");
    let (source, tolerance) = (Network::new(&numbers(&vectors["theta0"])), 1e-4);
    let cases = vectors["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 8);
    for case in cases {
        let (steps, number) = (case["steps"].as_array().unwrap(), |value: &Value| value.as_f64().unwrap());
        let mut config =
            Config::default().lr(number(&case["optimizer"]["lr"])).steps(number(&case["total_steps"]) as usize);
        config.method = serde_json::from_value(case["method"].clone()).unwrap();
        if config.method == Method::Uam {
            config = config.rho(number(&case["rho"])).gamma(number(&case["gamma"])).power(number(&case["power"]) as u8);
        }
        let optimizer = match (case["optimizer"]["kind"].as_str(), case["optimizer"]["momentum"].as_f64()) {
            (Some("adam"), _) => adam(),
            (_, Some(0.9)) => sgd(),
            _ => SgdConfig::new().init(),
        };
        let (moved, mut thetas) = (RefCell::new(Vec::new()), vec![source.theta()]);
        let forget = |network: &Network, _| network.losses(&vectors["forget"]);
        let retain = |network: &Network, _| {
            moved.borrow_mut().push(network.theta());
            match case["retain_loss"].as_str() {
                Some("kl") => kl_divergence(source.logits(&vectors["retain"]), network.logits(&vectors["retain"])),
                _ => network.losses(&vectors["retain"]),
            }
        };
        let note = |network: &Network, _| {
            thetas.push(network.theta());
            None
        };
        let trained = train_until(&source, optimizer, forget, retain, note, &config, &mut Silent).unwrap();
        assert_eq!((trained.model.theta(), trained.history.len()), (thetas[steps.len()].clone(), steps.len()));
        let replay = Replay { directions: Arc::default(), thetas: thetas[1..].concat() };
        train(&source, ModuleOptimizer::from(replay.clone()), forget, retain, &config, &mut Silent).unwrap();

        let directions = replay.directions.lock().unwrap();
        for (t, ((expected, record), direction)) in
            steps.iter().zip(trained.history).zip(directions.chunks(31)).enumerate()
        {
            let close = |ours: &[f64], key: &str| assert_close(ours.to_vec(), numbers(&expected[key]), tolerance);
            let equal = |ours: Option<f64>, key: &str| assert_close(ours, expected[key].as_f64(), tolerance);
            close(&thetas[t + 1], "theta_after");
            close(direction, "direction");
            equal(Some(forget(&Network::new(&thetas[t]), t).mean().into_scalar()), "forget_loss");
            match config.method {
                Method::Finetune => {}
                Method::Npo => equal(record.forget_loss, "npo_loss"),
                _ => equal(record.forget_loss, "forget_loss"),
            }
            if config.method != Method::Uam {
                expected.get("retain_loss").inspect(|_| equal(record.retain_loss, "retain_loss"));
                continue;
            }
            equal(record.retain_loss, "perturbed_retain_loss");
            equal(record.rho, "rho_t");
            equal(record.forget_gradient_norm, "forget_grad_norm");
            equal(record.coefficient, "coefficient");
            let delta: Vec<_> = moved.borrow()[t].iter().zip(&thetas[t]).map(|(moved, theta)| moved - theta).collect();
            let scale = record.forget_gradient_norm.unwrap().powi(config.power.into()) / record.rho.unwrap();
            let g: Vec<_> = delta.iter().map(|delta| delta * scale).collect();
            let h: Vec<_> =
                direction.iter().zip(&g).map(|(d, g)| d + config.gamma * record.coefficient.unwrap() * g).collect();
            close(&delta, "delta");
            close(&g, "forget_grad");
            close(&h, "perturbed_retain_grad");
        }
    }
}
