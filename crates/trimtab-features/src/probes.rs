//! Whether a few features tell two classes of texts apart.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};
use trimtab_core::intervals::Rate;
use trimtab_core::linalg::solve_ridge;

use crate::{Codes, Error};

const SIZES: [usize; 3] = [1, 2, 5];
/// The fewest texts of each class.
const LEAST_TEXTS: usize = 10;
/// Of a class's texts, the last of each so many is for testing.
const TEST_EVERY: usize = 5;
const NEWTON_STEPS: usize = 100;
/// Newton's method stops when a step promises less than this.
const LEAST_GAIN: f64 = 1e-12;

/// A logistic regression on the `k` features whose means differ most between the classes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Probe {
    /// How many features it may use.
    pub k: usize,
    /// Those, the most telling first.
    pub features: Vec<usize>,
    /// The test texts that it gets right.
    pub accuracy: Rate,
}

#[derive(Debug, Clone, Copy)]
struct Kept {
    label: bool,
    is_test: bool,
    tokens: usize,
}

/// Each text's mean features. As many texts of each class are kept, the first ones.
#[derive(Debug, Clone)]
pub struct Probes {
    /// For each text, its row, if it is kept.
    rows: Vec<Option<usize>>,
    kept: Vec<Kept>,
    sums: Array2<f32>,
}

impl Probes {
    /// For texts with these labels, where `None` leaves one out. It is `None` with fewer than 10 of a class.
    pub fn new(labels: &[Option<bool>], features: usize) -> Option<Self> {
        let each = Self::texts_kept(labels) / 2;
        let (mut seen, mut kept) = ([0; 2], Vec::new());
        let mut keep = |label: bool| {
            let number = seen[usize::from(label)];
            seen[usize::from(label)] += 1;
            (number < each).then(|| {
                kept.push(Kept { label, is_test: number % TEST_EVERY == TEST_EVERY - 1, tokens: 0 });
                kept.len() - 1
            })
        };
        let rows = labels.iter().map(|label| label.and_then(&mut keep)).collect();
        (each > 0).then(|| Self { rows, sums: Array2::zeros((kept.len(), features)), kept })
    }

    /// How many of the texts would be kept; 0 if there are too few.
    pub fn texts_kept(labels: &[Option<bool>]) -> usize {
        let count = |class| labels.iter().filter(|&&label| label == Some(class)).count();
        Some(count(false).min(count(true))).filter(|&each| each >= LEAST_TEXTS).map_or(0, |each| 2 * each)
    }

    /// Adds some tokens' features. `texts` has each token's text.
    pub fn update(&mut self, codes: &Codes, texts: &[usize]) {
        for (token, row) in texts.iter().enumerate().flat_map(|(token, &text)| Some((token, self.rows[text]?))) {
            self.kept[row].tokens += 1;
            let mut sum = self.sums.row_mut(row);
            match codes {
                Codes::Dense(values) => sum += &values.row(token),
                sparse => sparse.for_each(token, |feature, value| sum[feature] += value),
            }
        }
    }

    /// Fits and tests the probes of 1, 2 and 5 features.
    ///
    /// # Errors
    /// A probe cannot be fitted, as when its features are not finite.
    pub fn fit(&self) -> Result<Vec<Probe>, Error> {
        let (test, training): (Vec<_>, Vec<_>) = (0..self.kept.len()).partition(|&row| self.kept[row].is_test);
        let mean =
            |row: usize, feature: usize| f64::from(self.sums[[row, feature]]) / self.kept[row].tokens.max(1) as f64;
        let sign = |row: usize| if self.kept[row].label { 1.0 } else { -1.0 };
        // The classes are of one size, so this is in proportion to the difference of their means.
        let mut differences = vec![0.0; self.sums.ncols()];
        for &row in &training {
            differences.iter_mut().enumerate().for_each(|(feature, sum)| *sum += sign(row) * mean(row, feature));
        }
        let mut ranked = Vec::from_iter(0..differences.len());
        ranked.sort_by(|&a, &b| differences[b].abs().total_cmp(&differences[a].abs()));

        let probe = |k: usize| {
            let features = &ranked[..k.min(ranked.len())];
            // The last column is for the intercept.
            let design = |rows: &[usize]| {
                Array2::from_shape_fn((rows.len(), features.len() + 1), |(at, column)| {
                    features.get(column).map_or(1.0, |&feature| mean(rows[at], feature))
                })
            };
            let signs: Array1<f64> = training.iter().map(|&row| sign(row)).collect();
            let scores = design(&test).dot(&logistic_regression(design(&training).view(), signs.view())?);
            let accuracy = Rate::of(test.iter().zip(scores).map(|(&row, score)| (score > 0.0) == self.kept[row].label));
            Ok(Probe { k, features: features.into(), accuracy })
        };
        SIZES.into_iter().map(probe).collect()
    }
}

/// Minimises `½|w|² + Σ ln(1 + exp(-sign × x · w))` by Newton's method with backtracking. The last weight is the
/// intercept, which has no penalty. This is scikit-learn's default model.
fn logistic_regression(x: ArrayView2<f64>, signs: ArrayView1<f64>) -> Result<Array1<f64>, Error> {
    let penalty = Array1::from_shape_fn(x.ncols(), |column| f64::from(column + 1 < x.ncols()));
    let objective = |weights: &Array1<f64>| {
        let losses = (x.dot(weights) * signs).mapv(|margin| (-margin).max(0.0) + (-margin.abs()).exp().ln_1p());
        0.5 * (weights * &penalty).dot(weights) + losses.sum()
    };
    let mut weights = Array1::zeros(x.ncols());
    for _ in 0..NEWTON_STEPS {
        let misses = (x.dot(&weights) * signs).mapv(|margin: f64| 1.0 / (1.0 + margin.exp()));
        let gradient = &weights * &penalty - x.t().dot(&(&misses * &signs));
        let curvature = misses.mapv(|miss| miss * (1.0 - miss)).insert_axis(Axis(1));
        let hessian = x.t().dot(&(&x * &curvature)) + Array2::from_diag(&penalty);
        let step = solve_ridge(hessian, LEAST_GAIN, gradient.view())?;
        let (promised, current) = (step.dot(&gradient), objective(&weights));
        let lengths = (0..40).map(|halvings| 0.5_f64.powi(halvings));
        let mut trials = lengths.map(|length| (length, &weights - &step * length));
        match trials.find(|(length, trial)| objective(trial) <= current - 1e-4 * length * promised) {
            Some((_, better)) if promised > LEAST_GAIN => weights = better,
            _ => break,
        }
    }
    Ok(weights)
}
