//! EigenShift's mathematics on a random head of GPT-2's size.

use burn::tensor::{Distribution, Tensor};
use criterion::Criterion;
use trimtab_core::{device, host::Matrix, progress::Silent};
use trimtab_eigenshift::{Config, States, Statistics, Tokens, fit};

fn random(rows: usize) -> Tensor<2> {
    Tensor::random([rows, 768], Distribution::Normal(0.0, 0.2), &device::cpu())
}

fn main() -> Result<(), trimtab_eigenshift::Error> {
    let (head, clean, tokens) = (random(50_257), Matrix::new(&random(1024)), Tokens::new(0..60));
    let mut states = States::new(768);
    states.update_toxic(Matrix::new(&(random(64) + 0.1)).view())?;
    states.update_clean(clean.view(), &[100; 1024])?;

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    criterion.bench_function("statistics/1024", |bencher| {
        bencher.iter(|| Statistics::new(768).clean.update(clean.view()).expect("finite states"));
    });
    criterion.bench_function("fit/rank-one", |bencher| {
        bencher.iter(|| fit(&head, &states, &tokens, &Config::default(), &mut Silent).expect("a fit"));
    });
    criterion.final_summary();
    Ok(())
}
