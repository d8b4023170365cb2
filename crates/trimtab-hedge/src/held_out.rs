//! What tuning earns on prompts that it did not see.

use ndarray::Array1;
use trimtab_core::intervals::Z;

use crate::report::scan;
use crate::{Gain, Stats};

impl Stats {
    /// For each fold, the best point of the other four. `None` if one fold holds every prompt.
    pub(crate) fn tuned_by_fold(&self) -> Option<Vec<usize>> {
        let (folds, all) = (&self.sums.folds, self.sums.prompts);
        let tuned = |index: usize| {
            let rest = Some(all - folds[index].prompts).filter(|&rest| rest > 0)?;
            let mut others = Array1::zeros(self.sums.truth.len());
            for (_, other) in folds.iter().enumerate().filter(|(other, _)| *other != index) {
                others.scaled_add(other.prompts as f64 / rest as f64, &other.truth);
            }
            Some(scan(others.view()))
        };
        (0..folds.len()).map(tuned).collect()
    }

    /// The mean over all prompts of a figure that each fold has, given the fold's means and its `tuned` point.
    fn over_folds(&self, tuned: &[usize], figure: impl Fn(&Array1<f64>, usize) -> f64) -> f64 {
        let folds = self.sums.folds.iter().zip(tuned);
        folds.map(|(fold, &place)| fold.prompts as f64 / self.sums.prompts as f64 * figure(&fold.truth, place)).sum()
    }

    pub(crate) fn held_out(&self, tuned: &[usize]) -> f64 {
        self.over_folds(tuned, |truth, place| truth[place])
    }

    pub(crate) fn gain(&self, tuned: &[usize]) -> Option<Gain> {
        /// A policy this near the model in KL selects nothing.
        const UNSELECTED: f64 = 1e-9;
        let (sums, tested) = (&self.sums, &self.test_points);
        let single = tested.iter().position(|&place| sums.kl[place].abs() < UNSELECTED)?;
        // Co-moments are kept at the test points alone, so any other point borrows the correlation of the nearest.
        let squares_of_difference = |place: usize| {
            let distance = |&at: &usize| (sums.kl[tested[at]] - sums.kl[place]).abs();
            let own = tested.iter().position(|&other| other == place);
            let nearest =
                own.or((0..tested.len()).min_by(|a, b| distance(a).total_cmp(&distance(b)))).unwrap_or(single);
            let scale =
                Some((sums.squares[place] / sums.squares[tested[nearest]]).sqrt()).filter(|scale| scale.is_finite());
            let products = sums.comoments[[nearest, single]] * scale.unwrap_or(0.0);
            (sums.squares[place] + sums.squares[tested[single]] - 2.0 * products).max(0.0)
        };
        let value = self.held_out(tuned) - sums.truth[tested[single]];
        let pairs = sums.prompts as f64 * (sums.prompts - 1) as f64;
        let reach = Z * (self.over_folds(tuned, |_, place| squares_of_difference(place)) / pairs).sqrt();
        Some(Gain { value, low: value - reach, high: value + reach })
    }
}
