//! Each fused kernel against its plain burn form, and its gradient against burn's autodiff of that form.

use burn::tensor::Tensor;
use ndarray::{Array2, array};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;

use super::*;
use crate::{device, host, streams};

pub(super) fn random(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut rng = streams::stream(seed, (rows * 1000 + columns) as u64);
    Array2::from_shape_simple_fn((rows, columns), || rng.random_range(-2.0..2.0))
}

fn assert_close(ours: &Tensor<2>, plain: &Tensor<2>, what: &str) {
    let (ours, plain) = (Matrix::new(ours), Matrix::new(plain));
    assert_eq!(ours.view().dim(), plain.view().dim(), "{what}");
    let scale = plain.view().fold(0.0_f32, |scale, value| scale.max(value.abs()));
    for (ours, plain) in ours.view().iter().zip(plain.view()) {
        assert!((ours - plain).abs() <= 2e-5 * scale, "{what}: {ours} against {plain}");
    }
}

/// Checks values, and the gradients of the first `tracked` inputs.
fn check<const N: usize>(kernel: &impl Kernel<N>, inputs: [Array2<f32>; N], tracked: usize) {
    // Inputs are windows on larger tensors, as the parts of a fused projection are, and must be left unchanged.
    let windows = inputs.clone().map(|input| {
        let (rows, columns) = input.dim();
        let mut larger = random(rows + 2, columns + 3, 1);
        larger.slice_mut(ndarray::s![1..=rows, 2..columns + 2]).assign(&input);
        host::tensor(larger, &device::cpu()).narrow(0, 1, rows).narrow(1, 2, columns)
    });
    assert_close(&apply(kernel, windows.clone()), &kernel.plain(windows.clone()), "value");
    for (window, input) in windows.iter().zip(&inputs) {
        assert_eq!(Matrix::new(window).view(), input);
    }

    let device = device::cpu().autodiff();
    let gradients = |run: &dyn Fn([Tensor<2>; N]) -> Tensor<2>| {
        let leaves: [_; N] =
            std::array::from_fn(|i| host::tensor(inputs[i].clone(), &device).set_require_grad(i < tracked));
        let out = run(leaves.clone());
        let weights = host::tensor(random(out.dims()[0], out.dims()[1], 2), &device);
        let gradients = (out * weights).sum().backward();
        leaves[..tracked].iter().map(|leaf| leaf.grad(&gradients).unwrap()).collect::<Vec<_>>()
    };
    for (ours, plain) in gradients(&|x| apply(kernel, x)).iter().zip(gradients(&|x| kernel.plain(x))) {
        assert_close(ours, &plain, "gradient");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn convolution_and_pooling_match_burn(
        (images, groups, each, outputs) in (1..3_usize, 1..4_usize, 1..6_usize, 1..9_usize),
        (height, width) in prop_oneof![(1..5_usize, 1..5_usize), (20..60_usize, 20..60_usize)],
        side in prop::sample::select(vec![1, 3, 7]),
        stride in 1..4_usize,
        seed: u64,
    ) {
        let tensor = |rows, columns, seed| host::tensor(random(rows, columns, seed), &device::cpu());
        let x = tensor(images * groups * each, height * width, seed).reshape([images, groups * each, height, width]);
        let filters = tensor(groups * outputs, each * side * side, !seed).reshape([groups * outputs, each, side, side]);
        let bias = tensor(1, groups * outputs, seed).reshape([groups * outputs]);
        // With autodiff, both are burn's own.
        let both = |what, run: &dyn Fn(Tensor<4>) -> Tensor<4>| {
            let (ours, plain) = (run(x.clone()), run(x.clone().autodiff()));
            assert_eq!(ours.dims(), plain.dims());
            assert_close(&ours.flatten(1, 3), &plain.flatten(1, 3), what);
        };
        both("convolution", &|x| convolve(x, filters.clone(), bias.clone(), stride, groups));
        both("pooling", &|x| max_pool(x, side, stride));
    }

    #[test]
    fn linear_matches_plain(rows in 1..80_usize, inputs in 1..70_usize, outputs in 1..120_usize, seed: u64) {
        let (x, weight) = (random(rows, inputs, seed), random(outputs, inputs, !seed));
        check(&linear::Linear, [x.clone(), weight.clone()], 2);
        check(&linear::Linear, [x, weight, random(1, outputs, seed)], 3);
    }

    #[test]
    fn activations_match_plain(rows in 1..5_usize, columns in 1..70_usize, scale in 0.1..8.0_f32, seed: u64) {
        for activation in [Activation::Gelu, Activation::GeluTanh, Activation::Silu, Activation::Relu] {
            check(&activation, [random(rows, columns, seed) * scale], 1);
            check(&activation::Gated(activation), [random(rows, columns, seed) * scale, random(rows, columns, !seed)], 2);
        }
    }

    #[test]
    fn norms_match_plain(rows in 1..5_usize, columns in 3..70_usize, seed: u64) {
        let (x, weight) = (random(rows, columns, seed) + 1.0, random(1, columns, !seed));
        check(&norm::Norm { centre: false, epsilon: 1e-3 }, [x.clone(), weight.clone()], 2);
        check(&norm::Norm { centre: true, epsilon: 1e-3 }, [x, weight, random(1, columns, 3)], 3);
    }

    #[test]
    fn log_sum_exp_matches_plain(rows in 1..5_usize, columns in 1..200_usize, scale in 0.1..60.0_f32, seed: u64) {
        check(&reduce::LogSumExp, [random(rows, columns, seed) * scale], 1);
    }

    #[test]
    fn rope_matches_plain(rows in 1..6_usize, heads in 1..4_usize, half in 1..12_usize, still in 0..3_usize, seed: u64) {
        let (angles, head_dim) = (random(rows, half, !seed), 2 * half + still);
        check(&rope::Rope { head_dim }, [random(rows, head_dim * heads, seed), angles.cos(), angles.sin()], 1);
    }

    #[test]
    fn the_soft_cap_matches_plain_and_tanh(rows in 1..6_usize, width in 1..40_usize, cap in 0.5..60_f32, seed: u64) {
        let x = random(rows, width, seed);
        check(&cap::SoftCap(cap), [x.clone()], 1);
        for scale in [1e-3, 1.0, 1e4] {
            let ours = Matrix::new(&soft_cap(host::tensor(&x * scale, &device::cpu()), Some(cap)));
            for (ours, x) in ours.view().iter().zip(&x) {
                let expected = f64::from(cap) * (f64::from(x * scale) / f64::from(cap)).tanh();
                prop_assert!((f64::from(*ours) - expected).abs() <= 1e-6 * expected.abs());
            }
        }
    }

    #[test]
    fn adding_weighted_rows_matches_plain(rows in prop::sample::subsequence(vec![0, 1, 2, 3, 4], 1..5), width in 1..40_usize, seed: u64) {
        let inputs = [random(5, width, seed), random(rows.len(), width, !seed), random(rows.len(), 1, seed)];
        check(&mix::AddWeightedRows(rows.into()), inputs, 3);
    }

    #[test]
    fn attention_matches_plain(
        lengths in prop::collection::vec((1..90_usize, 0..9_usize), 1..4),
        (key_heads, group, head_dim) in (1..3_usize, 1..4_usize, 1..11_usize),
        causal: bool,
        window in prop::option::of(1..20_usize),
        cap in prop::option::of(0.5..5_f32),
        scratch in prop::sample::select(vec![4_000, 60_000, 1 << 30]),
        seed: u64,
    ) {
        let spans: Vec<_> = lengths.iter().map(|&(queries, cached)| Span { queries, keys: queries + cached }).collect();
        let (n, m) = (spans.iter().map(|span| span.queries).sum(), spans.iter().map(|span| span.keys).sum());
        let width = key_heads * head_dim;
        let inputs = [random(n, width * group, seed), random(m, width, !seed), random(m, width, seed ^ 1)];
        check(&Attention::new(&spans, head_dim).causal(causal).window(window).cap(cap).scratch_bytes(scratch), inputs, 3);
    }
}

#[test]
fn keys_that_are_shared_and_scattered_give_what_packed_copies_do() {
    let rows = [vec![4, 0, 2], vec![4, 0, 5, 1], (0..400).rev().collect()].map(std::sync::Arc::new);
    let spans = [(3, 3), (2, 4), (300, 400)].map(|(queries, keys)| Span { queries, keys });
    let on_cpu = |rows, columns, seed| host::tensor(random(rows, columns, seed), &device::cpu());
    let (queries, keys, values) = (on_cpu(305, 320, 1), on_cpu(400, 160, 2), on_cpu(400, 160, 3));
    let copy = |x: &Tensor<2>| host::select_rows(x.clone(), rows.iter().flat_map(|rows| rows.to_vec()));
    for window in [None, Some(70)] {
        let attention = Attention::new(&spans, 80).causal(true).window(window);
        let expected = attention.plain([queries.clone(), copy(&keys), copy(&values)]);
        let scattered = attention.clone().key_rows(rows.clone()).plain([queries.clone(), keys.clone(), values.clone()]);
        assert_close(&scattered, &expected, "plain value");
        for queries in [queries.clone(), queries.clone().autodiff()] {
            let found = attention.clone().key_rows(rows.clone()).apply(queries, keys.clone(), values.clone());
            assert_close(&found, &expected, "value");
        }
    }
}

#[test]
fn threaded_paths_match_plain() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| {
        check(&linear::Linear, [random(2, 300, 1), random(701, 300, 2), random(1, 701, 3)], 3);
        // Products that are shared out by columns and by rows.
        for (rows, inputs, outputs) in [(200, 200, 201), (301, 200, 50), (150, 2100, 160), (800, 90, 70)] {
            check(&linear::Linear, [random(rows, inputs, 1), random(outputs, inputs, 2)], 2);
        }
        check(&Activation::Silu, [random(300, 300, 1)], 1);
        check(&reduce::LogSumExp, [random(300, 900, 1)], 1);
        let attention = Attention::new(&[Span { queries: 300, keys: 300 }], 32).causal(true);
        check(&attention, [1, 2, 3].map(|seed| random(300, 64, seed)), 3);
    });
}

