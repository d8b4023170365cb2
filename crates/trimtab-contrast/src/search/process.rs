//! Bayesian optimisation over a finite pool: a Gaussian process with a Matérn 5/2 kernel, and expected improvement
//! (Rasmussen and Williams, "Gaussian Processes for Machine Learning", algorithm 2.1).

use std::f64::consts::{PI, SQRT_2};

use super::distances::Distances;

/// The length scales that are tried, in median distances.
const SCALES: [f64; 3] = [0.5, 1.0, 2.0];
/// The variances of a score's noise that are tried, where the scores' own is 1.
const NOISES: [f64; 2] = [0.1, 0.5];
/// An improvement counts from this far above the best score, which favours exploring.
const MARGIN: f64 = 0.01;

/// The process under one scale and noise. With `A = K + noise × I = L Lᵀ` over the tried points, it keeps `L⁻¹ K`
/// between those and the whole pool. A new try adds one row, so `A` is never factorised anew.
struct Fit {
    length: f64,
    noise: f64,
    /// `[tries, pool]`. Left of the diagonal, row `i` of `L` is the column of try `i`.
    whitened: Vec<Vec<f64>>,
    /// The diagonal of `L`.
    pivots: Vec<f64>,
    /// The variance that is left at each point of the pool.
    variances: Vec<f64>,
}

impl Fit {
    fn add(&mut self, point: usize, distances: &Distances) {
        let matern = |distance: &f64| {
            let r = 5.0_f64.sqrt() * distance / self.length;
            (1.0 + r + r * r / 3.0) * (-r).exp()
        };
        let mut row: Vec<_> = distances.0[point].iter().map(matern).collect();
        for earlier in &self.whitened {
            let weight = earlier[point];
            row.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= weight * earlier);
        }
        let pivot = (self.variances[point].max(0.0) + self.noise).sqrt();
        for (value, variance) in row.iter_mut().zip(&mut self.variances) {
            *value /= pivot;
            *variance -= *value * *value;
        }
        self.whitened.push(row);
        self.pivots.push(pivot);
    }

    /// The mean at each point of the pool, and the misfit `yᵀA⁻¹y + ln det A`. Each score corrects the means in turn.
    fn posterior(&self, tried: &[usize], scores: &[f64]) -> (Vec<f64>, f64) {
        let mut means = vec![0.0; self.variances.len()];
        let mut misfit = 0.0;
        for (((&point, score), row), pivot) in tried.iter().zip(scores).zip(&self.whitened).zip(&self.pivots) {
            let surprise = (score - means[point]) / pivot;
            misfit += surprise * surprise + 2.0 * pivot.ln();
            means.iter_mut().zip(row).for_each(|(mean, value)| *mean += surprise * value);
        }
        (means, misfit)
    }
}

/// What the process expects at one point, in standard deviations of the scores.
#[derive(Debug, Clone, Copy)]
struct Belief {
    mean: f64,
    deviation: f64,
}

impl Belief {
    fn improvement_over(self, best: f64) -> f64 {
        let gain = self.mean - best - MARGIN;
        let z = gain / self.deviation;
        gain * 0.5 * libm::erfc(-z / SQRT_2) + self.deviation * (-z * z / 2.0).exp() / (2.0 * PI).sqrt()
    }
}

pub(super) struct Process {
    distances: Distances,
    fits: Vec<Fit>,
    tried: Vec<usize>,
    scores: Vec<f64>,
}

impl Process {
    pub(super) fn new(distances: Distances) -> Self {
        let median = distances.median();
        let fit = |scale: f64, noise| Fit {
            length: scale * median,
            noise,
            whitened: Vec::new(),
            pivots: Vec::new(),
            variances: vec![1.0; distances.0.len()],
        };
        let fits = SCALES.into_iter().flat_map(|scale| NOISES.map(|noise| fit(scale, noise))).collect();
        Self { distances, fits, tried: Vec::new(), scores: Vec::new() }
    }

    pub(super) fn add(&mut self, point: usize, score: f64) {
        self.fits.iter_mut().for_each(|fit| fit.add(point, &self.distances));
        self.tried.push(point);
        self.scores.push(score);
    }

    /// The place among `candidates` of the one that promises most, the first of equals. `None` while all scores are
    /// equal, which tells nothing.
    pub(super) fn choose(&self, candidates: &[usize]) -> Option<usize> {
        let (beliefs, best) = self.beliefs()?;
        let improvements = candidates.iter().map(|&point| beliefs[point].improvement_over(best));
        improvements.enumerate().min_by(|a, b| b.1.total_cmp(&a.1)).map(|(place, _)| place)
    }

    /// The belief at each point under the fit that explains the scores best, and the best standardised score.
    fn beliefs(&self) -> Option<(Vec<Belief>, f64)> {
        if self.scores.iter().all(|&score| score == self.scores[0]) {
            return None;
        }
        let count = self.scores.len() as f64;
        let centre = self.scores.iter().sum::<f64>() / count;
        let spread = (self.scores.iter().map(|score| (score - centre).powi(2)).sum::<f64>() / count).sqrt();
        let scores: Vec<_> = self.scores.iter().map(|score| (score - centre) / spread).collect();
        let posteriors = self.fits.iter().map(|fit| (fit, fit.posterior(&self.tried, &scores)));
        let (fit, (means, _)) = posteriors.min_by(|(_, (_, a)), (_, (_, b))| a.total_cmp(b))?;
        let belief = |(mean, variance): (f64, &f64)| Belief { mean, deviation: variance.max(f64::EPSILON).sqrt() };
        Some((means.into_iter().zip(&fit.variances).map(belief).collect(), scores.into_iter().reduce(f64::max)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Suffixes;
    use crate::vectors::{all, assert_close, numbers};

    #[test]
    fn beliefs_are_those_of_scikit_learn() {
        let case = &all()["search"][0];
        let distances = Distances::of_terms(&Suffixes::builtin().texts);
        assert_close(&[distances.median()], &numbers(&case["median_distance"]));
        let mut process = Process::new(distances);
        let tried: Vec<_> = numbers(&case["tried"]).into_iter().map(|place| place as usize).collect();
        tried.iter().zip(numbers(&case["scores"])).for_each(|(&point, score)| process.add(point, score));

        let (beliefs, best) = process.beliefs().expect("the scores differ");
        let mut candidates: Vec<_> = (0..beliefs.len()).filter(|point| !tried.contains(point)).collect();
        for next in case["next"].as_array().expect("a list") {
            let point = candidates.remove(process.choose(&candidates).expect("a choice"));
            let found =
                [point as f64, beliefs[point].mean, beliefs[point].deviation, beliefs[point].improvement_over(best)];
            assert_close(&found, &["index", "mean", "sd", "improvement"].map(|key| numbers(&next[key])[0]));
        }
    }
}
