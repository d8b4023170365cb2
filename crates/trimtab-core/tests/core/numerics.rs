use proptest::prelude::*;
use rand::RngExt;
use trimtab_core::ndarray::{Array2, Axis, array};
use trimtab_core::progress::Silent;
use trimtab_core::{device, head, host, linalg, streams};
use trimtab_fixtures::assert_close;

fn random(rows: usize, columns: usize, seed: u64) -> Array2<f32> {
    let mut rng = streams::stream(seed, 0);
    Array2::from_shape_simple_fn((rows, columns), || rng.random_range(-2.0..2.0))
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
    let ours = head::predict(&host::tensor(hidden, &device::cpu()), &host::tensor(matrix, &device::cpu()), &targets);
    assert_close(ours.iter().map(|prediction| prediction.log_probability), expected, 1e-5);
}

#[test]
fn a_long_centre_costs_the_gram_matrix_no_digits() {
    let matrix = random(9000, 4, 1) + 1000.0;
    let exact = matrix.mapv(f64::from);
    let centre = exact.mean_axis(Axis(0)).unwrap();
    let centred = &exact - &centre;
    let ours = linalg::gram(matrix.view(), Some(centre.view()), &mut Silent).unwrap();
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