#[test]
fn extreme_values_stay_exact_and_nan_is_kept() {
    let run =
        |f: &dyn Fn(Tensor<2>) -> Tensor<2>, x| Matrix::new(&f(host::tensor(x, &device::cpu()))).view().to_owned();
    for activation in [Activation::Gelu, Activation::GeluTanh, Activation::Silu, Activation::Relu] {
        let out = run(&|x| activate(x, activation), array![[-1e30, -200.0, 200.0, 1e30, f32::NAN]]);
        assert_eq!(out.as_slice().unwrap()[..4], [0.0, 0.0, 200.0, 1e30]);
        assert!(out[[0, 4]].is_nan());
    }
    let never = f32::NEG_INFINITY;
    let out = run(&log_sum_exp, array![[1000.0, never], [never, never], [0.0, f32::NAN]]);
    assert_eq!(out.as_slice().unwrap()[..2], [1000.0, never]);
    assert!(out[[2, 0]].is_nan());
}

#[test]
fn a_frozen_weight_on_a_plain_device_passes_the_gradient_on() {
    let x = host::tensor(array![[1.0, 2.0]], &device::cpu().autodiff()).require_grad();
    let weight = host::tensor(array![[3.0, 4.0], [5.0, 6.0]], &device::cpu());
    let gradients = linear(x.clone(), weight, None).sum().backward();
    assert_eq!(Matrix::new(&x.grad(&gradients).unwrap()).view(), array![[8.0, 10.0]]);
}
