//! Whether an autoencoder's features point where neurons do.

use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};
use trimtab_core::linalg::matmul;

/// The rows whose cosines are held at once.
const BLOCK_ROWS: usize = 256;
const ALIGNED_ABOVE: f32 = 0.9;
const UNALIGNED_BELOW: f32 = 0.3;

/// How near each feature's row lies to the nearest neuron's, by the absolute cosine.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overlap {
    /// The share above 0.9.
    pub aligned: f64,
    /// The share below 0.3.
    pub unaligned: f64,
    /// The median.
    pub median: f64,
    /// The median against an untrained model's neurons, which is chance.
    pub control_median: f64,
}

impl Overlap {
    /// From the [`nearest_cosines`] of one or more features to the real neurons, and to the control's.
    pub fn new(real: &[f32], control: &[f32]) -> Self {
        let share = |is_counted: fn(f32) -> bool| {
            real.iter().filter(|&&cosine| is_counted(cosine)).count() as f64 / real.len() as f64
        };
        Self {
            aligned: share(|cosine| cosine > ALIGNED_ABOVE),
            unaligned: share(|cosine| cosine < UNALIGNED_BELOW),
            median: median(real),
            control_median: median(control),
        }
    }
}

fn median(values: &[f32]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f32::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2].into(), sorted[sorted.len() / 2].into())
}

/// Each row scaled to length 1. One of zeros stays.
pub(crate) fn unit_rows(mut rows: Array2<f32>) -> Array2<f32> {
    for mut row in rows.rows_mut() {
        let length = row.dot(&row).sqrt();
        row /= if length > 0.0 { length } else { 1.0 };
    }
    rows
}

/// For each of `rows`, its largest absolute cosine with one of `others`. The sign of a gated neuron is arbitrary.
pub fn nearest_cosines(rows: ArrayView2<f32>, others: Array2<f32>) -> Vec<f32> {
    let others = unit_rows(others);
    let of_block = |block: ArrayView2<f32>| {
        let cosines = matmul(unit_rows(block.to_owned()).view(), others.t());
        cosines.map_axis(Axis(1), |row| row.fold(0.0, |largest, cosine| cosine.abs().max(largest)).min(1.0))
    };
    rows.axis_chunks_iter(Axis(0), BLOCK_ROWS).flat_map(of_block).collect()
}
