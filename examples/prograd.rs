//! The paper's first experiment. A tanh network learns `sin x - x cos x`, whose slope `x sin x` lies between `-x`
//! and `x`. The trained network breaks that bound at some points; an edit of its last layer removes every violation.
//!
//! `cargo run --release --example prograd`

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::Tensor;
use rand::seq::SliceRandom;
use trimtab_core::{device, host::select_rows, progress::Silent, streams::stream};
use trimtab_prograd::{Activation, Config, Constraints, fit_module, grad, out};

const POINTS: usize = 2048;
const BATCH: usize = 64;

#[derive(Module, Debug)]
struct Network {
    hidden: Vec<Linear>,
    head: Linear,
}

impl Network {
    fn features(&self, x: Tensor<2>) -> Tensor<2> {
        self.hidden.iter().fold(x, |x, layer| layer.forward(x).tanh())
    }

    /// The output and its slope. Training needs the slope's own gradient, so it is carried forward by hand.
    fn forward(&self, mut x: Tensor<2>) -> [Tensor<2>; 2] {
        let mut slope = x.ones_like();
        for layer in &self.hidden {
            x = layer.forward(x).tanh();
            slope = slope.matmul(layer.weight.val()) * (1.0 - x.clone().square());
        }
        [self.head.forward(x), slope.matmul(self.head.weight.val())]
    }

    /// The mean squared errors of the output and of the slope.
    fn errors(&self, x: Tensor<2>) -> [Tensor<1>; 2] {
        let ([y, slope], (sin, cos)) = (self.forward(x.clone()), (x.clone().sin(), x.clone().cos()));
        [y - (sin.clone() - x.clone() * cos), slope - x * sin].map(|error| error.square().mean())
    }

    /// Prints and gives the number of violations and the slope's error.
    fn show(&self, name: &str, x: &Tensor<2>) -> (usize, f32) {
        let [_, slope] = self.forward(x.clone());
        let violations = (slope.abs() - x.clone()).into_data().iter::<f32>().filter(|&excess| excess > 0.0).count();
        let [output, slope] = self.errors(x.clone()).map(Tensor::into_scalar::<f32>);
        println!("{name:<8}{violations:>4} violations, slope MSE {slope:.2e}, output MSE {output:.2e}");
        (violations, slope)
    }
}

fn train(x: &Tensor<2>) -> Network {
    let device = x.device();
    device.seed(0);
    let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).init(&device);
    let mut network =
        Network { hidden: vec![layer(1, 100), layer(100, 100), layer(100, 100)], head: layer(100, 1) }.train();
    let mut optimizer = AdamConfig::new().with_epsilon(1e-8).init();
    let (mut order, mut rng) = ((0..POINTS).collect::<Vec<_>>(), stream(0, 0));
    for epoch in 0..300 {
        order.shuffle(&mut rng);
        for rows in order.chunks(BATCH) {
            let batch = select_rows(x.clone(), rows.iter().copied());
            let [output, slope] = network.errors(batch.autodiff());
            let gradients = GradientsParams::from_grads((output + slope).backward(), &network);
            network = optimizer.step(0.01 * 0.997_f64.powi(epoch), network, gradients);
        }
    }
    network.valid()
}

fn main() -> anyhow::Result<()> {
    let device = device::cpu();
    // At 0 itself the two bounds would meet, and no rounded weight can promise an equality.
    let points: Vec<_> = (1..=POINTS).map(|i| 3.0 * std::f32::consts::PI * i as f32 / POINTS as f32).collect();
    let x = Tensor::<1>::from_floats(&points[..], &device).unsqueeze_dim(1);
    let network = train(&x);
    let (_, before) = network.show("trained", &x);

    let mut rules = Constraints::new();
    for &point in &points {
        let x = f64::from(point);
        (rules.at([[point]]).require(grad(0, 0).between(-x, x)))
            .require(grad(0, 0).near(x * x.sin(), 1.0))
            .require(out(0).near(x.sin() - x * x.cos(), 1.0));
    }
    let rules = rules.through(&device, |x| network.features(x))?;
    let found = fit_module(&network, &[&network.head], Activation::Tanh, &rules, &Config::default(), &mut Silent)?;
    let Some(network) = found.edited else { anyhow::bail!("no edit: {:?}", found.report.status) };

    let (violations, after) = network.show("edited", &x);
    anyhow::ensure!(violations == 0 && after < before, "the edit fell short");
    Ok(())
}
