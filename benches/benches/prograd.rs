//! ProGrad on a random ReLU network of widths 4-50-50-1: verifying, and editing its last and its middle layer.

use criterion::Criterion;
use rand::RngExt;
use trimtab_core::ndarray::Array2;
use trimtab_core::progress::Silent;
use trimtab_prograd::{Activation, Config, Constraints, Layer, Mlp, Objective, fit, grad, verify};

fn main() -> anyhow::Result<()> {
    let mut rng = trimtab_core::streams::stream(0, 0);
    let mut random = |shape: (usize, usize)| Array2::from_shape_simple_fn(shape, || rng.random_range(-0.3..0.3));
    let layers = [(50, 4), (50, 50), (1, 50)]
        .map(|shape| Layer::new(random(shape), Some(random((1, shape.0)).row(0).to_owned())));
    let (mlp, mut rules) = (Mlp::new(layers.into(), Activation::Relu)?, Constraints::new());
    rules.at(random((32, 4)).rows().into_iter().map(|point| point.to_vec())).require(grad(0, 0).at_least(0.1));

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    criterion.bench_function("verify/exact", |bencher| bencher.iter(|| verify(&mlp, &rules, &mut Silent)));
    for (layer, objective) in [2, 1]
        .into_iter()
        .flat_map(|layer| [Objective::L1, Objective::L2, Objective::Linf].map(|objective| (layer, objective)))
    {
        let config = Config::default().layer(layer).objective(objective);
        criterion.bench_function(&format!("fit/layer-{layer}/{objective:?}"), |bencher| {
            bencher.iter(|| fit(&mlp, &rules, &config, &mut Silent).ok().and_then(|fit| fit.edited).expect("an edit"));
        });
    }
    criterion.final_summary();
    Ok(())
}
