//! One step of each method on a layer of GPT-2's size.

use burn::nn::{Linear, LinearConfig};
use burn::tensor::{Distribution, Tensor};
use criterion::Criterion;
use trimtab_core::{device, progress::Silent};
use trimtab_unlearn::{Config, Method, adam, cross_entropy, train};

fn main() {
    let device = device::cpu().autodiff();
    let model = LinearConfig::new(3072, 768).init(&device);
    let loss = |label: u32| {
        let x = Tensor::<2>::random([64, 3072], Distribution::Default, &device);
        move |model: &Linear, _| cross_entropy(model.forward(x.clone()), &[label; 64])
    };
    let (forget, retain) = (loss(0), loss(1));
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for method in [Method::Uam, Method::Finetune, Method::NeggradPlus, Method::Npo] {
        let config = Config::default().method(method).steps(1);
        criterion.bench_function(&format!("step/{method:?}"), |bencher| {
            bencher
                .iter(|| train(&model, adam(), forget.clone(), retain.clone(), &config, &mut Silent).expect("a step"));
        });
    }
    criterion.final_summary();
}
