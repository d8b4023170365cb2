//! Each instruction set and each type against sums in f64.

use ndarray::{Array2, s};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lanes::Instructions;
use super::*;
use crate::Float;
use crate::kernels::tests::random;

const FLOATS: [Float; 3] = [Float::F32, Float::F16, Float::Bf16];

fn rounded(values: &Array2<f32>, float: Float) -> Array2<f32> {
    values.mapv(|value| match float {
        Float::F32 => value,
        Float::F16 => half::f16::from_f32(value).into(),
        Float::Bf16 => half::bf16::from_f32(value).into(),
    })
}

fn pack(weight: &Array2<f32>, float: Float, from_transposed: bool) -> Packed {
    let mut packed = Packed::zeros([weight.nrows(), weight.ncols()], float);
    let stored: Vec<_> = if from_transposed { weight.t() } else { weight.view() }.iter().copied().collect();
    let mut bytes = vec![0; stored.len() * float.bytes()];
    float.narrow(&stored, &mut bytes);
    if from_transposed {
        packed.set_inputs(0, &bytes)
    } else {
        packed.parts(weight.nrows().next_multiple_of(STRIP))[0].set_outputs(0, &bytes)
    }
    packed
}

fn assert_product(found: &Array2<f32>, start: f64, a: &Array2<f32>, b: &Array2<f32>) {
    let (a, b) = (a.mapv(f64::from), b.mapv(f64::from));
    let (expected, sizes) = (a.dot(&b) + start, a.abs().dot(&b.abs()) + start);
    for ((&found, expected), size) in found.iter().zip(expected).zip(sizes) {
        assert!((f64::from(found) - expected).abs() <= 1e-6 * size, "{found} against {expected}");
    }
}

fn check_packed(rows: usize, inputs: usize, outputs: usize, seed: u64) {
    let (x, weight) = (random(rows, inputs, seed), random(outputs, inputs, !seed));
    for float in FLOATS {
        let (packed, stored) = (pack(&weight, float, seed.is_multiple_of(2)), rounded(&weight, float));
        assert_eq!(packed.widened(), stored);
        assert_eq!(packed.select(&[outputs - 1, 0]), stored.select(Axis(0), &[outputs - 1, 0]));
        for instructions in Instructions::available() {
            for (operands, adds) in [(Float::F32, false), (float, true)] {
                let mut out = Array2::ones((rows, outputs));
                packed.multiply_with(instructions, x.view(), operands, out.view_mut(), adds);
                assert_product(&out, adds.into(), &rounded(&x, operands), &stored.t().to_owned());
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_packed_matrix_keeps_its_values_and_multiplies(rows in 1..30_usize, inputs in 1..90_usize, outputs in 1..150_usize, seed: u64) {
        check_packed(rows, inputs, outputs, seed);
    }

    #[test]
    fn any_strides_multiply(rows in 1..20_usize, depth in 0..40_usize, columns in 1..140_usize, seed: u64) {
        let (a, b) = (random(rows, depth, seed), random(depth, columns, !seed));
        let (a_by_columns, b_by_columns) = (transpose(a.view()), transpose(b.view()));
        let mut b_with_gaps = Array2::zeros((2 * depth, 2 * columns));
        b_with_gaps.slice_mut(s![..;2, ..;2]).assign(&b);
        for left in [a.view(), a_by_columns.t()] {
            for right in [b.view(), b_by_columns.t(), b_with_gaps.slice(s![..;2, ..;2])] {
                let mut out = Array2::ones((rows, columns));
                multiply(out.view_mut(), false, left, right);
                assert_product(&out, 0.0, &a, &b);
            }
        }
    }
}

#[test]
fn deep_strips_and_many_blocks_multiply() {
    check_packed(250, 1301, 70, 1);
}

#[test]
fn a_row_has_the_same_bits_alone_in_any_batch_and_on_any_threads() {
    let (x, weight) = (random(130, 1100, 1), random(200, 1100, 2));
    for float in FLOATS {
        let packed = pack(&weight, float, false);
        let run = |rows: usize, threads| {
            let mut out = Array2::zeros((rows, 200));
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| packed.multiply(x.slice(s![..rows, ..]), Float::F32, out.view_mut(), false));
            out
        };
        let whole = run(130, 1);
        for (rows, threads) in [(1, 1), (5, 2), (13, 3), (130, 3)] {
            assert_eq!(run(rows, threads), whole.slice(s![..rows, ..]));
        }
    }
}
