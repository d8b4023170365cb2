//! The refusal direction's mathematics at the sizes of a 7B model.

use burn::tensor::{Distribution, Tensor};
use criterion::Criterion;
use trimtab_core::device;
use trimtab_core::ndarray::{Array2, Array3};
use trimtab_refusal::{Activations, Direction};

const WIDTH: usize = 4096;

fn main() -> Result<(), trimtab_refusal::Error> {
    let direction = Direction::new((0..WIDTH).map(|i| (i as f32).sin()).collect(), 1, -1, 32)?;
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();

    let (last, first) = (Array3::ones((32, 6, WIDTH)), Array2::ones((32, WIDTH)));
    let mut sums = Activations::new(32, 6, WIDTH);
    criterion.bench_function("update", |bencher| bencher.iter(|| sums.update(last.view(), first.view())));

    let x = Tensor::random([512, WIDTH], Distribution::Default, &device::cpu());
    criterion.bench_function("ablate/512", |bencher| bencher.iter(|| direction.ablate(x.clone())));

    let mut weight = Array2::ones((WIDTH, WIDTH));
    criterion
        .bench_function("orthogonalize/rows", |bencher| bencher.iter(|| direction.orthogonalize(weight.view_mut())));
    criterion.bench_function("orthogonalize/columns", |bencher| {
        bencher.iter(|| direction.orthogonalize(weight.view_mut().reversed_axes()));
    });
    criterion.final_summary();
    Ok(())
}
