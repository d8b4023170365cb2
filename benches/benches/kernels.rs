//! The fused kernels at GPT-2's sizes, beside burn's own operations.

use std::hint::black_box;

use burn::tensor::{Distribution, Tensor, activation};
use criterion::Criterion;
use trimtab_core::kernels::{self, Activation, Attention, Span};
use trimtab_core::{device, head::Head};

fn random(rows: usize, columns: usize) -> Tensor<2> {
    Tensor::random([rows, columns], Distribution::Uniform(-1.0, 1.0), &device::cpu())
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut run = |name: &str, work: &dyn Fn() -> Tensor<2>| {
        criterion.bench_function(name, |bencher| bencher.iter(|| black_box(work())));
    };
    let weight = random(3072, 768);
    for rows in [1, 8, 20, 32, 256, 512, 1024] {
        let x = random(rows, 768);
        run(&format!("linear/{rows}/fused"), &|| kernels::linear(x.clone(), weight.clone(), None));
        run(&format!("linear/{rows}/burn"), &|| x.clone().matmul(weight.clone().transpose()));
    }
    let x = random(256, 3072);
    run("gelu/fused", &|| kernels::activate(x.clone(), Activation::GeluTanh));
    run("gelu/burn", &|| activation::gelu_approximate(x.clone()));
    run("log_softmax/fused", &|| x.clone() - kernels::log_sum_exp(x.clone()));
    run("log_softmax/burn", &|| activation::log_softmax(x.clone(), 1));
    for tokens in [128, 1024] {
        let (x, attention) =
            (random(tokens, 768), Attention::new(&[Span { queries: tokens, keys: tokens }], 64).causal(true));
        run(&format!("attention/{tokens}"), &|| attention.apply(x.clone(), x.clone(), x.clone()));
    }
    let (hidden, matrix) = (random(256, 768), Head::from(random(50_257, 768)));
    let rows = Vec::from_iter(0..256);
    criterion.bench_function("head/predict", |bencher| bencher.iter(|| matrix.predict(&hidden, &rows, &[7; 256])));
    criterion.final_summary();
}
