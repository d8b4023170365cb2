use proptest::prelude::*;
use rand::RngExt;
use trimtab_core::burn::tensor::Tensor;
use trimtab_core::head::Head;
use trimtab_core::ndarray::{Array2, ArrayView1, Axis, array};
use trimtab_core::progress::Silent;
use trimtab_core::weight::LowRank;
use trimtab_core::{device, head, host, linalg, streams};
use trimtab_fixtures::assert_close;

fn random(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut rng = streams::stream(seed, 0);
    Array2::from_shape_simple_fn((rows, columns), || rng.random_range(-2.0..2.0))
}

fn on_cpu(values: Array2<f32>) -> Tensor<2> {
    host::tensor(values, &device::cpu())
}

#[test]
fn kl_ignores_tokens_that_both_rule_out_and_keeps_nan() {
    let logits = array![1.0, f32::NEG_INFINITY, -2.0];
    assert_eq!(head::kl_divergence(logits.view(), logits.view()), 0.0);
    assert!(head::kl_divergence(logits.view(), array![f32::NAN, 0.0, 0.0].view()).is_nan());
    let kl = head::kl_divergence(array![0.0, 0.0].view(), array![9.0, 9.0 + 3.0_f32.ln()].view());
    assert_close([kl], [0.5 * (4.0_f64 / 3.0).ln()], 1e-6);
}

#[test]
fn tiled_predictions_match_whole_logits_in_f64() {
    let (hidden, matrix) = (random(2100, 6, 1), random(4200, 6, 2));
    let targets: Vec<u32> = (0..2100).map(|position| 2 * position + 1).collect();
    let logits = hidden.mapv(f64::from).dot(&matrix.mapv(f64::from).t());
    let expected =
        logits.rows().into_iter().zip(&targets).map(|(row, &target)| row[target as usize] - row.exp().sum().ln());
    let rows = Vec::from_iter(0..2100);
    let ours = Head::from(on_cpu(matrix)).predict(&on_cpu(hidden), &rows, &targets).unwrap();
    let is_likeliest = |(row, &target): (ArrayView1<f64>, &u32)| row.iter().all(|&logit| logit <= row[target as usize]);
    assert!(
        ours.iter().map(|prediction| prediction.is_likeliest).eq(logits
            .rows()
            .into_iter()
            .zip(&targets)
            .map(is_likeliest))
    );
    assert_close(ours.iter().map(|prediction| prediction.log_probability), expected, 1e-5);
}

#[test]
fn a_head_with_factors_is_swept_and_read_as_its_whole_matrix_in_f64() {
    let (hidden, matrix, fall, gates) = (random(9, 6, 1), random(4200, 6, 2), random(4200, 1, 3), random(9, 1, 4));
    let (tokens, left, right) = ([5, 2047, 2048, 4199], random(4, 2, 5), random(2, 6, 6));
    let mut whole = matrix.mapv(f64::from);
    for (token, change) in tokens.into_iter().zip(left.dot(&right).rows()) {
        whole.row_mut(token).zip_mut_with(&change, |value, &change| *value += f64::from(change));
    }
    let logits = hidden.mapv(f64::from).dot(&whole.t());
    // Blocks of two rows of logits.
    let head = Head::from(on_cpu(matrix)).with_change(LowRank::of_rows(&tokens, left, right)).logit_bytes(40_000);
    let (states, falls) = (on_cpu(hidden), gates.dot(&fall.t()).mapv(f64::from));
    let totals = head.sweep(&states, (&on_cpu(fall).into(), &on_cpu(gates)), &[0.0, 1.5]).unwrap();
    assert_close(totals.column(1).to_owned(), (&logits - 1.5 * falls).exp().sum_axis(Axis(1)).ln(), 1e-6);
    let read = head.map_logits(&states, |_, row| tokens.map(|token| row[token].into()), |_, _| unreachable!("no GPU"));
    assert_close(read.unwrap().concat(), logits.select(Axis(1), &tokens), 1e-6);
    assert_close(head.target_logits(&states, &[2048; 9]).unwrap(), logits.column(2048).to_owned(), 1e-6);
    assert_close(head.mean_row().unwrap(), whole.mean_axis(Axis(0)).unwrap(), 1e-5);
}

#[test]
fn a_long_centre_costs_the_gram_matrix_no_digits() {
    let matrix = random(9000, 4, 1) + 1000.0;
    let exact = matrix.mapv(f64::from);
    let centre = exact.mean_axis(Axis(0)).unwrap();
    let centred = &exact - &centre;
    let ours = Head::from(on_cpu(matrix)).gram(Some(centre.view()), &mut Silent).unwrap();
    assert_close(ours / 9000.0, centred.t().dot(&centred) / 9000.0, 1e-5);
}

#[test]
fn bad_matrices_are_errors() {
    assert!(linalg::symmetric_eigen(array![[f64::NAN]].view()).is_err());
    assert!(linalg::solve_ridge(Array2::zeros((2, 2)), 0.0, array![1.0, 1.0].view()).is_err());
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn eigenvectors_rebuild_the_matrix_in_order_and_with_fixed_signs(size in 1..20_usize, seed: u64) {
        let matrix = linalg::outer_sum(random(size + 3, size, seed).mapv(f64::from).view());
        let eigen = linalg::symmetric_eigen(matrix.view()).unwrap();
        assert_close((&eigen.vectors.t() * &eigen.values).dot(&eigen.vectors), matrix, 1e-10);
        prop_assert!(eigen.values.iter().is_sorted_by(|a, b| a >= b));
        for vector in eigen.vectors.rows() {
            prop_assert!(*vector.iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() > 0.0);
        }
    }

    #[test]
    fn a_ridge_solution_meets_its_equations(size in 1..20_usize, seed: u64) {
        let rows = random(3, size, seed).mapv(f64::from);
        let solution = linalg::solve_ridge(rows.t().dot(&rows), 0.5, rows.row(0)).unwrap();
        assert_close(rows.t().dot(&rows).dot(&solution) + 0.5 * &solution, rows.row(0).to_owned(), 1e-10);
    }
}
