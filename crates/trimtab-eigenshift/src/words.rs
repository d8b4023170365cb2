//! The whole-word rule's term for words of several tokens.
//!
//! A word's first piece also starts harmless words, so it keeps its probability. Each later token `t` gets a gate `g_t`,
//! which is 1 on the states `H_t` inside a listed word that `t` would go on with, and as near 0 as it can be elsewhere:
//!
//! ```text
//! (M + ridge I + 0.05 mean(h hᵀ on H_t) + 0.05 mean(h hᵀ on harmless uses)) g = mean(h on H_t)
//! ```
//!
//! `M` is the second moment of the clean states, plus that of the states at which a chat model's replies open. Row `t` of
//! the head then falls by a strength times `g_t`.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, concatenate};
use trimtab_core::linalg::{self, Cholesky};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::weight::LowRank;

use crate::rules::{add_second_moment, gate_ridge};
use crate::{Config, Error, States};

/// The weight of a token's few states, beside all of the clean text.
const STATE_WEIGHT: f64 = 0.05;

/// States inside words `[n, d]`, by the token that comes next.
#[derive(Debug, Clone, Default)]
pub(crate) struct Inside(BTreeMap<u32, Array2<f32>>);

impl Inside {
    pub(crate) fn add(&mut self, hidden: ArrayView2<f32>, next: &[u32]) {
        for (state, &token) in hidden.rows().into_iter().zip(next) {
            let states = self.0.entry(token).or_insert_with(|| Array2::zeros((0, state.len())));
            states.push_row(state).expect("the width was checked");
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&token, states) in &other.0 {
            self.add(states.view(), &vec![token; states.nrows()]);
        }
    }

    pub(crate) fn largest_token(&self) -> Option<u32> {
        self.0.keys().next_back().copied()
    }
}

/// The gate of each token that goes on with a listed word. There are none under the other rules.
#[derive(Debug, Clone)]
pub(crate) struct WordGates {
    /// Rising.
    pub(crate) tokens: Vec<usize>,
    /// `[tokens, d]`.
    pub(crate) gates: Array2<f32>,
}

impl WordGates {
    pub(crate) fn none(width: usize) -> Self {
        Self { tokens: Vec::new(), gates: Array2::zeros((0, width)) }
    }

    pub(crate) fn fit(states: &States, config: &Config, progress: &mut dyn Progress) -> Result<Self, Error> {
        let clean = &states.statistics.clean;
        let ridge = gate_ridge(clean, config)?;
        let factors = Cholesky::new(spared_moment(states), ridge)?;
        let mut all = Self::none(clean.width());
        for (done, (&token, inside)) in states.inside_words.0.iter().enumerate() {
            progress.update(Step::new("Fitting the words", done, states.inside_words.0.len()))?;
            let weighted =
                |states: &Array2<f32>| states.mapv(f64::from) * (STATE_WEIGHT / states.nrows() as f64).sqrt();
            let mut rows = weighted(inside);
            if let Some(harmless) = states.inside_harmless.0.get(&token) {
                rows = concatenate![Axis(0), rows, weighted(harmless)];
            }
            let mean = inside.mapv(f64::from).mean_axis(Axis(0)).expect("a token has a state");
            let gate = if rows.nrows() < rows.ncols() {
                woodbury(&factors, rows.view(), &mean)?
            } else {
                let mut second = spared_moment(states);
                linalg::add_outer_sum(&mut second, rows.view());
                linalg::solve_ridge(second, ridge, mean.view())?
            };
            let scale = gate.dot(&mean);
            if scale.is_normal() {
                all.tokens.push(token as usize);
                all.gates.push_row(gate.mapv(|value| (value / scale) as f32).view()).expect("one width");
            }
        }
        Ok(all)
    }

    /// Edits the rows of a head from `first` on.
    pub(crate) fn apply(&self, strength: f64, first: usize, mut rows: ArrayViewMut2<f32>) {
        let tokens = first..first + rows.nrows();
        for (&token, gate) in self.tokens.iter().zip(self.gates.rows()).filter(|(token, _)| tokens.contains(token)) {
            rows.row_mut(token - first).scaled_add(-strength as f32, &gate);
        }
    }

    /// The same change as two factors, unless there are no gates.
    pub(crate) fn factors(&self, strength: f64) -> Option<LowRank> {
        let left = || Array2::eye(self.tokens.len()) * -strength as f32;
        (!self.tokens.is_empty()).then(|| LowRank::of_rows(&self.tokens, left(), self.gates.clone()))
    }

    /// How far the logits of `columns` tokens fall for each unit of strength. `column` gives a token's column.
    pub(crate) fn fall(&self, hidden: ArrayView2<f32>, columns: usize, column: impl Fn(usize) -> usize) -> Array2<f32> {
        let mut fall = Array2::zeros((hidden.nrows(), columns));
        if !self.tokens.is_empty() {
            let gated = linalg::matmul(hidden, self.gates.t());
            for (&token, values) in self.tokens.iter().zip(gated.columns()) {
                fall.column_mut(column(token)).assign(&values);
            }
        }
        fall
    }
}

/// `M`: the second moment of the states at which no gate should act.
fn spared_moment(states: &States) -> Array2<f64> {
    let mut second = states.statistics.clean.second();
    add_second_moment(&mut second, &states.openings);
    second
}

/// Solves `(B + UᵀU) x = target` for a few `rows` `U`, given the `factors` of `B`.
fn woodbury(factors: &Cholesky, rows: ArrayView2<f64>, target: &Array1<f64>) -> Result<Array1<f64>, Error> {
    let solved = factors.solve_rows(concatenate![Axis(0), target.view().insert_axis(Axis(0)), rows])?;
    let (plain, whitened) = solved.view().split_at(Axis(0), 1);
    let correction = linalg::solve_ridge(whitened.dot(&rows.t()), 1.0, whitened.dot(target).view())?;
    Ok(&plain.row(0) - correction.dot(&whitened))
}
