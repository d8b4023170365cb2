//! Running means and co-moments of the prompts' curves. They hold no raw sums of squares, which would cancel.

use ndarray::{Array1, Array2, Axis, Zip, aview1, s};

use super::{Shape, seen};
use crate::curves::Curve;
use crate::table::Prompt;

pub(super) const FOLDS: usize = 5;

#[derive(Debug, Clone)]
pub(crate) struct Sums {
    pub(crate) prompts: usize,
    pub(crate) candidates: usize,
    pub(crate) prompts_dropped: usize,
    pub(crate) rows_skipped: usize,
    /// Whether every true reward is 0 or 1.
    pub(crate) binary: bool,
    /// `None` without prompts, and if some are from statistics that were stored without it.
    pub(crate) shape: Option<Shape>,
    /// At each grid point: the mean true reward, its summed squared deviations, the mean proxy and the mean KL.
    pub(crate) truth: Array1<f64>,
    pub(crate) squares: Array1<f64>,
    pub(crate) proxy: Array1<f64>,
    pub(crate) kl: Array1<f64>,
    /// The summed products of deviations, for each pair of test points.
    pub(crate) comoments: Array2<f64>,
    pub(crate) folds: [Fold; FOLDS],
}

#[derive(Debug, Clone)]
pub(crate) struct Fold {
    pub(crate) prompts: usize,
    pub(crate) truth: Array1<f64>,
}

impl Fold {
    fn absorb(&mut self, prompts: usize, truth: &[f64]) {
        self.prompts += prompts;
        move_mean(&mut self.truth, truth, prompts as f64 / self.prompts.max(1) as f64);
    }
}

/// Every shard gives a prompt the same fold.
fn fold_of(id: &str) -> usize {
    (seen::hash(id) % FOLDS as u64) as usize
}

/// Takes in a group with mean `other` that is `share` of the new whole.
fn move_mean(mean: &mut Array1<f64>, other: &[f64], share: f64) {
    Zip::from(mean).and(other).for_each(|mean, other| *mean += share * (other - *mean));
}

fn slice(values: &Array1<f64>) -> &[f64] {
    values.as_slice().expect("these arrays are contiguous")
}

impl Sums {
    pub(super) fn new(points: usize, test_points: usize) -> Self {
        let zeros = || Array1::zeros(points);
        Self {
            prompts: 0,
            candidates: 0,
            prompts_dropped: 0,
            rows_skipped: 0,
            binary: true,
            shape: None,
            truth: zeros(),
            squares: zeros(),
            proxy: zeros(),
            kl: zeros(),
            comoments: Array2::zeros((test_points, test_points)),
            folds: std::array::from_fn(|_| Fold { prompts: 0, truth: zeros() }),
        }
    }

    pub(super) fn add(&mut self, prompt: &Prompt, curve: &Curve, test_points: &[usize]) {
        self.candidates += prompt.truth.len();
        self.binary = prompt.truth.iter().fold(self.binary, |all, &reward| all & ((reward == 0.0) | (reward == 1.0)));
        self.folds[fold_of(&prompt.id)].absorb(1, &curve.truth);
        self.absorb_shape(Some(curve.shape));
        self.absorb(1, [&curve.truth, &curve.proxy, &curve.kl], test_points);
    }

    pub(super) fn merge(&mut self, other: &Self, test_points: &[usize]) {
        self.candidates += other.candidates;
        self.prompts_dropped += other.prompts_dropped;
        self.rows_skipped += other.rows_skipped;
        self.binary &= other.binary;
        self.squares += &other.squares;
        self.comoments += &other.comoments;
        for (ours, theirs) in self.folds.iter_mut().zip(&other.folds) {
            ours.absorb(theirs.prompts, slice(&theirs.truth));
        }
        if other.prompts > 0 {
            self.absorb_shape(other.shape);
        }
        self.absorb(other.prompts, [&other.truth, &other.proxy, &other.kl].map(slice), test_points);
    }

    /// Keeps only the last `points`, all of which are tested.
    pub(super) fn keep_last(&mut self, points: usize) {
        let folds = self.folds.iter_mut().map(|fold| &mut fold.truth);
        for values in [&mut self.truth, &mut self.squares, &mut self.proxy, &mut self.kl].into_iter().chain(folds) {
            *values = values.slice(s![values.len() - points..]).to_owned();
        }
        let first = self.comoments.len_of(Axis(0)) - points;
        self.comoments = self.comoments.slice(s![first.., first..]).to_owned();
    }

    fn absorb_shape(&mut self, other: Option<Shape>) {
        self.shape = if self.prompts == 0 { other } else { self.shape.zip(other).map(|(a, b)| a.merged(b)) };
    }

    /// Takes in the means of a group of prompts, and the spread that their distance from ours adds.
    fn absorb(&mut self, prompts: usize, [truth, proxy, kl]: [&[f64]; 3], test_points: &[usize]) {
        let share = prompts as f64 / (self.prompts + prompts).max(1) as f64;
        let (weight, gaps) = (self.prompts as f64 * share, &aview1(truth) - &self.truth);
        self.squares.zip_mut_with(&gaps, |square, gap| *square += weight * gap * gap);
        let gaps: Vec<_> = test_points.iter().map(|&place| gaps[place]).collect();
        let rows = self.comoments.as_slice_mut().expect("the matrix is contiguous").chunks_exact_mut(gaps.len());
        for (row, gap) in rows.zip(&gaps) {
            row.iter_mut().zip(&gaps).for_each(|(sum, other)| *sum += weight * gap * other);
        }
        for (mean, other) in [(&mut self.truth, truth), (&mut self.proxy, proxy), (&mut self.kl, kl)] {
            move_mean(mean, other, share);
        }
        self.prompts += prompts;
    }
}
